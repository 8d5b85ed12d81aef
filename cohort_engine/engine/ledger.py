"""What the driver knows of each step: committed, set back, or still to do."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from cohort_engine.engine.steps import Step, Stored
from cohort_engine.store import Record, Results


class Outcome(NamedTuple):
    records: list[Record]
    setbacks: dict[str, str]  # By key: failures that may not happen again, and so are not committed.
    n_computed: int = 0


class Entry(NamedTuple):
    """A record as a row of the index. Its text takes a quarter of the memory of its objects."""

    stage: str
    key: str
    algorithm_version: int | None
    software_version: str | None
    device: str | None
    computed_at: str | None
    seconds: float | None
    failure: str | None
    record: str

    @classmethod
    def of(cls, record: Record) -> "Entry":
        text = json.dumps(vars(record), sort_keys=True, separators=(",", ":"))
        row = record.provenance | {"stage": record.stage, "key": record.key, "failure": record.failure, "record": text}
        return cls._make(map(row.get, cls._fields))


class Ledger:
    """With an `index`, it learns of other records from one listing a stage, not by asking for each that is missing."""

    def __init__(
        self, results: Results, index: Iterable[Entry] | None = None, setbacks: dict[str, str] | None = None
    ) -> None:
        self.results = results
        self.setbacks = setbacks or {}
        self.n_computed = 0
        self.revision = 0  # Rises whenever a plan made from this ledger might come out differently.
        self._entries = {entry.key: entry for entry in index or ()}
        self._unread: dict[str, set[str]] | None = None if index is None else {}

    def entry(self, step: Step | Stored) -> Entry | None:
        if (entry := self._entries.get(step.key)) or not self._may_exist(step):
            return entry
        if found := self.results.find(step.stage_name, step.key):
            self._entries[step.key] = Entry.of(found)
        return self._entries.get(step.key)

    def record(self, step: Step | Stored) -> Record | None:
        return Record.parse(entry.record) if (entry := self.entry(step)) else None

    def is_done(self, step: Step | Stored) -> bool:
        return (entry := self.entry(step)) is not None and not entry.failure

    def failure(self, step: Step | Stored) -> str | None:
        """Why this step, or one that it needs, has failed."""
        return self._failure(step, set())

    def is_due(self, step: Step) -> bool:
        return self.entry(step) is None and self.failure(step) is None

    def look_again(self) -> None:
        """Others may have committed records since we looked."""
        before = self._unread or {}
        self._unread = None if self._unread is None else {stage: self._list(stage) for stage in before}
        self.revision += self._unread is None or any(keys - before[stage] for stage, keys in self._unread.items())

    def assume(self, records: Iterable[Record]) -> None:
        self._entries |= {record.key: Entry.of(record) for record in records}
        self.revision += 1

    def retry(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            self.revision += self.setbacks.pop(key, None) is not None

    def note(self, outcome: Outcome) -> None:
        self.assume(outcome.records)
        self.setbacks |= outcome.setbacks
        self.n_computed += outcome.n_computed

    def _failure(self, step: Step | Stored, cleared: set[str]) -> str | None:
        if entry := self.entry(step):
            return entry.failure
        if step.key in self.setbacks:
            return self.setbacks[step.key]
        cleared.add(step.key)
        for source in step.inputs.values() if isinstance(step, Step) else ():
            if source.key not in cleared and (failure := self._failure(source, cleared)):
                return failure
        return None

    def _may_exist(self, step: Step | Stored) -> bool:
        if self._unread is None:
            return True
        if step.stage_name not in self._unread:
            self._unread[step.stage_name] = self._list(step.stage_name)
        return step.key in self._unread[step.stage_name]

    def _list(self, stage: str) -> set[str]:
        return {key for key in self.results.keys(stage) if key not in self._entries}
