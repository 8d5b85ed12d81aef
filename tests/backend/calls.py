import numpy as np

from cohort_engine.device import to_device, to_host, xp


def on_device(function, *arguments, **keywords):
    """Call with the leading arrays on this process's device, and fetch the result."""
    count = next((at for at, value in enumerate(arguments) if not isinstance(value, np.ndarray)), len(arguments))
    result = function(*(arrays := [to_device(array) for array in arguments[:count]]), *arguments[count:], **keywords)
    assert xp(result) is xp(arrays[0])
    return to_host(result)
