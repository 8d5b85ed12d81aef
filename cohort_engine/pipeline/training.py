"""Which scans fit the atlas, and what has become of the pinned one since."""

import hashlib
from collections import defaultdict

from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.stages import template


class CannotFit(Exception):
    """The data cannot support an atlas. The message is the reason."""


def baseline_cubes(plan: Plan) -> list[PlannedScan]:
    """For each eye, the best usable cube of its first visit that has one. Large cohorts give a fixed sample."""
    by_eye = defaultdict(list)
    for scan in plan.atlas_candidates():
        by_eye[scan.labels[:2]].append(scan)

    def preference(scan: PlannedScan) -> tuple:
        return (scan.facts.get("use") != "yes", (plan.values(scan, "measure") or {})["qc"] != "pass", scan.scan_id)

    chosen = [min(_first_visit(scans, plan.settings.visit_order), key=preference) for scans in by_eye.values()]
    chosen.sort(key=lambda scan: hashlib.sha256(scan.scan_id.encode()).digest())
    return require_two(chosen[: plan.settings.atlas.max_training_eyes])


def require_two(scans: list[PlannedScan]) -> list[PlannedScan]:
    if len(scans) < 2:
        raise CannotFit(f"an atlas needs usable cubes of at least 2 eyes, and there are {len(scans)}")
    return scans


def _first_visit(scans: list[PlannedScan], visit_order: tuple[str, ...]) -> list[PlannedScan]:
    visits = [scan.facts.get("visit") for scan in scans]
    if all("days" in scan.facts for scan in scans):
        rank = [abs(scan.facts["days"]) for scan in scans]
    elif set(visits) <= set(visit_order):
        rank = [visit_order.index(visit) for visit in visits]
    elif len(set(visits)) == 1 or "baseline" in (str(visit).lower() for visit in visits):
        rank = [str(visit).lower() != "baseline" for visit in visits]
    else:
        raise CannotFit(f"the visits of {scans[0].labels[0]} have no order: give `days`, or the `visit_order` setting")
    return [scan for scan, place in zip(scans, rank, strict=True) if place == min(rank)]


def describe_atlas(plan: Plan) -> str:
    """One sentence on the pinned atlas, or on why there is none."""
    model, pin = plan.model, plan.registry.atlas
    if not (model and pin):
        try:
            _check_shapes(plan)
        except CannotFit as reason:
            return f"none: {reason}"
        return "not fitted yet"

    trained_on = model.provenance["inputs"]
    current = {scan.scan_id: scan.steps["fshape"].key for scan in plan.atlas_candidates()}
    n_eyes = len({scan.labels[:2] for scan in plan.atlas_candidates()})
    states = {
        "provisional": pin.provisional,
        "not converged": not model.values["converged"],
        "stale: its settings or training scans have changed": (
            model.provenance["parameters"] != template.parameters_from(plan.settings)
            or model.provenance["algorithm_version"] != template.STAGE.version
            or any(current.get(scan_id) != key for scan_id, key in trained_on.items())
        ),
        f"outgrown: there are now {n_eyes} eyes": min(n_eyes, plan.settings.atlas.max_training_eyes)
        >= 2 * len(trained_on),
    }
    notes = [state for state, holds in states.items() if holds]
    advice = f" ({'; '.join(notes)}). `fit` replaces it" if notes else ""
    return f"{model.short_key}, fitted on {len(trained_on)} eyes{advice}"


def has_shape(plan: Plan, scan: PlannedScan) -> bool:
    """False once the scan is known to give no fshape under the current settings."""
    step = plan.fshape_step(scan, plan.settings.atlas)
    record = plan.ledger.record(step)
    return not plan.ledger.failure(step) and (record is None or record.folder is not None)


def _check_shapes(plan: Plan) -> None:
    require_two([scan for scan in baseline_cubes(plan) if has_shape(plan, scan)])
