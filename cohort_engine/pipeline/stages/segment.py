"""Find the retinal surfaces."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.layer_settings import SegmentSettings


def step(ingest: Step, settings: SegmentSettings) -> Step:
    return Step(STAGE, settings.model_dump(), {"scan": ingest})


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import segment_layers
    from cohort_engine.segment.given import given_surfaces

    scan = inputs["scan"].arrays
    layers = segment_layers(scan, SegmentSettings(**step.parameters))
    source = scan.attrs["surfaces_source"] if given_surfaces(scan) else f"graph search {STAGE.version}"
    return Result(layers, {"segmentation_source": source})


STAGE = Stage("segment", 1, compute)
