"""Read a scan's file into the store, upright and with its scale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.columns import SCAN_FIELDS
from cohort_engine.schema.errors import SourceUnavailableError


def step(path: str, source_digest: str, fields: Mapping[str, Any]) -> Step:
    given = {name: fields[name] for name in SCAN_FIELDS if fields.get(name) is not None}
    # `geometry` is a path, which no record may hold.
    given |= {"geometry": True} if "geometry" in given else {}
    return Step(STAGE, {"source_digest": source_digest, "fields": given}, private=path)


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.readers.scan import read_scan
    from cohort_engine.readers.source import reading_source, source_digest

    path = Path(step.private)
    try:
        scan = read_scan(path, step.parameters["fields"])
    finally:
        # Neither a result nor a failure may be filed under the digest of other content.
        with reading_source():
            if source_digest(path) != step.parameters["source_digest"]:
                raise SourceUnavailableError("The file changed during the run. Run again.")
    return Result(scan, scan.attrs)


STAGE = Stage("ingest", 1, compute)
