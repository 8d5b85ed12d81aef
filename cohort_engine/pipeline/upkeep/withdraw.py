"""Removes a subject from everything in a store, locks included. If it is interrupted, repeating it finishes the job."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from cohort_engine.engine.ledger import Entry
from cohort_engine.pipeline.analyses import forget_subject
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.reading import MODEL_STATES, SETTINGS
from cohort_engine.pipeline.registry import (
    MODEL_STAGES,
    REGISTRY_FILE,
    WITHDRAWN,
    load_registry,
    read_registry,
    subject_digest,
    update_registry,
)
from cohort_engine.pipeline.tables import SETBACKS, has_earlier_algorithms, open_ledger, publish_tables
from cohort_engine.pipeline.upkeep.collect import collect, standing_snapshots
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.store import Record, Snapshot, Store
from cohort_engine.store.parquet import SUFFIX, encode_table, tables_in

_LINKS = ("same_pixels_as", "paired_scan_id", "raster_scan_id", "baseline_scan_id")
_MODEL_NAMES = {"shape_model": "shape models", "template": "atlas"}


@dataclass(frozen=True)
class Withdrawal:
    n_scans: int
    models: list[str]  # Those that the subject helped to fit, and that the tables or a lock still use.
    analyses: list[str]  # Those that read the subject, and were deleted with their models.
    locks: list[str]  # Those that held the subject.
    copies: list[str]  # Scans of other subjects that keep their images: by the same pixels, or unread in their file.


@dataclass(frozen=True)
class _Traces:
    subject: str  # As a digest.
    scan_ids: frozenset[str]  # Theirs today, whatever an earlier label said.

    def is_subject(self, name: object) -> bool:
        return isinstance(name, str) and subject_digest(name) == self.subject

    @property
    def alias(self) -> str:
        return f"{WITHDRAWN} {self.subject[:8]}"


def withdraw(store: Store, subject: str) -> Withdrawal:
    """The caller has the store alone."""
    if not (subject := str(subject).strip()):  # It would match the clinical rows that are for every subject.
        raise UsageError("Name the subject to withdraw.")
    registry, digest = load_registry(store), subject_digest(subject)
    traces = _Traces(digest, frozenset(registry.scans_of(digest)))
    locked = {
        lock: read_registry(store, store.registry.at(store.locks.snapshots(lock)["registry"]))
        for lock in store.locks.names()
    }
    locks = [lock for lock, old in locked.items() if old.scans_of(digest) or traces.scan_ids & old.scans.keys()]
    if not (traces.scan_ids or locks or digest in registry.withdrawn or registry.clinical_keys_of(digest)):
        known = {entry.fields["subject"] for entry in registry.scans.values()}
        advice = suggest(subject, known) if 0 < len(known) < 20 else "The `scans` table lists them."
        raise UsageError(f"There is no subject {subject!r}. {advice}")

    analyses = forget_subject(store, traces.is_subject, traces.scan_ids)
    for derived in ("report", "checkpoints"):
        store.root.delete(derived)
    plan = Plan(registry, open_ledger(store, remember_setbacks=True))
    # An earlier release's tables are only scrubbed, so that the other subjects keep their numbers.
    if may_publish := not has_earlier_algorithms(store):
        publish_tables(store, plan.ledger, plan)
    models = set()
    for snapshot in standing_snapshots(store, store.tables, "tables"):
        models |= _scrub_tables(store, snapshot, traces)
    for number in store.locks.pinned("registry"):
        _scrub_registry(store, store.registry.at(number), traces)
    update_registry(store, lambda latest: latest.withdraw(digest, traces.scan_ids))
    if may_publish:
        publish_tables(store, open_ledger(store, remember_setbacks=True))
    collect(store)
    return Withdrawal(len(traces.scan_ids), sorted(models), analyses, locks, _copies(plan, traces))


def _copies(plan: Plan, traces: _Traces) -> list[str]:
    def content(scan: PlannedScan) -> str | None:
        return scan.pixel_digest or scan.entry.last_digest

    own = [plan.scans[scan_id] for scan_id in traces.scan_ids]
    theirs = {digest for scan in own for digest in (scan.pixel_digest, scan.entry.last_digest) if digest}
    return sorted({scan_id for scan_id, scan in plan.scans.items() if content(scan) in theirs} - traces.scan_ids)


def _scrub_registry(store: Store, snapshot: Snapshot, traces: _Traces) -> None:
    registry = read_registry(store, snapshot)
    registry.withdraw(traces.subject, traces.scan_ids)
    store.registry.rewrite(snapshot, {REGISTRY_FILE: registry.model_dump_json().encode()})


def _scrub_tables(store: Store, snapshot: Snapshot, traces: _Traces) -> set[str]:
    """Returns the models in it that the subject helped to fit."""
    tables = {name: read() for name, read in tables_in(snapshot).items()}
    labels = zip(*(tables["scans"][name].to_pylist() for name in ("scan_id", "subject")), strict=True)
    gone = traces.scan_ids | {scan_id for scan_id, subject in labels if traces.is_subject(subject)}
    for name, table in tables.items():
        if "scan_id" in table.column_names:
            tables[name] = _without(table, gone)
    tables["history"] = _without_name(tables["history"], traces)

    models, texts = set(), tables["results"]["record"].to_pylist()
    for row, stage in enumerate(tables["results"]["stage"].to_pylist()):
        if stage in MODEL_STAGES.values():
            model = _anonymous(Record.parse(texts[row]), gone, traces)
            if any(name.startswith(traces.alias) for name in model.provenance["inputs"]):
                store.results.rewrite(model)
                texts[row] = Entry.of(model).record
                models.add(f"{_MODEL_NAMES[stage]} {model.short_key}")
    tables["results"] = _with_column(tables["results"], "record", texts)
    contents = {name + SUFFIX: encode_table(table) for name, table in tables.items()}
    kept = {name: snapshot.read(name) for name in (SETTINGS, MODEL_STATES, SETBACKS) if name in snapshot.files}
    store.tables.rewrite(snapshot, contents | kept)
    return models


def _without(table: pa.Table, gone: frozenset[str]) -> pa.Table:
    """Less their rows, and less what others' rows say of them."""
    table = table.filter(pc.invert(pc.is_in(table["scan_id"], pa.array(gone, pa.string()))))
    anyone = "|".join(map(re.escape, gone)) or "(?!)"
    mentions = dict.fromkeys(_LINKS, f"^({anyone})$")
    mentions |= {"reason": f"(?<=^a duplicate of )({anyone})$", "flags": f"(?<=same pixels as )({anyone})(?=, so )"}
    for column, pattern in mentions.items():
        if column in table.column_names and table[column].type == pa.string():
            cells = [cell and re.sub(pattern, WITHDRAWN, cell) for cell in table[column].to_pylist()]
            table = _with_column(table, column, cells)
    return table


def _without_name(history: pa.Table, traces: _Traces) -> pa.Table:
    """Scans that were once filed under the subject say so."""
    for side in ("old", "new"):
        changes = zip(history["field"].to_pylist(), history[side].to_pylist(), strict=True)
        cells = [WITHDRAWN if field == "subject" and traces.is_subject(cell) else cell for field, cell in changes]
        history = _with_column(history, side, cells)
    return history


def _with_column(table: pa.Table, name: str, cells: list) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, pa.array(cells, pa.string()))


def _anonymous(model: Record, gone: frozenset[str], traces: _Traces) -> Record:
    inputs = {
        f"{traces.alias} {key[:8]}" if scan_id in gone else scan_id: key
        for scan_id, key in model.provenance["inputs"].items()
    }
    return replace(model, provenance=model.provenance | {"inputs": inputs})
