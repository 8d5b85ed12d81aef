import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
from cohort_engine.jit import kernel

@kernel
def double(value):
    return 2 * value

print("ready", flush=True)
input()
assert double(21) == 42
print(double.stats.cache_misses.total(), double.stats.cache_path)
"""


@pytest.fixture
def start_together(tmp_path):
    """Runs the script in several processes at once. Gives how often they compiled, and where their caches are."""
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment |= {"HOME": f"{tmp_path}/home", "TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])}

    def start(count):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
        processes = [subprocess.Popen([sys.executable, tmp_path / "script.py"], **options) for _ in range(count)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * count
        for process in processes:
            print(file=process.stdin, flush=True)
        answers = [process.communicate()[0].strip().split(" ", 1) for process in processes]
        return sum(int(compiled) for compiled, _ in answers), {Path(cache) for _, cache in answers}

    return start


def block(tmp_path, *names):
    """A file in a folder's place stops root too."""
    for name in names:
        (tmp_path / name).touch()


def test_workers_on_a_cold_cache_compile_once(start_together, tmp_path):
    assert start_together(3) == (1, {tmp_path / "__pycache__"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blocked", "place"), [(["__pycache__"], "home"), (["__pycache__", "home"], f"cohort-engine-kernels-{os.getuid()}")]
)
def test_a_read_only_installation_keeps_its_kernels_elsewhere(start_together, tmp_path, blocked, place):
    block(tmp_path, *blocked)
    n_compiled, (cache,) = start_together(2)
    assert n_compiled == 1
    assert cache.is_relative_to(tmp_path / place)
    assert start_together(1) == (0, {cache})


@pytest.mark.slow
def test_a_folder_that_others_can_write_is_not_used(start_together, tmp_path):
    block(tmp_path, "__pycache__", "home")
    shared = tmp_path / f"cohort-engine-kernels-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert start_together(1)[0] == 1
    assert not any(shared.iterdir())
