"""The double's `cupy` namespace."""

from functools import cache, partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.backend.double.arrays import API, call, call_ufunc, meter, ndarray
from tests.backend.double.kernels import RawKernel

_SHARED = "bool_ uint8 uint16 int32 int64 intp float32 float64 dtype finfo iinfo inf nan pi newaxis"
_MEMORY_BYTES = 16 * 2**30


class CUDARuntimeError(RuntimeError):
    pass


@cache
def make_module():
    cupy = ModuleType("cupy")
    cupy.__spec__, cupy.__version__ = ModuleSpec("cupy", None), "14.3.0"
    cupy.linalg, cupy.fft = SimpleNamespace(), SimpleNamespace()
    for name, parameters in API.items():
        space, _, short = name.rpartition(".")
        if space != "ndarray":
            setattr(getattr(cupy, space, cupy), short, function := partial(call, name))
            for method in ("reduce", "accumulate", "reduceat", "outer", "at") if parameters is None else ():
                setattr(function, method, partial(call_ufunc, getattr(np, name), method))
    vars(cupy).update({name: getattr(np, name) for name in _SHARED.split()})
    cupy.ndarray, cupy.RawKernel, cupy.meter = ndarray, RawKernel, meter
    cupy.asnumpy = lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array)
    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"test double"},
        memGetInfo=lambda: (_MEMORY_BYTES - meter.held_bytes, _MEMORY_BYTES),
        driverGetVersion=lambda: 12090,
        runtimeGetVersion=lambda: 12090,
        deviceSynchronize=lambda: None,
    )
    cupy.cuda = SimpleNamespace(runtime=runtime)
    return cupy
