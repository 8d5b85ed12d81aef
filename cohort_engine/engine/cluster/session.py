"""The driver's side of a connected cluster. It stops the run if a worker is unfit, or if none comes."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from distributed import Client, Future, LocalCluster
from distributed.comm import CommClosedError
from distributed.protocol.pickle import dumps
from distributed.versions import get_versions

from cohort_engine.engine.cluster.gate import Gate
from cohort_engine.engine.cluster.installation import mismatch
from cohort_engine.schema.errors import CohortError, UsageError

SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BEFORE_SAYING = 5
_SECONDS_BETWEEN_SAYINGS = 300
_MOST_NAMES = 10

_log = logging.getLogger("cohort_engine")


class Session:
    def __init__(
        self,
        client: Client,
        activate_gpu: Callable[[int], object] | None,
        tend: Callable[[Collection[str]], str],
        wait_minutes: float,
    ) -> None:
        self.client, self._tend, self._wait_minutes = client, tend, wait_minutes
        self.failure: CohortError | None = None
        self._name = f"cohort_engine_{secrets.token_hex(8)}"
        self._users_keys = set(client.futures)
        self._last_served, self._last_said = time.monotonic(), -math.inf
        self._is_checking, self._was_checked, self._saw_problems = False, False, False
        expected = None if isinstance(client.cluster, LocalCluster) else get_versions()
        if expected and (problem := client.sync(self._scheduler_mismatch, expected)):
            raise UsageError(f"The scheduler {problem}. Give it the driver's installation.")
        client.register_plugin(Gate(self._name, client.id, expected, dumps(activate_gpu) if activate_gpu else None))

    def check(self, probe: Callable[[], str | None] | None) -> None:
        """Vet the workers that are there. Those that come later get the same probe."""
        if self.failure is None and (probe or not self._was_checked):
            # Only a check that comes before any use of the workers finds the call itself wrong.
            kind = UsageError if probe and not self._was_checked else CohortError
            self._was_checked = self._is_checking = True
            try:
                self._ask("check", probe=probe and dumps(probe))
                if problems := self._ask("report")["problems"]:
                    self.failure = kind(_list_problems(problems))
            finally:
                self._is_checking = False
        if self.failure:
            raise self.failure

    def look(self) -> None:
        """Called from another thread. The driver is waiting on its tasks, so cancelling them is what stops it."""
        # A lost scheduler cancels the tasks itself.
        with suppress(OSError, RuntimeError, AttributeError):
            if self.client.status != "running" or self._is_checking:
                return
            try:
                if self.failure is None:
                    self._inspect()
            except CohortError as error:
                self.failure = error
            if self.failure:
                self._cancel()

    def close(self) -> None:
        if self.client.status == "running":
            with suppress(OSError):
                self._cancel()
                self._ask("leave")

    def _inspect(self) -> None:
        report, now = self._ask("report"), time.monotonic()
        if report["problems"] and self._saw_problems:  # The second look has the rest of the same job's workers.
            raise CohortError(_list_problems(report["problems"]))
        self._saw_problems = bool(report["problems"])
        holdup = self._tend(report["names"])
        if report["names"] or not self._own_keys():
            self._last_served, self._last_said = now, -math.inf
        elif now - self._last_served > 60 * self._wait_minutes:
            raise CohortError(
                f"No worker came in {self._wait_minutes:g} minutes. {holdup or 'Check that workers are running.'} "
                "To wait longer, set `wait_minutes` in a cluster file. Nothing committed is lost."
            )
        elif now - self._last_served > _SECONDS_BEFORE_SAYING and now - self._last_said > _SECONDS_BETWEEN_SAYINGS:
            self._last_said = now
            _log.warning(f"Waiting for workers, for up to {self._wait_minutes:g} minutes. {holdup}".strip())

    def _own_keys(self) -> set[Any]:
        return set(self.client.futures.copy()) - self._users_keys

    def _cancel(self) -> None:
        if keys := self._own_keys():
            self.client.cancel([Future(key, self.client) for key in keys], msg=self.failure and str(self.failure))

    def _ask(self, action: str, **arguments: Any) -> Any:
        try:
            return self.client.sync(getattr(self.client.scheduler, f"{self._name}_{action}"), **arguments)
        except (OSError, AttributeError) as error:  # A closed client has no scheduler.
            raise CommClosedError from error

    async def _scheduler_mismatch(self, expected: dict[str, Any]) -> str | None:
        return await mismatch(await self.client.scheduler.versions(), expected, self.client.run_on_scheduler)


def _list_problems(problems: dict[str, str]) -> str:
    by_problem: dict[str, list[str]] = {}
    for name, problem in sorted(problems.items()):
        by_problem.setdefault(problem.rstrip("."), []).append(name)
    lines = [f"{len(problems)} of the workers cannot take work:"]
    for problem, names in by_problem.items():
        rest = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        lines.append(f"  {', '.join(names[:_MOST_NAMES])}{rest}: {problem}.")
    return "\n".join(lines)
