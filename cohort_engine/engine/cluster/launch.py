"""What every way of starting workers has in common."""

import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ByteSize

from cohort_engine.engine.cluster.machine import Machine, tasks_that_fit
from cohort_engine.schema.cluster import Group
from cohort_engine.schema.errors import CohortError

if TYPE_CHECKING:
    from distributed import Security
    from distributed.deploy import Cluster

# Read when a process starts.
PROCESS_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Handing freed memory back at once makes every large array fault its pages in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}
DASK_ENVIRONMENT = {
    # Results go to the store, so there is nothing to spill, and a paused worker would never resume.
    "DASK_DISTRIBUTED__WORKER__MEMORY__TARGET": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__SPILL": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
# Dask's HTTP routes ask for no certificate, even under TLS.
HTTP_ADDRESS = "127.0.0.1:0"
WORKER_OPTIONS = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS, "--protocol", "tls"]
# After this long without its scheduler, a new worker gives up.
SECONDS_TO_JOIN = 180
# A nanny must end a runaway before the kernel ends the whole job or pod.
USABLE_MEMORY = 0.9
_SECONDS_FOR_A_COMMAND = 120


class Launched(NamedTuple):
    """`tend` is given the workers' names now and then. It replaces lost ones, and says what holds up the rest."""

    target: "Cluster | str"
    security: "Security | None" = None
    tend: Callable[[Collection[str]], str] = lambda names: ""


def processes_and_threads(group: Group) -> tuple[int, int]:
    """A CPU worker has one thread. A GPU's has many, so that the host's cores go on cutting while it works."""
    if group.gpus:
        return group.gpus, tasks_that_fit(group.cores // group.gpus, group.memory // group.gpus)
    return tasks_that_fit(group.cores, group.memory), 1


def size_options(group: Group) -> list[str]:
    """For `dask worker` or `dask cuda worker`."""
    processes, threads = processes_and_threads(group)
    each = ["--nthreads", str(threads), "--memory-limit", str(int(USABLE_MEMORY * group.memory / processes))]
    return each if group.gpus else ["--nworkers", str(processes), *each]


def host_options(gpus: int) -> list[str]:
    """The same for the whole of this machine, as deploy/hosts/worker.sh needs."""
    machine = Machine()
    return size_options(Group.model_construct(cores=machine.cores, memory=ByteSize(machine.memory), gpus=gpus))


def call(command: Sequence[str], given: str = "") -> str:
    """A program's output. It runs in a session of its own, so that Ctrl-C does not cut it short."""
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, start_new_session=True, timeout=_SECONDS_FOR_A_COMMAND
        )
    except FileNotFoundError:
        raise CohortError(f"`{command[0]}` is not on the PATH. Install it, or run on a machine that has it.") from None
    except subprocess.TimeoutExpired:
        raise CohortError(f"`{command[0]}` did not answer. Check that the cluster is up.") from None
    if done.returncode:
        raise CohortError(f"`{command[0]}` failed: {done.stderr.strip()}")
    return done.stdout


_REAPER = "import ast, subprocess, sys; sys.stdin.read(); [subprocess.run(c) for c in ast.literal_eval(sys.argv[1])]"


@contextmanager
def afterwards(*commands: list[str]) -> Iterator[None]:
    """Run the commands when the block ends, or when this process does, even by `kill -9`."""
    arguments = [sys.executable, "-I", "-S", "-c", _REAPER, repr(commands)]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as reaper:
        try:
            yield
        finally:
            reaper.communicate()


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        # The garbage collector may run on the very thread that the action is waiting for.
        if not isinstance(sys.exception(), GeneratorExit):
            thread.join()
