"""A manifest's rows, checked. Every problem is reported at once, by row and column."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from cohort_engine.readers.sheet import parse_number, read_sheet
from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.inputs import MANIFEST, PATTERNS

_EYES = {**dict.fromkeys(("od", "r", "right"), "OD"), **dict.fromkeys(("os", "l", "left"), "OS")}
_CHOICES = {
    "eye": _EYES,
    "eye_override": _EYES,
    "use": {**dict.fromkeys(("yes", "y", "true", "1"), "yes"), **dict.fromkeys(("no", "n", "false", "0"), "no")},
    "pattern": {name: name for name in PATTERNS},
    "bscan_order": {name: name for name in ("superior_first", "inferior_first")},
}
_RANGES = {"days": (-36_500, 36_500), "axial_length_mm": (14, 40)}
_SPACING_RANGE_UM = (0.1, 5000)
_MOST_PROBLEMS_SHOWN = 40


class ManifestRow(NamedTuple):
    scan_id: str
    id_is_derived: bool
    path: str  # Absolute.
    fields: dict[str, Any]  # Every other column that the manifest has; None where the cell is empty.


def read_manifest(path: str | Path) -> list[ManifestRow]:
    path = Path(path)
    header, lines = read_sheet(path, required=("subject", "path"))
    problems = [f"The column {name!r} is there twice." for name, n in Counter(header).items() if name and n > 1]
    taken = set(header) & set(TABLES["scans"].columns) - set(MANIFEST)
    problems += [f"The column {name!r} is one that the `scans` table fills in. Rename it." for name in sorted(taken)]
    if not lines:
        problems.append("It lists no scans.")

    listings: Counter[str] = Counter()
    rows: dict[str, tuple[int, ManifestRow]] = {}
    for number, cells in lines:
        if any(cell for place, cell in enumerate(cells) if place >= len(header) or not header[place]):
            problems.append(f"Row {number} has a value under no heading. Name its column, or quote commas.")
            continue
        fields: dict[str, Any] = dict.fromkeys(filter(None, header))
        for name, cell in zip(header, cells, strict=False):
            try:
                fields |= {name: _parse(name, cell)} if cell else {}
            except ValueError as error:
                problems.append(f"Row {number}, {name}: {cell!r} {error}.")
        if empty := [name for name in ("subject", "path") if fields[name] is None]:
            problems.append(f"Row {number} has no {' or '.join(empty)}.")
            continue
        written, stated_id = fields.pop("path").replace("\\", "/"), fields.pop("scan_id", None)
        listings[written] += not stated_id
        scan_id = stated_id or "scan-" + hashlib.sha256(f"{written}\0{listings[written]}".encode()).hexdigest()[:16]
        row = ManifestRow(scan_id, not stated_id, str((path.parent / written).resolve()), fields)
        first_number, first = rows.setdefault(scan_id, (number, row))
        if first != row:
            problems.append(
                f"Rows {first_number} and {number} have the same scan_id but differ. Correct or remove one."
            )

    if problems:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        shown = problems[:_MOST_PROBLEMS_SHOWN] + [f"And {more} more."] * (more > 0)
        raise UsageError("\n  ".join([f"The manifest {path} is wrong:", *shown]))
    return [row for _, row in rows.values()]


def _parse(name: str, cell: str) -> Any:
    if "\0" in cell:
        raise ValueError("holds a NUL character")
    if choices := _CHOICES.get(name):
        if cell.lower() not in choices:
            raise ValueError(f"is not one of {', '.join(dict.fromkeys(choices.values()))}")
        return choices[cell.lower()]
    if name not in MANIFEST or MANIFEST[name].kind != "number":
        return cell
    least, most = _RANGES.get(name, _SPACING_RANGE_UM)
    value = parse_number(cell)
    if not least <= value <= most:
        raise ValueError(f"is not a number from {least} to {most}, in the unit that the column names")
    return value
