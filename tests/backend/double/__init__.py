"""A stand-in for CuPy that needs g++ and no GPU.

It offers only the functions and keywords of the real library, refuses to mix host and device arrays, spoils the
last bit of whatever a GPU rounds in its own way, counts transfers, and runs the text of each `RawKernel` on the host.

    from tests.backend.double import cupy_double  # noqa: F401

    @pytest.mark.slow
    def test_something(cupy_double):  # This process's device is now "cuda".
        ...
        assert len(cupy_double.meter.uploads) == 1

In a worker process, `install()` makes `backend.activate_cuda()` succeed.
"""

import sys
from contextlib import contextmanager

import pytest

from cohort_engine import device
from tests.backend.double.module import make_module


def install():
    """Make `import cupy` give the double, for the rest of this process's life."""
    sys.modules["cupy"] = make_module()
    return sys.modules["cupy"]


@contextmanager
def on_double(bytes_per_thread=2**30):
    """Within this, the double is CuPy and its card is this process's device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy := make_module())
        patch.setattr(device, "_card", device.Card("test double", bytes_per_thread))
        cupy.meter.reset()
        yield cupy


@pytest.fixture
def cupy_double():
    with on_double() as cupy:
        yield cupy
