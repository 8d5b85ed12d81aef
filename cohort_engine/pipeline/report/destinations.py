"""Puts a report's files in the store, writing only what has changed, or in a new folder."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cohort_engine.export.files import write_new
from cohort_engine.schema.errors import UsageError
from cohort_engine.store.folder import Folder

FIRST_PAGE = "index.html"
_FOLDER = "report"
_CONTENTS = "contents.json"
_THREADS, _AT_A_TIME = 8, 256  # On S3, each file is a round trip.


class File(NamedTuple):
    basis: str  # A digest of all that decides its content.
    make: Callable[[], bytes]


class InStore:
    """`contents.json` lists what each file was made from, and never vouches for one that may be half replaced."""

    def __init__(self, root: Folder) -> None:
        self.root, self.address = root, root.address(f"{_FOLDER}/{FIRST_PAGE}")
        self._present = {name.removeprefix(f"{_FOLDER}/") for name in root.names(_FOLDER)} - {_CONTENTS}
        self.linked: set[str]  # The keys of the results whose pictures its pages show, which `gc` must keep.
        try:
            listed = json.loads(root.read(f"{_FOLDER}/{_CONTENTS}") or b"")
            self._basis, self._files, self.linked = listed["basis"], dict(listed["files"]), set(listed["linked"])
        except (ValueError, KeyError, TypeError):
            self._basis, self._files, self.linked = None, {}, set()

    def is_current(self, basis: str) -> bool:
        return basis == self._basis and self._present >= self._files.keys()

    def write(self, files: Mapping[str, File], linked: Collection[str], basis: str | None) -> None:
        """`basis` is that of the whole report, or None if the next call should look again."""
        kept = {
            name: file.basis
            for name, file in files.items()
            if name in self._present and self._files.get(name) == file.basis
        }
        self._list(None, kept, {*self.linked, *linked})
        due = [name for name in files if name not in kept]
        with ThreadPoolExecutor(_THREADS) as pool:
            # What may no longer be shown goes first, and the page that links to the rest comes last.
            list(pool.map(self.root.delete, (f"{_FOLDER}/{name}" for name in self._present - files.keys())))
            for names in ([name for name in due if name != FIRST_PAGE], [FIRST_PAGE] * (FIRST_PAGE in due)):
                list(pool.map(lambda name: self.root.replace(f"{_FOLDER}/{name}", files[name].make()), names))
        self._list(basis, {name: file.basis for name, file in files.items()}, linked)

    def _list(self, basis: str | None, files: dict[str, str], linked: Collection[str]) -> None:
        listed = {"basis": basis, "files": files, "linked": sorted(linked)}
        self.root.replace(f"{_FOLDER}/{_CONTENTS}", json.dumps(listed).encode())


def require_empty(folder: Path) -> None:
    if folder.is_file() or any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*")):
        raise UsageError(f"{folder} already holds files, and a report overwrites none. Name a new or empty folder.")


def write_folder(folder: Path, files: Mapping[str, File]) -> None:
    """All of the files, or none."""
    for inner in sorted({(folder / name).parent for name in files}):
        write_new(inner, {})
    made = _made_ahead(list(files.values()))
    write_new(folder, dict.fromkeys(files, lambda stream: stream.write(next(made))))


def _made_ahead(files: list[File]) -> Iterator[bytes]:
    with ThreadPoolExecutor(_THREADS) as pool:
        for start in range(0, len(files), _AT_A_TIME):
            yield from pool.map(lambda file: file.make(), files[start : start + _AT_A_TIME])
