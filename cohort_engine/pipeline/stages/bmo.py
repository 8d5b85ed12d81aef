"""Find Bruch's membrane opening."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step, Stored
from cohort_engine.schema.disc_settings import BmoSettings


def step(segment: Step, settings: BmoSettings, raster: Step | None = None) -> Step:
    """`raster` is the segment step of a cube's partner."""
    partner = {"raster_scan": raster.inputs["scan"], "raster_layers": raster} if raster else {}
    return Step(STAGE, settings.model_dump(), {**segment.inputs, "layers": segment, **partner})


def own_results(bmo: Step) -> dict[str, Step | Stored]:
    """The scan, its layers and its BMO: the inputs of a later stage, whose datasets join into one."""
    return {"scan": bmo.inputs["scan"], "layers": bmo.inputs["layers"], "bmo": bmo}


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import find_bmo

    raster = (inputs["raster_scan"].arrays, inputs["raster_layers"].arrays) if "raster_scan" in inputs else None
    return Result(find_bmo(inputs["scan"].arrays, inputs["layers"].arrays, BmoSettings(**step.parameters), raster))


STAGE = Stage("bmo", 1, compute)
