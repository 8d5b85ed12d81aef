"""Builds the cohort's tables from a plan."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from cohort_engine.engine.steps import Step, Stored
from cohort_engine.pipeline.corrections.state import correction_rows
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.visits import MEASURE_PLACES, Row, change_rows, pack_measures, visit_rows
from cohort_engine.readers.sheet import type_column
from cohort_engine.schema.columns import TABLES, TABLES_WITH_COVARIATES
from cohort_engine.store.parquet import ARROW_TYPES

_FAILED_QC = "the scan failed quality control"
_RECORDS_AT_A_TIME = 2_000


def build_tables(plan: Plan) -> Iterator[tuple[str, pa.Table]]:
    """All but `results`, one at a time."""
    ordered = [scan for _, scan in sorted(plan.scans.items())]
    scans = [_scan_row(plan, scan, covariates) for scan, covariates in zip(ordered, _covariates(ordered), strict=True)]
    measured = [(scan, row) for scan, row in zip(ordered, scans, strict=True) if "qc" in row]
    cubes = [(scan, row) for scan, row in measured if row["pattern"] == "cube" and "atlas" in plan.models]
    visits = visit_rows(scans, plan.settings.visit_order)
    reviewed = ((scan.review, row) for scan, row in zip(ordered, scans, strict=True) if scan.review)
    yield _table("scans", scans)
    yield _table("features", [row for _, row in measured])
    yield _table("visits", visits)
    yield _table("changes", change_rows(visits))
    yield _table("atlas", [row | _atlas_row(plan, scan) for scan, row in cubes])
    yield _table("history", list(plan.registry.history))
    yield _table("corrections", correction_rows(reviewed))
    for name in plan.registry.custom:
        yield name, _custom_table(plan, [scan for scan, _ in measured], name)


def results_in_parts(plan: Plan) -> Iterator[pa.Table]:
    """The `results` table, which is too large to hold twice."""
    owned: Iterator[tuple[str | None, Step | Stored]] = chain(
        ((None, step) for step in plan.model_steps),
        ((scan_id, step) for scan_id, scan in sorted(plan.scans.items()) for step in scan.steps.values()),
    )
    rows = (entry._asdict() | {"scan_id": owner} for owner, step in owned if (entry := plan.ledger.entry(step)))
    yield _table("results", list(islice(rows, _RECORDS_AT_A_TIME)))[1]
    while part := list(islice(rows, _RECORDS_AT_A_TIME)):
        yield _table("results", part)[1]


def _covariates(scans: list[PlannedScan]) -> list[Row]:
    names = dict.fromkeys(name for scan in scans for name in scan.covariates)
    columns = {name: type_column([scan.covariates.get(name) for scan in scans]) for name in names}
    return [{name: values[place] for name, values in columns.items()} for place in range(len(scans))]


def _scan_row(plan: Plan, scan: PlannedScan, covariates: Row) -> Row:
    row = plan.row(scan) | {"covariates": covariates}
    if "qc" in row:
        model = plan.models.get("shapes")
        row["shape_model_id"] = model and model.short_key
        row |= plan.values(scan, "shapes") or {
            "shape_reason": _why_missing(plan, scan, "shapes", "the scan gives no landmarks")
            if model
            else "there are no shape models"
        }
    return pack_measures(row)


def _why_missing(plan: Plan, scan: PlannedScan, stage: str, if_unplanned: str = _FAILED_QC) -> str:
    step = scan.steps.get(stage)
    return (plan.ledger.failure(step) or f"waiting for {stage}") if step else if_unplanned


def _atlas_row(plan: Plan, scan: PlannedScan) -> Row:
    model = plan.models["atlas"]
    in_training = scan.scan_id in model.provenance["inputs"] and plan.registry.models["atlas"].origin != "imported"
    matched = plan.values(scan, "atlas") or {
        "reason": _why_missing(plan, scan, "atlas", "the scan has no measures; see `features`")
    }
    return {"atlas_id": model.short_key, "in_training": in_training} | matched


def _custom_table(plan: Plan, scans: list[PlannedScan], name: str) -> pa.Table:
    rows = [plan.values(scan, f"map {name}") for scan in scans]
    columns = {"scan_id": pa.array([scan.scan_id for scan in scans], pa.string())}
    for column in dict.fromkeys(column for row in rows for column in row or ()):
        values = [(row or {}).get(column) for row in rows]
        try:
            columns[column] = pa.array(values)
        except (pa.ArrowException, OverflowError):
            columns[column] = pa.array([None if value is None else str(value) for value in values])
    reasons = [
        _why_missing(plan, scan, f"map {name}") if row is None else None for scan, row in zip(scans, rows, strict=True)
    ]
    return pa.table(columns | {"reason": pa.array(reasons, pa.string())})


def _table(table: str, rows: list[Row]) -> tuple[str, pa.Table]:
    columns, arrays = TABLES[table].columns, {}
    measures = np.array([row["measures"] for row in rows]) if rows and columns.keys() & MEASURE_PLACES else None
    for name, column in columns.items():
        if measures is not None and name in MEASURE_PLACES:
            arrays[name] = pa.array(measures[:, MEASURE_PLACES[name]], from_pandas=True)
        else:
            arrays[name] = pa.array([row.get(name) for row in rows], ARROW_TYPES[column.kind])
    for name in rows[0]["covariates"] if rows and table in TABLES_WITH_COVARIATES else ():
        values = [row["covariates"][name] for row in rows]
        arrays[name] = pa.array(values, pa.string() if all(value is None for value in values) else None)
    return table, pa.table(arrays)
