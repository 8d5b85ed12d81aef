"""Turns a manifest row for a file of several series into one row for each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cohort_engine.readers import formats
from cohort_engine.readers.raw import Series
from cohort_engine.readers.series import scans_in
from cohort_engine.schema.errors import ScanError

HEADER_BYTES = 2**19
_SIGNS_OF_CIRCLES = (b"NONLINEAR", b"128285", b"128286", b"128287")


def expand(path: Path, fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A file that cannot be listed, or labelled by one row, stays one row and fails when it is read."""
    row = {"skip_reason": None, **fields}
    try:
        with formats.parsing("The file"):
            scans = scans_in(path, formats.require_format(path), row) if may_hold_several(path, row) else []
    except ScanError:
        return [row]
    if row.get("series") or len(scans) < 2:
        reasons = (scan.unusable for scan in scans if row.get("series") in (None, scan.name))
        return [row | {"skip_reason": row["skip_reason"] or next(reasons, None)}]

    stated_eye = None if row.get("eye_override") else row.get("eye")
    has_that_eye = stated_eye and any(scan.eye == stated_eye and not scan.unusable for scan in scans)
    wanted = [scan for scan in scans if not scan.unusable and (not has_that_eye or scan.eye in (None, stated_eye))]
    if _is_ambiguous(wanted, row):
        return [row]
    first_day = min((scan.day for scan in wanted if scan.day), default=None)
    rows = []
    for scan in scans:
        own = row | {"series": scan.name}
        if scan not in wanted:
            own["eye"] = scan.eye or stated_eye
            own["skip_reason"] = scan.unusable or f"The manifest's row is for {stated_eye}, and this series is not."
        elif first_day and scan.day and _has_several_visits(wanted):
            days = (scan.day - first_day).days
            own |= {"visit": f"day {days}", "days": float(days)}
        if scan.frames is not None and row.get("pattern"):  # One word cannot describe both lines and circles.
            own["pattern"] = None
        rows.append(own)
    return rows


def may_hold_several(path: Path, row: Mapping[str, Any]) -> bool:
    """Judged from the first `HEADER_BYTES` at most, since a manifest may name thousands of files."""
    found = formats.identify(path)
    if found is formats.DICOM and not row.get("geometry"):
        header = formats.head_of(path, HEADER_BYTES)
        is_tomography = formats.DICOM_TOMOGRAPHY.encode() in header[:1024]
        return not is_tomography or any(sign in header for sign in _SIGNS_OF_CIRCLES)
    return found is not None and bool(found in (formats.VOL, formats.E2E, formats.HEYEX) or row.get("geometry"))


def _has_several_visits(scans: list[Series]) -> bool:
    dated = {(scan.eye, scan.day) for scan in scans if scan.day}
    return len(dated) > len({eye for eye, _ in dated})


def _is_ambiguous(scans: list[Series], row: Mapping[str, Any]) -> bool:
    """Whether the row's subject, visit or eye could be true of only some of the scans."""
    labels_a_visit = row.get("visit") is not None or row.get("days") is not None
    return (
        len({scan.identity for scan in scans}) > 1
        or (labels_a_visit and _has_several_visits(scans))
        or bool(row.get("eye_override") and len({scan.eye for scan in scans}) > 1)
    )
