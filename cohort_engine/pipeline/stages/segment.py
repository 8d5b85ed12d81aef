"""Find the retinal surfaces."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.resident import on_device
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import REVIEWED, Points


def step(ingest: Step, settings: SegmentSettings, anchors: Mapping[str, Points] | None = None) -> Step:
    """`anchors` are a reviewer's points. Their order does not change the key, and having none leaves no trace in it."""
    placed = {name: sorted([*map(float, at)] for at in points) for name, points in (anchors or {}).items() if points}
    return Step(STAGE, settings.model_dump() | ({"anchors": placed} if placed else {}), {"scan": ingest})


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import segment_layers
    from cohort_engine.segment.given import given_surfaces

    scan, settings = on_device(inputs["scan"].arrays), dict(step.parameters)
    anchors = settings.pop("anchors", None)
    layers = segment_layers(scan, SegmentSettings(**settings), anchors)
    source = scan.attrs["surfaces_source"] if given_surfaces(scan) else f"graph search {STAGE.version}"
    return Result(layers, {"segmentation_source": source + REVIEWED if anchors else source})


STAGE = Stage("segment", 2, compute)
