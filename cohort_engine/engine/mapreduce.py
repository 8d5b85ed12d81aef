"""The map-reduce protocol on Dask. Blocks of items stay in their workers' memory between sweeps."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from cohort_engine.engine.driver import task_key
from cohort_engine.schema.errors import CohortError
from cohort_engine.schema.mapreduce import SerialMapReduce, Sums, SweepStep, add_sums

if TYPE_CHECKING:
    from distributed import Client

# The blocks do not depend on the cluster, so neither does the order of the sums.
_MOST_BLOCKS = 64
_ATTEMPTS = 3

Block = tuple[list[Any], Sums]


class DaskMapReduce:
    """Each item is loaded on a worker by one of `loaders`."""

    def __init__(self, client: "Client", loaders: Sequence[Callable[[], Any]]) -> None:
        self._client, self._loaders = client, loaders
        self._history: list[tuple[SweepStep, Any]] = []
        self._blocks: list[Any] = []

    def __len__(self) -> int:
        return len(self._loaders)

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        from distributed import KilledWorker

        self._history.append((step, shared))
        for _ in range(_ATTEMPTS):
            try:
                return self._catch_up()
            except KilledWorker:
                # The dead worker's blocks are gone. Replaying every sweep gives the same ones again.
                self._blocks = []
        raise CohortError("Workers keep dying while reducing over the cohort. Run again with fewer workers.")

    def _catch_up(self) -> Sums:
        sweeps = self._history[-1:] if self._blocks else self._history
        if not self._blocks:
            shares = (self._loaders[start::_MOST_BLOCKS] for start in range(min(len(self), _MOST_BLOCKS)))
            self._blocks = [self._client.submit(partial(_load, share), key=task_key("load")) for share in shares]
        for step, shared in sweeps:
            advance = partial(_advance, step, shared)
            self._blocks = [self._client.submit(advance, block, key=task_key("sweep")) for block in self._blocks]
        sums = [self._client.submit(itemgetter(1), block, key=task_key("sums")) for block in self._blocks]
        return add_sums(future.result() for future in sums)


def _load(loaders: Sequence[Callable[[], Any]]) -> Block:
    return [load() for load in loaders], {}


def _advance(step: SweepStep, shared: Any, block: Block) -> Block:
    local = SerialMapReduce(block[0])
    sums = local.sweep(step, shared)
    return local.items, sums
