"""Measure the scan, and judge its quality."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.stages.bmo import own_results
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.variables import join_datasets


def step(bmo: Step, settings: MeasureSettings, axial_length_mm: float | None = None) -> Step:
    parameters = settings.model_dump()
    if settings.correct_magnification and axial_length_mm is not None:
        parameters["axial_length_mm"] = float(axial_length_mm)
    return Step(STAGE, parameters, own_results(bmo))


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.measure import measure_with_arrays

    scan = join_datasets(result.arrays for result in inputs.values())
    settings = dict(step.parameters)
    axial_length_mm = settings.pop("axial_length_mm", None)
    row, dataset = measure_with_arrays(scan, MeasureSettings(**settings), axial_length_mm)
    return Result(dataset, row | dict(inputs["layers"].values))


STAGE = Stage("measure", 1, compute)
