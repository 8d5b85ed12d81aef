"""Joins a clinical table to the scans. It is kept, so scans that arrive later get their rows too."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cohort_engine.pipeline.plan import Plan
from cohort_engine.pipeline.registry import Registry, update_registry
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.readers.clinical import read_clinical
from cohort_engine.readers.sheet import raise_problems
from cohort_engine.schema.errors import UsageError
from cohort_engine.store import Store


@dataclass(frozen=True)
class Joined:
    keys: tuple[str, ...]
    columns: list[str]
    n_matched_rows: int
    unmatched_rows: dict[int, tuple[str, ...]]  # Each one's key, by its row in the file.
    unmatched_scans: list[str]
    kept_scans: list[str]  # Those of them that keep values in these columns from another file.


def join_clinical(store: Store, file: Path, sheet: str | None, columns: Mapping[str, str] | None) -> Joined:
    store.require()
    table = read_clinical(file, sheet=sheet, columns=columns)
    origin = hashlib.sha256(ascii((file.resolve(), sheet)).encode()).hexdigest()[:16]
    ledger = open_ledger(store, remember_setbacks=True)

    def keys_of(plan: Plan) -> dict[str, tuple]:
        return {scan_id: tuple(map(scan.facts.get, table.keys)) for scan_id, scan in plan.scans.items()}

    def change(registry: Registry) -> None:
        before = Plan(registry, ledger)
        scanned = set(keys_of(before).values())
        if scanned and not any(row.key in scanned for row in table.rows):
            raise UsageError(
                f"No row matches a scan on {' and '.join(table.keys)}: the table has {table.rows[0].key}, "
                f"and the scans have {min(scanned, key=str)}. Write them alike."
            )
        registry.set_clinical(origin, ((dict(zip(table.keys, row.key, strict=True)), row.values) for row in table.rows))
        after = Plan(registry, ledger)
        check_covariates_agree(after)
        for scan_id, scan in after.scans.items():
            for name, old in before.scans[scan_id].covariates.items():
                if old not in (None, new := scan.covariates.get(name)):
                    registry.log(scan_id, "updated", name, old, new)

    update_registry(store, change)
    plan = publish_tables(store, ledger)
    scans, listed = keys_of(plan), {row.key for row in table.rows}
    scanned = set(scans.values())
    unmatched = {row.number: row.key for row in table.rows if row.key not in scanned}
    without_row = [scan_id for scan_id, key in scans.items() if key not in listed]
    kept = [scan_id for scan_id in without_row if any(map(plan.scans[scan_id].covariates.get, table.columns))]
    return Joined(table.keys, table.columns, len(table.rows) - len(unmatched), unmatched, without_row, kept)


def check_covariates_agree(plan: Plan) -> None:
    """Neither of two sources may silently win."""
    problems = [f"{scan.scan_id}: {conflict}" for scan in plan.scans.values() for conflict in scan.conflicts]
    raise_problems("The manifest and the clinical tables disagree. Correct one, or empty its cell:", problems)
