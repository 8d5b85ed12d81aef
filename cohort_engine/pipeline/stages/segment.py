"""Find the retinal surfaces."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.layer_settings import SegmentSettings


def step(ingest: Step, settings: SegmentSettings) -> Step:
    return Step(STAGE, settings.model_dump(), {"scan": ingest})


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import segment_layers

    layers = segment_layers(inputs["scan"].arrays, SegmentSettings(**step.parameters))
    return Result(layers, {"segmentation_source": f"graph search {STAGE.version}"})


STAGE = Stage("segment", 1, compute)
