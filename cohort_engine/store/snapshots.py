"""A numbered series of whole snapshots. Two writers can never both take the next number."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cohort_engine.store import files
from cohort_engine.store.files import FileEntry


@dataclass(frozen=True)
class Snapshot:
    root: Path
    number: int
    folder: str
    files: dict[str, FileEntry]

    def path(self, name: str) -> Path:
        return self.root / self.folder / name

    def read(self, name: str) -> bytes:
        path = self.path(name)
        if not path.is_file() or files.sha256(content := path.read_bytes()) != self.files[name]["sha256"]:
            raise files.damaged(f"{self.folder}/{name}")
        return content


@dataclass(frozen=True)
class Series:
    root: Path
    name: str

    def latest(self) -> Snapshot | None:
        number = max((int(path.stem) for path in (self.root / self.name).glob("[0-9]" * 8 + ".json")), default=0)
        return self.at(number) if number else None

    def at(self, number: int) -> Snapshot:
        name = self._stem(number) + ".json"
        if (document := files.read_document(self.root, name)) is None:
            raise files.damaged(name)
        return Snapshot(self.root, number, **document)

    def publish(self, contents: Mapping[str, bytes], *, after: Snapshot | None) -> bool:
        """False if another writer got in after `after`: read the latest, and try again from that."""
        digests = {name: files.sha256(content) for name, content in contents.items()}
        if after and digests == {name: entry["sha256"] for name, entry in after.files.items()}:
            return True
        stem = self._stem(after.number + 1 if after else 1)
        folder, entries = files.write_attempt(self.root, stem, contents)
        if files.publish(self.root, stem + ".json", {"folder": folder, "files": entries}):
            return True
        shutil.rmtree(self.root / folder)
        return False

    def _stem(self, number: int) -> str:
        return f"{self.name}/{number:08}"
