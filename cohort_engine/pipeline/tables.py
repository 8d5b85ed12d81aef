"""Publishes the tables as one snapshot, with what the next command needs to start quickly."""

import json
from collections.abc import Iterator
from functools import cache

from cohort_engine.engine.ledger import Entry, Ledger
from cohort_engine.pipeline.causes import causes_of
from cohort_engine.pipeline.plan import ALL_STAGES, Plan
from cohort_engine.pipeline.reading import MODEL_STATES, SETTINGS
from cohort_engine.pipeline.registry import MODEL_STAGES, identity_of, load_registry
from cohort_engine.pipeline.status import Status, summarise
from cohort_engine.pipeline.table_rows import build_tables, results_in_parts
from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.version import __version__
from cohort_engine.store import Record, Snapshot, Store, files
from cohort_engine.store.parquet import SUFFIX, encode_parts, encode_table, read_parts

SETBACKS = "setbacks.json"
_STATUS = "status.json"


def open_ledger(store: Store, *, remember_setbacks: bool) -> Ledger:
    """The last snapshot is an index, which saves opening each record's own file."""
    snapshot = store.tables.latest()
    if snapshot is None:
        return Ledger(store.results, ())
    return Ledger(store.results, _index(snapshot), json.loads(snapshot.read(SETBACKS)) if remember_setbacks else {})


def _index(snapshot: Snapshot) -> Iterator[Entry]:
    for part in read_parts(snapshot, "results"):
        if set(Entry._fields) <= set(part.column_names):
            yield from map(Entry, *(part[name].to_pylist() for name in Entry._fields))
        else:  # Format 1 has fewer columns.
            yield from (Entry.of(Record.parse(text)) for text in part["record"].to_pylist())


def has_earlier_algorithms(store: Store) -> bool:
    """Whether new tables would be empty where the latest are not, until a run has computed those results again."""
    snapshot, versions = store.tables.latest(), {stage.name: stage.version for stage in ALL_STAGES}
    entries = (entry for entry in (_index(snapshot) if snapshot else ()) if entry.stage not in MODEL_STAGES.values())
    return any(versions.get(entry.stage) not in (None, entry.algorithm_version) for entry in entries)


def publish_tables(store: Store, ledger: Ledger, known: Plan | None = None, *, afresh: bool = False) -> Plan:
    """`known` is used if nothing has changed since it was made. `afresh` does without the last snapshot."""
    with store.writing():
        while True:
            # In this order, tables made from an old registry cannot follow those made from a newer one.
            previous = store.tables.unread_latest() if afresh else store.tables.latest()
            registry = load_registry(store, known.registry if known else None)
            ledger.look_again()
            plan = known = known if known and known.is_of(registry, ledger) else Plan(registry, ledger)
            status = status_of(plan, None if afresh else previous)
            contents = {name + SUFFIX: encode_table(table) for name, table in build_tables(plan)}
            contents["results" + SUFFIX] = encode_parts(results_in_parts(plan))
            basis = [_code_digest(), registry.number, registry.digest]
            documents = {
                SETBACKS: ledger.setbacks,
                SETTINGS: plan.settings.model_dump(mode="json"),
                MODEL_STATES: {"shapes": status.shape_models, "atlas": status.atlas},
                _STATUS: {"of": basis, "status": vars(status) | {"n_computed": 0}},
            }
            contents |= {name: json.dumps(document).encode() for name, document in documents.items()}
            store.ensure()
            if store.tables.publish(contents, after=previous):
                store.prune()
                return plan


def status_of(plan: Plan, previous: Snapshot | None) -> Status:
    earlier = json.loads(previous.read(_STATUS))["status"]["causes"] if previous and _STATUS in previous.files else {}
    return summarise(plan, causes_of(plan, previous, earlier))


def published_status(store: Store) -> Status | None:
    """As of the latest tables, if this release made them from the latest registry."""
    snapshot = store.tables.latest()
    if snapshot is None or _STATUS not in snapshot.files:
        return None
    kept = json.loads(snapshot.read(_STATUS))
    if kept["of"] != [_code_digest(), *identity_of(store.registry.latest())]:
        return None
    stages = {name: tuple(counts) for name, counts in kept["status"]["stages"].items()}
    return Status(**kept["status"] | {"stages": stages, "changes": ()})


def registry_number_of(snapshot: Snapshot) -> int:
    """That of the registry from which these tables were made, if they say."""
    return json.loads(snapshot.read(_STATUS))["of"][1] if _STATUS in snapshot.files else 0


@cache
def _code_digest() -> str:
    layout = [__version__, [stage[:2] for stage in ALL_STAGES], [list(table.columns) for table in TABLES.values()]]
    return files.sha256(json.dumps([layout, list(Status.__annotations__)]).encode())
