"""Rebuilds what `verify` found damaged. Each record holds its own recipe, so this needs no plan."""

from contextlib import suppress
from functools import partial

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Step, Stored
from cohort_engine.engine.worker import rebuild
from cohort_engine.pipeline.plan import ALL_STAGES
from cohort_engine.pipeline.registry import Registry, load_registry
from cohort_engine.pipeline.stages import ingest, template
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.pipeline.upkeep.verify import Damage, held_results, note_damage, noted_damage, spoilt_files
from cohort_engine.schema.errors import DamagedResultError, StoreError
from cohort_engine.store import Record, Store
from cohort_engine.store.results import record_name


def repair(store: Store, driver: Driver) -> int:
    """Returns how many files could not be rebuilt. They stay noted, and stay an error to read."""
    if not (noted := noted_damage(store)):
        return 0
    try:
        results, registry = store.results, load_registry(store)
    except DamagedResultError as error:
        raise StoreError(f"The store's {error.name} cannot be rebuilt. Restore it from a backup.") from None
    held, keys = held_results(store), {damage.key for damage in noted}
    stage_of = {one.key: one.stage for one in held}
    records = {}
    for one in (one for one in held if one.key in keys):
        if record := _mend_record(store, one.stage, one.key, Record.parse(one.text) if one.text else None):
            records[one.key] = record

    for stage in ALL_STAGES:
        due = []
        for record in (one for one in records.values() if one.stage == stage.name and spoilt_files(results, one)):
            inputs = {name: Stored(stage_of.get(key, ""), key) for name, key in record.provenance["inputs"].items()}
            step = Step(stage, record.provenance["parameters"], inputs)
            step = _ingest_step(registry, record) or step if stage is ingest.STAGE else step
            has_inputs = step.private if stage is ingest.STAGE else all(one.stage_name for one in inputs.values())
            if step.key == record.key and has_inputs:  # Another version's algorithm gives another key.
                due.append(step)
        if stage is template.STAGE:
            for step in due:
                training = [found for one in step.inputs.values() if (found := results.find(one.stage_name, one.key))]
                if len(training) == len(step.inputs) and not any(spoilt_files(results, one) for one in training):
                    fitted = template.fit(step, results, training, driver)
                    results.restore(records[step.key], fitted.dataset, fitted.files)
        else:
            list(driver.map(partial(rebuild, results), due, title=f"rebuild {stage.name}"))

    try:
        ledger = open_ledger(store, remember_setbacks=True)
    except DamagedResultError:
        ledger = Ledger(results, ())
    ledger.assume(found for record in records.values() if (found := results.find(record.stage, record.key)))
    publish_tables(store, ledger, afresh=True)
    _mend_locked_tables(store)
    note_damage(store, remaining := _remaining(store, noted))
    return len(remaining)


def _mend_record(store: Store, stage: str, key: str, indexed: Record | None) -> Record | None:
    """A record that nothing has a copy of is dropped, so that its result is computed if it is ever wanted."""
    try:
        if found := store.results.find(stage, key):
            return found
    except DamagedResultError:
        pass
    if indexed:
        store.results.rewrite(indexed)
    else:
        store.root.delete(record_name(stage, key))
    return indexed


def _mend_locked_tables(store: Store) -> None:
    """From the new tables, wherever they hold the same bytes."""
    latest = store.tables.latest()
    for lock in store.locks.names():
        with suppress(DamagedResultError):
            locked = store.tables.at(store.locks.snapshots(lock)["tables"])
            for path in spoilt_files(store.results, locked):
                if latest and latest.files.get(name := path.rpartition("/")[2]) == locked.files[name]:
                    store.root.replace(path, latest.read(name), durably=True)


def _ingest_step(registry: Registry, record: Record) -> Step | None:
    digest = record.provenance["parameters"]["source_digest"]
    entries = (entry for entry in registry.scans.values() if entry.last_digest == digest)
    steps = (ingest.step(entry.path, digest, entry.fields) for entry in entries)
    return next((step for step in steps if step.key == record.key), None)


def _remaining(store: Store, noted: list[Damage]) -> list[Damage]:
    still: list[Damage] = []
    keys = {damage.key for damage in noted}
    for one in held_results(store, still.append):
        if one.key in keys and (record := Record.parse(one.text) if one.text else store.results.find(*one[:2])):
            still += (Damage(name, one.stage, one.key) for name in spoilt_files(store.results, record))
    return [*{*still, *(damage for damage in noted if damage.name.startswith(("analyses/", "private/")))}]
