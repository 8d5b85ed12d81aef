"""One scan's row of the `features` table."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from cohort_engine.measure import regions
from cohort_engine.measure.quality import judge
from cohort_engine.measure.regions import Region
from cohort_engine.measure.retina import Retina, Unmeasurable
from cohort_engine.schema.disc import MEASURES, QUADRANTS
from cohort_engine.schema.disc_settings import MeasureSettings

Recipes = dict[str, Callable[[], float]]


def measure_scan(scan: xr.Dataset, settings: MeasureSettings | None = None) -> dict[str, Any]:
    """The measures and verdict of a scan that holds its surfaces and BMO. What is unmeasurable is None."""
    settings = settings or MeasureSettings()
    pattern = scan.attrs["pattern"]
    row: dict[str, Any] = dict.fromkeys(("circle_diameter_mm", "onh_coverage", *MEASURES))
    recipes: Recipes = {} if pattern == "circle" else {"bmo_width_mm": lambda: _bmo_width(scan)}
    if pattern == "cube":
        retina = Retina.of(scan)
        field = regions.field(retina, retina.thickness_um("ilm", "rpe_bottom"))
        row |= {"circle_diameter_mm": settings.circle_diameter_mm, "onh_coverage": field.coverage}
        recipes |= _cube_recipes(retina, field, settings)
    elif pattern == "circle":
        row["circle_diameter_mm"] = scan.sizes["ascan"] * scan.attrs["spacing_x_um"] / np.pi / 1000
        recipes |= _circle_recipes(
            lambda bottom: regions.own_circle((scan[bottom] - scan["ilm"]).to_numpy()[0]), settings.max_gap_fraction
        )

    nulls = defaultdict(list)
    for name, recipe in recipes.items():
        try:
            row[name] = recipe()
        except Unmeasurable as reason:
            nulls[str(reason)].append(name)
    reasons = [f"{', '.join(names)}: {reason}" for reason, names in nulls.items()]
    if len(recipes) < len(MEASURES):
        reasons.append(f"a {pattern} scan gives only {', '.join(recipes)}")

    verdict, concerns = judge(scan, row)
    if verdict == "fail":
        row, reasons = row | dict.fromkeys(MEASURES), ["the scan failed quality control"]
    return row | {"qc": verdict, "qc_reasons": "; ".join(concerns) or None, "null_reasons": "; ".join(reasons) or None}


def _circle_recipes(ilm_to: Callable[[str], Region], max_gap: float) -> Recipes:
    ilm_to = cache(ilm_to)

    def quadrant(name: str) -> Callable[[], float]:
        return lambda: ilm_to("rnfl_bottom").quadrant(name).mean_um(max_gap)

    return {
        "prnfl_um": lambda: ilm_to("rnfl_bottom").mean_um(max_gap),
        "ptrt_um": lambda: ilm_to("rpe_bottom").mean_um(max_gap),
        **{f"prnfl_{name}_um": quadrant(name) for name in QUADRANTS},
    }


def _cube_recipes(retina: Retina, field: Region, settings: MeasureSettings) -> Recipes:
    radius, max_gap = settings.circle_diameter_mm / 2, settings.max_gap_fraction
    disc = cache(lambda: regions.disc(retina, retina.thickness_um("ilm", "rpe_bottom"), radius))

    def quadrant(name: str) -> Callable[[], float]:
        return lambda: disc().quadrant(name).volume_mm3(max_gap)

    return {
        "onh_volume_mm3": lambda: field.volume_mm3(max_gap),
        **_circle_recipes(lambda bottom: regions.circle(retina, retina.thickness_um("ilm", bottom), radius), max_gap),
        **{f"volume_{name}_mm3": quadrant(name) for name in QUADRANTS},
        "volume_peripapillary_mm3": lambda: sum(quadrant(name)() for name in QUADRANTS),
        "bmo_area_mm2": lambda: retina.bmo_area_mm2,
    }


def _bmo_width(scan: xr.Dataset) -> float:
    x = scan["bmo_x_mm"].to_numpy()
    if not x.size:
        raise Unmeasurable("no optic disc was found")
    return float(np.ptp(x) if scan.attrs["pattern"] == "cube" else np.ptp(x.reshape(-1, 2), axis=1).max())
