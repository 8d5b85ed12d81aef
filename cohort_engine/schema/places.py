"""A store or a scan is at a path on a disk, or at `s3://BUCKET/KEY`."""

import re
from pathlib import Path

from cohort_engine.schema.errors import UsageError


def is_on_s3(place: str | Path) -> bool:
    return isinstance(place, str) and place.startswith("s3://")


def absolute(place: str | Path) -> Path | str:
    # Path("s3://bucket") has lost a slash, and would otherwise become a local folder called `s3:`.
    if url := re.match(r"([a-z][a-z0-9]+):/+(.*)", str(place), re.IGNORECASE | re.DOTALL):
        if url[1].lower() != "s3" or not url[2]:
            raise UsageError(f"{place} is neither a path nor of the form s3://BUCKET/FOLDER.")
        return "s3://" + url[2].rstrip("/")
    return Path(place).expanduser().resolve()
