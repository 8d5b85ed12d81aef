"""Numba's options, and its cache of machine code, set in one place."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import locket  # type: ignore[import-untyped, unused-ignore]
import numba
from numba.core.compiler_lock import global_compiler_lock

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
    dispatcher = numba.njit(function, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        _enable_caching(dispatcher)
        dispatcher.compile = partial(_compile_in_turn, dispatcher, dispatcher.compile)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Compile a function into the kernels of its own folder that call it."""
    return cast(Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def _enable_caching(dispatcher: Any) -> None:
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # Neither the installation nor the home folder can be written, as in many containers.
        chosen, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _private_folder()
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = chosen


@cache
def _private_folder() -> str:
    """A cache holds code that will be run, so nobody else may have made the folder or be able to write in it."""
    folder = Path(tempfile.gettempdir(), f"cohort-engine-kernels-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    state = folder.lstat()
    if state.st_uid == os.getuid() and stat.S_ISDIR(state.st_mode) and not state.st_mode & 0o022:
        return str(folder)
    return tempfile.mkdtemp(prefix=folder.name)


def _compile_in_turn(dispatcher: Any, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
    """One process compiles while the others wait to load. Two that saved at once could swap signatures' code."""
    lock = locket.lock_file(f"{dispatcher.stats.cache_path}/{dispatcher.py_func.__name__}.lock")
    # Numba's own lock comes first, as it does when one kernel calls another.
    with global_compiler_lock, ExitStack() as stack:
        dispatcher.targetctx.refresh()  # Slow the first time, and nobody need wait for it.
        with suppress(OSError):  # Some clusters' file systems have no locks.
            stack.enter_context(lock)
        return load_or_compile(signature)
