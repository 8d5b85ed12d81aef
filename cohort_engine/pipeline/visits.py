"""The `visits` and `changes` tables: from scans to one row for each eye at each visit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from cohort_engine.schema.columns import COMPARED_BETWEEN_VISITS, VISIT_MEASURES

Row = dict[str, Any]

_PATTERNS_BY_WORTH = ("cube", "radial", "circle", "raster", "line", None)
_QC_BY_WORTH = ("pass", "review", "fail", None)
_BMO_AREA_TOLERANCE = 0.15


def preference(scan: Mapping[str, Any]) -> tuple:
    """Sorts repeats, best first."""
    return scan.get("use") != "yes", _QC_BY_WORTH.index(scan.get("qc")), scan["scan_id"]


def visit_rows(scans: Sequence[Row], visit_order: Sequence[str]) -> list[Row]:
    """`scans` hold each scan's manifest fields, covariates and features."""
    by_visit, by_eye = defaultdict(list), defaultdict(list)
    for scan in scans:
        if scan["status"] != "skipped" and scan["eye"]:
            by_visit[scan["subject"], scan["eye"], scan.get("visit")].append(scan)
    rows = [_merge(repeats) for repeats in by_visit.values()]
    numbers = _visit_numbers(rows, visit_order)
    for row in rows:
        row["visit_number"] = numbers.get(row.get("visit"))
        by_eye[row["subject"], row["eye"]].append(row)
    trial_has_baseline = any(map(_is_called_baseline, rows))
    for visits in by_eye.values():
        called = [row for row in visits if _is_called_baseline(row)]
        first = [row for row in visits if row["visit_number"] == 0 and not trial_has_baseline]
        baseline = min(called or first, key=lambda row: not _is_named_baseline(row), default=None)
        for row in visits:
            row["is_baseline"] = row is baseline
    return sorted(rows, key=lambda row: (row["subject"], row["eye"], row["visit_number"] or 0, row["scan_id"]))


def _is_named_baseline(row: Row) -> bool:
    return str(row.get("visit")).lower() == "baseline"


def _is_called_baseline(row: Row) -> bool:
    return row.get("days") == 0 or _is_named_baseline(row)


def _merge(scans: list[Row]) -> Row:
    best: dict[str | None, Row] = {}
    for scan in sorted(scans, key=preference):
        best.setdefault(scan.get("pattern"), scan)

    def worth(scan: Row) -> tuple:
        return scan.get("qc") not in ("pass", "review"), _PATTERNS_BY_WORTH.index(scan.get("pattern"))

    chosen = min(best.values(), key=worth)
    row = dict(chosen)
    if chosen.get("pattern") == "cube":
        raster = next((scan for scan in scans if scan["scan_id"] == chosen["paired_scan_id"]), {})
        row["raster_scan_id"] = raster.get("scan_id")
        if chosen.get("qc") in ("pass", "review"):
            row |= {name: raster.get(name) for name in VISIT_MEASURES if row.get(name) is None}
    for scan in scans:
        row["covariates"] = scan["covariates"] | {name: v for name, v in row["covariates"].items() if v is not None}
        row["days"] = scan.get("days") if row.get("days") is None else row["days"]
    return row


def _visit_numbers(rows: list[Row], visit_order: Sequence[str]) -> dict[str | None, int]:
    """By each visit's usual day, or else by the setting. Names are never sorted."""
    days = {row.get("visit"): list[float]() for row in rows}
    for row in rows:
        days[row.get("visit")] += [] if row["days"] is None else [row["days"]]
    if all(days.values()):
        return {name: number for number, name in enumerate(sorted(days, key=lambda name: median(days[name])))}
    if visit_order:
        return {name: number for number, name in enumerate(visit_order)}
    named = [name for name in days if str(name).lower() == "baseline"]
    if len(days) - len(named) <= 1:
        return {name: number for number, name in enumerate(dict.fromkeys([*named, *days]))}
    return dict.fromkeys(named, 0)


def change_rows(visits: Sequence[Row]) -> list[Row]:
    baselines = {(row["subject"], row["eye"]): row for row in visits if row["is_baseline"]}
    return [_change(row, baselines.get((row["subject"], row["eye"]), {})) for row in visits if not row["is_baseline"]]


def _change(visit: Row, baseline: Row) -> Row:
    change = {
        name: None if visit.get(name) is None or baseline.get(name) is None else visit[name] - baseline[name]
        for name in VISIT_MEASURES
    }
    flags = [] if baseline else ["this eye has no baseline visit"]
    for name in ("pattern", *COMPARED_BETWEEN_VISITS):
        if visit.get(name) and baseline.get(name) and _differ(visit[name], baseline[name]):
            flags.append(f"{name} is {visit[name]}, but was {baseline[name]}")
    # The opening itself hardly changes, so a large difference means that one of the two is wrong.
    if (growth := change["bmo_area_mm2"]) and abs(growth) > _BMO_AREA_TOLERANCE * baseline["bmo_area_mm2"]:
        flags.append(f"the BMO's area differs from baseline by {growth / baseline['bmo_area_mm2']:+.0%}")
    links = {"baseline_scan_id": baseline.get("scan_id"), "baseline_qc": baseline.get("qc")}
    return visit | change | links | {"flags": "; ".join(flags) or None}


def _differ(now: Any, before: Any) -> bool:
    return abs(now - before) > 0.02 * before if isinstance(now, float) else now != before
