"""A store's folder, and the version of its format."""

from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from cohort_engine.schema.errors import CohortError, DamagedResultError, UsageError
from cohort_engine.schema.version import __version__
from cohort_engine.store import files
from cohort_engine.store.folder import Folder, open_folder
from cohort_engine.store.leases import lease
from cohort_engine.store.locks import Locks
from cohort_engine.store.results import Results
from cohort_engine.store.snapshots import Series

FORMAT_VERSION = 2
_MARKER = "store.json"


class Store:
    def __init__(self, place: str | Path) -> None:
        self.root: Folder = open_folder(place)

    def __str__(self) -> str:
        return self.root.address()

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
            if not Path(str(self)).is_file() and all(name.startswith(".") for name in self.root.children()):
                return False
            if (marker := files.read_document(self.root, _MARKER)) is None:  # Another run may have just made it.
                raise UsageError(f"{self} is not a store, and is not empty. Name a store or a new folder.")
        if marker["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{self} has format version {marker['format_version']}, "
                f"from cohort_engine {marker['created_by']}. This is {__version__}, "
                f"which reads up to format {FORMAT_VERSION}. Upgrade cohort_engine."
            )
        return True

    def require(self) -> None:
        if not self.exists():
            raise UsageError(f"There is no store at {self}. Make one with: cohort-engine run STORE --manifest FILE")

    def ensure(self) -> None:
        """Make the store, or raise an older one's version, since an older release would misread what we write."""
        marker: dict[str, Any] = {"format_version": FORMAT_VERSION, "created_by": __version__}
        if not self.exists():
            files.publish(self.root, _MARKER, marker)
        elif (files.read_document(self.root, _MARKER) or marker)["format_version"] < FORMAT_VERSION:
            self.root.replace(_MARKER, files.sealed(marker), durably=True)
        self.root.make_private("private")

    def prune(self) -> None:
        """A day of reviewing replaces the tables thousands of times. The registry is read at once, and they are not."""
        with suppress(DamagedResultError):  # Nothing goes while we cannot tell what a lock pins.
            self.tables.prune(self.locks.pinned("tables"), after_s=900)
            self.registry.prune(self.locks.pinned("registry"), after_s=60)

    def writing(self) -> AbstractContextManager[None]:
        """Held while anything is written, which keeps `gc` and `withdraw` away."""
        return lease(self.root) if self.exists() else nullcontext()

    def cleaning(self) -> AbstractContextManager[None]:
        """Held while anything is deleted."""
        self.require()
        return lease(self.root, alone=True)

    def unseen(self) -> str | None:
        """What a worker says if the store is not where the driver sees it."""
        with suppress(CohortError):
            if self.root.size(_MARKER):
                return None
        return f"the store {self}"
