"""How science reduces over eyes without knowing where they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = dict[str, NDArray]  # Each array has one row for each item of a block.
Sums = dict[str, NDArray]
# Takes a block of items, their state from the last sweep, and what all share. Returns their new state, and their parts
# of the sums. The state is empty at first.
SweepStep = Callable[[Sequence[Any], Rows, Any], tuple[Rows, Rows]]

# Multiples of this add up without rounding until they pass two million, so how items are blocked cannot change a sum.
_QUANTUM = 2.0**-32


class MapReduce(Protocol):
    """Items that stay where they are. Only what they share, and their sums, travel."""

    def __len__(self) -> int: ...

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        """Advance every item by `step`, and add up their parts."""
        ...


def add_rows(parts: Rows) -> Sums:
    return {name: np.rint(rows / _QUANTUM).sum(axis=0) * _QUANTUM for name, rows in parts.items()}


def add_sums(blocks: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for sums in blocks:
        total = {name: total.get(name, 0) + value for name, value in sums.items()}
    return total


class SerialMapReduce:
    """The items as one block, in this process."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items
        self.state: Rows = {}

    def __len__(self) -> int:
        return len(self.items)

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        self.state, parts = step(self.items, self.state, shared)
        return add_rows(parts)
