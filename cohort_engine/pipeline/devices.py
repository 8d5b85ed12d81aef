"""Opens the workers for a run, and tells the engine what only the science knows: its modules, and its GPU check."""

from pathlib import Path
from typing import TYPE_CHECKING

from cohort_engine.engine.cluster import Workers

if TYPE_CHECKING:
    from distributed import Client


def open_workers(cluster: "str | Path | Client | None" = None, n_workers: int | None = None) -> Workers:
    return Workers(cluster, n_workers, activate_gpu=_activate_cuda, preload=["cohort_engine.pipeline.warm"])


def _activate_cuda(threads: int) -> str:
    from cohort_engine.backend import activate_cuda

    return activate_cuda(threads)
