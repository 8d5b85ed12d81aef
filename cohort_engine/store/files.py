"""The commit protocol's two moves: write a whole attempt durably, then publish a name for it, once."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict

from cohort_engine.schema.errors import DamagedResultError, StoreError
from cohort_engine.store.folder import Folder

_SEAL = "sha256"  # Of the rest of the document.


class FileEntry(TypedDict):
    size: int
    sha256: str


def write_attempt(root: Folder, stem: str, contents: Mapping[str, bytes]) -> tuple[str, dict[str, FileEntry]]:
    """Write files into a fresh folder that no one else knows. Returns its name, and their digests."""
    attempt = f"{stem}.{secrets.token_hex(6)}"
    try:
        root.write({f"{attempt}/{name}": content for name, content in contents.items()})
    except StoreError:
        with suppress(StoreError):
            root.delete(attempt)  # A full disk needs the room.
        raise
    return attempt, describe(contents)


def describe(contents: Mapping[str, bytes]) -> dict[str, FileEntry]:
    return {name: FileEntry(size=len(content), sha256=sha256(content)) for name, content in contents.items()}


def read_checked(root: Folder, name: str, entry: FileEntry) -> bytes:
    content = root.read(name)
    if content is None or sha256(content) != entry["sha256"]:
        raise DamagedResultError(name)
    return content


def publish(root: Folder, name: str, document: dict[str, Any]) -> bool:
    """Create a JSON file, whole, unless it exists. Says whether this call created it."""
    return root.create(name, sealed(document))


def sealed(document: Mapping[str, Any]) -> bytes:
    return _text({**document, _SEAL: sha256(_text(document))})


def read_document(root: Folder, name: str) -> dict[str, Any] | None:
    if (content := root.read(name)) is None:
        return None
    try:
        document = json.loads(content)
        if isinstance(document, dict) and document.pop(_SEAL, None) == sha256(_text(document)):
            return document
    except ValueError:
        pass
    raise DamagedResultError(name)


def _text(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, allow_nan=False).encode()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
