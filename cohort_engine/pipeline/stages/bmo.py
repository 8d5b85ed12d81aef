"""Find Bruch's membrane opening."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.disc_settings import BmoSettings


def step(segment: Step, settings: BmoSettings) -> Step:
    return Step(STAGE, settings.model_dump(), {**segment.inputs, "layers": segment})


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.segment import find_bmo

    return Result(find_bmo(inputs["scan"].arrays, inputs["layers"].arrays, BmoSettings(**step.parameters)))


STAGE = Stage("bmo", 1, compute)
