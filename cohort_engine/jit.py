"""Numba's options, set in one place."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime a kernel cannot allocate, and does not count references in its hot loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@cache
def _source_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile an entry point: it releases the GIL, and its machine code is cached on disk."""
    # Numba's cache misses changes to helpers in other files, and would run their old code.
    function.__qualname__ += "_" + _source_digest(Path(function.__code__.co_filename).parent)
    return cast(Function, numba.njit(function, cache=True, **_OPTIONS))


def helper(function: Function) -> Function:
    """Compile a function into the kernels of its own folder that call it."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))
