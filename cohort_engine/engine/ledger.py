"""What the driver knows of each step: committed, set back, or still to do."""

from collections.abc import Iterable
from typing import NamedTuple

from cohort_engine.engine.steps import Step, Stored
from cohort_engine.store import Record, Results


class Outcome(NamedTuple):
    records: list[Record]
    setbacks: dict[str, str]  # By key: failures that may not happen again, and so are not committed.
    n_computed: int = 0


class Ledger:
    def __init__(self, results: Results, index: Iterable[Record] = (), setbacks: dict[str, str] | None = None) -> None:
        self.results = results
        self.setbacks = setbacks or {}
        self.n_computed = 0
        self._records = {record.key: record for record in index}

    def record(self, step: Step | Stored) -> Record | None:
        if step.key not in self._records and (found := self.results.find(step.stage_name, step.key)):
            self._records[step.key] = found
        return self._records.get(step.key)

    def look_again(self) -> None:
        """Others may have committed since."""

    def failure(self, step: Step | Stored) -> str | None:
        """Why this step, or one that it needs, has failed."""
        if record := self.record(step):
            return record.failure
        upstream = map(self.failure, step.inputs.values()) if isinstance(step, Step) else ()
        return self.setbacks.get(step.key) or next(filter(None, upstream), None)

    def is_due(self, step: Step) -> bool:
        return self.record(step) is None and self.failure(step) is None

    def assume(self, records: Iterable[Record]) -> None:
        self._records |= {record.key: record for record in records}

    def note(self, outcome: Outcome) -> None:
        self.assume(outcome.records)
        self.setbacks |= outcome.setbacks
        self.n_computed += outcome.n_computed
