import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cohort_engine.engine.cluster.machine import Machine, tasks_that_fit
from cohort_engine.engine.cluster.memory import MemoryWatch

GB, MB = 2**30, 2**20
VERSION_1 = {
    "cpu/job/cpu.cfs_quota_us": 250_000,
    "cpu/job/cpu.cfs_period_us": 100_000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100_000,
    "memory/job/memory.limit_in_bytes": GB,
    "memory/job/memory.stat": f"rss 1\ntotal_cache {GB // 2}\ntotal_rss {GB - MB}",
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
}
VERSION_2 = {
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/memory.max": 2 * GB,
    "job/memory.high": GB,
    "job/memory.stat": f"anon {GB - MB}\nfile {GB // 2}",
    "job/step/memory.max": "max",
}


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize(
    ("membership", "files"),
    [("4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/", VERSION_1), ("0::/job/step", VERSION_2)],
)
def test_limits_of_control_groups_count(tmp_path, monkeypatch, membership, files, in_container):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    if in_container:
        files = {name.replace("job/", ""): value for name, value in files.items() if "step" not in name}
    for name, content in (
        {f"sys/fs/cgroup/{name}": v for name, v in files.items()} | {"proc/self/cgroup": membership}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    machine = Machine(tmp_path)
    assert (machine.cores, machine.memory, machine.free_memory()) == (3, GB, MB)


def test_a_machine_without_control_groups_is_whole(tmp_path):
    assert Machine(tmp_path).cores >= Machine().cores >= 1


def test_workers_fit_both_cores_and_memory():
    assert [tasks_that_fit(8, size * GB) for size in (1, 7, 64)] == [1, 3, 8]


@pytest.mark.parametrize(("free", "memory", "survivors"), [(GB, 400 * MB, 2), (0, 400 * MB, 1), (0, 64 * GB, 2)])
def test_only_the_hog_is_ended_and_only_when_memory_is_short(free, memory, survivors):
    program = "import sys; held = b'x' * int(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    small, hog = (subprocess.Popen([sys.executable, "-S", "-c", program, str(size)], **pipes) for size in (1, 80 * MB))
    for process in (small, hog):
        process.stdout.readline()
    watch = MemoryWatch(SimpleNamespace(memory=memory, free_memory=lambda: free), lambda: [small.pid, hog.pid], None)
    watch.look()
    watch.look()
    for process in (small, hog):
        process.communicate(b"\n")
    assert [small.returncode, hog.returncode == 0] == [0, survivors == 2]
