"""The cohort's models: which scans fit them, and what has become of the pinned ones since."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from cohort_engine.engine.steps import Stage, Step
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.stages import fshape, shapes, template
from cohort_engine.pipeline.visits import preference
from cohort_engine.schema.settings import Settings
from cohort_engine.store import Record


class CannotFit(Exception):
    """The data cannot support this model. The message is the reason."""


class ModelKind(NamedTuple):
    stage: Stage
    fewest_eyes: int
    most_eyes: Callable[[Settings], int]
    training_step: Callable[[PlannedScan, Settings], Step]
    is_usable: Callable[[Record], bool]  # Of a training step's result.
    step: Callable[[Mapping[str, Step], Settings], Step]


def _shape_model_step(training: Mapping[str, Step], settings: Settings) -> Step:
    upstream = settings.model_dump(mode="json", include={"segment", "bmo", "measure"})
    return replace(shapes.model_step(training), parameters=upstream)


# By the stage that applies them to each scan.
MODELS = {
    "shapes": ModelKind(
        shapes.MODEL_STAGE,
        shapes.MIN_TRAINING_EYES,
        lambda settings: 5000,
        lambda scan, settings: scan.steps["measure"],
        lambda record: shapes.has_landmarks(record.values),
        _shape_model_step,
    ),
    "atlas": ModelKind(
        template.STAGE,
        2,
        lambda settings: settings.atlas.max_training_eyes,
        lambda scan, settings: fshape.step(scan.steps["bmo"], settings.atlas),
        lambda record: record.folder is not None,
        template.step,
    ),
}


def training_steps(plan: Plan, kind: ModelKind, among: Collection[str] | None = None) -> dict[str, Step]:
    """For each eye, from the best usable cube of its earliest visit that has one. A large cohort gives a sample."""
    by_eye = defaultdict(list)
    for scan in plan.usable_cubes():
        if among is None or scan.scan_id in among:
            by_eye[scan.labels[:2]].append(scan)

    def rank(scan: PlannedScan) -> tuple:
        return preference(scan.facts | (plan.values(scan, "measure") or {}) | {"scan_id": scan.scan_id})

    chosen = [min(_first_visit(scans, plan.settings.visit_order), key=rank) for scans in by_eye.values()]
    chosen.sort(key=lambda scan: hashlib.sha256(scan.scan_id.encode()).digest())
    steps = {}
    for scan in chosen[: kind.most_eyes(plan.settings)]:
        step = kind.training_step(scan, plan.settings)
        record = plan.ledger.record(step)
        if not plan.ledger.failure(step) and (record is None or kind.is_usable(record)):
            steps[scan.scan_id] = step
    if len(steps) < kind.fewest_eyes:
        raise CannotFit(f"it needs usable cubes of at least {kind.fewest_eyes} eyes, and there are {len(steps)}")
    return dict(sorted(steps.items()))


def _first_visit(scans: list[PlannedScan], visit_order: tuple[str, ...]) -> list[PlannedScan]:
    visits = [scan.facts.get("visit") for scan in scans]
    is_later = [str(visit).lower() != "baseline" for visit in visits]
    if len(set(visits)) == 1 or not all(is_later):
        rank: list[float] = list(is_later)
    elif all("days" in scan.facts for scan in scans):
        rank = [abs(scan.facts["days"]) for scan in scans]
    elif set(visits) <= set(visit_order):
        rank = [visit_order.index(visit) for visit in visits]
    else:
        raise CannotFit(f"the visits of {scans[0].labels[0]} have no order: give `days`, or the `visit_order` setting")
    return [scan for scan, place in zip(scans, rank, strict=True) if place == min(rank)]


def describe_model(plan: Plan, name: str) -> str:
    """One sentence on a pinned model, or on why there is none."""
    kind, model = MODELS[name], plan.models.get(name)
    if model is None:
        try:
            training_steps(plan, kind)
        except CannotFit as reason:
            return f"none: {reason}"
        return "not fitted yet"

    origin, trained_on = plan.registry.models[name].origin, model.provenance["inputs"]
    cubes = plan.usable_cubes()
    current = {
        scan.scan_id: kind.training_step(scan, plan.settings).key for scan in cubes if scan.scan_id in trained_on
    }
    n_eyes = min(len({scan.labels[:2] for scan in cubes}), kind.most_eyes(plan.settings))
    other_method = (
        model.provenance["parameters"] != kind.step({}, plan.settings).parameters
        or model.provenance["algorithm_version"] != kind.stage.version
    )
    states = {
        origin: origin != "fitted",
        "not converged": not model.values.get("converged", True),
        "stale: made with other settings": other_method,
        "stale: its training scans have changed": origin != "imported" and not other_method and current != trained_on,
        f"outgrown: there are now {n_eyes} eyes": origin == "provisional" and n_eyes >= 2 * len(trained_on),
    }
    notes = [state for state, holds in states.items() if holds]
    advice = f" ({'; '.join(notes)}). `fit` replaces it" if notes else ""
    return f"{model.short_key}, fitted on {len(trained_on)} eyes{advice}"
