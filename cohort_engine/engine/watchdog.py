"""Ends a worker whose task has hung. A thread cannot be killed, but the worker's nanny starts a fresh process."""

import faulthandler
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_lock = threading.Lock()
_watched: dict[int, tuple[float, float]] = {}  # By thread: its limit, and its deadline.


@contextmanager
def watching(limit_s: float | None) -> Iterator[None]:
    _set(limit_s)
    try:
        yield
    finally:
        _set(None)


def note_progress() -> None:
    """Give this thread its whole limit again, if it is watched."""
    if watched := _watched.get(threading.get_ident()):
        _set(watched[0])


def _set(limit_s: float | None) -> None:
    with _lock:
        was_watched = _watched.pop(threading.get_ident(), None)
        if limit_s is not None:
            _watched[threading.get_ident()] = limit_s, time.monotonic() + limit_s
        if _watched:
            # This timer fires even when the hung code holds the GIL.
            left = min(deadline for _, deadline in _watched.values()) - time.monotonic()
            faulthandler.dump_traceback_later(max(left, 0.001), exit=True, file=_nowhere())
        elif was_watched:
            faulthandler.cancel_dump_traceback_later()


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)
