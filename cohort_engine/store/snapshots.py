"""A numbered series of whole snapshots. Two writers can never both take the next number."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from cohort_engine.store import files
from cohort_engine.store.files import FileEntry
from cohort_engine.store.folder import Folder


@dataclass(frozen=True)
class Snapshot:
    root: Folder
    number: int
    folder: str
    files: dict[str, FileEntry]

    def read(self, name: str) -> bytes:
        return files.read_checked(self.root, f"{self.folder}/{name}", self.files[name])


@dataclass(frozen=True)
class Series:
    root: Folder
    name: str

    def numbers(self) -> list[int]:
        return sorted(int(name[:8]) for name in self.root.children(self.name) if re.fullmatch(r"\d{8}\.json", name))

    def latest(self) -> Snapshot | None:
        number = max(self.numbers(), default=0)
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
        self.root.delete(folder)
        return False

    def _stem(self, number: int) -> str:
        return f"{self.name}/{number:08}"
