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
_NUMBER = re.compile(r"(?<![\w.-])[-+]?\d+(?:[.,]\d+)*(?!\w)")
# A clause that gives advice belongs to the reason before it.
_NEXT_REASON = re.compile(r"; (?!check |this may |that needs )")


class Reason(NamedTuple):
    outcome: str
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


def kinds_of_reason(scan: dict) -> list[str]:
    """A scan's reasons without their figures, so that like is counted with like."""
    reasons = [*_NEXT_REASON.split(scan["qc_reasons"] or ""), scan["reason"] or ""]
    general = (re.sub(r"^a duplicate of .*", "a duplicate of another scan", reason) for reason in reasons if reason)
    return list(dict.fromkeys(_NUMBER.sub("#", reason) for reason in general))


def count_reasons(scans: list[dict]) -> list[Reason]:
    alike = defaultdict(list)
    for scan in scans:
        for kind in scan["kinds_of_reason"]:
            alike[scan["outcome"], kind].append(scan)
    reasons = [
        Reason(*key, [scan["scan_id"] for scan in own], Counter(filter(None, (s["site"] for s in own))).most_common())
        for key, own in alike.items()
    ]
    return sorted(reasons, key=lambda reason: (OUTCOMES.index(reason.outcome), -len(reason.scan_ids), reason.text))
