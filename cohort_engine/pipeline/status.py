"""Where a trial stands."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cohort_engine.pipeline.corrections.state import count_corrections
from cohort_engine.pipeline.estimate import Estimate
from cohort_engine.pipeline.models import MODELS, describe_model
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
    causes: Mapping[str, str] = field(default_factory=dict)  # By scan id: the stage that is due next, and why.
    to_fit: Sequence[str] = ()  # Models that the next run would fit.
    n_retried: int = 0  # Failures that the next run would try again.
    n_withdrawn: int = 0
    n_damaged: int = 0  # Files that `verify` found damaged, and that have not been rebuilt.
    estimate: Estimate | None = None  # In a dry run.
    report: str | None = None  # Its first page, if the call that returned this wrote it.

    def is_settled(self, stages: Sequence[str]) -> bool:
        """Whether a run of these stages would compute nothing, unless a file has been touched."""
        due = {cause.partition(":")[0].replace("fshape", "atlas") for cause in self.causes.values()}
        return not self.n_retried and not {*due, *self.to_fit} & {*stages}


def summarise(plan: Plan, causes: Mapping[str, str]) -> Status:
    states = {scan_id: plan.state(scan) for scan_id, scan in plan.scans.items()}
    failures = {scan_id: str(reason) for scan_id, (status, reason) in states.items() if status == "failed"}
    live = [scan for scan in plan.scans.values() if states[scan.scan_id][0] in ("done", "pending")]
    failures |= {scan.scan_id: " ".join(scan.conflicts) for scan in live if scan.conflicts}
    stages = {}
    for stage in STAGES:
        scans = [scan for scan in live if stage not in MODELS or stage in scan.steps]
        steps = {scan.scan_id: scan.steps[stage] for scan in scans if stage in scan.steps}
        stages[stage] = sum(map(plan.ledger.is_done, steps.values())), len(scans)
        if stage not in SCAN_STAGES:
            failures |= {scan_id: reason for scan_id, step in steps.items() if (reason := plan.ledger.failure(step))}
    models = {name: describe_model(plan, name) for name in MODELS}
    return Status(
        scans=dict(Counter(status for status, _ in states.values())),
        stages=stages,
        qc=dict(Counter(scan.outline["qc"] for scan in live if scan.outline)),
        failures=failures,
        mislabelled={scan.scan_id: scan.same_pixels_as for scan in live if scan.same_pixels_as},
        shape_models=models["shapes"],
        atlas=models["atlas"],
        n_simulated=sum(scan.facts.get("device") == "simulated" for scan in plan.scans.values()),
        n_computed=plan.ledger.n_computed,
        corrections=count_corrections((scan.review, plan.row(scan)) for scan in plan.scans.values() if scan.review),
        causes=causes,
        to_fit=[name for name, state in models.items() if state == "not fitted yet"],
        n_retried=len(plan.ledger.setbacks.keys() - plan.custom_keys),
        n_withdrawn=len(plan.registry.withdrawn),
    )
