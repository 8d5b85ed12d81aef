"""CUDA kernels, compiled by CuPy when they are first launched."""

from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from cohort_engine.device import xp

_THREADS = 256


@dataclass(frozen=True)
class Kernel:
    """Its first parameter is an array, its arrays are contiguous, and its whole numbers are `int`."""

    name: str
    source: str
    options: tuple[str, ...] = ()

    def launch(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
        # CuPy rounds an empty grid up to one block, and passes a Python int as 64 bits whatever the kernel declares.
        if all(grid):
            typed = tuple(np.int32(argument) if isinstance(argument, int) else argument for argument in arguments)
            _compiled(self, xp(arguments[0]))(grid, block, typed)

    def for_each(self, count: int, *arguments: Any) -> None:
        """One thread for each of `count` items. The count is the kernel's last argument, as `long long`."""
        self.launch((-(-count // _THREADS),), (_THREADS,), *arguments, np.int64(count))


@cache
def _compiled(kernel: Kernel, cupy: ModuleType) -> Any:
    return cupy.RawKernel(kernel.source, kernel.name, options=kernel.options)
