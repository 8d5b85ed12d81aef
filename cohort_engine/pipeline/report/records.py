"""The stored results that a report shows: each scan's figures, the models, and their provenance."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Step, Stored
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.stages import report
from cohort_engine.pipeline.tables import SETBACKS
from cohort_engine.store import Record
from cohort_engine.store.parquet import read_parts

_STAGE_OF_INPUT = {"scan": "ingest", "layers": "segment", "bmo": "bmo"}


class Records:
    """It reads `results` in parts and keeps few of them, since a trial's records fill gigabytes."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.figures: dict[str, Record] = {}  # By scan.
        self.not_drawn: dict[str, str] = {}  # Why, by scan.
        self.measure_keys: dict[str, str] = {}
        self.models: dict[str, Record] = {}  # By stage.
        self.last_computed = ""
        # By stage, that of one result for each version. Current results of one stage share their settings.
        self.provenance: dict[str, list[dict]] = defaultdict(list)
        versions = set()
        for part in read_parts(reader.snapshot, "results"):
            names = "scan_id", "stage", "key", "computed_at", "algorithm_version", "software_version"
            rows = zip(*(part[name].to_pylist() for name in names), strict=True)
            for text, (scan_id, stage, key, computed_at, *version) in zip(part["record"], rows, strict=True):
                if stage == "report":
                    if not (record := Record.parse(text.as_py())).failure:
                        self.figures[scan_id] = record
                    continue
                self.last_computed = max(self.last_computed, computed_at or "")
                if stage == "measure":
                    self.measure_keys[scan_id] = key
                if scan_id is None:
                    self.models[stage] = Record.parse(text.as_py())
                if (stage, *version) not in versions:
                    versions.add((stage, *version))
                    self.provenance[stage].append(Record.parse(text.as_py()).provenance)

    def measures(self, scan_ids: Collection[str]) -> Iterator[tuple[str, Record]]:
        wanted = pa.array(scan_ids, pa.string())
        for part in read_parts(self.reader.snapshot, "results") if scan_ids else ():
            chosen = pc.and_(pc.equal(part["stage"], "measure"), pc.is_in(part["scan_id"], wanted))
            for row in part.select(["scan_id", "record"]).filter(chosen).to_pylist():
                yield row["scan_id"], Record.parse(row["record"])

    def draw_missing(self, scan_ids: Collection[str], driver: Driver) -> None:
        """The tables list no figures at an old lock, or after a run that stopped short of them."""
        steps = {scan_id: _figures_step(measure) for scan_id, measure in self.measures(scan_ids)}
        # Only `run` tries a setback again, or a scan that hangs its worker would do so twice in each.
        setbacks = None if self.reader.at else json.loads(self.reader.snapshot.read(SETBACKS))
        ledger = Ledger(self.reader.store.results, None, setbacks)
        driver.run_steps(ledger, lambda: [[[step]] for step in steps.values()], title="report")
        for scan_id, step in steps.items():
            if failure := ledger.failure(step):
                self.not_drawn[scan_id] = failure
            elif record := ledger.record(step):
                self.figures[scan_id] = record


def _figures_step(measure: Record) -> Step:
    inputs = {name: Stored(stage, measure.provenance["inputs"][name]) for name, stage in _STAGE_OF_INPUT.items()}
    return report.step(inputs | {"measure": Stored(measure.stage, measure.key)})
