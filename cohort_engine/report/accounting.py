"""Accounts for every scan: by outcome, by site or visit, and by reason."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import pandas as pd

# A `done` scan's outcome is its verdict. Worst first.
OUTCOMES = ("failed", "fail", "review", "pending", "skipped", "pass")
OUTCOME_NAMES = {
    "pass": "Passed QC",
    "review": "For review",
    "fail": "Failed QC",
    "failed": "Not processed",
    "skipped": "Skipped",
    "pending": "Pending",
}
_NUMBER = re.compile(r"(?<![\w.,-])[-+]?[0-9]+(?:\.[0-9]+)?(?![\w-]|[.,]\d)")
_GAP = "⋯"
# A clause that gives advice belongs to the reason before it.
_NEXT_REASON = re.compile(r"; (?!check |this may |that needs )")


class Reason(NamedTuple):
    outcome: str
    kind: str
    text: str
    scan_ids: list[str]
    sites: list[tuple[str, int]]


def outcomes_of(scans: pd.DataFrame) -> pd.Series:
    return scans["qc"].where(scans["status"] == "done", scans["status"])


def tally(scans: pd.DataFrame, by: str) -> list[tuple[str | None, Counter]]:
    """In the order in which the values of `by` first appear."""
    counts: dict[str | None, Counter] = defaultdict(Counter)
    for value, outcome in zip(scans[by].tolist(), scans["outcome"].tolist(), strict=True):
        counts[value if isinstance(value, str) else None][outcome] += 1
    return list(counts.items())


def reasons_of(scan: dict) -> dict[str, list[str]]:
    """A scan's reasons without their figures, so that like is counted with like; and those figures."""
    reasons = [*_NEXT_REASON.split(scan["qc_reasons"] or ""), scan["reason"] or ""]
    general = (re.sub(r"^a duplicate of .*", "a duplicate of another scan", reason) for reason in reasons if reason)
    return {_NUMBER.sub(_GAP, reason): _NUMBER.findall(reason) for reason in general}


def count_reasons(scans: list[dict]) -> list[Reason]:
    alike = defaultdict(list)
    for scan in scans:
        for kind, figures in reasons_of(scan).items():
            alike[scan["outcome"], kind].append((scan, figures))
    reasons = [
        Reason(
            outcome,
            kind,
            _with_ranges(kind, [figures for _, figures in own]),
            [scan["scan_id"] for scan, _ in own],
            Counter(scan["site"] for scan, _ in own if scan["site"]).most_common(),
        )
        for (outcome, kind), own in alike.items()
    ]
    return sorted(reasons, key=lambda reason: (OUTCOMES.index(reason.outcome), -len(reason.scan_ids), reason.kind))


def _with_ranges(kind: str, figures: list[list[str]]) -> str:
    """Each gap is filled with its least and greatest figure."""
    for seen in zip(*figures, strict=False):
        ends = dict.fromkeys([min(seen, key=float), max(seen, key=float)])
        kind = kind.replace(_GAP, " to ".join(ends), 1)
    return kind
