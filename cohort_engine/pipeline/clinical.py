"""Joins a clinical table to the scans. It is kept, so scans that arrive later get their rows too."""

from dataclasses import dataclass

from cohort_engine.pipeline.plan import Plan
from cohort_engine.pipeline.registry import Registry, update_registry
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.readers.clinical import ClinicalTable
from cohort_engine.readers.sheet import raise_problems, type_column
from cohort_engine.schema.errors import UsageError
from cohort_engine.store import Store


@dataclass(frozen=True)
class Joined:
    keys: tuple[str, ...]
    columns: list[str]
    n_matched_rows: int
    unmatched_rows: dict[int, tuple[str, ...]]  # Each one's key, by its row in the file.
    unmatched_scans: list[str]


def join_clinical(store: Store, table: ClinicalTable) -> Joined:
    store.require()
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
        for row in table.rows:
            registry.set_clinical(dict(zip(table.keys, row.key, strict=True)), row.values)
        after = Plan(registry, ledger)
        check_covariates_agree(after)
        for scan_id, scan in after.scans.items():
            for name, value in scan.covariates.items():
                if (old := before.scans[scan_id].covariates.get(name)) not in (None, value):
                    registry.log(scan_id, "updated", name, old, value)

    update_registry(store, change)
    scans, listed = keys_of(publish_tables(store, ledger)), {row.key for row in table.rows}
    scanned = set(scans.values())
    unmatched = {row.number: row.key for row in table.rows if row.key not in scanned}
    without_row = [scan_id for scan_id, key in scans.items() if key not in listed]
    return Joined(table.keys, table.columns, len(table.rows) - len(unmatched), unmatched, without_row)


def check_covariates_agree(plan: Plan) -> None:
    """Neither of two sources may silently win."""
    problems = [
        f"{scan.scan_id} has {name} {given!r} from one and {scan.covariates[name]!r} from another."
        for scan in plan.scans.values()
        for source in plan.covariate_sources(scan)
        for name, given in source.items()
        if given not in (None, scan.covariates[name]) and len(set(type_column([given, scan.covariates[name]]))) > 1
    ]
    raise_problems("The manifest and the clinical tables disagree. Correct one, or empty its cell:", problems)
