"""`cupy.RawKernel`, compiled by g++ and run on the host."""

import ctypes
import hashlib
import math
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np

from tests.backend.double.arrays import meter, ndarray

_HEADER = Path(__file__).with_name("host_cuda.h")
_BUILT = Path(__file__).with_name("__pycache__")
_MARGIN = 4096  # Bytes of 0xFF about each array: a float read from there is NaN, and a write is seen.
_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_LOOP, _FIBRES, _THREADS = range(3)


class RawKernel:
    on_threads = False  # Whether a kernel with barriers gets a host thread, not a fibre, for each of a block's threads.

    def __init__(self, code, name, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self.code, self.name, self.options = code, name, options

    @cached_property
    def _library(self):
        # Like NVRTC, it fuses multiplications and additions unless told not to.
        fusing = "off" if "--fmad=false" in self.options else "fast"
        flags = ["-std=c++17", "-O2", "-march=native", f"-ffp-contract={fusing}", "-U_FORTIFY_SOURCE", "-pthread"]
        flags.append("--param=avoid-fma-max-bits=0")
        source = f"{_HEADER.read_text()}\n{self.code}\nEXPORT({self.name})\n"
        built = _BUILT / f"{self.name}-{hashlib.sha256(repr((flags, source)).encode()).hexdigest()[:16]}.so"
        if not built.exists():
            _BUILT.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=_BUILT) as folder:
                command = [
                    "g++",
                    *flags,
                    "-shared",
                    "-fPIC",
                    "-fno-gnu-unique",
                    "-Wl,-Bsymbolic",
                    "-x",
                    "c++",
                    "-",
                    "-o",
                    f"{folder}/kernel.so",
                ]
                subprocess.run(command, input=source, text=True, check=True)
                Path(folder, "kernel.so").replace(built)
        # Holding the GIL keeps two launches from sharing the kernel's static memory.
        library = ctypes.PyDLL(str(built))
        library.parameters.restype = ctypes.c_char_p
        return library

    def __call__(self, grid, block, args):
        grid, block = _dimensions(grid, _LARGEST_GRID), _dimensions(block, _LARGEST_BLOCK)
        if math.prod(block) > 1024:
            raise ValueError("A block has at most 1024 threads.")
        passed, buffers = [], []
        for parameter, argument in zip(self._library.parameters().decode().split(), args, strict=True):
            if parameter[0] in "&*":
                buffer = _between_margins(argument, parameter[1:])
                buffers.append((parameter[0], argument._values, buffer))
                passed.append(np.array(buffer.ctypes.data + _MARGIN, np.uintp))
            else:
                passed.append(_by_value(argument, parameter))
        mode = _LOOP if "__sync" not in self.code else _THREADS if self.on_threads else _FIBRES
        addresses = (ctypes.c_void_p * len(passed))(*(value.ctypes.data for value in passed))
        if self._library.launch((ctypes.c_uint * 6)(*grid, *block), addresses, mode):
            raise RuntimeError(f"The threads of {self.name} do not all reach the same barrier.")
        meter.launches.append(self.name)
        for access, values, buffer in buffers:
            if min(buffer[:_MARGIN].min(), buffer[-_MARGIN:].min()) < 0xFF:
                raise RuntimeError(f"{self.name} wrote outside an array.")
            if access == "*":
                values[...] = buffer[_MARGIN:-_MARGIN].view(values.dtype).reshape(values.shape)


def _dimensions(sizes, limits):
    if not isinstance(sizes, tuple) or not all(0 < size <= limit for size, limit in zip(sizes, limits, strict=False)):
        raise ValueError(f"{sizes} is not a tuple of sizes from 1 to {limits}.")
    return (*sizes, 1, 1)[:3]


def _between_margins(array, element):
    if not isinstance(array, ndarray):
        raise TypeError(f"The kernel takes a device array, not {type(array)}.")
    if array.dtype != element:
        raise TypeError(f"The kernel reads {np.dtype(element)}, not {array.dtype}.")
    if not array.flags.c_contiguous:
        raise ValueError("A kernel ignores strides, so its arrays must be contiguous.")
    buffer = np.full(array.nbytes + 2 * _MARGIN, 0xFF, np.uint8)
    buffer[_MARGIN:-_MARGIN] = array._values.reshape(-1).view(np.uint8)
    return buffer


def _by_value(argument, parameter):
    """CuPy converts nothing: a Python int or float is passed as 64 bits."""
    if isinstance(argument, ndarray) or np.size(argument) != 1:
        raise TypeError(f"The kernel takes one {parameter} by value, not an array.")
    value = np.array(argument)
    if value.dtype.str[1:] != parameter:
        raise TypeError(f"The kernel takes {parameter}, not {value.dtype}.")
    return value
