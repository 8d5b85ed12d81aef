"""Where this process computes, and how arrays get there and back.

Array code takes NumPy or CuPy arrays alike. NumPy's functions pass CuPy arrays on to CuPy, so `xp` is needed only
to make a new array beside another. Nothing here imports CuPy: `backend.activate_cuda` does.
"""

import sys
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

_HOST_BATCH_BYTES = 64 * 2**20


class Card(NamedTuple):
    name: str
    bytes_per_thread: int  # The share of its memory that one task may hold.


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
    return max((_card.bytes_per_thread if _card else _HOST_BATCH_BYTES) // max(item_bytes, 1), 1)
