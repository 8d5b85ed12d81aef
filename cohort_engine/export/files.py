"""Writes a set of new files: all of them, or none."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import BinaryIO

from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.places import absolute, is_on_s3

Writer = Callable[[BinaryIO], object]


def check_format(format: str, known: Collection[str]) -> None:
    if format not in known:
        raise UsageError(f"Unknown format {format!r}. {suggest(format, known)}")


def write_new(folder: Path, writers: Mapping[str, Writer]) -> list[Path]:
    """`writers` are by file name."""
    if is_on_s3(absolute(folder)):
        raise UsageError("Files are written to a disk. Name a folder there, and copy it to S3 afterwards.")
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, write in writers.items():
            with (folder / name).open("xb") as stream:
                written.append(folder / name)
                write(stream)
    except BaseException as error:
        for path in written:
            path.unlink(missing_ok=True)
        if isinstance(error, FileExistsError):
            raise UsageError(f"{error.filename} is already there. Export to another folder, or remove it.") from None
        if isinstance(error, OSError):
            raise UsageError(f"Cannot write to {folder}: {error.strerror or error}. Choose another folder.") from None
        raise
    return written
