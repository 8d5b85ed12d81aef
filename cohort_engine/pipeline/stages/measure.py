"""Measure the scan, and judge its quality."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.variables import join_datasets


def step(bmo: Step, settings: MeasureSettings, raster: Step | None = None) -> Step:
    """`raster` is this same stage's step for a cube's partner."""
    return Step(STAGE, settings.model_dump(), {**bmo.inputs, "bmo": bmo} | ({"raster": raster} if raster else {}))


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.measure import measure_scan

    scan = join_datasets(inputs[name].arrays for name in ("scan", "layers", "bmo"))
    row = measure_scan(scan, MeasureSettings(**step.parameters)) | dict(inputs["layers"].values)
    if "raster" in inputs:
        row["raster_bmo_width_mm"] = inputs["raster"].values["bmo_width_mm"]
    return Result(values=row)


STAGE = Stage("measure", 1, compute)
