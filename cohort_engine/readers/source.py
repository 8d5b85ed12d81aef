"""Recognising a scan's files again: cheaply by size and time, and surely by content."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from cohort_engine.readers import cirrus
from cohort_engine.readers.formats import CIRRUS, files_of
from cohort_engine.schema.errors import ScanError, SourceUnavailableError
from cohort_engine.schema.inputs import DEVICE_SURFACES, PATH_FIELDS

# Clocks of file systems are coarse, so a file that is newer than this could change again unnoticed.
_SETTLED_NS = 3_000_000_000


def side_files(fields: Mapping[str, Any]) -> dict[str, Path]:
    return {name: Path(fields[name]) for name in PATH_FIELDS if fields.get(name) not in (None, DEVICE_SURFACES)}


def require_side_file(column: str, path: Path) -> None:
    if not path.exists():
        raise SourceUnavailableError(f"The file that `{column}` names is missing. Check it in the manifest.")


def source_stamp(path: Path, fields: Mapping[str, Any]) -> str:
    """Changes whenever one of the files is rewritten. It reads no pixels."""
    states = [(label, str(file), _state(file)) for label, file in _files(path, fields)]
    return hashlib.sha256(ascii(states).encode()).hexdigest()[:32]


def source_digest(path: Path, fields: Mapping[str, Any]) -> str:
    """Of all that a reader sees: the bytes, and whatever it takes from names."""
    is_cirrus = path.name.lower().endswith(CIRRUS.suffixes)
    named = cirrus.describe_name(path) if is_cirrus else path.is_dir() or path.suffix.lower()
    digest = hashlib.sha256(ascii(named).encode())
    for label, file in _files(path, fields):
        state = _state(file)
        is_settled = time.time_ns() - state[-1] > _SETTLED_NS
        digest.update((_file_digest if is_settled else _file_digest.__wrapped__)(file, state) + ascii(label).encode())
    return digest.hexdigest()


def _state(file: Path) -> tuple[int, int, int]:
    state = file.stat()
    return state.st_size, state.st_mtime_ns, state.st_ctime_ns


@lru_cache(maxsize=16_384)
def _file_digest(file: Path, state: tuple[int, int, int]) -> bytes:
    """Remembered by `state`, since every series of a file asks, before and after it is read."""
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _files(path: Path, fields: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    """Each with a label that stays the same when the delivery is moved."""
    for column, root in {"path": path, **side_files(fields)}.items():
        if column != "path":
            require_side_file(column, root)
        try:
            files = files_of(root)
        except ScanError:  # Reading it will say why.
            files = [root]
        folder = root if root.is_dir() else root.parent
        yield from ((column if file == root else f"{column}/{file.relative_to(folder)}", file) for file in files)
