"""Results on stdout. Users' text stays text, in a terminal and in a spreadsheet."""

import csv
import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from cohort_engine.export.text import never_a_formula

if TYPE_CHECKING:
    from cohort_engine.pipeline.clinical import Joined
    from cohort_engine.pipeline.status import Status
    from cohort_engine.pipeline.upkeep.verify import Verification
    from cohort_engine.pipeline.upkeep.withdraw import Withdrawal

_IDS_SHOWN = 5


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_table(table: Any, style: Format) -> None:
    """`table` is a pyarrow Table."""
    names = table.column_names
    rows = [list(map(_plain, row)) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]
    if style is Format.json:
        # A join repeats names, and an object would keep only the last of each.
        keys = [
            f"{name}_{names[:place].count(name)}" if name in names[:place] else name for place, name in enumerate(names)
        ]
        print(json.dumps([dict(zip(keys, row, strict=True)) for row in rows], default=str))
    elif style is Format.csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(never_a_formula, row) for row in [names, *rows])
    else:
        cells = [list(map(_cell, row)) for row in [names, *rows]]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        numeric = [any(isinstance(row[place], int | float) for row in rows) for place in range(len(names))]
        for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
            layout = zip(row, widths, numeric, strict=True)
            print(
                "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in layout).rstrip()
            )


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> str:
    return "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_IDS_SHOWN]) + (f" and {len(names) - _IDS_SHOWN} more" if len(names) > _IDS_SHOWN else "")


def print_joined(joined: "Joined") -> None:
    lines = [f"Joined {joined.n_matched_rows} rows on {', '.join(joined.keys)}, with: {', '.join(joined.columns)}."]
    if joined.unmatched_rows:
        lines.append(f"{len(joined.unmatched_rows)} rows match no scan yet, and are kept:")
        lines += [f"  row {number}: {' '.join(key)}" for number, key in joined.unmatched_rows.items()]
    if joined.unmatched_scans:
        lines.append(f"{len(joined.unmatched_scans)} scans have no row: {_some(joined.unmatched_scans)}")
    if joined.kept_scans:
        lines.append(f"{len(joined.kept_scans)} of them keep values from another file: {_some(joined.kept_scans)}")
    print_lines(lines)


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.1f} MB"


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} h" if seconds >= 5400 else f"{seconds / 60:.1f} min"


def print_verification(found: "Verification") -> None:
    lines = [f"Checked {found.n_results} results, {size(found.n_bytes)}: {len(found.damaged) or 'no'} damaged files."]
    lines += [f"  {one.name}" + (f" (scan {one.scan_id})" if one.scan_id else "") for one in found.damaged]
    print_lines(lines + ["`run` rebuilds what it can. Restore the rest from a backup."] * bool(found.damaged))


def print_withdrawal(done: "Withdrawal") -> None:
    lines = [f"Withdrawn, with {done.n_scans} scans. Their rows in later manifests and clinical tables are ignored."]
    notes = {
        "Removed from the locks": done.locks,
        "The same pixels or file remain under other subjects, as": done.copies,
        "Deleted, since they read the subject, the analyses": done.analyses,
        "Trained on the subject, and still in use until `fit` replaces them or for a lock": done.models,
    }
    lines += [f"{note}: {', '.join(names)}." for note, names in notes.items() if names]
    print_lines([*lines, "`run` writes the report again. Source files, exports and backups are yours to remove."])


def _by_reason(title: str, reasons: Mapping[str, str]) -> list[str]:
    scans = defaultdict(list)
    for scan_id, reason in reasons.items():
        scans[reason].append(scan_id)
    return [f"{title:<8}{_some(ids)}: {reason}" for reason, ids in scans.items()]


def print_status(status: "Status") -> None:
    def counts(by_name: Mapping[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in sorted(by_name.items())) or "none"

    lines = [
        f"Scans:  {counts(status.scans)}",
        "Stages: " + ", ".join(f"{stage} {done}/{total}" for stage, (done, total) in status.stages.items()),
        f"QC:     {counts(status.qc)}",
        f"Shapes: {status.shape_models}",
        f"Atlas:  {status.atlas}",
    ]
    if status.corrections:
        lines.append(f"Review: corrections: {counts(status.corrections)}")
    lines += _by_reason("Due:", status.causes)
    if (work := status.estimate) and work.n_results:
        lines.append(
            f"Cost:   about {work.n_results} results, {_duration(work.core_seconds)} on one core, {size(work.n_bytes)}"
        )
    if status.changes:
        lines.append(f"Would:  {counts(Counter(str(change['change']) for change in status.changes))}")
    for change in (change for change in status.changes if change.get("field")):
        values = "" if change["old"] is change["new"] is None else f": {change['old']} -> {change['new']}"
        lines.append(f"  {change['scan_id']} {change['field']}{values}")
    lines += _by_reason("Failed:", status.failures)
    if status.mislabelled:
        lines.append(f"Check:  {len(status.mislabelled)} scans share pixels but not labels; see scans.same_pixels_as.")
    if status.n_damaged:
        lines.append(f"Check:  {status.n_damaged} stored files are damaged; `verify` lists them.")
    if status.n_withdrawn:
        lines.append(f"Note:   {status.n_withdrawn} subjects have withdrawn, and their rows in manifests are ignored.")
    if status.report:
        lines.append(f"Report: {status.report}")
    if status.n_simulated:
        lines.append(f"The data are simulated: {status.n_simulated} scans are of synthetic eyes, not of patients.")
    print_lines(lines)
