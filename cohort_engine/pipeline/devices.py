"""Opens the workers for a run."""

from typing import TYPE_CHECKING

from cohort_engine.engine.cluster import Workers

if TYPE_CHECKING:
    from distributed import Client


def open_workers(cluster: "str | Client | None" = None, n_workers: int | None = None) -> Workers:
    return Workers(cluster, n_workers)
