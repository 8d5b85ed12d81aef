"""Why a scan has work to do: its first step that is due, set beside the result that the scan had before."""

from collections.abc import Iterator, Mapping
from typing import Any

from cohort_engine.engine.steps import Step, Stored
from cohort_engine.pipeline.plan import STAGES, Plan, PlannedScan
from cohort_engine.store import Record, Snapshot
from cohort_engine.store.parquet import read_table

_NEW = "not computed yet"
_PARAMETERS = {"source_digest": "the file has changed", "anchors": "a reviewer's points have changed"}
_INPUTS = {
    "raster_scan": "its raster has changed",
    "raster_layers": "its raster has changed",
    "model": "other shape models are pinned",
    "template": "another atlas is pinned",
}


def causes_of(plan: Plan, previous: Snapshot | None, earlier: Mapping[str, str]) -> dict[str, str]:
    """By scan id. `earlier` are those of the previous snapshot, whose index has already lost the old results."""
    due = {scan.scan_id: (scan, name) for scan in plan.scans.values() if (name := _first_due(plan, scan))}
    before = {}
    if due and previous:
        index = read_table(previous, "results", ["scan_id", "stage", "key"]).to_pydict().values()
        before = {(scan_id, stage): key for scan_id, stage, key in zip(*index, strict=True) if scan_id in due}
    causes = {}
    for scan_id, (scan, name) in due.items():
        old = plan.ledger.record(Stored(name, before[scan_id, name])) if (scan_id, name) in before else None
        if name not in scan.steps:
            causes[scan_id] = f"{name}: " + ("the file has been touched or moved" if scan.entry.last_digest else _NEW)
        elif old:
            causes[scan_id] = f"{name}: " + "; ".join(dict.fromkeys(_differences(scan.steps[name], old)))
        else:
            causes[scan_id] = earlier[scan_id] if earlier.get(scan_id, "").startswith(f"{name}:") else f"{name}: {_NEW}"
    return causes


def _first_due(plan: Plan, scan: PlannedScan) -> str | None:
    if not scan.steps:
        return "ingest" if plan.state(scan)[0] == "pending" else None
    names = (*STAGES[:-2], "fshape", *STAGES[-2:])
    return next((name for name in names if name in scan.steps and plan.ledger.is_due(scan.steps[name])), None)


def _differences(step: Step, old: Record) -> Iterator[str]:
    if old.provenance["algorithm_version"] != step.stage.version:
        yield "this release has a new algorithm"
    for name in _changed(old.provenance["parameters"], step.parameters):
        yield _PARAMETERS.get(name, f"`{name}` has changed")
    keys = {name: source.key for name, source in step.inputs.items()}
    for name in _changed(old.provenance["inputs"], keys):
        yield _INPUTS.get(name, "an earlier stage has changed")


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*new, *old]):
        was, now = old.get(name), new.get(name)
        if isinstance(was, dict) and isinstance(now, dict) and name not in _PARAMETERS:
            yield from _changed(was, now)
        elif was != (list(now) if isinstance(now, tuple) else now):
            yield name
