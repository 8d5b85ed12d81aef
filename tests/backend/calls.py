from contextlib import contextmanager

import numpy as np
import pytest

from cohort_engine.device import to_device, to_host, xp

GPUS = [pytest.param("double", marks=pytest.mark.slow), pytest.param("card", marks=pytest.mark.gpu)]


def on_device(function, *arguments, **keywords):
    """Call with the leading arrays on this process's device, and fetch the result."""
    count = next((at for at, value in enumerate(arguments) if not isinstance(value, np.ndarray)), len(arguments))
    result = function(*(arrays := [to_device(array) for array in arguments[:count]]), *arguments[count:], **keywords)
    assert xp(result) is xp(arrays[0])
    return to_host(result)


@contextmanager
def on_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cohort_engine.device._card", None)
        yield
