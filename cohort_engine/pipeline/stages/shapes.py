"""Fit the shape models of Bruch's membrane, and score a scan against them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cohort_engine.engine.steps import Result, Stage, Step, Stored
from cohort_engine.schema.disc import SHAPE_MODELS
from cohort_engine.schema.variables import join_datasets

if TYPE_CHECKING:
    import xarray as xr

MIN_TRAINING_EYES = 5


def has_landmarks(measure_values: Mapping[str, Any]) -> bool:
    return bool(measure_values.get("bm_landmarks"))


def model_step(training: Mapping[str, Step]) -> Step:
    """`training` holds the measure step of one scan for each eye, by scan id."""
    return Step(MODEL_STAGE, {}, dict(training))


def step(measure: Step, model: Stored) -> Step:
    return Step(STAGE, {}, {"measure": measure, "model": model})


def fit(step: Step, inputs: Mapping[str, Result]) -> Result:
    import numpy as np

    from cohort_engine.measure import ShapeModel

    datasets = [dataset for name in sorted(inputs) if (dataset := inputs[name].dataset) is not None]
    values: dict[str, Any] = {"n_eyes": sum(has_landmarks(result.values) for result in inputs.values())}
    models = []
    for kind in SHAPE_MODELS:
        shapes = [dataset[f"landmarks_{kind}"].to_numpy() for dataset in datasets if f"landmarks_{kind}" in dataset]
        values[f"n_eyes_{kind}"] = len(shapes)
        if len(shapes) >= MIN_TRAINING_EYES:
            model = ShapeModel.fit(kind, np.array(shapes))
            values |= {f"explained_{kind}": model.explained.tolist(), f"bowing_mode_{kind}": model.bowing_mode}
            models.append(model.to_dataset())
    return Result(join_datasets(models) if models else None, values)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.measure import Unmeasurable

    values: dict[str, Any] = {}
    reasons = []
    for kind in SHAPE_MODELS:
        try:
            values[f"bm_shape_{kind}"] = _score(kind, inputs["measure"], inputs["model"].dataset)
        except Unmeasurable as reason:
            values[f"bm_shape_{kind}"] = None
            reasons.append(f"bm_shape_{kind}: {reason}")
    return Result(values=values | {"shape_reason": "; ".join(reasons) or None})


def _score(kind: str, measure: Result, models: "xr.Dataset | None") -> float:
    from cohort_engine.measure import ShapeModel, Unmeasurable

    name = f"landmarks_{kind}"
    if measure.dataset is None:
        raise Unmeasurable(measure.values["null_reasons"])
    if name not in measure.dataset:
        raise Unmeasurable(measure.dataset.attrs.get(f"{name}_reason", "not given by this pattern of scan"))
    if models is None or f"shape_mean_{kind}" not in models:
        raise Unmeasurable(f"fewer than {MIN_TRAINING_EYES} training eyes had these landmarks")
    return ShapeModel.from_dataset(kind, models).bowing(measure.dataset[name].to_numpy())


MODEL_STAGE = Stage("shape_model", 1, fit)
STAGE = Stage("shapes", 1, compute)
