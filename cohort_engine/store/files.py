"""The commit protocol's two moves: write a whole attempt durably, then publish a name for it, once."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from cohort_engine.schema.errors import DamagedResultError, StoreError

DRAFT_PREFIX = ".draft-"
_SEAL = "sha256"  # Of the rest of the document.


class FileEntry(TypedDict):
    size: int
    sha256: str


def write_attempt(root: Path, stem: str, contents: Mapping[str, bytes]) -> tuple[str, dict[str, FileEntry]]:
    """Write files into a fresh folder that no one else knows. Returns its path from the root, and their digests."""
    attempt = f"{stem}.{secrets.token_hex(6)}"
    paths = [root / attempt / name for name in contents]
    with writing():
        for path, content in zip(paths, contents.values(), strict=True):
            _write_durably(path, content)
        _sync_folders(root, paths)
    return attempt, {name: FileEntry(size=len(content), sha256=sha256(content)) for name, content in contents.items()}


def publish(root: Path, name: str, document: dict[str, Any]) -> bool:
    """Create a JSON file, whole, unless it exists. Says whether this call created it."""
    path = root / name
    draft = path.with_name(DRAFT_PREFIX + secrets.token_hex(8))
    with writing():
        _write_durably(draft, _text(document | {_SEAL: sha256(_text(document))}))
        try:
            os.link(draft, path)
        except FileExistsError:
            return False
        finally:
            draft.unlink()
        _sync_folders(root, [path])
    return True


def read_document(root: Path, name: str) -> dict[str, Any] | None:
    try:
        document = json.loads((root / name).read_bytes())
        if isinstance(document, dict) and document.pop(_SEAL, None) == sha256(_text(document)):
            return document
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        pass
    raise StoreError(f"{name} is corrupt, or is not part of a store. Restore it from a backup, or name another folder.")


def _text(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, allow_nan=False).encode()


def damaged(name: str) -> DamagedResultError:
    return DamagedResultError(f"The store's {name} is missing or corrupt. Restore it from a backup.")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to the store: {error.strerror}. It needs free space, write permission and a file system "
            "with hard links. Nothing committed was lost; run again to resume."
        ) from None


def _write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _sync_folders(root: Path, paths: list[Path]) -> None:
    """A file's name is durable only when every folder above it is."""
    for folder in {root / parent for path in paths for parent in path.relative_to(root).parents}:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
