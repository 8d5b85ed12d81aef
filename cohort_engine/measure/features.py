"""One scan's row of the `features` table, and its maps, profiles and landmarks."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cohort_engine.measure.quality import figures, judge
from cohort_engine.measure.recipes import Measurer, Recipes
from cohort_engine.measure.retina import Unmeasurable
from cohort_engine.schema.disc import MEASURES, SHAPE_MODELS
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.variables import make_dataset

_NODAL_DISTANCE_MM = 1.82  # From the cornea to the second principal point, in Bennett's formula.
_AXIAL_LENGTH_MM = (14.0, 40.0)


class Measurement(NamedTuple):
    row: dict[str, Any]
    dataset: xr.Dataset | None


def measure_scan(
    scan: xr.Dataset, settings: MeasureSettings | None = None, axial_length_mm: float | None = None
) -> dict[str, Any]:
    """The measures and verdict of a scan that holds its surfaces and BMO. What is unmeasurable is None."""
    return _measure_row(scan, settings or MeasureSettings(), axial_length_mm)[0]


def measure_with_arrays(
    scan: xr.Dataset, settings: MeasureSettings | None = None, axial_length_mm: float | None = None
) -> Measurement:
    """The same row, and the scan's maps, TSNIT profiles, landmarks, and BMO plane and ellipse."""
    row, measurer = _measure_row(scan, settings or MeasureSettings(), axial_length_mm)
    if measurer is None:
        return Measurement(row, None)
    groups, failures = _follow(measurer.arrays)
    arrays = {name: array for group in groups.values() for name, array in group.items()}
    attrs = {f"{name}_reason": reason for name, reason in failures.items() if name.startswith("landmarks")}
    row["bm_landmarks"] = " ".join(kind for kind in SHAPE_MODELS if f"landmarks_{kind}" in arrays) or None
    return Measurement(row, make_dataset(arrays, **attrs, **_plane_and_ellipse(measurer)))


def _measure_row(
    scan: xr.Dataset, settings: MeasureSettings, axial_length_mm: float | None
) -> tuple[dict[str, Any], Measurer | None]:
    """There is no measurer if the measures were withheld."""
    row: dict[str, Any] = dict.fromkeys(("circle_diameter_mm", "onh_coverage", "magnification", "bm_landmarks"))
    withheld = None
    if settings.correct_magnification:
        try:
            row["magnification"] = _magnification(scan, settings, axial_length_mm)
        except Unmeasurable as reason:
            withheld = str(reason)
    measurer = Measurer(scan, settings, row["magnification"] or 1.0)
    measures, failures = _follow(measurer.measures)
    row |= dict.fromkeys(MEASURES) | _follow(measurer.context)[0] | measures

    verdict, concerns = judge(scan, row)
    if verdict == "fail":
        withheld = "the scan failed quality control"
    row |= figures(scan) | {
        "bmo_source": scan.attrs.get("bmo_source"),
        "qc": verdict,
        "qc_reasons": "; ".join(concerns) or None,
        "null_reasons": withheld or _explain(failures, measurer),
    }
    return (row | dict.fromkeys(MEASURES), None) if withheld else (row, measurer)


def _magnification(scan: xr.Dataset, settings: MeasureSettings, axial_length_mm: float | None) -> float:
    if scan.attrs.get("lateral_scale_is_corrected"):
        return 1.0
    if axial_length_mm is None:
        raise Unmeasurable("magnification is corrected, and the manifest gives no `axial_length_mm`")
    if not _AXIAL_LENGTH_MM[0] <= axial_length_mm <= _AXIAL_LENGTH_MM[1]:
        raise Unmeasurable(f"an `axial_length_mm` of {axial_length_mm:g} is not an eye's length in mm")
    return (axial_length_mm - _NODAL_DISTANCE_MM) / (settings.reference_axial_length_mm - _NODAL_DISTANCE_MM)


def _follow(recipes: Recipes) -> tuple[dict[str, Any], dict[str, str]]:
    """The results, and the reasons for those that are missing."""
    results, failures = {}, {}
    for name, recipe in recipes.items():
        try:
            results[name] = recipe()
        except Unmeasurable as reason:
            failures[name] = str(reason)
    return results, failures


def _explain(failures: dict[str, str], measurer: Measurer) -> str | None:
    by_reason = defaultdict(list)
    for name, reason in failures.items():
        by_reason[reason].append(name)
    reasons = [f"{_abridge(names, list(measurer.measures))}: {reason}" for reason, names in by_reason.items()]
    if len(measurer.measures) < len(MEASURES):
        absent = [name for name in MEASURES if name not in measurer.measures]
        reasons.append(f"{_abridge(absent, list(MEASURES))}: not given by a {measurer.pattern} scan")
    return "; ".join(reasons) or None


def _abridge(names: list[str], among: list[str]) -> str:
    """Writes `prnfl_clock_*` when every column that starts so is meant."""
    others = set(among) - set(names)

    def stems(name: str) -> list[str]:
        return [name[: at + 1] for at, letter in enumerate(name) if letter == "_"]

    taken, families = {stem for name in others for stem in stems(name)}, defaultdict(list)
    for name in names:
        families[next((stem for stem in stems(name) if stem not in taken), name)].append(name)
    return ", ".join(f"{stem}*" if len(family) > 1 else family[0] for stem, family in families.items())


def _plane_and_ellipse(measurer: Measurer) -> dict[str, float]:
    """In right-eye orientation; the centre is from the scan's own."""
    if "bmo_area_mm2" in measurer.measures:
        with suppress(Unmeasurable):
            retina = measurer.retina
            return {
                "bmo_centre_nasal_mm": float(retina.centre_mm[0]),
                "bmo_centre_superior_mm": float(retina.centre_mm[1]),
                "bmo_plane_depth_um": 1000 * float(retina.bmo_plane[2]),
                "bmo_plane_slope_nasal": float(retina.bmo_plane[0]),
                "bmo_plane_slope_superior": float(retina.bmo_plane[1]),
                "bmo_ellipse_major_mm": 2 * retina.bmo_ellipse.major,
                "bmo_ellipse_minor_mm": 2 * retina.bmo_ellipse.minor,
                "bmo_ellipse_tsnit_deg": float(-np.degrees(retina.bmo_ellipse.angle) % 180),
            }
    return {}
