import pytest

from cohort_engine import device
from cohort_engine.backend import activate_cuda
from tests.backend.calls import GPUS
from tests.backend.double import cupy_double, on_double  # noqa: F401


@pytest.fixture(scope="session")
def real_card():
    activate_cuda(threads=2)
    card = device._card
    device.use_card(None)
    return card


def _using(request):
    if request.param == "double":
        with on_double():
            yield request.param
    else:
        device.use_card(request.getfixturevalue("real_card") if request.param == "card" else None)
        yield request.param
        device.use_card(None)


@pytest.fixture(params=["cpu", *GPUS])
def each_device(request):
    """The contract: a test that uses this runs on the CPU, on the double and on a real card."""
    yield from _using(request)


@pytest.fixture(params=GPUS)
def each_gpu(request):
    yield from _using(request)
