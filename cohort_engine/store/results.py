"""Results by key. A result exists when its record does, and only a repair or a withdrawal changes a record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from cohort_engine.store import files
from cohort_engine.store.files import FileEntry
from cohort_engine.store.folder import Folder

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
    arrays: list[str] | None = None  # Their names. Format 1 has none, so use `variables`.

    @classmethod
    def parse(cls, text: str) -> "Record":
        return cls(**from_json(text))

    @property
    def short_key(self) -> str:
        """A model's id."""
        return self.key[:12]

    @property
    def variables(self) -> list[str]:
        if self.arrays is not None:
            return self.arrays
        return [name.removesuffix("/zarr.json") for name in self.files if name.endswith("/zarr.json")]

    def read(self, root: Folder, name: str) -> bytes:
        return files.read_checked(root, f"{self.folder}/{name}", self.files[name])


@dataclass(frozen=True)
class Results:
    root: Folder

    def find(self, stage: str, key: str) -> Record | None:
        document = files.read_document(self.root, record_name(stage, key))
        return None if document is None else Record(**document)

    def stages(self) -> list[str]:
        return sorted(name for name in self.root.children("records") if not name.startswith("."))

    def keys(self, stage: str) -> set[str]:
        """Of every record of a stage, whether current or superseded."""
        names = (name.rpartition("/")[2] for name in self.root.names(f"records/{stage}"))
        return {name.removesuffix(".json") for name in names if name.endswith(".json") and not name.startswith(".")}

    def commit(self, record: Record, dataset: "xr.Dataset | None" = None, others: Mapping[str, bytes] = {}) -> Record:
        """Returns the record that stands, which is another writer's if that one came first."""
        contents = _contents(dataset, others)
        record = replace(record, arrays=[] if dataset is None else sorted(map(str, dataset.variables)))
        if contents:
            folder, entries = files.write_attempt(self.root, _place("results", record.stage, record.key), contents)
            record = replace(record, folder=folder, files=entries)
        if files.publish(self.root, record_name(record.stage, record.key), vars(record)):
            return record
        winner = self.find(record.stage, record.key)
        assert winner is not None
        if record.folder not in (None, winner.folder):
            self.root.delete(str(record.folder))
        return winner

    def restore(self, record: Record, dataset: "xr.Dataset | None", others: Mapping[str, bytes] = {}) -> None:
        """Put a damaged result back. The same bytes go where they were, and so mend the locks that name them too."""
        contents = _contents(dataset, others)
        if files.describe(contents) == record.files:
            for name, content in contents.items():
                self.root.replace(f"{record.folder}/{name}", content, durably=True)
        else:
            folder, entries = files.write_attempt(self.root, _place("results", record.stage, record.key), contents)
            self.rewrite(replace(record, folder=folder, files=entries, arrays=record.variables))

    def rewrite(self, record: Record) -> None:
        self.root.replace(record_name(record.stage, record.key), files.sealed(vars(record)), durably=True)

    def load(self, record: Record, *, chunked: bool = False) -> "xr.Dataset":
        """A volume is read when it is used: through Dask if `chunked`."""
        from cohort_engine.store.arrays import open_checked

        return open_checked(self.root, record, chunked=chunked)

    def read(self, record: Record, name: str) -> bytes:
        """One of the files that a result keeps beside its arrays."""
        return record.read(self.root, name)


def _contents(dataset: "xr.Dataset | None", others: Mapping[str, bytes]) -> dict[str, bytes]:
    if dataset is None:
        return dict(others)
    from cohort_engine.store.arrays import encode

    return {**others, **encode(dataset)}


def record_name(stage: str, key: str) -> str:
    return _place("records", stage, key) + ".json"


def _place(area: str, stage: str, key: str) -> str:
    return f"{area}/{stage}/{key[:2]}/{key}"
