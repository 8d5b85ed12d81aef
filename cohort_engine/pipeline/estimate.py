"""How long a run would take, and how much it would store."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from cohort_engine.pipeline.plan import STAGES, Plan, PlannedScan

# One core's seconds and the bytes stored for a Cirrus cube. A store's own results replace them.
_TYPICAL = {
    "ingest": (0.15, 35e6),
    "segment": (0.7, 0.7e6),
    "bmo": (0.2, 5e3),
    "measure": (0.1, 0.5e6),
    "shapes": (0.01, 1e3),
    "atlas": (0.6, 0.3e6),
    "report": (0.2, 0.23e6),
}
_SAMPLE = 50


@dataclass(frozen=True)
class Estimate:
    n_results: int
    core_seconds: float
    n_bytes: int


def estimate(plan: Plan, until: str, to_fit: Collection[str]) -> Estimate:
    waiting: Counter[tuple[str, str | None]] = Counter()
    seen: dict[tuple, list[tuple[float, int]]] = defaultdict(list)
    for scan in plan.scans.values():
        if plan.state(scan)[0] not in ("done", "pending"):
            continue
        for stage in STAGES[: STAGES.index(until) + 1]:
            kind, step = (stage, scan.facts.get("pattern")), scan.steps.get(stage)
            if step is None:
                waiting[kind] += _will_have(scan, stage, to_fit)
            elif plan.ledger.is_due(step):
                waiting[kind] += 1
            elif len(seen[kind]) < _SAMPLE and (record := plan.ledger.record(step)) and not record.failure:
                seen[kind].append((record.provenance["seconds"], sum(file["size"] for file in record.files.values())))
    if "atlas" not in plan.models:  # Fitting costs about as much again as matching its eyes.
        waiting["atlas", "fit"] = min(
            waiting["atlas", "cube"] + waiting["atlas", None], plan.settings.atlas.max_training_eyes
        )
    seconds = n_bytes = 0.0
    for kind, count in waiting.items():
        each = list(map(fmean, zip(*seen[kind], strict=True))) or _TYPICAL[kind[0]]
        seconds, n_bytes = seconds + count * each[0], n_bytes + count * each[1]
    return Estimate(waiting.total() - waiting["atlas", "fit"], seconds, round(n_bytes))


def _will_have(scan: PlannedScan, stage: str, to_fit: Collection[str]) -> bool:
    """Of a step that cannot be planned yet. A scan that has not been read counts as a cube, unless its row says."""
    if stage == "atlas" and scan.facts.get("pattern") not in ("cube", None):
        return False
    if not scan.outline:
        return True
    return stage in to_fit and scan.outline["qc"] != "fail"
