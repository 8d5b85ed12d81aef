"""Builds the cohort's tables from the records, and publishes them as one snapshot."""

import json
from typing import Any

import pyarrow as pa

from cohort_engine.engine.ledger import Ledger
from cohort_engine.pipeline.plan import Plan
from cohort_engine.pipeline.registry import load_registry
from cohort_engine.pipeline.training import atlas_id
from cohort_engine.readers.sheet import type_column
from cohort_engine.schema import inputs
from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.inputs import MANIFEST
from cohort_engine.store import Record, Store
from cohort_engine.store.parquet import SUFFIX, encode_table, read_table

Row = dict[str, Any]
_TYPES = {"text": pa.string(), "number": pa.float64(), "integer": pa.int64(), "boolean": pa.bool_()}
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
        contents = {name + SUFFIX: _parquet(name, rows) for name, rows in _rows(plan).items()}
        contents[_SETBACKS] = json.dumps(ledger.setbacks, sort_keys=True).encode()
        if store.tables.publish(contents, after=previous):
            return plan


def _rows(plan: Plan) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {name: [] for name in TABLES} | {"history": list(plan.registry.history)}
    covariates = [name for name in _field_names(plan) if name not in MANIFEST]
    if plan.model:
        rows["results"].append(_provenance(None, plan.model))
    for scan_id, scan in sorted(plan.scans.items()):
        keys = {"scan_id": scan_id} | {
            name: value for name, value in scan.facts.items() if name in MANIFEST or name in inputs.COLUMNS
        }
        status, reason = plan.state(scan)
        links = {"paired_scan_id": scan.partner, "same_pixels_as": scan.same_pixels_as}
        rows["scans"].append(
            keys
            | links
            | {"status": status, "reason": reason, "covariates": {name: scan.facts.get(name) for name in covariates}}
        )
        rows["results"] += [_provenance(scan_id, r) for step in scan.steps.values() if (r := plan.ledger.record(step))]
        if (measured := plan.values(scan, "measure")) is None:
            continue
        rows["features"].append(keys | measured)
        if plan.model and scan.facts["pattern"] == "cube":
            step = scan.steps.get("atlas")
            why_not = (plan.ledger.failure(step) or "waiting for atlas") if step else "the scan failed quality control"
            model = {"atlas_id": atlas_id(plan.model.key), "in_training": scan_id in plan.model.provenance["inputs"]}
            rows["atlas"].append(keys | model | (plan.values(scan, "atlas") or {"reason": why_not}))
    return rows


def _field_names(plan: Plan) -> list[str]:
    return list(dict.fromkeys(name for scan in plan.scans.values() for name in scan.entry.fields))


def _provenance(scan_id: str | None, record: Record) -> Row:
    names = {"scan_id": scan_id, "stage": record.stage, "key": record.key}
    return record.provenance | names | {"record": json.dumps(vars(record), sort_keys=True)}


def _parquet(table: str, rows: list[Row]) -> bytes:
    columns = TABLES[table].columns
    arrays = {name: pa.array([row.get(name) for row in rows], _TYPES[column.kind]) for name, column in columns.items()}
    for name in rows[0].get("covariates", ()) if rows else ():
        values = type_column([row["covariates"][name] for row in rows])
        arrays[name] = pa.array(values, pa.string() if all(value is None for value in values) else None)
    return encode_table(pa.table(arrays))
