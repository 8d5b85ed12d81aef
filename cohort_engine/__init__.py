"""From a whole trial of optic-nerve-head OCT scans to cohort tables and an fshape atlas."""

from typing import TYPE_CHECKING, Any

from cohort_engine.schema.errors import CohortError, ScanError, StoreError, UsageError
from cohort_engine.schema.version import __version__

if TYPE_CHECKING:
    from cohort_engine.cohort import Cohort

__all__ = ["Cohort", "CohortError", "ScanError", "StoreError", "UsageError", "__version__"]


def __getattr__(name: str) -> Any:
    # Loaded on use, so that `--help` and the science packages do not pay for pandas and DuckDB.
    if name == "Cohort":
        from cohort_engine.cohort import Cohort

        return Cohort
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
