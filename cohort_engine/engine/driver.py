"""Maps work over the cluster with few tasks in flight, and finds out which task crashed a worker."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.ledger import Ledger, Outcome
from cohort_engine.engine.progress import progress_bar
from cohort_engine.engine.steps import Step
from cohort_engine.engine.worker import run_unit
from cohort_engine.store import Results

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def task_key(kind: str) -> str:
    """Task keys show on the dashboard, so they say nothing about the work."""
    return f"{kind}-{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Driver:
    workers: Workers
    show_progress: bool = True
    probe: Callable[[], str | None] = lambda: None  # Run on a worker, it names what that worker cannot see.

    def check_workers(self) -> None:
        self.workers.check(self.probe)

    def map(
        self,
        function: Callable[[Item], Answer],
        items: Sequence[Item],
        *,
        title: str,
        size: Callable[[Item], int] = lambda item: 1,
    ) -> Iterator[tuple[Item, Answer | None]]:
        """Each item with its answer, as they finish. The answer is None if the item kills even a lone worker."""
        if not items:
            return
        with progress_bar(title, sum(map(size, items)), "scans", shown=self.show_progress) as advance:
            suspects = []
            for item, answer in self._stream(function, items, alone=False):
                if answer is None:
                    suspects.append(item)
                    continue
                advance(size(item))
                yield item, answer
            for item, answer in self._stream(function, suspects, alone=True):
                advance(size(item))
                yield item, answer

    def run_steps(self, ledger: Ledger, plan: Callable[[], list[list[list[Step]]]], *, title: str) -> None:
        """Run until nothing is due. `plan` gives units of work: each a few scans, each a chain of steps.

        It is asked again after each pass, since a scan's failure can free its partner to go on without it.
        """
        while units := _due_units(ledger, plan()):
            self.check_workers()
            for unit, outcome in self.map(partial(_run_chains, ledger.results), units, title=title, size=len):
                ledger.note(outcome or _blame(ledger, unit))

    def _stream(
        self, function: Callable[[Item], Answer], items: Sequence[Item], *, alone: bool
    ) -> Iterator[tuple[Item, Answer | None]]:
        from distributed import KilledWorker, as_completed

        client, waiting = self.workers.client, iter(items)
        running: dict[Any, Item] = {}
        finished = as_completed(loop=client.loop)
        try:
            while True:
                room = 1 if alone else 2 * max(client.scheduler_info(n_workers=0)["total_threads"], 1)
                for item in islice(waiting, max(room - len(running), 0)):
                    future = client.submit(partial(function, item), key=task_key("unit"))
                    running[future] = item
                    finished.add(future)
                if not running:
                    return
                for future in finished.next_batch():
                    try:
                        answer = future.result()
                    except KilledWorker:
                        answer = None
                    yield running.pop(future), answer
        finally:
            client.cancel(list(running))


def _due_units(ledger: Ledger, units: list[list[list[Step]]]) -> list[list[list[Step]]]:
    chains = ([due for chain in unit if (due := list(filter(ledger.is_due, chain)))] for unit in units)
    return [unit for unit in chains if unit]


def _run_chains(results: Results, unit: list[list[Step]]) -> Outcome:
    return run_unit(results, [step for chain in unit for step in chain])


def _blame(ledger: Ledger, unit: list[list[Step]]) -> Outcome:
    """Steps commit in order, so the first without a record is the one that died."""
    guilty = next((step for chain in unit for step in chain if ledger.is_due(step)), None)
    reason = "crashed its worker, even when run alone. It may have run out of memory."
    return Outcome([], {guilty.key: f"The {guilty.stage.name} stage {reason}"} if guilty else {})
