"""A manifest's rows, checked. Every problem is reported at once, by row and column."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cohort_engine.readers.expand import expand
from cohort_engine.readers.raw import EYES
from cohort_engine.readers.series import parse_axes
from cohort_engine.readers.sheet import NOT_AVAILABLE, parse_number, raise_problems, read_sheet
from cohort_engine.schema.columns import RESERVED_NAMES
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.inputs import DEVICE_SURFACES, GIVEN_SURFACES, MANIFEST, PATH_FIELDS, PATTERNS
from cohort_engine.schema.places import absolute, is_on_s3

Fields = dict[str, Any]

_CHOICES = {
    "eye": EYES,
    "eye_override": EYES,
    "use": {**dict.fromkeys(("yes", "y", "true", "1"), "yes"), **dict.fromkeys(("no", "n", "false", "0"), "no")},
    "pattern": {name: name for name in PATTERNS},
    "bscan_order": {name: name for name in ("superior_first", "inferior_first")},
    "intensity": {name: name for name in ("linear", "display")},
}
_RANGES = {"days": (-36_500, 36_500), "axial_length_mm": (14, 40), "mm_per_degree": (0.15, 0.5)}
_SPACING_RANGE_UM = (0.1, 5000)
_NEVER_STORED = ("scan_date", "discover_note")


class ManifestRow(NamedTuple):
    scan_id: str
    id_is_derived: bool
    path: str  # Absolute.
    fields: dict[str, Any]  # Every other column that the manifest has; None where the cell is empty.


def read_manifest(
    path: str | Path, list_scans: Callable[[str, Fields], list[Fields]] = lambda file, row: expand(Path(file), row)
) -> list[ManifestRow]:
    """One row for each scan, so several for a file that holds several."""
    if is_on_s3(absolute(path)):
        raise UsageError(
            "The manifest must be on a disk. Copy it there, and write its scans' paths as s3://BUCKET/KEY."
        )
    path = Path(path)
    locate = _locator(path.parent)
    header, lines, _ = read_sheet(
        path, is_header=lambda names: {"subject", "path"} <= set(names), wanted="the columns subject and path. Add one"
    )
    problems = [f"The column {name!r} is there twice." for name, n in Counter(header).items() if name and n > 1]
    taken = set(header) & RESERVED_NAMES - set(MANIFEST)
    problems += [f"The column {name!r} is one that the tables fill in. Rename it." for name in sorted(taken)]
    if not lines:
        problems.append("It lists no scans.")

    listings: Counter[tuple[str, str | None]] = Counter()
    rows: dict[str, tuple[int, ManifestRow]] = {}
    for number, cells in lines:
        if (fields := _fields(number, header, cells, problems)) is None:
            continue
        written, stated_id = fields.pop("path"), fields.pop("scan_id", None)
        source = locate(written)
        for name in PATH_FIELDS:
            if fields.get(name) not in (None, DEVICE_SURFACES):
                fields[name] = locate(fields[name])
        scans = list_scans(source, fields)
        for scan in scans:
            series = scan.get("series")
            listings[written, series] += not stated_id
            if stated_id:
                scan_id = f"{stated_id}-{series}" if len(scans) > 1 else stated_id
            else:
                name = "\0".join([written, str(listings[written, series]), *([series] if series else [])])
                scan_id = "scan-" + hashlib.sha256(name.encode()).hexdigest()[:16]
            row = ManifestRow(scan_id, not stated_id, source, scan)
            first_number, first = rows.setdefault(scan_id, (number, row))
            if first != row:
                problems.append(
                    f"Rows {first_number} and {number} have the same scan_id but differ. Correct or remove one."
                )
    raise_problems(f"The manifest {path} is wrong:", problems)
    return [row for _, row in rows.values()]


def _locator(folder: Path) -> Callable[[str], str]:
    """From a path as written to an absolute one. Resolving a folder is slow, and most rows share theirs."""
    resolve = cache(lambda parent: (folder / parent).resolve())

    def locate(written: str) -> str:
        if is_on_s3(written):
            return written.rstrip("/")
        parent, slash, name = written.rpartition("/")
        file = resolve(parent + slash) / name
        return str(file.resolve() if name == ".." or os.path.islink(file) else file)  # noqa: PTH114 (which can raise)

    return locate


def parse_labels(text: str) -> dict[str, list[int]]:
    """`ilm=1 rpe_bottom=7+8`. The ValueError's message continues a sentence about the cell."""
    entries = re.split(r"[\s,;]+", re.sub(r"\s*([=+])\s*", r"\1", text.lower()).strip(" ,;"))
    if not all(re.fullmatch(rf"({'|'.join(GIVEN_SURFACES)})=\d+(\+\d+)*", entry) for entry in entries):
        raise ValueError(f"must be like `ilm=1 rpe_bottom=7+8`, naming any of {', '.join(GIVEN_SURFACES)}")
    pairs = (entry.split("=") for entry in entries)
    return {name: [int(label) for label in labels.split("+")] for name, labels in pairs}


def _fields(number: int, header: list[str], cells: list[str], problems: list[str]) -> dict[str, Any] | None:
    if any(cell for place, cell in enumerate(cells) if place >= len(header) or not header[place]):
        problems.append(f"Row {number} has a value under no heading. Name its column, or quote commas.")
        return None
    fields: dict[str, Any] = dict.fromkeys(name for name in header if name and name not in _NEVER_STORED)
    for name, cell in zip(header, cells, strict=False):
        try:
            fields |= {name: _parse(name, cell)} if cell and name in fields else {}
        except ValueError as error:
            problems.append(f"Row {number}, {name}: {cell!r} {error}.")
    if empty := [name for name in ("subject", "path") if not fields[name]]:
        problems.append(f"Row {number} has no {' or '.join(empty)}.")
        return None
    return fields


def _parse(name: str, cell: str) -> Any:
    if "\0" in cell:
        raise ValueError("holds a NUL character")
    if name not in MANIFEST:
        return cell
    if name not in ("subject", "path") and cell.lower() in NOT_AVAILABLE:
        return None
    if name == "surfaces" and cell.lower() == DEVICE_SURFACES:
        return DEVICE_SURFACES
    if name in ("path", *PATH_FIELDS):
        return cell.strip('"').replace("\\", "/")  # Windows copies a path with quotes round it.
    if name == "axes":
        return " ".join(parse_axes(cell))
    if name == "surface_labels":
        parse_labels(cell)
    choices, is_number = _CHOICES.get(name), MANIFEST[name].kind == "number"
    if choices:
        if (choice := re.sub(r"[\s-]", "_", cell.lower())) not in choices:
            raise ValueError(f"is not one of {', '.join(dict.fromkeys(choices.values()))}")
        return choices[choice]
    if not is_number:
        return cell
    least, most = _RANGES.get(name, _SPACING_RANGE_UM)
    value = parse_number(cell)
    if not least <= value <= most:
        raise ValueError(f"is not a number from {least} to {most}, in the unit that the column names")
    return value
