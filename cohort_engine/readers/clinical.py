"""A clinical table, keyed by whichever of subject, eye and visit it has."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

from pydantic import BaseModel

from cohort_engine.readers.raw import EYES
from cohort_engine.readers.sheet import Sheet, column_name, raise_problems, read_sheet
from cohort_engine.schema.columns import RESERVED_NAMES, TABLES
from cohort_engine.schema.errors import suggest
from cohort_engine.schema.inputs import MANIFEST

KEYS = ("subject", "eye", "visit")
_SYNONYMS = {"laterality": "eye", "subject_id": "subject", "subject_number": "subject"}
_ID = re.compile(r"patient|participant|subj|person|(^|_)p?id$|mrn")


class ClinicalRow(BaseModel):
    number: int  # Its row in the file.
    key: tuple[str, ...]
    values: dict[str, str | None]


class ClinicalTable(BaseModel):
    keys: tuple[str, ...]
    columns: list[str]
    rows: list[ClinicalRow]


def read_clinical(
    path: str | Path, *, sheet: str | None = None, columns: Mapping[str, str] | None = None
) -> ClinicalTable:
    """`columns` maps the file's names to ours. Under two header rows, a column's name is both, joined."""
    path, heading = Path(path), f"The clinical table {path} is wrong:"
    renames = {column_name(theirs): column_name(ours) for theirs, ours in (columns or {}).items()}

    def is_header(names: list[str]) -> bool:
        return sum(map(bool, names)) > 1 and bool(set(_renamed(names, renames)) & set(KEYS))

    wanted = "a subject, eye or visit column. Map the file's own names to them (--column THEIRS=subject)"
    theirs, lines = _joined_header(read_sheet(path, is_header=is_header, wanted=wanted, sheet=sheet), renames)
    header = _renamed(theirs, renames)
    keys = tuple(key for key in KEYS if key in header)
    names = [name for name in header if name and name not in keys]
    taken = RESERVED_NAMES.union(MANIFEST, TABLES["features"].columns)
    problems = [
        f"It has no column {name!r}. {suggest(name, filter(None, theirs))}" for name in renames if name not in theirs
    ]
    problems += [
        f"The column {name!r} is there twice. Rename one." for name, n in Counter(header).items() if name and n > 1
    ]
    problems += [
        f"The column {name!r} is one of the product's own. Map it to another name." for name in names if name in taken
    ]
    if "subject" not in keys and (ids := [name for name in names if _ID.search(name)]):
        problems.append(
            f"It has no `subject`, so each row would apply to everyone. Map {ids[0]!r} to subject "
            f"(--column {ids[0]}=subject), or rename it."
        )
    raise_problems(heading, problems)  # With a wrong header, the rows' problems would only repeat it.

    rows: dict[tuple[str, ...], ClinicalRow] = {}
    for number, cells in lines:
        if any(cell and not name for name, cell in zip_longest(header, cells)):
            problems.append(f"Row {number} has a value under no heading. Name its column, or quote commas.")
            continue
        values = {name: cell or None for name, cell in zip_longest(header, cells) if name}
        labels = {key: values.pop(key) or "" for key in keys}
        if empty := [key for key in keys if not labels[key]]:
            if any(values.values()):  # Otherwise it is a footnote.
                problems.append(f"Row {number} has no {' or '.join(empty)}. Fill it in; unmerge any merged cells.")
            continue
        if "eye" in labels:
            if labels["eye"].lower() not in EYES:
                problems.append(f"Row {number}, eye: {labels['eye']!r} is not one of OD, OS.")
                continue
            labels["eye"] = EYES[labels["eye"].lower()]
        row = ClinicalRow(number=number, key=tuple(labels.values()), values=values)
        if (first := rows.setdefault(row.key, row)) is not row:
            problems.append(
                f"Rows {first.number} and {number} have the same {' and '.join(keys)}. "
                "Remove one, or map the column that tells them apart to subject, eye or visit."
            )
    if not rows and not problems:
        problems.append("It has no rows.")
    raise_problems(heading, problems)
    return ClinicalTable(keys=keys, columns=names, rows=list(rows.values()))


def _renamed(names: list[str], renames: Mapping[str, str]) -> list[str]:
    ours = [renames.get(name, name) for name in names]
    synonyms = {name: key for name, key in _SYNONYMS.items() if key not in ours and name not in renames.values()}
    return [synonyms.get(name, name) for name in ours]


def _joined_header(table: Sheet, renames: Mapping[str, str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """A heading that spans columns stands only in the first, over a second row or over the header itself."""
    header, rows, above = table
    is_key = [name in KEYS for name in _renamed(header, renames)]
    below = [column_name(cell) for cell in rows[0][1]] if rows else []
    has_no_key = not any(key and cell for key, cell in zip(is_key, below, strict=False))
    if has_no_key and any(cell and not name for name, cell in zip_longest(header, below)):
        return _join(header, below), rows[1:]
    if any(above) and any(name and n > 1 for name, n in Counter(header).items()):
        joined = _join(above, header)
        return [name if key else both for name, key, both in zip(header, is_key, joined, strict=False)], rows
    return header, rows


def _join(upper: list[str], lower: list[str]) -> list[str]:
    names, group = [], ""
    for heading, part in zip_longest(upper, lower, fillvalue=""):
        group = heading or (group if part else "")
        names.append("_".join(filter(None, (group, part))))
    return names
