"""A store on a POSIX file system. Paths are plain strings, since a trial has a million of them."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from cohort_engine.schema.errors import StoreError
from cohort_engine.store.folder import File

if TYPE_CHECKING:
    from zarr.abc.store import Store as ZarrStore

_ABSENT = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True)
class DiskFolder:
    root: str

    def address(self, name: str = "") -> str:
        return f"{self.root}/{name}" if name else self.root

    def read(self, name: str) -> bytes | None:
        with _reading(), suppress(*_ABSENT), open(self.address(name), "rb", buffering=0) as stream:
            return stream.readall()
        return None

    def size(self, name: str) -> int | None:
        with _reading(), suppress(*_ABSENT):
            return os.stat(self.address(name)).st_size
        return None

    def write(self, contents: Mapping[str, bytes]) -> None:
        with _writing():
            paths = [self.address(name) for name in contents]
            for path, content in zip(paths, contents.values(), strict=True):
                _write_new(path, content)
            # Syncing after all are written lets one commit of the journal serve them all.
            for path in paths:
                _sync(path)
            self._sync_folders(paths)

    def create(self, name: str, content: bytes) -> bool:
        with _writing(), self._draft(name, content) as draft:
            _sync(draft)
            try:
                os.link(draft, self.address(name))
            except FileExistsError:
                return False
            self._sync_folders([draft])
        return True

    def replace(self, name: str, content: bytes, *, durably: bool = False) -> None:
        with _writing(), self._draft(name, content) as draft:
            if durably:
                _sync(draft)
            os.replace(draft, self.address(name))

    def children(self, name: str = "") -> Sequence[str]:
        with _reading(), suppress(*_ABSENT):
            return os.listdir(self.address(name))
        return []

    def names(self, name: str) -> Iterator[str]:
        def stop(error: OSError) -> None:
            if not isinstance(error, _ABSENT):
                raise error

        with _reading():
            for folder, _, files in os.walk(self.address(name), onerror=stop):
                prefix = (folder + "/")[len(self.root) + 1 :]
                yield from (prefix + file for file in files)

    def list(self, name: str) -> Iterator[File]:
        for file in self.names(name):
            try:
                state = os.stat(self.address(file))
            except FileNotFoundError:
                continue
            yield File(file, state.st_size, state.st_mtime)

    def delete(self, name: str) -> None:
        path = self.address(name)
        while name and os.path.lexists(path):  # Another process may be deleting it too.
            with _writing(), suppress(FileNotFoundError):
                shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def make_private(self, name: str) -> None:
        with _writing():
            os.makedirs(self.address(name), mode=0o700, exist_ok=True)

    def zarr(self, name: str) -> "ZarrStore":
        from zarr.storage import LocalStore

        return LocalStore(self.address(name), read_only=True)

    @contextmanager
    def _draft(self, name: str, content: bytes) -> Iterator[str]:
        draft = f"{os.path.dirname(self.address(name))}/.draft-{secrets.token_hex(8)}"
        try:
            _write_new(draft, content)
            yield draft
        finally:
            with suppress(*_ABSENT):
                os.unlink(draft)

    def _sync_folders(self, paths: Sequence[str]) -> None:
        """A file's name is durable only when every folder above it is."""
        for folder in set(map(os.path.dirname, paths)):
            _sync(folder)
            while len(folder) > len(self.root):
                _sync_name(folder, os.stat(folder).st_ino)
                folder = os.path.dirname(folder)


def _write_new(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as stream:
        stream.write(content)


@lru_cache(maxsize=8192)
def _sync_name(folder: str, inode: int) -> None:
    _sync(os.path.dirname(folder))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot read {error.filename or 'the store'}: {error.strerror}.") from None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to the store: {error.strerror}. It needs free space, write permission and a file system "
            "with hard links. Nothing committed was lost; run again to resume."
        ) from None
