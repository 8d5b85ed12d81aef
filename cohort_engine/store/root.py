"""A store's folder, and the version of its format."""

from dataclasses import dataclass
from pathlib import Path

from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.version import __version__
from cohort_engine.store import files
from cohort_engine.store.locks import Locks
from cohort_engine.store.results import Results
from cohort_engine.store.snapshots import Series

FORMAT_VERSION = 1
_MARKER = "store.json"


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def results(self) -> Results:
        return Results(self.root)

    @property
    def tables(self) -> Series:
        return Series(self.root, "tables")

    @property
    def locks(self) -> Locks:
        return Locks(self.root)

    @property
    def registry(self) -> Series:
        """The only place for source paths, which can hold names and dates."""
        return Series(self.root, "private/registry")

    def exists(self) -> bool:
        """False only if a store could be made here. Anything else in the way is an error."""
        marker = files.read_document(self.root, _MARKER)
        if marker is None:
            if self.root.is_file() or any(not p.name.startswith(".") for p in self.root.glob("*")):
                raise UsageError(f"{self.root} is not a store, and is not empty. Name a store or a new folder.")
            return False
        if marker["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{self.root} has format version {marker['format_version']}, "
                f"from cohort_engine {marker['created_by']}. This is {__version__}, "
                f"which reads up to format {FORMAT_VERSION}. Upgrade cohort_engine."
            )
        return True

    def require(self) -> None:
        if not self.exists():
            raise UsageError(
                f"There is no store at {self.root}. Make one with: cohort-engine run STORE --manifest FILE"
            )

    def ensure(self) -> None:
        if not self.exists():
            files.publish(self.root, _MARKER, {"format_version": FORMAT_VERSION, "created_by": __version__})
        with files.writing():
            (self.root / "private").mkdir(mode=0o700, exist_ok=True)
