"""The stored results that a report shows: each scan's figures, the models, and their provenance."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Step, Stored
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.stages import report
from cohort_engine.store import Record

_STAGE_OF_INPUT = {"scan": "ingest", "layers": "segment", "bmo": "bmo"}


class Records:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._table = reader.table("results")
        self.not_drawn: dict[str, str] = {}  # Why, by scan.
        self.figures = {scan_id: record for scan_id, record in self._parse(self._is("report")) if not record.failure}

    @cached_property
    def models(self) -> dict[str, Record]:
        return {record.stage: record for _, record in self._parse(pc.is_null(self._table["scan_id"]))}

    @cached_property
    def measure_keys(self) -> dict[str, str]:
        rows = self._table.select(["scan_id", "key"]).filter(self._is("measure"))
        return dict(zip(*rows.to_pydict().values(), strict=True))

    def measures(self, scan_ids: list[str]) -> Iterator[tuple[str, Record]]:
        wanted = pc.is_in(self._table["scan_id"], pa.array(scan_ids, pa.string()))
        return self._parse(pc.and_(self._is("measure"), wanted))

    def draw_missing(self, scan_ids: list[str], driver: Driver) -> None:
        """The tables list no figures at an old lock, or after a run that stopped short of them."""
        steps = {scan_id: _figures_step(measure) for scan_id, measure in self.measures(scan_ids)}
        ledger = Ledger(self.reader.store.results)
        driver.run_steps(ledger, lambda: [[[step]] for step in steps.values()], title="report")
        for scan_id, step in steps.items():
            if failure := ledger.failure(step):
                self.not_drawn[scan_id] = failure
            elif record := ledger.record(step):
                self.figures[scan_id] = record

    def provenance(self) -> dict[str, list[dict]]:
        """Of one result for each stage and version. Current results of one stage share their settings."""
        versions = self._table.select(["stage", "algorithm_version", "software_version"]).to_pandas()
        by_stage = defaultdict(list)
        for _, record in self._parse(pa.array(~versions.duplicated().to_numpy())):
            by_stage[record.stage].append(record.provenance)
        return dict(by_stage)

    def last_computed(self) -> str | None:
        return pc.max(self._table["computed_at"].filter(pc.invert(self._is("report")))).as_py()

    def _is(self, stage: str) -> pa.ChunkedArray:
        return pc.equal(self._table["stage"], stage)

    def _parse(self, chosen: pa.ChunkedArray) -> Iterator[tuple[str, Record]]:
        """A few at a time, since a trial's measure records would fill gigabytes."""
        for batch in self._table.select(["scan_id", "record"]).filter(chosen).to_batches(max_chunksize=500):
            yield from ((row["scan_id"], Record(**json.loads(row["record"]))) for row in batch.to_pylist())


def _figures_step(measure: Record) -> Step:
    inputs = {name: Stored(stage, measure.provenance["inputs"][name]) for name, stage in _STAGE_OF_INPUT.items()}
    return report.step(inputs | {"measure": Stored(measure.stage, measure.key)})
