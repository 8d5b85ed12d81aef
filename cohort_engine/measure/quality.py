"""A scan's verdict: `fail` if nothing can be trusted, `review` if someone should look, else `pass`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

Concern = tuple[str, str]


def figures(scan: xr.Dataset) -> dict[str, float | None]:
    """The figures behind the verdict, as `features` columns."""
    seen = float(np.isfinite(scan["rpe_bottom"] - scan["ilm"]).mean())
    names = ("noise", "ilm_contrast", "rnfl_contrast")
    return {"qc_retina_fraction": seen} | {f"qc_{name}": scan.attrs.get(name) for name in names}


def judge(scan: xr.Dataset, measures: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The verdict, and its reasons in words."""
    concerns = list(_image_concerns(scan))
    if failures := [reason for verdict, reason in concerns if verdict == "fail"]:
        return "fail", failures
    concerns += _disc_concerns(scan, measures)
    verdicts = {verdict for verdict, _ in concerns}
    return next((v for v in ("fail", "review") if v in verdicts), "pass"), [reason for _, reason in concerns]


def _below(value: float, *, review: float, fail: float, reason: str) -> Iterator[Concern]:
    if value < review:
        yield "fail" if value < fail else "review", reason


def _image_concerns(scan: xr.Dataset) -> Iterator[Concern]:
    thickness = (scan["rpe_bottom"] - scan["ilm"]).to_numpy()
    seen = float(np.isfinite(thickness).mean())
    if not seen:
        yield "fail", "no retina stands out from the noise"
        return
    yield from _below(seen, review=0.7, fail=0.25, reason=f"retina was found in only {seen:.0%} of the A-scans")
    noise, edge = scan.attrs["noise"], scan.attrs["ilm_contrast"]
    yield from _below(
        -noise, review=-0.07, fail=-0.13, reason=f"low signal: noise is {noise:.0%} of the brightest layer"
    )
    reason = f"the inner surface is indistinct (contrast {edge:.2f}); the image may be blurred or upside down"
    yield from _below(edge, review=0.28, fail=0.2, reason=reason)
    evidence = float(np.median(scan["membrane_evidence"].to_numpy()[np.isfinite(scan["membrane_evidence"])]))
    yield from _below(
        evidence, review=0.6, fail=0.35, reason=f"the outer retina is indistinct (evidence {evidence:.2f})"
    )
    fibres = scan.attrs["rnfl_contrast"]
    yield from _below(fibres, review=0.07, fail=-1, reason=f"the RNFL's lower edge is faint (contrast {fibres:.2f})")
    rows = scan.attrs["spacing_z_um"]
    yield from _below(-rows, review=-8, fail=-16, reason=f"rows {rows:.3g} µm apart cannot resolve the layers")
    thin = (
        float(np.nanpercentile(thickness[np.isfinite(scan["rpe_top"])], 15))
        if np.isfinite(scan["rpe_top"]).any()
        else 0
    )
    if not 140 <= thin <= 600:
        yield "review", f"a retina {thin:.0f} µm thick away from the disc is implausible; check spacing_z_um"


def _disc_concerns(scan: xr.Dataset, measures: Mapping[str, Any]) -> Iterator[Concern]:
    pattern = scan.attrs["pattern"]
    if pattern == "circle":
        return
    if not scan.sizes["bmo_point"]:
        yield "fail" if pattern == "cube" else "review", "no optic disc was found; this may be a macular scan"
        return
    if scan.attrs["touches_edge"]:
        yield "fail" if pattern == "cube" else "review", "the optic disc runs off the edge of the scan"
    support = scan.attrs["rim_support"]
    yield from _below(support, review=0.6, fail=0, reason=f"only {support:.0%} of the BMO's rim is seen")
    if pattern != "cube":
        if not 0.6 <= measures["bmo_width_mm"] <= 2.6:
            yield "review", f"a BMO {measures['bmo_width_mm']:.2f} mm wide is implausible"
        return
    if not 0.8 <= measures["bmo_area_mm2"] <= 3.8:
        yield "review", f"a BMO of {measures['bmo_area_mm2']:.2f} mm² is implausible"
    off_centre = float(np.hypot(scan["bmo_x_mm"].mean(), scan["bmo_y_mm"].mean()))
    if off_centre > 0.75:
        yield ("review", f"the disc is {off_centre:.1f} mm from the scan's centre, which changes the ONH volume")
    if (measures["ptrt_um"] or 0) > 900:
        yield "review", "swelling this severe hides the BMO in shadow"
    if measures["onh_coverage"] < 0.95:
        yield "review", f"only {measures['onh_coverage']:.0%} of the 6 x 6 mm was measured"
