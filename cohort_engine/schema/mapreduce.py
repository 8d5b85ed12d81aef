"""How science reduces over eyes without knowing where they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

Sums = dict[str, Any]
# Takes one item and what all items share. Returns the item as the next sweep should see it, and its sums.
SweepStep = Callable[[Any, Any], tuple[Any, Sums]]


class MapReduce(Protocol):
    """Items that stay where they are. Only what they share, and their sums, travel."""

    def __len__(self) -> int: ...

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        """Advance every item by `step`, and add up their sums in a fixed order."""
        ...


def add_sums(parts: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for part in parts:
        total = {name: total.get(name, 0) + value for name, value in part.items()}
    return total


class SerialMapReduce:
    """The items in a list, in this process."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = list(items)

    def __len__(self) -> int:
        return len(self.items)

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        def advance(index: int) -> Sums:
            self.items[index], sums = step(self.items[index], shared)
            return sums

        return add_sums(map(advance, range(len(self.items))))
