"""Match the pinned template to one scan. Training scans are matched like any other."""

from collections.abc import Mapping

from cohort_engine.engine.steps import Result, Stage, Step, Stored
from cohort_engine.pipeline.stages import fshape, template
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.store import Record


def step(shape: Step, model: Record) -> Step:
    inputs: dict[str, Step | Stored] = {"shape": shape, "template": Stored(model.stage, model.key)}
    return Step(STAGE, template.settings_of(model).model_dump(mode="json"), inputs)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.fshape.matching import match_all

    observed = inputs["shape"]
    if observed.dataset is None:
        return Result(values=observed.values)
    model, settings = inputs["template"], AtlasSettings(**step.parameters)
    shapes = [fshape.from_dataset(observed.dataset)]
    (found,) = match_all(fshape.from_dataset(model.arrays), shapes, settings, model.values.get("gamma_signal", 0))
    covered = observed.dataset["covered"].to_numpy()[found.nearest]
    return Result(
        make_dataset({"momenta": found.momenta, "residuals": found.residual, "covered": covered}),
        {
            "deformation_energy_mm2": found.deformation_energy,
            "residual_norm_mm2": found.residual_norm,
            "surface_error_um": 1000 * found.surface_error,
            "thickness_error_um": 1000 * found.signal_error,
            "flipped_faces": found.flipped_faces,
            "gamma_signal": found.weights.signal,
            "converged": found.converged,
        },
    )


STAGE = Stage("atlas", 2, compute)
