"""Where this process computes, and how arrays get there and back.

Array code takes NumPy or CuPy arrays alike. NumPy's functions pass CuPy arrays on to CuPy, so `xp` is needed only
to make a new array beside another. Nothing here imports CuPy: `backend.activate_cuda` does.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_HOST_BATCH_BYTES = 64 * 2**20


class Card:
    """A GPU, and the memory on it that this process's threads share."""

    def __init__(self, name: str, usable_bytes: int, threads: int = 1) -> None:
        self.name, self.usable_bytes, self.threads = name, usable_bytes, threads
        self._unreserved, self._released = usable_bytes, threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        size = min(size, self.usable_bytes)
        with self._released:
            self._released.wait_for(lambda: self._unreserved >= size)
            self._unreserved -= size
        try:
            yield
        finally:
            with self._released:
                self._unreserved += size
                self._released.notify_all()


_card: Card | None = None


def use_card(card: Card | None) -> None:
    """Set the device of every thread of this process. None is the CPU."""
    global _card
    _card = card


def active_device() -> str:
    """`cpu` or `cuda`."""
    return "cuda" if _card else "cpu"


def xp(array: Any) -> ModuleType:
    """The module, NumPy or CuPy, that makes arrays where this one is."""
    return sys.modules["cupy"] if hasattr(type(array), "__cuda_array_interface__") else np


def to_device(array: ArrayLike) -> NDArray:
    """The array on this process's device. One that is there already is not copied."""
    return (sys.modules["cupy"] if _card else np).asarray(array)


def to_host(array: Any) -> NDArray:
    return np.asarray(array) if xp(array) is np else array.get()


def batch_size(item_bytes: int) -> int:
    """How many items, each of which needs this much working memory, one task may take at once. At least 1."""
    share = _card.usable_bytes // _card.threads if _card else _HOST_BATCH_BYTES
    return max(share // max(item_bytes, 1), 1)


def room_for(size: int) -> AbstractContextManager[None]:
    """For work that cannot be split into batches: wait until the card has this many bytes for it. Do not nest it."""
    return _card.reserve(size) if _card else nullcontext()
