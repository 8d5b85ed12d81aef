"""The cohort's models: which scans fit them, and what has become of the pinned ones since."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from cohort_engine.engine.steps import Stage, Step
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.stages import shapes, template
from cohort_engine.pipeline.visits import Row, visit_rows
from cohort_engine.schema.settings import Settings
from cohort_engine.store import Record


class CannotFit(Exception):
    """The data cannot support this model. The message is the reason."""


class ModelKind(NamedTuple):
    stage: Stage
    fewest_eyes: int
    most_eyes: Callable[[Settings], int]
    training_step: Callable[[Plan, PlannedScan], Step]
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
        lambda plan, scan: scan.steps["measure"],
        lambda record: shapes.has_landmarks(record.values),
        _shape_model_step,
    ),
    "atlas": ModelKind(
        template.STAGE,
        2,
        lambda settings: settings.atlas.max_training_eyes,
        lambda plan, scan: plan.fshape_step(scan, plan.settings.atlas),
        lambda record: record.folder is not None,
        template.step,
    ),
}


def training_steps(plan: Plan, kind: ModelKind, among: Collection[str] | None = None) -> dict[str, Step]:
    """From each eye's usable baseline cube; or from its earliest among `among`. A large cohort gives a sample."""
    usable = {scan.scan_id for scan in plan.usable_cubes() if among is None or scan.scan_id in among}
    rows = [plan.row(scan) for scan in plan.scans.values() if among is None or scan.scan_id in usable]
    visits = visit_rows(rows, plan.settings.visit_order)
    has_baselines = among is None and any(visit["is_baseline"] for visit in visits)
    by_eye = defaultdict(list)
    for visit in visits:
        if visit["scan_id"] in usable and (visit["is_baseline"] or not has_baselines):
            by_eye[visit["subject"], visit["eye"]].append(visit)
    chosen = [plan.scans[_earliest(visits)["scan_id"]] for visits in by_eye.values()]
    chosen.sort(key=lambda scan: hashlib.sha256(scan.scan_id.encode()).digest())
    steps = {}
    for scan in chosen[: kind.most_eyes(plan.settings)]:
        step = kind.training_step(plan, scan)
        record = plan.ledger.record(step)
        if not plan.ledger.failure(step) and (record is None or kind.is_usable(record)):
            steps[scan.scan_id] = step
    if len(steps) < kind.fewest_eyes:
        unordered = any(visit["visit_number"] is None for visit in visits)
        advice = "; the visits have no order, so give `days` or the `visit_order` setting" * unordered
        raise CannotFit(
            f"it needs usable baseline cubes of at least {kind.fewest_eyes} eyes, and there are {len(steps)}{advice}"
        )
    return dict(sorted(steps.items()))


def _earliest(visits: list[Row]) -> Row:
    visits = [visit for visit in visits if visit["is_baseline"]] or visits
    if len(visits) > 1 and any(visit["visit_number"] is None for visit in visits):
        raise CannotFit(
            f"the visits of {visits[0]['subject']} have no order: give `days`, or the `visit_order` setting"
        )
    return min(visits, key=lambda visit: visit["visit_number"] or 0)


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
    current = {scan.scan_id: kind.training_step(plan, scan).key for scan in cubes if scan.scan_id in trained_on}
    n_eyes = min(len({scan.labels[:2] for scan in cubes}), kind.most_eyes(plan.settings))
    made_with, wanted = model.provenance["parameters"], dict(kind.step({}, plan.settings).parameters)
    if origin == "imported" and "atlas" in wanted:  # It brings its own, by which scans are matched.
        wanted["atlas"] = made_with.get("atlas")
    other_method = made_with != wanted or model.provenance["algorithm_version"] != kind.stage.version
    states = {
        origin: origin != "fitted",
        "not converged": not model.values.get("converged", True),
        "stale: made with other settings": other_method,
        "stale: its training scans have changed": origin != "imported" and not other_method and current != trained_on,
        f"outgrown: there are now {n_eyes} eyes": origin == "provisional" and n_eyes >= 2 * len(trained_on),
    }
    notes = [state for state, holds in states.items() if holds]
    advice = ". `fit` replaces it" if set(notes) - {"imported"} else ""
    return f"{model.short_key}, fitted on {len(trained_on)} eyes" + (f" ({'; '.join(notes)}){advice}" if notes else "")
