"""Measure the scan, and judge its quality."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.stages.bmo import own_results
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.variables import join_datasets


def step(bmo: Step, settings: MeasureSettings, axial_length_mm: float | Step | None = None) -> Step:
    """A step in place of the length is this same stage's step for a cube's partner."""
    parameters, inputs = settings.model_dump(), own_results(bmo)
    if isinstance(axial_length_mm, Step):
        inputs["raster"] = axial_length_mm
    elif settings.correct_magnification and axial_length_mm is not None:
        parameters["axial_length_mm"] = float(axial_length_mm)
    return Step(STAGE, parameters, inputs)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.measure import measure_with_arrays

    scan = join_datasets(inputs[name].arrays for name in ("scan", "layers", "bmo"))
    settings = dict(step.parameters)
    axial_length_mm = settings.pop("axial_length_mm", None)
    row, dataset = measure_with_arrays(scan, MeasureSettings(**settings), axial_length_mm)
    if "raster" in inputs:
        row["raster_bmo_width_mm"] = inputs["raster"].values["bmo_width_mm"]
    return Result(dataset, row | dict(inputs["layers"].values))


STAGE = Stage("measure", 1, compute)
