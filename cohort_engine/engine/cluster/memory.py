"""Ends a runaway local worker before the kernel picks a victim, which could be the driver."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from cohort_engine.engine.cluster.machine import Machine
from cohort_engine.schema.cluster import BYTES_FOR_A_SCAN

SECONDS_BETWEEN_LOOKS = 0.05


class MemoryWatch:
    """The workers share the memory. A fixed share for each would fail a large scan that the machine has room for."""

    def __init__(self, machine: Machine, pids: Callable[[], Iterable[int]], most_for_one: int | None) -> None:
        self._machine, self._pids, self._most_for_one = machine, pids, most_for_one
        self._reserve = min(max(machine.memory // 10, 2**28), 2**31)
        self._known: set[int] = set()
        self._victim: int | None = None

    def look(self) -> None:
        pids = set(self._pids())
        for pid in pids - self._known:
            with suppress(OSError):  # Should the kernel act first, it takes a worker.
                Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        self._known = pids
        is_short = self._machine.free_memory() < self._reserve
        # The last victim's memory takes a while to come back.
        if not pids or self._victim in pids or not (is_short or self._most_for_one):
            return
        limits = [self._most_for_one] if self._most_for_one else []
        if is_short:
            # If every worker is within its share, the shortage is another program's doing.
            limits.append(min(BYTES_FOR_A_SCAN, (self._machine.memory - self._reserve) // (len(pids) + 1)))
        with suppress(psutil.NoSuchProcess):
            size, pid = max((psutil.Process(pid).memory_info().rss, pid) for pid in pids)
            if size > min(limits):
                self._victim = pid
                psutil.Process(pid).kill()
