"""Where a trial stands."""

from collections import Counter
from dataclasses import dataclass

from cohort_engine.pipeline.plan import SCAN_STAGES, STAGES, Plan
from cohort_engine.pipeline.training import describe_atlas


@dataclass(frozen=True)
class Status:
    scans: dict[str, int]  # By `status`.
    stages: dict[str, tuple[int, int]]  # Scans that are through each stage, and scans that it is for.
    qc: dict[str, int]
    failures: dict[str, str]  # The reason, by scan id.
    mislabelled: dict[str, str]  # Scans that have another's pixels, but not its subject, eye and visit.
    atlas: str
    n_simulated: int
    n_computed: int  # Results computed by the call that returned this.


def summarise(plan: Plan) -> Status:
    states = {scan_id: plan.state(scan) for scan_id, scan in plan.scans.items()}
    failures = {scan_id: str(reason) for scan_id, (status, reason) in states.items() if status == "failed"}
    live = [scan for scan in plan.scans.values() if states[scan.scan_id][0] in ("done", "pending")]
    matched = [scan for scan in live if "atlas" in scan.steps]
    failures |= {scan.scan_id: reason for scan in matched if (reason := plan.ledger.failure(scan.steps["atlas"]))}
    stages = {}
    for stage in STAGES:
        scans = live if stage in SCAN_STAGES else matched
        stages[stage] = sum(plan.values(scan, stage) is not None for scan in scans), len(scans)
    return Status(
        scans=dict(Counter(status for status, _ in states.values())),
        stages=stages,
        qc=dict(Counter(row["qc"] for scan in live if (row := plan.values(scan, "measure")))),
        failures=failures,
        mislabelled={scan.scan_id: scan.same_pixels_as for scan in live if scan.same_pixels_as},
        atlas=describe_atlas(plan),
        n_simulated=sum(scan.facts.get("device") == "simulated" for scan in plan.scans.values()),
        n_computed=plan.ledger.n_computed,
    )
