"""The workers: a local cluster that starts when it is first needed, or one that the user runs."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any, Self

from cohort_engine.schema.errors import CohortError, UsageError
from cohort_engine.schema.version import __version__

if TYPE_CHECKING:
    from distributed import Client

_BYTES_FOR_A_WORKER = 2 * 2**30
_MOST_WORKERS = 1024


class Workers:
    """A context manager. It closes whatever it started, and never a client that it was given."""

    def __init__(self, cluster: "str | Client | None" = None, n_workers: int | None = None) -> None:
        self._cluster = "local" if cluster is None else cluster
        self._n_workers = n_workers
        self._stack = ExitStack()
        if n_workers is not None and (self._cluster != "local" or not 1 <= n_workers <= _MOST_WORKERS):
            raise UsageError(f"The number of workers is for the local cluster only, from 1 to {_MOST_WORKERS}.")
        if isinstance(cluster, str) and cluster != "local" and ":" not in cluster:
            raise UsageError(
                f"The cluster {cluster!r} is not supported. Give `local` or tcp://HOST:PORT of a scheduler."
            )

    def __enter__(self) -> Self:
        if self._cluster != "local":
            _ = self.client  # A wrong address must be found before anything is changed.
        return self

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        self._stack.close()
        if error and "client" in vars(self):
            from distributed.client import FutureCancelledError
            from distributed.comm import CommClosedError

            if isinstance(error, FutureCancelledError | CommClosedError):
                raise CohortError("The cluster was lost. Nothing committed is lost; run again to resume.") from None

    @cached_property
    def client(self) -> "Client":
        from distributed import Client

        if not isinstance(self._cluster, str):
            return self._cluster
        target = (
            self._stack.enter_context(_local_cluster(self._n_workers)) if self._cluster == "local" else self._cluster
        )
        try:
            return self._stack.enter_context(Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot reach the scheduler: {error}. Check its address, and that it is running."
            ) from None

    def check(self, probe: Callable[[], str | None]) -> None:
        """A worker with another version, or with its own idea of the store, would corrupt the run."""
        if self._cluster == "local":
            return
        for address, seen in self.client.run(_survey, probe, on_error="return").items():
            if seen != (__version__, None):
                raise UsageError(
                    f"The worker {address} needs cohort_engine {__version__} and access to the store and the scans."
                )


def _survey(probe: Callable[[], str | None]) -> tuple[str, str | None]:
    return __version__, probe()


@contextmanager
def _local_cluster(n_workers: int | None) -> Iterator[Any]:
    import dask.config
    from dask.system import CPU_COUNT
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    config = {
        # The driver decides what to retry, so that one crashing task cannot take others with it.
        "distributed.scheduler.allowed-failures": 0,
        "distributed.worker.profile.enabled": False,
        # Handing freed memory back at once makes every large array fault its pages in again.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
        "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    }
    with (
        dask.config.set(config),
        _main_script_hidden(),
        LocalCluster(
            n_workers=n_workers or max(min(CPU_COUNT, MEMORY_LIMIT // _BYTES_FOR_A_WORKER), 1),
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Otherwise each new worker would run the user's script again, unless it guards against that."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
