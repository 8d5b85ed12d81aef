"""The map-reduce protocol on Dask. Blocks of items stay in their workers' memory, and each sweep is checkpointed.

A task reads its block's state from the last checkpoint, so no task depends on an earlier sweep's. A lost worker then
costs only the tasks that it was running, and a new driver gets the finished sweeps' sums back without computing them.
"""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cohort_engine.device import active_device
from cohort_engine.engine.driver import task_key
from cohort_engine.schema.errors import CohortError
from cohort_engine.schema.mapreduce import Rows, Sums, SweepStep, add_rows, add_sums
from cohort_engine.store import files
from cohort_engine.store.folder import Folder

if TYPE_CHECKING:
    from distributed import Client

# Small blocks keep CPU workers evenly loaded. A GPU wants many items in each launch, and a second block to overlap.
_FEWEST_CPU_BLOCKS, _BLOCKS_FOR_A_THREAD, _BLOCKS_FOR_A_GPU = 64, 2, 2
_FRUITLESS_ATTEMPTS = 3
_STATE, _SUMS, _DEVICE = "state.", "sums.", "device"


class CheckpointLost(CohortError):
    def __init__(self, message: str = "A checkpoint was removed or damaged during the fit. Run again.") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class Checkpoints:
    root: Folder
    key: str

    def agree_on_blocks(self, count: int) -> int:
        """A resumed reduction keeps the blocks that it began with, whatever the cluster is now."""
        files.publish(self.root, self._name("blocks.json"), {"count": count})
        return (files.read_document(self.root, self._name("blocks.json")) or {"count": count})["count"]

    def read(self, sweep: int, block: int) -> Rows | None:
        if (content := self.root.read(self._name(f"{sweep}-{block}.npz"))) is None:
            return None
        try:
            return dict(np.load(io.BytesIO(content), allow_pickle=False))
        except (zipfile.BadZipFile, ValueError, EOFError):
            raise CheckpointLost from None

    def write(self, sweep: int, block: int, arrays: Rows) -> Rows:
        """Returns those that stand, which are another writer's if that one came first."""
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, **arrays)
        created = self.root.create(self._name(f"{sweep}-{block}.npz"), stream.getvalue())
        return arrays if created else self.read(sweep, block) or arrays

    def discard(self) -> None:
        self.root.delete(self._name("").rstrip("/"))

    def _name(self, file: str) -> str:
        return f"checkpoints/{self.key}/{file}"


class DaskMapReduce:
    """Each item is loaded on a worker by one of `loaders`. The same checkpoints must always get the same sweeps."""

    def __init__(self, client: "Client", loaders: Sequence[Callable[[], Any]], checkpoints: Checkpoints) -> None:
        self._client, self._checkpoints, self._n_items, self._n_sweeps = client, checkpoints, len(loaders), 0
        count = checkpoints.agree_on_blocks(min(_count_blocks(client), len(loaders)))
        self._loaders = [loaders[start::count] for start in range(count)]
        self._blocks = [self._load(block) for block in range(count)]
        self.devices: set[str] = set()

    def __len__(self) -> int:
        return self._n_items

    def sweep(self, step: SweepStep, shared: Any) -> Sums:
        from distributed import KilledWorker

        due: Sequence[int] = range(len(self._blocks))
        total: Sums = {}
        fruitless = 0
        while due:
            lost, running = [], self._submit(due, step, shared)
            for block in due:
                try:
                    sums, device = running.pop(block).result()
                except KilledWorker:
                    lost.append(block)
                    self._blocks[block] = self._load(block)
                else:
                    total = add_sums([total, sums])
                    self.devices.add(device)
            fruitless, due = fruitless + 1 if len(lost) == len(due) else 0, lost
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise CohortError("Workers keep dying while reducing over the cohort. Run again with fewer workers.")
        self._n_sweeps += 1
        return total

    def _load(self, block: int) -> Any:
        return self._client.submit(partial(_load, self._loaders[block]), key=task_key("load"))

    def _submit(self, blocks: Sequence[int], step: SweepStep, shared: Any) -> dict[int, Any]:
        # As a task's result it reaches each worker once, and unlike scattered data it survives a lost worker.
        work = self._client.submit(partial(tuple, (step, shared)), key=task_key("shared"))
        homes = self._client.who_has([self._blocks[block] for block in blocks])
        return {
            block: self._client.submit(
                partial(_advance, self._checkpoints, self._n_sweeps, block),
                self._blocks[block],
                work,
                key=task_key("sweep"),
                workers=(home := homes.get(self._blocks[block].key) or None),
                allow_other_workers=bool(home),
            )
            for block in blocks
        }


def _count_blocks(client: "Client") -> int:
    devices = list(client.run(active_device, on_error="ignore").values())
    if set(devices) == {"cuda"}:
        return _BLOCKS_FOR_A_GPU * len(devices)
    return max(_FEWEST_CPU_BLOCKS, _BLOCKS_FOR_A_THREAD * sum(client.nthreads().values()))


def _load(loaders: Sequence[Callable[[], Any]]) -> list[Any]:
    return [load() for load in loaders]


def _advance(
    checkpoints: Checkpoints, sweep: int, block: int, items: list[Any], work: tuple[SweepStep, Any]
) -> tuple[Sums, str]:
    if (saved := checkpoints.read(sweep, block)) is None:
        if (before := checkpoints.read(sweep - 1, block) if sweep else {}) is None:
            raise CheckpointLost
        step, shared = work
        state, parts = step(items, _part(before, _STATE), shared)
        named = {_STATE + name: rows for name, rows in state.items()}
        named |= {_SUMS + name: value for name, value in add_rows(parts).items()}
        saved = checkpoints.write(sweep, block, named | {_DEVICE: np.array(active_device())})
    return _part(saved, _SUMS), str(saved[_DEVICE])


def _part(arrays: Rows, prefix: str) -> Rows:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
