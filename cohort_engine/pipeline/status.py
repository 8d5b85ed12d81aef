"""Where a trial stands."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cohort_engine.pipeline.corrections_state import count_corrections
from cohort_engine.pipeline.models import describe_model
from cohort_engine.pipeline.plan import SCAN_STAGES, STAGES, Plan


@dataclass(frozen=True)
class Status:
    scans: dict[str, int]  # By `status`.
    stages: dict[str, tuple[int, int]]  # Scans that are through each stage, and scans that it is for.
    qc: dict[str, int]
    failures: dict[str, str]  # The reason, by scan id.
    mislabelled: dict[str, str]  # Scans that have another's pixels, but not its subject, eye and visit.
    shape_models: str
    atlas: str
    n_simulated: int
    n_computed: int  # Results computed by the call that returned this.
    changes: Sequence[Mapping[str, str | None]] = ()  # In a dry run, the rows that `history` would gain.
    corrections: Mapping[str, int] = field(default_factory=dict)  # How many are in force, outdated or not applied.


def summarise(plan: Plan) -> Status:
    states = {scan_id: plan.state(scan) for scan_id, scan in plan.scans.items()}
    failures = {scan_id: str(reason) for scan_id, (status, reason) in states.items() if status == "failed"}
    live = [scan for scan in plan.scans.values() if states[scan.scan_id][0] in ("done", "pending")]
    failures |= {scan.scan_id: " ".join(scan.conflicts) for scan in live if scan.conflicts}
    stages = {}
    for stage in STAGES:
        scans = [scan for scan in live if stage in SCAN_STAGES or stage in scan.steps]
        stages[stage] = sum(plan.values(scan, stage) is not None for scan in scans), len(scans)
        if stage not in SCAN_STAGES:
            failures |= {scan.scan_id: reason for scan in scans if (reason := plan.ledger.failure(scan.steps[stage]))}
    return Status(
        scans=dict(Counter(status for status, _ in states.values())),
        stages=stages,
        qc=dict(Counter(row["qc"] for scan in live if (row := plan.measured(scan)))),
        failures=failures,
        mislabelled={scan.scan_id: scan.same_pixels_as for scan in live if scan.same_pixels_as},
        shape_models=describe_model(plan, "shapes"),
        atlas=describe_model(plan, "atlas"),
        n_simulated=sum(scan.facts.get("device") == "simulated" for scan in plan.scans.values()),
        n_computed=plan.ledger.n_computed,
        corrections=count_corrections((scan.review, plan.row(scan)) for scan in plan.scans.values() if scan.review),
    )
