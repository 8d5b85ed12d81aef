"""Maps work over the cluster with few tasks in flight, and finds out which item crashed or hung a worker."""

import os
import queue
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from cohort_engine.engine.cluster import Workers
from cohort_engine.engine.ledger import Ledger, Outcome
from cohort_engine.engine.progress import progress_bar
from cohort_engine.engine.steps import Step
from cohort_engine.engine.watchdog import watching
from cohort_engine.engine.worker import run_unit
from cohort_engine.store import Results

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Unit = list[list[Step]]  # A few scans, each a chain of steps.

# Dask spends some milliseconds on a task, so quick items share one.
_TASK_SECONDS, _MOST_ITEMS_IN_A_TASK = 0.3, 200
_FEW_SUSPECTS = 4
_SURVEY_SECONDS = 2.0


def task_key(kind: str) -> str:
    """Task keys show on the dashboard, so they say nothing about the work."""
    return f"{kind}-{secrets.token_hex(16)}"


@dataclass(frozen=True)
class Lost:
    """Stands for the answer of an item that ended its worker. It is false."""

    seconds: float

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True)
class Driver:
    workers: Workers
    show_progress: bool = True
    probe: Callable[[], str | None] = lambda: None  # Run on a worker, it names what that worker cannot see.
    time_limit_s: float = 900

    def check_workers(self) -> None:
        self.workers.check(self.probe)

    def map(
        self,
        function: Callable[[Item], Answer],
        items: Sequence[Item],
        *,
        title: str,
        size: Callable[[Item], int] = lambda item: 1,
        unit: str = "scans",
    ) -> Iterator[tuple[Item, Answer | Lost]]:
        """Each item with its answer, as they finish. An item is `Lost` only if it ends a worker when run alone."""
        if not items:
            return
        self.check_workers()
        with progress_bar(title, sum(map(size, items)), unit, shown=self.show_progress) as advance:
            for item, answer in self._with_retries(function, items):
                advance(size(item))
                yield item, answer

    def run_steps(self, ledger: Ledger, plan: Callable[[], list[Unit]], *, title: str) -> None:
        """Run until nothing is due.

        `plan` is asked again after each pass, since a scan's failure can free its partner to go on without it.
        """
        while units := _due_units(ledger, plan()):
            for unit, outcome in self.map(partial(_run_chains, ledger.results), units, title=title, size=len):
                ledger.note(self._blame(ledger, unit, outcome) if isinstance(outcome, Lost) else outcome)

    def _with_retries(
        self, function: Callable[[Item], Answer], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Answer | Lost]]:
        """A lost node takes many innocent items with it, so suspects run side by side while that clears most."""
        most_in_a_task = _MOST_ITEMS_IN_A_TASK
        while True:
            suspects = []
            for item, answer in self._stream(function, items, most_in_a_task):
                if isinstance(answer, Lost):
                    suspects.append(item)
                else:
                    yield item, answer
            has_narrowed = most_in_a_task > 1 or 2 * len(suspects) <= len(items)
            if len(suspects) <= _FEW_SUSPECTS or not has_narrowed:
                break
            items, most_in_a_task = suspects, 1
        for item in suspects:
            ((_, answer),) = self._stream(function, [item], 1)
            if isinstance(answer, Lost) and answer.seconds < self.time_limit_s:  # Its worker may have been pre-empted.
                ((_, answer),) = self._stream(function, [item], 1)
            yield item, answer

    def _stream(
        self, function: Callable[[Item], Answer], items: Sequence[Item], most_in_a_task: int
    ) -> Iterator[tuple[Item, Answer | Lost]]:
        from distributed import KilledWorker

        client, waiting = self.workers.client, deque(items)
        running: dict[Any, tuple[list[Item], float]] = {}
        finished: queue.SimpleQueue = queue.SimpleQueue()
        room, next_survey, n_in_a_task = 0, 0.0, 1
        try:
            while waiting or running:
                if time.monotonic() >= next_survey:
                    room = 2 * max(client.scheduler_info(n_workers=0)["total_threads"], 1)
                    next_survey = time.monotonic() + _SURVEY_SECONDS
                while waiting and len(running) < room:
                    batch = [waiting.popleft() for _ in range(min(n_in_a_task, -(-len(waiting) // room)))]
                    task = partial(_run_batch, function, batch, self.time_limit_s, _this_process())
                    future = client.submit(task, key=task_key("unit"))
                    running[future] = batch, time.monotonic()
                    future.add_done_callback(finished.put)
                try:
                    future = finished.get(timeout=_SURVEY_SECONDS)
                except queue.Empty:
                    continue
                batch, submitted = running.pop(future)
                try:
                    answers, seconds = future.result()
                except KilledWorker:
                    answers = [Lost(time.monotonic() - submitted)] * len(batch)
                else:
                    n_in_a_task = min(int(_TASK_SECONDS * len(answers) / (seconds + 1e-6)) or 1, most_in_a_task)
                waiting.extendleft(reversed(batch[len(answers) :]))
                yield from zip(batch, answers, strict=False)
        finally:
            with suppress(OSError):
                client.cancel(list(running))

    def _blame(self, ledger: Ledger, unit: Unit, lost: Lost) -> Outcome:
        """Steps commit in order, so the first without a record is the one that died."""
        ledger.look_again()
        guilty = next((step for chain in unit for step in chain if ledger.is_due(step)), None)
        if lost.seconds < self.time_limit_s:
            reason = "crashed its worker, even when run alone. It may have run out of memory."
        else:
            reason = f"hung: it ran alone for {self.time_limit_s:g} s. If it needs longer, raise `time_limit_s`."
        return Outcome([], {guilty.key: f"The {guilty.stage.name} stage {reason}"} if guilty else {})


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _run_batch(
    function: Callable[[Item], Answer], batch: list[Item], limit_s: float, driver: tuple[str, int]
) -> tuple[list[Answer], float]:
    """It stops early if the items are slower than those before them, so that other workers can share the rest."""
    started, answers = time.perf_counter(), []
    for item in batch:
        with watching(None if driver == _this_process() else limit_s):
            answers.append(function(item))
        if time.perf_counter() - started > 3 * _TASK_SECONDS:
            break
    return answers, time.perf_counter() - started


def _due_units(ledger: Ledger, units: list[Unit]) -> list[Unit]:
    chains = ([due for chain in unit if (due := list(filter(ledger.is_due, chain)))] for unit in units)
    return [unit for unit in chains if unit]


def _run_chains(results: Results, unit: Unit) -> Outcome:
    return run_unit(results, [step for chain in unit for step in chain])
