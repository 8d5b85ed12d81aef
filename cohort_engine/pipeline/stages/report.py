"""Draw one scan's figures. They show no label or covariate, so only new results draw them again."""

import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from cohort_engine.engine.steps import Result, Stage, Step, Stored
from cohort_engine.schema.variables import join_datasets

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

INPUTS = ("scan", "layers", "bmo", "measure")
FIGURES = ("views", "maps", "profiles")
FORMAT = "webp"
COARSE_MAPS = "maps.npz"  # A cohort's mean reads these, which are far smaller than the measured maps.


def step(inputs: Mapping[str, Step | Stored]) -> Step:
    return Step(STAGE, {}, {name: inputs[name] for name in INPUTS})


def drawings(scan: "xr.Dataset", measures: Mapping[str, Any], title: str = "") -> "dict[str, Callable[[], Figure]]":
    """Those of `FIGURES` that this scan can give."""
    from cohort_engine.report import scan_picture, thickness

    circle_mm = measures.get("circle_diameter_mm")
    as_scanned = circle_mm and circle_mm / (measures.get("magnification") or 1)
    found = {"views": partial(scan_picture.draw_scan, scan, title, as_scanned)}
    if (maps := thickness.thickness_maps(scan)) is not None:
        found["maps"] = partial(thickness.draw_maps, [thickness.MapRow(title, maps)], scan.attrs["eye"], circle_mm)
    if profiles := thickness.thickness_profiles(scan):
        found["profiles"] = partial(thickness.draw_profiles, profiles)
    return dict(found)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    import numpy as np

    from cohort_engine.report import style, thickness

    scan = join_datasets(result.dataset for result in inputs.values() if result.dataset is not None)
    drawn = drawings(scan, inputs["measure"].values)
    files = {f"{name}.{FORMAT}": style.encode(draw(), FORMAT) for name, draw in drawn.items()}
    if (maps := thickness.thickness_maps(scan)) is not None:
        np.savez_compressed(stream := io.BytesIO(), thickness_um=thickness.coarse(maps))
        files[COARSE_MAPS] = stream.getvalue()
    return Result(files=files)


STAGE = Stage("report", 1, compute)
