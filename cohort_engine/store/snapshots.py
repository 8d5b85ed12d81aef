"""A numbered series of whole snapshots. Two writers can never both take the next number."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cohort_engine.schema.errors import DamagedResultError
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

    def unread_latest(self) -> Snapshot | None:
        """Enough of a damaged snapshot to publish the next."""
        return Snapshot(self.root, numbers[-1], "", {}) if (numbers := self.numbers()) else None

    def at(self, number: int) -> Snapshot:
        name = self.name_of(number)
        if (document := files.read_document(self.root, name)) is None:
            raise DamagedResultError(name)
        return Snapshot(self.root, number, **document)

    def publish(self, contents: Mapping[str, bytes], *, after: Snapshot | None) -> int | None:
        """Returns its number; or None if another writer got in after `after`, so try again from the latest."""
        if after and files.describe(contents) == after.files:
            return after.number
        stem = self._stem(number := after.number + 1 if after else 1)
        folder, entries = files.write_attempt(self.root, stem, contents)
        if files.publish(self.root, stem + ".json", {"folder": folder, "files": entries}):
            return number
        self.root.delete(folder)
        return None

    def prune(self, pinned: Collection[int], after_s: float) -> None:
        """Empty the snapshots that were replaced long enough ago for their readers to have finished.

        Their numbers stay taken, or a slow writer could publish one of them again and never be seen.
        """
        folders = {name for name in self.root.children(self.name) if re.fullmatch(r"\d{8}\.[0-9a-f]{12}", name)}
        if len(folders) <= len(pinned) + 2:
            return
        written = {file.name.split("/")[self.name.count("/") + 1]: file.modified for file in self.root.list(self.name)}
        now = max(written.values())
        for folder in folders:
            replaced = written.get(f"{int(folder[:8]) + 1:08}.json", now)
            if int(folder[:8]) not in pinned and now - max(replaced, written.get(folder, now)) > after_s:
                self.root.delete(f"{self.name}/{folder}")

    def rewrite(self, snapshot: Snapshot, contents: Mapping[str, bytes]) -> None:
        """Only a withdrawal changes a snapshot. It leaves the old folder as an abandoned attempt."""
        folder, entries = files.write_attempt(self.root, self._stem(snapshot.number), contents)
        document = files.sealed({"folder": folder, "files": entries})
        self.root.replace(self.name_of(snapshot.number), document, durably=True)

    def name_of(self, number: int) -> str:
        return self._stem(number) + ".json"

    def _stem(self, number: int) -> str:
        return f"{self.name}/{number:08}"
