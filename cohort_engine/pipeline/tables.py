"""Builds the cohort's tables from the records, and publishes them as one snapshot."""

import json

import pyarrow as pa

from cohort_engine.engine.ledger import Ledger
from cohort_engine.pipeline.corrections_state import correction_rows
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.reading import SETTINGS
from cohort_engine.pipeline.registry import load_registry
from cohort_engine.pipeline.visits import Row, change_rows, visit_rows
from cohort_engine.readers.sheet import type_column
from cohort_engine.schema.columns import TABLES, TABLES_WITH_COVARIATES
from cohort_engine.store import Record, Store
from cohort_engine.store.parquet import ARROW_TYPES, SUFFIX, encode_table, read_table

_FAILED_QC = "the scan failed quality control"
_SETBACKS = "setbacks.json"


def open_ledger(store: Store, *, remember_setbacks: bool) -> Ledger:
    """The last snapshot is an index, which saves opening each record's own file."""
    snapshot = store.tables.latest()
    if snapshot is None:
        return Ledger(store.results)
    setbacks = json.loads(snapshot.read(_SETBACKS)) if remember_setbacks else {}
    index = (Record(**json.loads(record)) for record in read_table(snapshot, "results")["record"].to_pylist())
    return Ledger(store.results, index, setbacks)


def publish_tables(store: Store, ledger: Ledger) -> Plan:
    while True:
        # In this order, tables made from an old registry cannot follow those made from a newer one.
        previous, plan = store.tables.latest(), Plan(load_registry(store), ledger)
        contents = {name + SUFFIX: encode_table(table) for name, table in _tables(plan).items()}
        contents[_SETBACKS] = json.dumps(ledger.setbacks, sort_keys=True).encode()
        contents[SETTINGS] = plan.settings.model_dump_json().encode()
        if store.tables.publish(contents, after=previous):
            return plan


def _tables(plan: Plan) -> dict[str, pa.Table]:
    ordered = [scan for _, scan in sorted(plan.scans.items())]
    scans = [_scan_row(plan, scan, covariates) for scan, covariates in zip(ordered, _covariates(ordered), strict=True)]
    measured = [(scan, row) for scan, row in zip(ordered, scans, strict=True) if "qc" in row]
    cubes = [(scan, row) for scan, row in measured if row["pattern"] == "cube" and "atlas" in plan.models]
    visits = visit_rows(scans, plan.settings.visit_order)
    results: list[tuple[str | None, Record | None]] = [(None, model) for model in plan.models.values()]
    results += [(scan.scan_id, plan.ledger.record(step)) for scan in ordered for step in scan.steps.values()]
    rows = {
        "scans": scans,
        "features": [row for _, row in measured],
        "visits": visits,
        "changes": change_rows(visits),
        "atlas": [row | _atlas_row(plan, scan) for scan, row in cubes],
        "history": list(plan.registry.history),
        "corrections": correction_rows(
            (scan.review, row) for scan, row in zip(ordered, scans, strict=True) if scan.review
        ),
        "results": [_provenance(scan_id, record) for scan_id, record in results if record],
    }
    custom = {name: _custom_table(plan, [scan for scan, _ in measured], name) for name in plan.registry.custom}
    return {name: _table(name, rows[name]) for name in TABLES} | custom


def _covariates(scans: list[PlannedScan]) -> list[Row]:
    names = dict.fromkeys(name for scan in scans for name in scan.covariates)
    columns = {name: type_column([scan.covariates.get(name) for scan in scans]) for name in names}
    return [{name: values[place] for name, values in columns.items()} for place in range(len(scans))]


def _scan_row(plan: Plan, scan: PlannedScan, covariates: Row) -> Row:
    row = plan.row(scan) | {"covariates": covariates}
    if "qc" not in row:
        return row
    model = plan.models.get("shapes")
    why_not = (
        _why_missing(plan, scan, "shapes", "the scan gives no landmarks") if model else "there are no shape models"
    )
    shapes = plan.values(scan, "shapes") or {"shape_reason": why_not}
    return row | shapes | {"shape_model_id": model and model.short_key}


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


def _provenance(scan_id: str | None, record: Record) -> Row:
    names = {"scan_id": scan_id, "stage": record.stage, "key": record.key}
    return record.provenance | names | {"record": json.dumps(vars(record), sort_keys=True)}


def _table(table: str, rows: list[Row]) -> pa.Table:
    columns = TABLES[table].columns
    arrays = {
        name: pa.array([row.get(name) for row in rows], ARROW_TYPES[column.kind]) for name, column in columns.items()
    }
    for name in rows[0]["covariates"] if rows and table in TABLES_WITH_COVARIATES else ():
        values = [row["covariates"][name] for row in rows]
        arrays[name] = pa.array(values, pa.string() if all(value is None for value in values) else None)
    return pa.table(arrays)
