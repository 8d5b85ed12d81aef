"""The `visits` and `changes` tables: from scans to one row for each eye at each visit."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np

from cohort_engine.schema.columns import COMPARED_BETWEEN_VISITS, VISIT_MEASURES
from cohort_engine.schema.layers import REVIEWED

Row = dict[str, Any]

MEASURE_PLACES = {name: place for place, name in enumerate(VISIT_MEASURES)}
_UNMEASURED = np.full(len(VISIT_MEASURES), np.nan)
_PATTERNS_BY_WORTH = ("cube", "radial", "circle", "raster", "line", None)
_QC_BY_WORTH = ("pass", "review", "fail", None)
_BMO_AREA_TOLERANCE = 0.15
_USUAL_CIRCLE_MM, _SAME_CIRCLE_MM = 3.46, 0.3


def pack_measures(row: Row) -> Row:
    """With its measures as one array, `measures`, which takes a tenth of the memory. NaN stands for NULL."""
    rest = {name: value for name, value in row.items() if name not in MEASURE_PLACES}
    is_measured = len(rest) < len(row)
    return rest | {"measures": np.array(list(map(row.get, MEASURE_PLACES)), float) if is_measured else _UNMEASURED}


def preference(scan: Mapping[str, Any]) -> tuple:
    """Sorts repeats, best first. Concentric circles are not repeats: the one nearest the usual size stands for all."""
    off_size = round(abs((scan.get("circle_diameter_mm") or math.inf) - _USUAL_CIRCLE_MM) / _SAME_CIRCLE_MM, 0)
    stated = is_rejected(scan), scan.get("use") != "yes", -(scan.get("chosen_at") or 0)
    return *stated, off_size, _QC_BY_WORTH.index(scan.get("qc")), scan["scan_id"]


def is_rejected(scan: Mapping[str, Any]) -> bool:
    return scan.get("review_verdict") == "rejected"


def visit_rows(scans: Sequence[Row], visit_order: Sequence[str]) -> list[Row]:
    """`scans` hold each scan's manifest fields, covariates and features, with any measures packed."""
    by_visit, by_eye = defaultdict(list), defaultdict(list)
    for scan in scans:
        if scan["status"] != "skipped" and scan["eye"]:
            by_visit[scan["subject"], scan["eye"], scan.get("visit")].append(scan)
    rows = [_merge(repeats) for repeats in by_visit.values()]
    numbers = _visit_numbers(rows, visit_order)
    for row in rows:
        row["visit_number"] = numbers.get(row.get("visit"))
        by_eye[row["subject"], row["eye"]].append(row)
    # An eye that has no visit called baseline takes the one that is so for other eyes, or else the trial's first.
    usual = {row.get("visit") for row in rows if _is_called_baseline(row) and row["visit_number"] is not None}
    usual = usual or {name for name, number in numbers.items() if number == 0}
    listed = {name: place for place, name in enumerate(visit_order)}

    def claim(row: Row) -> tuple:
        name = str(row.get("visit"))
        return not _is_named_baseline(row), row["days"] != 0, listed.get(name, len(listed))

    for visits in by_eye.values():
        claims = [claim(row) if _is_called_baseline(row) or row.get("visit") in usual else None for row in visits]
        best = min(filter(None, claims), default=None)
        for row, own in zip(visits, claims, strict=True):
            row["is_baseline"] = own is not None and own == best and claims.count(best) == 1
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
        # The row has the cube's verdict, so a raster that awaits review must not hide behind a cube that passed.
        if chosen.get("qc") in ("pass", "review") and raster.get("qc") in ("pass", chosen["qc"]):
            own = row.get("measures", _UNMEASURED)
            row["measures"] = np.where(np.isnan(own), raster.get("measures", _UNMEASURED), own)
    for scan in scans:
        row["covariates"] = scan["covariates"] | {name: v for name, v in row["covariates"].items() if v is not None}
        row["days"] = scan.get("days") if row.get("days") is None else row["days"]
    return row


def _visit_numbers(rows: list[Row], visit_order: Sequence[str]) -> dict[str | None, int]:
    """By each visit's usual day, or else by the setting. Names are never sorted."""
    days = {row.get("visit"): list[float]() for row in rows}
    for row in rows:
        days[row.get("visit")] += [] if row["days"] is None else [row["days"]]
    listed = {name: place for place, name in enumerate(visit_order)}
    if all(days.values()):
        ordered = sorted(days, key=lambda name: (median(days[name]), listed.get(str(name), len(listed))))
        return {name: number for number, name in enumerate(ordered)}
    if visit_order:
        return {name: number for number, name in enumerate(visit_order)}
    return dict.fromkeys(days, 0) if len(days) == 1 else {}


def change_rows(visits: Sequence[Row]) -> list[Row]:
    baselines = {(row["subject"], row["eye"]): row for row in visits if row["is_baseline"]}
    return [_change(row, baselines.get((row["subject"], row["eye"]), {})) for row in visits if not row["is_baseline"]]


def _change(visit: Row, baseline: Row) -> Row:
    before = baseline.get("measures", _UNMEASURED)
    change = visit["measures"] - before
    flags = [] if baseline else ["this eye has no baseline visit"]
    if twin := visit.get("same_pixels_as") or baseline.get("same_pixels_as"):
        flags.append(f"one of the two has the same pixels as {twin}, so a label is wrong")
    for name in ("pattern", *COMPARED_BETWEEN_VISITS):
        now, was = _condition(visit, name), _condition(baseline, name)
        if now and was and _differ(now, was):
            flags.append(f"{name} is {now}, but was {was}")
    # The opening itself hardly changes, so a large difference means that one of the two is wrong.
    growth, area = (float(measures[MEASURE_PLACES["bmo_area_mm2"]]) for measures in (change, before))
    if area and abs(growth) > _BMO_AREA_TOLERANCE * area:
        flags.append(f"the BMO's area differs from baseline by {growth / area:+.0%}")
    links = {"baseline_scan_id": baseline.get("scan_id"), "baseline_qc": baseline.get("qc")}
    return visit | links | {"measures": change, "flags": "; ".join(flags) or None}


def _condition(row: Row, name: str) -> Any:
    """A reviewer's points mend a method's mistakes. They do not make it another method."""
    value = row.get(name)
    if name == "segmentation_source" and value:
        return value.removesuffix(REVIEWED)
    return None if (name, value) == ("bmo_source", "reviewer") else value


def _differ(now: Any, before: Any) -> bool:
    return abs(now - before) > 0.02 * before if isinstance(now, float) else now != before
