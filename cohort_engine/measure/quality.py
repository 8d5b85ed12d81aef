"""A scan's verdict: `fail` if nothing can be trusted, `review` if someone should look, else `pass`."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cohort_engine.measure.laterality import contradicts_eye
from cohort_engine.schema.layers import FIGURES, SURFACES, UPSIDE_DOWN

Concern = tuple[str, str]


class Limit(NamedTuple):
    """Values beyond `review`, on the side of `fail`, are a concern. `reason` is formatted with the value."""

    figure: str
    review: float
    fail: float
    reason: str

    def check(self, known: Mapping[str, Any]) -> Iterator[Concern]:
        value, worse = known.get(self.figure), 1 if self.fail > self.review else -1
        if value is not None and worse * value > worse * self.review:
            yield "fail" if worse * value >= worse * self.fail else "review", self.reason.format(value)


_IMAGE_LIMITS = (
    Limit("qc_noise", 0.07, 0.13, "low signal: noise is {:.0%} of the brightest layer"),
    Limit("qc_inversion", 1, UPSIDE_DOWN, "the image looks upside down or folded over (inversion {:.1f})"),
    Limit("spacing_z_um", 8, 16, "rows {:.3g} µm apart cannot resolve the layers"),
    Limit("widest_spacing_um", 130, 500, "A-scans {:.0f} µm apart cannot resolve the disc"),
)
_SURFACE_LIMITS = (
    Limit("qc_ilm_contrast", 0.28, 0.15, "the inner surface is indistinct (contrast {:.2f})"),
    Limit("qc_membrane_evidence", 0.7, 0.35, "the outer retina is indistinct (evidence {:.2f})"),
    Limit("qc_rnfl_contrast", 0.06, -inf, "the RNFL's lower edge is faint (contrast {:.2f})"),
    Limit("qc_ilm_unsupported_fraction", 0.05, 0.5, "{:.0%} of the ILM has no edge in the image"),
    Limit("qc_rnfl_unsupported_fraction", 0.4, inf, "{:.0%} of the RNFL's lower edge has no edge in the image"),
    Limit("qc_rnfl_doubt_um", 15, inf, "the RNFL's lower edge could as well lie {:.0f} µm away"),
    Limit("qc_choroid_doubt_um", 100, inf, "the choroid's lower edge could as well lie {:.0f} µm away"),
    Limit("qc_broken_fraction", 0.05, inf, "a surface may leap between layers: {:.0%} of the retina is near a step"),
    Limit("qc_axial_jump_um", 150, inf, "motion: the eye jumped {:.0f} µm in depth between two B-scans"),
    Limit("qc_saccade_um", 90, inf, "motion: the image breaks sideways by {:.0f} µm between two B-scans"),
    Limit("ilm_recovered_height_um", 120, inf, "the ILM is cut off, and was interpolated {:.0f} µm above the window"),
    *(
        Limit(
            f"{name}_difference_um",
            60 if name == "choroid_bottom" else 20,
            inf,
            f"the supplied {name} differs from the graph search's by {{:.0f}} µm",
        )
        for name in SURFACES
    ),
)


def _coverage_limits(pattern: str) -> tuple[Limit, ...]:
    # A long line may lose its ends and still show all that is measured from it.
    lost, kept = (0.1, 0.75) if pattern in ("cube", "circle") else (0.4, 0.55)
    return (
        Limit("qc_retina_fraction", kept, 0.25, "retina was found in only {:.0%} of the A-scans"),
        Limit("qc_blank_fraction", lost, inf, "{:.0%} of the A-scans are blank, as in a blink"),
        Limit("qc_outside_fraction", lost, inf, "the retina leaves the window in {:.0%} of the A-scans"),
        Limit("qc_folded_fraction", lost / 5, inf, "the image folds over in {:.0%} of the A-scans"),
    )


def figures(scan: xr.Dataset) -> dict[str, float | None]:
    """The figures behind the verdict, as `features` columns."""
    return {name: scan.attrs.get(name) for name in FIGURES}


def judge(scan: xr.Dataset, measures: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The verdict, and its reasons in words. A failure is reported alone, without all that follows from it."""
    concerns: list[Concern] = []
    for group in (_image_concerns(scan), _surface_concerns(scan), _disc_concerns(scan, measures)):
        concerns += group
        if failures := [reason for verdict, reason in concerns if verdict == "fail"]:
            return "fail", failures
    return "review" if concerns else "pass", [reason for _, reason in concerns]


def _image_concerns(scan: xr.Dataset) -> Iterator[Concern]:
    spacings = ("spacing_x_um", "spacing_y_um") if scan.attrs["pattern"] == "cube" else ("spacing_x_um",)
    known = scan.attrs | {"widest_spacing_um": max(scan.attrs[name] for name in spacings)}
    for limit in _IMAGE_LIMITS:
        yield from limit.check(known)


def _surface_concerns(scan: xr.Dataset) -> Iterator[Concern]:
    if not scan.attrs["qc_retina_fraction"]:
        yield "fail", "no retina stands out from the noise"
        return
    for limit in (*_coverage_limits(scan.attrs["pattern"]), *_SURFACE_LIMITS):
        yield from limit.check(scan.attrs)
    thickness = (scan["rpe_bottom"] - scan["ilm"]).to_numpy()
    thickness = thickness[np.isfinite(thickness + scan["rnfl_bottom"].to_numpy())]
    if thickness.size and not 140 <= (thin := np.percentile(thickness, 15)) <= 600:
        yield "review", f"a retina {thin:.0f} µm thick away from the disc is implausible; check spacing_z_um"


def _disc_concerns(scan: xr.Dataset, measures: Mapping[str, Any]) -> Iterator[Concern]:
    pattern = scan.attrs["pattern"]
    if pattern == "circle":
        return
    if not scan.sizes["bmo_point"]:
        cause = "this may be a macular scan"
        if "surfaces_source" in scan.attrs and scan["rpe_bottom"].isnull().all():
            cause = "that needs `rpe_bottom` among the supplied surfaces"
        yield "fail" if pattern == "cube" else "review", f"no optic disc was found; {cause}"
        return
    if scan.attrs["touches_edge"]:
        yield "fail" if pattern == "cube" else "review", "the optic disc runs off the edge of the scan"
    # A line has only two ends, and a crescent of atrophy beside one of them is normal.
    least = 0.3 if pattern in ("line", "raster") else 0.6
    yield from Limit("rim_support", least, -inf, "only {:.0%} of the BMO's rim is seen").check(scan.attrs)
    if pattern != "cube":
        if not 0.6 <= measures["bmo_width_mm"] <= 2.6:
            yield "review", f"a BMO {measures['bmo_width_mm']:.2f} mm wide is implausible"
        return
    if not 0.8 <= measures["bmo_area_mm2"] <= 3.8:
        yield "review", f"a BMO of {measures['bmo_area_mm2']:.2f} mm² is implausible"
    off_centre = float(np.hypot(scan["bmo_x_mm"].mean(), scan["bmo_y_mm"].mean()))
    if off_centre > 0.75:
        yield ("review", f"the disc is {off_centre:.1f} mm from the scan's centre, which changes the ONH volume")
    if (measures["ptrt_um"] or 0) > 1100:
        yield "review", "swelling this severe hides the BMO in shadow"
    if measures["onh_coverage"] < 0.95:
        yield "review", f"only {measures['onh_coverage']:.0%} of the 6 x 6 mm was measured"
    if other_eye := contradicts_eye(scan):
        yield "review", other_eye
