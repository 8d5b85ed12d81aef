"""Reads every committed byte, and notes what is damaged for the next run to rebuild."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cohort_engine.engine.driver import Driver, Lost
from cohort_engine.pipeline.analyses import analysis_folders
from cohort_engine.pipeline.tables import registry_number_of
from cohort_engine.schema.errors import CohortError, DamagedResultError, StoreError
from cohort_engine.store import Record, Results, Series, Snapshot, Store, files
from cohort_engine.store.parquet import read_table
from cohort_engine.store.results import record_name

_NOTE = "damage.json"
_FEW_RESULTS = 2000  # Threads have hashed these before a cluster would have started.

Checked = tuple[list[str], int]  # The files that are damaged, and the bytes read.


class Damage(NamedTuple):
    name: str  # Of the file, in the store.
    stage: str | None = None  # These are of the result that it belongs to, if any.
    key: str | None = None
    scan_id: str | None = None


@dataclass(frozen=True)
class Verification:
    n_results: int
    n_bytes: int
    damaged: list[Damage]


class Held(NamedTuple):
    """A result, and its record as a snapshot has it."""

    stage: str
    key: str
    scan_id: str | None = None
    text: str | None = None


def verify(store: Store, driver: Driver) -> Verification:
    store.require()
    damaged: list[Damage] = []
    held = held_results(store, damaged.append)
    for snapshot in _other_snapshots(store, damaged.append):
        damaged += map(Damage, spoilt_files(store.results, snapshot))
    n_bytes = 0
    for one, checked in _check_all(store.results, held, driver):
        if isinstance(checked, Lost):
            raise CohortError(f"Reading {record_name(one.stage, one.key)} hung or ended a worker. Check the storage.")
        damaged += (Damage(name, one.stage, one.key, one.scan_id) for name in checked[0])
        n_bytes += checked[1]
    damaged = sorted({damage.name: damage for damage in damaged}.values())
    with suppress(StoreError):  # A backup may be read-only, and the finding matters more than the note.
        note_damage(store, damaged)
    return Verification(len(held), n_bytes, damaged)


def noted_damage(store: Store) -> list[Damage]:
    return [Damage(*damage) for damage in (files.read_document(store.root, _NOTE) or {}).get("damaged", ())]


def note_damage(store: Store, damaged: list[Damage]) -> None:
    if damaged:
        store.root.replace(_NOTE, files.sealed({"damaged": [damage[:3] for damage in damaged]}), durably=True)
    elif store.root.size(_NOTE):
        store.root.delete(_NOTE)


def held_results(store: Store, report: Callable[[Damage], object] = lambda damage: None) -> list[Held]:
    """Those that the tables and the locks name, and those that only a record does."""
    held = {}
    for snapshot in _standing(store, store.tables, "tables", report):
        for name in spoilt_files(store.results, snapshot):
            report(Damage(name))
        with _reporting(lambda damage: None):
            index = read_table(snapshot, "results")
            for one in map(Held, *(index[name].to_pylist() for name in ("stage", "key", "scan_id", "record"))):
                held[one.key, one.text] = one
    indexed, results = {key for key, _ in held}, store.results
    return [*held.values(), *(Held(stage, key) for stage in results.stages() for key in results.keys(stage) - indexed)]


def spoilt_files(results: Results, owner: Record | Snapshot) -> list[str]:
    names = {f"{owner.folder}/{name}": entry["sha256"] for name, entry in owner.files.items()}
    return [name for name, digest in names.items() if files.sha256(results.root.read(name) or b"") != digest]


def _other_snapshots(store: Store, report: Callable[[Damage], object]) -> Iterator[Snapshot]:
    yield from _standing(store, store.registry, "registry", report)
    # Without its latest registry, a store would go back to the one before, and lose that change unnoticed.
    with suppress(DamagedResultError):
        tables = store.tables.latest()
        if tables and (number := registry_number_of(tables)) > max(store.registry.numbers(), default=0):
            report(Damage(store.registry.name_of(number)))
    with _reporting(report):
        yield from analysis_folders(store)


def _standing(store: Store, series: Series, role: str, report: Callable[[Damage], object]) -> Iterator[Snapshot]:
    numbers = set(series.numbers()[-1:])
    for lock in store.locks.names():
        with _reporting(report):
            numbers.add(store.locks.snapshots(lock)[role])
    for number in sorted(numbers):
        with _reporting(report):
            yield series.at(number)


@contextmanager
def _reporting(report: Callable[[Damage], object]) -> Iterator[None]:
    try:
        yield
    except DamagedResultError as error:
        report(Damage(error.name))


def _check_all(results: Results, held: list[Held], driver: Driver) -> Iterator[tuple[Held, Checked | Lost]]:
    check = partial(_check, results)
    if len(held) > _FEW_RESULTS or driver.workers.is_connected:
        yield from driver.map(check, held, title="verify", unit="results")
    else:
        with ThreadPoolExecutor(4) as pool:
            yield from zip(held, pool.map(check, held), strict=True)


def _check(results: Results, held: Held) -> Checked:
    try:
        found = results.find(held.stage, held.key)
    except DamagedResultError:
        found = None
    record = Record.parse(held.text) if held.text else found
    spoilt = [] if found else [record_name(held.stage, held.key)]
    if record is None:
        return spoilt, 0
    return spoilt + spoilt_files(results, record), sum(entry["size"] for entry in record.files.values())
