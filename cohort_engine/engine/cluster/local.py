"""Workers on this machine, on loopback: one for each core, or one for each GPU."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import psutil

from cohort_engine.engine.cluster.forking import start_method
from cohort_engine.engine.cluster.interrupts import interrupts_blocked
from cohort_engine.engine.cluster.launch import DASK_ENVIRONMENT, HTTP_ADDRESS, PROCESS_ENVIRONMENT, Launched, repeating
from cohort_engine.engine.cluster.machine import Machine, tasks_that_fit
from cohort_engine.engine.cluster.memory import SECONDS_BETWEEN_LOOKS, MemoryWatch
from cohort_engine.schema.cluster import Local
from cohort_engine.schema.errors import CohortError, UsageError

if TYPE_CHECKING:
    from distributed import LocalCluster

_INSTALL = 'In the project\'s folder, run `pip install ".[cuda12]"`, or ".[cuda13]" for a driver of CUDA 13.'


def preflight(wanted: Local) -> None:
    if wanted.kind == "cuda":
        _count_gpus(wanted)
    if wanted.tls and not find_spec("cryptography"):
        raise UsageError("`tls` needs the cryptography package. Run `pip install cryptography`.")


@contextmanager
def launch(wanted: Local, preload: Sequence[str]) -> Iterator[Launched]:
    # This comes first, so that the fork server imports while this process does. CUDA does not survive a fork.
    method = "spawn" if wanted.kind == "cuda" else start_method(preload)
    import dask.config
    from distributed.utils import LoopRunner, silence_logging_cmgr

    config = {
        "distributed.scheduler.allowed-failures": 0,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.multiprocessing-method": method,
        # Otherwise a nanny is closed for good if its worker is away 15 s after it first died.
        "distributed.deploy.lost-worker-timeout": "52 weeks",
        **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in PROCESS_ENVIRONMENT.items()},
    }
    for variable, value in DASK_ENVIRONMENT.items():
        config[variable.removeprefix("DASK_").lower().replace("__", ".")] = dask.config.interpret_value(value)
    machine, runner = Machine(), LoopRunner()
    # A link to a killed worker can report its closing, with a traceback, after the cluster has gone.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        stack.enter_context(dask.config.set(config))
        stack.enter_context(_main_script_hidden())
        stack.callback(runner.stop)
        with interrupts_blocked():  # The loop's threads start the workers.
            runner.start()
        cluster = stack.enter_context(_start(wanted, machine, runner.loop))
        watch = MemoryWatch(machine, lambda: _pids(cluster), wanted.memory_per_worker)
        stack.enter_context(repeating(watch.look, SECONDS_BETWEEN_LOOKS))
        try:
            yield Launched(cluster)
        except BaseException:
            cluster.sync(_kill_workers, cluster)
            raise


def _start(wanted: Local, machine: Machine, loop: Any) -> "LocalCluster":
    options = {
        "loop": loop,
        "host": "127.0.0.1",
        "dashboard_address": HTTP_ADDRESS,
        # With none, a worker's HTTP server takes the worker's own host.
        "worker_dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
        "security": wanted.tls or None,
        "memory_limit": None,
        "silence_logs": logging.CRITICAL,
    }
    try:
        if wanted.kind == "local":
            from distributed import LocalCluster

            n_workers = wanted.workers or tasks_that_fit(machine.cores, machine.memory)
            return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)
        from dask_cuda import LocalCUDACluster  # type: ignore[import-not-found, unused-ignore]

        n_workers = _count_gpus(wanted)
        threads = tasks_that_fit(machine.cores // n_workers, machine.memory // n_workers)
        return LocalCUDACluster(n_workers=n_workers, threads_per_worker=threads, device_memory_limit=None, **options)
    except (RuntimeError, OSError) as error:
        raise CohortError(f"The workers did not start: {error.__cause__ or error}. Run again to resume.") from error


def _count_gpus(wanted: Local) -> int:
    try:
        import pynvml  # type: ignore[import-not-found, unused-ignore]
        from dask_cuda.utils import get_gpu_count, get_n_gpus  # type: ignore[import-not-found, unused-ignore]
    except ImportError as error:
        raise UsageError(f"`cuda` needs dask-cuda and CuPy, on Linux ({error}). {_INSTALL}") from None
    if not find_spec("cupy"):
        raise UsageError(f"`cuda` needs CuPy. {_INSTALL}")
    remedy = "Install NVIDIA's driver, and check that `nvidia-smi` lists a GPU and that CUDA_VISIBLE_DEVICES shows it."
    try:
        # dask-cuda counts the variable's entries, whatever they are.
        found = 0 if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else min(get_gpu_count(), get_n_gpus())
    except pynvml.NVMLError as error:
        raise UsageError(f"`cuda` found no GPU ({error}). {remedy}") from None
    if not found:
        raise UsageError(f"`cuda` found no GPU. {remedy}")
    if (wanted.workers or 0) > found:
        raise UsageError(f"`cuda` starts one worker for each GPU, and found {found}. Ask for at most {found}.")
    return wanted.workers or found


def _pids(cluster: "LocalCluster") -> list[int]:
    pids = []
    for nanny in list(cluster.workers.values()):
        with suppress(AttributeError):  # The loop's thread may drop the process at any moment.
            pids.append(nanny.pid)
    return list(filter(None, pids))


async def _kill_workers(cluster: "LocalCluster") -> None:
    """Nannies would wait for running tasks, whose results nobody wants now. A cut commit leaves nothing behind."""
    for nanny in cluster.workers.values():
        nanny.close_gracefully()
    for pid in _pids(cluster):
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Otherwise each new worker would run the user's script again, unless it guards against that."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
