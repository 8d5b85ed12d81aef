"""Make, undo and carry a reviewer's corrections. Each recomputes what it changes, here and now."""

import getpass
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Result, Step
from cohort_engine.engine.worker import run_unit
from cohort_engine.pipeline.corrections.file import explain, read_corrections, write_corrections
from cohort_engine.pipeline.corrections.state import Row, correction_rows, frame_of
from cohort_engine.pipeline.plan import SCAN_STAGES, Plan, PlannedScan
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.registry import Registry, load_registry, update_registry
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.pipeline.visits import is_rejected
from cohort_engine.schema.corrections import Correction, Kind, Point
from cohort_engine.schema.errors import UsageError
from cohort_engine.store import Record, Store

# Matching to the atlas, users' functions and the report wait for the next run.
_QUICK_STAGES = ("segment", "bmo", "measure", "shapes")

Points = Sequence[Sequence[float]]
Given = ParamSpec("Given")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Imported:
    n_added: int
    n_known: int  # The store had these already.
    renamed: dict[str, str]  # Scans that were found by their pixels: this store's id, by the file's.
    left_out: list[str]  # The file's scans that this store does not have.


@dataclass(frozen=True)
class Case:
    """A scan as it stands this moment, whether or not the tables have caught up. It holds no covariate."""

    row: Row  # Columns of `features`, and `status`.
    seen: str | None  # Names these surfaces and this BMO.
    records: dict[str, Record]  # By stage.
    anchors: dict[str, list[Point]]
    history: list[Row]  # Rows of `corrections`.
    siblings: list[Row]  # The rows of the same eye's scans, its own among them.


def _writing(
    method: "Callable[Concatenate[Corrections, Given], Answer]",
) -> "Callable[Concatenate[Corrections, Given], Answer]":
    """Until a correction is kept, `gc` would take the results solved for it for waste."""

    @wraps(method)
    def leased(self: "Corrections", /, *arguments: Given.args, **options: Given.kwargs) -> Answer:
        with self.store.writing():
            return method(self, *arguments, **options)

    return leased


class Corrections:
    """Points are `(bscan, ascan, row)` in the image that `Cohort.scan` gives, counted from 0.

    Each call takes `by`, the reviewer's name, which is the login name by default; and `seen`, a `Case.seen`, which
    refuses the call if the scan has been recomputed since. With `publish` off, the tables wait for `publish()`.
    """

    def __init__(self, store: Store, *, publish: bool = True) -> None:
        store.require()
        self.store, self._publishes = store, publish
        self._known: Registry | None = None

    def deferred(self) -> "Corrections":
        """The same, but the tables wait for `publish`: for many corrections in a row."""
        return Corrections(self.store, publish=False)

    def accept(self, scan_id: str, reason: str | None = None, *, by: str | None = None, seen: str | None = None) -> str:
        """Vouch for a scan, so that statistics count it. Like the others, it returns the correction's id."""
        return self._make(scan_id, "accept", reason, by, seen)

    def reject(self, scan_id: str, reason: str, *, by: str | None = None, seen: str | None = None) -> str:
        """Withhold a scan's measures from every table, map, model and analysis."""
        return self._make(scan_id, "reject", reason, by, seen)

    def choose(self, scan_id: str, reason: str | None = None, *, by: str | None = None, seen: str | None = None) -> str:
        """Prefer a scan to its repeats: those of the same subject, eye, visit and pattern."""
        return self._make(scan_id, "choose", reason, by, seen)

    def place_bmo(
        self, scan_id: str, points: Points, reason: str | None = None, *, by: str | None = None, seen: str | None = None
    ) -> str:
        """Make the BMO pass through one or two points in each of some B-scans, in place of earlier ones there."""
        return self._make(scan_id, "bmo", reason, by, seen, points=points)

    def pin_surface(
        self,
        scan_id: str,
        surface: str,
        points: Points,
        reason: str | None = None,
        *,
        by: str | None = None,
        seen: str | None = None,
    ) -> str:
        """Solve a surface again through some points. They replace its earlier points in the same B-scans."""
        return self._make(scan_id, "surface", reason, by, seen, surface=surface, points=points)

    @_writing
    def undo(
        self, scan_id: str, correction_id: str | None = None, reason: str | None = None, *, by: str | None = None
    ) -> str:
        """Take back one of a scan's corrections: by default, the latest that has not been undone."""
        plan = self._plan_subject(scan_id)
        own = review.corrections if (review := plan.scans[scan_id].review) else ()
        undone = {each.undoes for each in own}
        open_to_undo = [each for each in own if each.kind != "undo" and each.id not in undone]
        wanted = [each for each in open_to_undo if correction_id in (None, each.id)]
        if not wanted:
            which = "" if correction_id is None else f" {correction_id!r}"
            raise UsageError(f"The scan {scan_id!r} has no correction{which} to undo. See the `corrections` table.")
        undo = _new(plan, scan_id, "undo", reason, by, frame=wanted[-1].frame, undoes=wanted[-1].id)
        self._recompute(plan, [undo])
        return self._keep(plan, undo)

    def case(self, scan_id: str) -> Case:
        plan = self._plan_subject(scan_id)
        scan = plan.scans[scan_id]
        rows = {name: plan.row(other) for name, other in plan.scans.items() if other.labels[:2] == scan.labels[:2]}
        for row in rows.values():
            del row["covariates"], row["reason"]  # A `reason` can quote covariates that disagree.
        reviewed = [(review, row) for other, row in rows.items() if (review := plan.scans[other].review)]
        records = {stage: plan.ledger.record(scan.steps[stage]) for stage in SCAN_STAGES if stage in scan.steps}
        return Case(
            row=rows[scan_id],
            seen=scan.steps["bmo"].key if "bmo" in scan.steps else None,
            records={stage: record for stage, record in records.items() if record and record.folder},
            anchors=scan.review.anchors if scan.review else {},
            history=[row for row in correction_rows(reviewed) if row["scan_id"] == scan_id],
            siblings=list(rows.values()),
        )

    def publish(self) -> None:
        publish_tables(self.store, open_ledger(self.store, remember_setbacks=True))

    def catch_up(self) -> None:
        """Publish if the tables lack a correction, as they do after a crash, or predate corrections."""
        tables = Reader(self.store).tables
        if "corrections" in tables and len(tables["corrections"]()) == len(self._registry().corrections):
            return
        plan = Plan(self._registry(), open_ledger(self.store, remember_setbacks=True))
        if not any(scan.outline for scan in plan.scans.values()):  # Publishing would only empty `features`.
            raise UsageError("No scan has results of this version to review. Run first: cohort-engine run STORE")
        publish_tables(self.store, plan.ledger, plan)

    def rehearse(self, scan_id: str) -> None:
        """Solve a scan and keep nothing, so that the first real correction finds the compiled kernels loaded."""
        plan = self._plan_subject(scan_id)
        scan = plan.scans[scan_id]
        for step in (scan.steps[stage] for stage in SCAN_STAGES[1:] if plan.values(scan, stage) is not None):
            records = {name: record for name, source in step.inputs.items() if (record := plan.ledger.record(source))}
            inputs = {name: Result(self.store.results.load(record), record.values) for name, record in records.items()}
            assert step.stage.compute
            step.stage.compute(step, inputs)

    def export(self, file: str | Path) -> Path:
        """Write every correction, undone ones too, into a new JSON file."""
        return write_corrections(self._registry().corrections, Path(file))

    @_writing
    def import_file(self, file: str | Path, *, recompute: bool = True) -> Imported:
        """Add the corrections that this store lacks. Without `recompute`, corrected scans wait for the next run."""
        offered, registry = read_corrections(Path(file)), self._registry()
        known, new = {each.id: each for each in registry.corrections}, []
        for each in offered:
            first = known.setdefault(each.id, each)
            if first is each:
                new.append(each)
            elif first.model_copy(update={"scan_id": each.scan_id}) != each:
                raise UsageError(f"The correction {each.id} has been edited, and a record never changes. Restore it.")
        homes = _homes(Plan(registry, open_ledger(self.store, remember_setbacks=True)), new)
        added = [each.model_copy(update={"scan_id": homes[each.id]}) for each in new if each.id in homes]
        if new and len(new) == len(offered) and not added:
            raise UsageError(f"No scan in {file} is in this store, by id or by pixels. Run its manifest first.")
        by_subject = defaultdict(list)
        for each in added:
            by_subject[registry.scans[each.scan_id].fields["subject"]].append(each)
        for own in by_subject.values() if recompute else ():
            self._recompute(self._plan_subject(own[0].scan_id), own)
        self._append(added)
        if self._publishes:
            self.publish()
        return Imported(
            n_added=len(added),
            n_known=len(offered) - len(new),
            renamed={each.scan_id: homes[each.id] for each in new if homes.get(each.id, each.scan_id) != each.scan_id},
            left_out=sorted({each.scan_id for each in new if each.id not in homes}),
        )

    @_writing
    def _make(self, scan_id: str, kind: Kind, reason: str | None, by: str | None, seen: str | None, **what: Any) -> str:
        plan = self._plan_subject(scan_id)
        scan = plan.scans[scan_id]
        _check_possible(plan, scan, kind, seen)
        ingest = scan.steps["ingest"]
        record = plan.ledger.record(ingest)
        assert record is not None
        if "points" in what:
            what["points"] = what["points"].tolist() if hasattr(what["points"], "tolist") else what["points"]
            what["shape"] = self.store.results.load(record)["image"].shape
        frame = frame_of(ingest, record.values)
        correction = _new(plan, scan_id, kind, reason, by, frame=frame, seen=scan.steps["bmo"].key, **what)
        # Solved before it is kept, so that points which cannot be met leave the scan as it was.
        after = self._recompute(plan, [correction])
        for other in after.scans.values() if correction.points else ():
            status, why = after.state(other)
            if status == "failed" and (other.scan_id == scan_id or plan.state(plan.scans[other.scan_id])[0] == "done"):
                raise UsageError(f"The points were not kept. {why}")
        return self._keep(plan, correction)

    def _keep(self, before: Plan, correction: Correction) -> str:
        latest, known = self._append([correction]), {each.id for each in before.registry.corrections}
        since = [each for each in latest.corrections if each.scan_id in before.scans and each.id not in known]
        if len(since) > 1:  # Another reviewer got in first, and the two together have not been solved.
            self._recompute(before, since)
        if self._publishes:
            self.publish()
        return correction.id

    def _append(self, corrections: Sequence[Correction]) -> Registry:
        def append(latest: Registry) -> None:
            if gone := next((each.scan_id for each in corrections if each.scan_id not in latest.scans), None):
                raise UsageError(f"The scan {gone!r} has been withdrawn, so nothing was kept.")
            known = {each.id for each in latest.corrections}
            latest.corrections = latest.corrections + [each for each in corrections if each.id not in known]

        self._known = registry = update_registry(self.store, append, self._known)
        return registry

    def _registry(self) -> Registry:
        self._known = registry = load_registry(self.store, self._known)
        return registry

    def _plan_subject(self, scan_id: str) -> Plan:
        """Pairs and repeats never reach beyond a subject. Only a correction of the same pixels can."""
        registry, ledger = self._registry(), Ledger(self.store.results)
        if scan_id not in registry.scans:
            raise UsageError(f"There is no scan {scan_id!r}. The `scans` table lists them.")

        def plan_subjects_of(*scan_ids: str) -> Plan:
            subjects = {registry.scans[one].fields["subject"] for one in scan_ids}
            scans = {other: entry for other, entry in registry.scans.items() if entry.fields["subject"] in subjects}
            own = [each for each in registry.corrections if each.scan_id in scans]
            return Plan(registry.model_copy(update={"scans": scans, "corrections": own}), ledger)

        plan = plan_subjects_of(scan_id)
        digests = {scan.pixel_digest for scan in plan.scans.values()}
        others = {each.scan_id for each in registry.corrections if each.frame.pixel_digest in digests}
        return plan if others <= plan.scans.keys() else plan_subjects_of(scan_id, *others)

    def _recompute(self, before: Plan, corrections: Sequence[Correction]) -> Plan:
        """What was already waiting for a run, in other scans, goes on waiting."""
        corrected = {each.scan_id for each in corrections}
        others = (scan for scan in before.scans.values() if scan.scan_id not in corrected)
        waiting = {step.key for scan in others for step in scan.steps.values()}
        registry = before.registry.model_copy(update={"corrections": [*before.registry.corrections, *corrections]})
        while True:
            # A raster's new verdict can change its cube's partner, and shapes are planned only after measures.
            plan = Plan(registry, before.ledger)
            if not (steps := _due(plan, waiting)):
                return plan
            plan.ledger.note(run_unit(self.store.results, steps))


def reviewer_name(given: str | None) -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        if name := (getpass.getuser() if given is None else given).strip():
            return name
    raise UsageError("A correction must say who made it. Give a name: --reviewer NAME, or `by` in Python.")


def _due(plan: Plan, waiting: Collection[str]) -> list[Step]:
    """Those that can be computed now, in dependency order."""
    steps = (scan.steps[stage] for stage in _QUICK_STAGES for scan in plan.scans.values() if stage in scan.steps)
    ready: dict[str, Step] = {}
    for step in (step for step in steps if step.key not in waiting and plan.ledger.is_due(step)):
        if all(source.key in ready or plan.ledger.record(source) for source in step.inputs.values()):
            ready[step.key] = step
    return list(ready.values())


def _check_possible(plan: Plan, scan: PlannedScan, kind: Kind, seen: str | None) -> None:
    row, name = plan.row(scan), repr(scan.scan_id)
    needed = "ingest" if kind in ("bmo", "surface") else "measure"
    if row["status"] == "pending":
        raise UsageError(f"The scan {name} is {row['reason']}. Run first.")
    if scan.skipped or plan.values(scan, needed) is None:
        raise UsageError(f"The scan {name} is {row['status']}, so it has no results to review. See the `scans` table.")
    if seen not in (None, scan.steps["bmo"].key):
        raise UsageError(f"The scan {name} has been recomputed since you opened it. Look at it again.")
    if kind in ("accept", "choose") and row["qc_automatic"] == "fail":
        raise UsageError(
            f"The scan {name} failed quality control, so it has no measures to {kind}. "
            "Correct its surfaces or its BMO, or reject it."
        )
    if kind == "bmo" and row["pattern"] == "circle":
        raise UsageError(f"The scan {name} is a circle, which does not cross the BMO.")
    if kind == "choose":
        if row["qc"] == "fail":
            raise UsageError(f"The scan {name} is rejected. Undo that, or accept it, before choosing it.")
        alike = (plan.row(other) for other in plan.scans.values() if other.labels == scan.labels and not other.skipped)
        repeats = (other for other in alike if other.get("pattern") == row["pattern"] and not is_rejected(other))
        preferred = [other["scan_id"] for other in repeats if other.get("use") == "yes"]
        if preferred and scan.scan_id not in preferred:
            raise UsageError(f"The manifest's `use` prefers {preferred[0]!r}. Empty that cell, or reject that scan.")


def _new(plan: Plan, scan_id: str, kind: Kind, reason: str | None, by: str | None, **what: Any) -> Correction:
    # The latest wins, so a clock that runs behind another reviewer's must not date this one before theirs.
    at = max([datetime.now(UTC), *(each.at + timedelta(milliseconds=1) for each in plan.registry.corrections)])
    who = reviewer_name(by)
    try:
        return Correction(
            id=secrets.token_hex(8), scan_id=scan_id, kind=kind, by=who, at=at, reason=reason or None, **what
        )
    except ValidationError as error:
        raise UsageError(explain(error)) from None


def _homes(plan: Plan, corrections: Sequence[Correction]) -> dict[str, str]:
    """Each correction's scan: the one that it names, unless only another has its pixels. An undo joins its record."""
    digests = {scan_id: (plan.values(scan, "ingest") or {}).get("pixel_digest") for scan_id, scan in plan.scans.items()}
    holders: dict[str | None, list[str]] = defaultdict(list)
    for scan_id, digest in digests.items():
        holders[digest] += [] if plan.scans[scan_id].skipped else [scan_id]
    homes, kept = {}, {each.id: each.scan_id for each in plan.registry.corrections}
    for each in corrections:
        digest = each.frame.pixel_digest
        if each.undoes in kept:
            homes[each.id] = kept[str(each.undoes)]
        elif digests.get(each.scan_id, "") not in (None, digest) and len(holders[digest]) == 1:
            homes[each.id] = holders[digest][0]
        elif each.scan_id in plan.scans:
            homes[each.id] = each.scan_id
    return homes
