"""Corrections as a JSON file, to carry between stores."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from cohort_engine.export.files import write_new
from cohort_engine.schema.corrections import Correction
from cohort_engine.schema.errors import UsageError

_LARGEST_BYTES = 2**28


class _Document(BaseModel):
    format: Literal["cohort_engine corrections 1"]
    corrections: list[Correction]


def write_corrections(corrections: Sequence[Correction], file: Path) -> Path:
    document = _Document(format="cohort_engine corrections 1", corrections=list(corrections))
    content = document.model_dump_json(indent=1, exclude_defaults=True).encode()
    return write_new(file.parent, {file.name: lambda stream: stream.write(content)})[0]


def read_corrections(file: Path) -> list[Correction]:
    try:
        if file.stat().st_size > _LARGEST_BYTES:
            raise UsageError(f"{file} is over the limit of {_LARGEST_BYTES >> 20} MiB for a file of corrections.")
        found = _Document.model_validate_json(file.read_text(encoding="utf-8-sig")).corrections
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Name a file from `corrections export`.") from None
    except (ValidationError, UnicodeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else "It is not UTF-8 text."
        raise UsageError(f"{file} is not a file of corrections. {cause} Export it again.") from None
    # The latest correction wins, so one from the future would outrank all that are yet to be made.
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    if early := next((each for each in found if each.at > tomorrow), None):
        raise UsageError(f"The correction {early.id} is dated {early.at:%Y-%m-%d}. Check both computers' clocks.")
    return found


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return (f"`{place}`: " if place else "") + first["msg"].removeprefix("Value error, ") + "."
