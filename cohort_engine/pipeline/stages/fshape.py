"""Cut a cube's surface, with a thickness, for the atlas."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.stages.bmo import own_results
from cohort_engine.schema.atlas_settings import AtlasSettings, FshapeSettings
from cohort_engine.schema.variables import join_datasets, make_dataset

if TYPE_CHECKING:
    import xarray as xr

    from cohort_engine.fshape import FShape

_MESH_SETTINGS = set(AtlasSettings.model_fields) - {*FshapeSettings.model_fields, "max_training_eyes"}


def step(bmo: Step, settings: AtlasSettings, magnification: float | None) -> Step:
    return Step(
        STAGE,
        {"mesh": settings.model_dump(include=_MESH_SETTINGS), "magnification": magnification or 1.0},
        own_results(bmo),
    )


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.fshape import FShape
    from cohort_engine.measure import Retina, Unmeasurable, sample_annulus

    retina = Retina.of(join_datasets(result.arrays for result in inputs.values()), step.parameters["magnification"])
    try:
        annulus = sample_annulus(retina, AtlasSettings(**step.parameters["mesh"]))
    except Unmeasurable as reason:
        return Result(values={"reason": str(reason)})
    shape = FShape.annulus(annulus.points, annulus.thickness)
    return Result(to_dataset(shape).merge(make_dataset({"covered": annulus.covered.ravel()})))


def to_dataset(shape: "FShape") -> "xr.Dataset":
    return make_dataset({"vertices": shape.vertices, "faces": shape.faces, "signal": shape.signal})


def from_dataset(dataset: "xr.Dataset") -> "FShape":
    from cohort_engine.fshape import FShape

    return FShape(dataset["vertices"], dataset["faces"], dataset["signal"])


STAGE = Stage("fshape", 2, compute)
