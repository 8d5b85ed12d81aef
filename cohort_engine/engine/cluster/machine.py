"""The cores and memory that this process may use. Dask's own figures miss limits set on a parent control group."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cohort_engine.schema.cluster import BYTES_FOR_A_SCAN


def tasks_that_fit(cores: int, memory: int) -> int:
    return max(min(cores, memory // BYTES_FOR_A_SCAN), 1)


class Machine:
    """Knows versions 1 and 2 of Linux's control groups, which containers, systemd and Slurm set limits with."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.cores = min([cores, *self._core_limits()])
        installed = psutil.virtual_memory().total
        self._limited = {group: limit for group, limit in self._memory_limits() if limit < installed}
        self.memory: int = min([installed, *self._limited.values()])

    def free_memory(self) -> int:
        """File caches count as free, since the kernel drops them before it kills anything."""
        in_groups = (limit - _anonymous_bytes(group) for group, limit in self._limited.items())
        return min([psutil.virtual_memory().available, *in_groups])

    def _core_limits(self) -> Iterator[int]:
        for group in self._groups("cpu"):
            match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
                case [quota, period] if quota > 0:
                    yield math.ceil(quota / period)

    def _memory_limits(self) -> Iterator[tuple[Path, int]]:
        for group in self._groups("memory"):
            names = ("memory.max", "memory.high", "memory.limit_in_bytes")
            if limits := [limit for name in names for limit in _numbers(group / name)]:
                yield group, min(limits)

    def _groups(self, controller: str) -> Iterator[Path]:
        """This process's group and all above it. In a container only the top one exists, and is the container's."""
        with suppress(FileNotFoundError):
            for line in (self._root / "proc/self/cgroup").read_text().splitlines():
                _, controllers, name = line.split(":", 2)
                if not controllers or controller in controllers.split(","):
                    top, own = self._root / "sys/fs/cgroup" / (controllers and controller), Path(name.lstrip("/"))
                    yield from (top / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty where there is no limit."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []


def _anonymous_bytes(group: Path) -> int:
    try:
        figures = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except FileNotFoundError:  # Some sandboxes show only the limit.
        return 0
    return sum(int(figures.get(name, 0)) for name in ("anon", "shmem", "total_rss", "total_shmem"))
