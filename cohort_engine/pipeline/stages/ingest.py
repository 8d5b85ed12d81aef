"""Read a scan's file into the store, upright and with its scale."""

from collections.abc import Mapping
from typing import Any

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.schema.errors import SourceUnavailableError
from cohort_engine.schema.inputs import PATH_FIELDS, SCAN_FIELDS


def step(path: str, source_digest: str, fields: Mapping[str, Any]) -> Step:
    given = {name: fields[name] for name in SCAN_FIELDS if fields.get(name) is not None}
    # No record may hold a path. The digest stands for what the side files hold.
    public = given | {name: True for name in PATH_FIELDS if name in given}
    return Step(STAGE, {"source_digest": source_digest, "fields": public}, private=(path, given))


def compute(step: Step, inputs: Mapping[str, Result]) -> Result:
    from cohort_engine.pipeline import origins
    from cohort_engine.readers.scan import read_scan

    try:
        with origins.on_disk(*step.private) as (path, fields):
            scan = read_scan(path, fields)
    finally:
        # Neither a result nor a failure may be filed under the digest of other content.
        if origins.digest(*step.private) != step.parameters["source_digest"]:
            raise SourceUnavailableError("The file changed during the run. Run again.")
    return Result(scan, scan.attrs)


STAGE = Stage("ingest", 1, compute)
