"""Results by key. A result exists when its record does, and a record never changes."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cohort_engine.store import files
from cohort_engine.store.files import FileEntry

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Record:
    stage: str
    key: str
    provenance: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None  # Why these inputs can never give a result.
    folder: str | None = None
    files: dict[str, FileEntry] = field(default_factory=dict)

    @property
    def short_key(self) -> str:
        """A model's id."""
        return self.key[:12]


@dataclass(frozen=True)
class Results:
    root: Path

    def find(self, stage: str, key: str) -> Record | None:
        document = files.read_document(self.root, _place("records", stage, key) + ".json")
        return None if document is None else Record(**document)

    def commit(self, record: Record, dataset: "xr.Dataset | None" = None) -> Record:
        """Returns the record that stands, which is another writer's if that one came first."""
        if dataset is not None:
            from cohort_engine.store.arrays import encode

            folder, entries = files.write_attempt(
                self.root, _place("results", record.stage, record.key), encode(dataset)
            )
            record = replace(record, folder=folder, files=entries)
        if files.publish(self.root, _place("records", record.stage, record.key) + ".json", vars(record)):
            return record
        winner = self.find(record.stage, record.key)
        assert winner is not None
        if record.folder not in (None, winner.folder):
            shutil.rmtree(self.root / str(record.folder))
        return winner

    def load(self, record: Record, *, chunked: bool = False) -> "xr.Dataset":
        """Arrays are read when they are used: through Dask if `chunked`."""
        from cohort_engine.store.arrays import open_checked

        return open_checked(self.root, record, chunked=chunked)


def _place(area: str, stage: str, key: str) -> str:
    return f"{area}/{stage}/{key[:2]}/{key}"
