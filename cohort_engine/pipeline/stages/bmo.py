"""Find Bruch's membrane opening."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step, Stored
from cohort_engine.pipeline.resident import on_device
from cohort_engine.schema.disc_settings import BmoSettings


def step(segment: Step, settings: BmoSettings, raster: Step | None = None) -> Step:
    """`raster` is the segment step of a cube's partner. A reviewer's points come from the segment steps' anchors."""
    steps = {"points": segment, "raster_points": raster}
    points = {name: at for name, one in steps.items() if one and (at := one.parameters.get("anchors", {}).get("bmo"))}
    partner = {"raster_scan": raster.inputs["scan"], "raster_layers": raster} if raster else {}
    return Step(STAGE, settings.model_dump() | points, {**segment.inputs, "layers": segment, **partner})


def own_results(bmo: Step) -> dict[str, Step | Stored]:
    """The scan, its layers and its BMO: the inputs of a later stage, whose datasets join into one."""
    return {"scan": bmo.inputs["scan"], "layers": bmo.inputs["layers"], "bmo": bmo}


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import find_bmo
    from cohort_engine.segment.anchors import with_bmo_points

    settings, raster = dict(step.parameters), None
    points, raster_points = settings.pop("points", None), settings.pop("raster_points", None)
    if "raster_scan" in inputs:
        raster = with_bmo_points(on_device(inputs["raster_scan"].arrays), raster_points), inputs["raster_layers"].arrays
    scan = on_device(inputs["scan"].arrays)
    return Result(find_bmo(scan, inputs["layers"].arrays, BmoSettings(**settings), raster, points))


STAGE = Stage("bmo", 2, compute)
