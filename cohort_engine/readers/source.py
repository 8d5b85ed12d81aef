"""Recognising a scan's file again: cheaply by size and time, and surely by content."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cohort_engine.readers import cirrus, pictures
from cohort_engine.schema.errors import SourceUnavailableError


@contextmanager
def reading_source() -> Iterator[None]:
    """Turns the system's errors, which name the path, into ones that do not."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise SourceUnavailableError("The file is missing. Check the manifest's `path`.") from None
    except OSError as error:
        raise SourceUnavailableError(f"The file cannot be read: {error.strerror}.") from None


def _files(path: Path) -> list[Path]:
    return pictures.pictures_in(path) if path.is_dir() else [path]


def source_stamp(path: Path, fields: Mapping[str, Any]) -> str:
    """Changes whenever the file is rewritten. It reads no pixels."""
    states = [
        (file.name, (state := file.stat()).st_size, state.st_mtime_ns, state.st_ctime_ns) for file in _files(path)
    ]
    return hashlib.sha256(ascii(states).encode()).hexdigest()[:32]


def source_digest(path: Path, fields: Mapping[str, Any]) -> str:
    """Of all that a reader sees: the bytes, and whatever it takes from names."""
    is_folder, suffix = path.is_dir(), path.suffix.lower()
    digest = hashlib.sha256(ascii(cirrus.describe_name(path) if suffix == ".img" else is_folder or suffix).encode())
    for file in _files(path):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest() + ascii(is_folder and file.name).encode())
    return digest.hexdigest()
