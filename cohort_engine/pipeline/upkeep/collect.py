"""Frees the space of results and snapshots that neither today's tables nor a lock needs."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from cohort_engine.pipeline.analyses import analysis_folders
from cohort_engine.pipeline.plan import Plan
from cohort_engine.pipeline.registry import load_registry
from cohort_engine.pipeline.report.destinations import InStore
from cohort_engine.pipeline.tables import open_ledger
from cohort_engine.pipeline.upkeep.verify import note_damage, noted_damage
from cohort_engine.store import Record, Series, Snapshot, Store
from cohort_engine.store.parquet import read_parts, read_table
from cohort_engine.store.results import record_name

_CHECKPOINTS_LAST_S = 7 * 86_400


@dataclass(frozen=True)
class Collected:
    n_results: int
    n_bytes: int


def collect(store: Store, *, dry_run: bool = False) -> Collected:
    """The caller has the store alone. No tables are made: the disk may be full, or they may be an earlier release's."""
    plan = Plan(load_registry(store), open_ledger(store, remember_setbacks=True))
    tables = standing_snapshots(store, store.tables, "tables")
    needed = {key for snapshot in tables for key in read_table(snapshot, "results", ["key"])["key"].to_pylist()}
    needed |= {step.key for scan in plan.scans.values() for step in scan.steps.values()}
    needed |= {step.key for step in plan.model_steps}
    needed |= _only_copies(plan, needed) | InStore(store.root).linked
    results = store.results
    records = [record_name(stage, key) for stage in results.stages() for key in results.keys(stage) - needed]
    analyses = Series(store.root, "analyses")
    # Names go before what they name, so that a crash leaves only attempts behind.
    names = [
        *records,
        *_spare_in(store.tables, tables),
        *_spare_in(store.registry, standing_snapshots(store, store.registry, "registry")),
        *_spare_in(analyses, filter(None, [analyses.latest()])),
        *_spare_analyses(store),
        *_spare_attempts(store, needed, tables),
        *_spare_checkpoints(store),
        *(name for area in ("records", "locks") for name in store.root.names(area) if "/.draft-" in name),
    ]
    n_bytes = 0
    for name in names:
        n_bytes += sum(file.size for file in store.root.list(name)) or store.root.size(name) or 0
        if not dry_run:
            store.root.delete(name)
    if not dry_run:
        note_damage(store, [damage for damage in noted_damage(store) if damage.key in needed or not damage.key])
    return Collected(len(records), n_bytes)


def standing_snapshots(store: Store, series: Series, role: str) -> list[Snapshot]:
    numbers = {*series.numbers()[-1:], *store.locks.pinned(role)}
    return [series.at(number) for number in sorted(numbers)]


def _only_copies(plan: Plan, needed: set[str]) -> set[str]:
    """The image of a scan that is retired or waiting to be read again, whose file may since have been archived."""
    unread = {
        scan.entry.last_digest
        for scan in plan.scans.values()
        if "ingest" not in scan.steps or not plan.ledger.is_done(scan.steps["ingest"])
    }
    results = plan.ledger.results
    records = (results.find("ingest", key) for key in results.keys("ingest") - needed)
    return {record.key for record in records if record and record.provenance["parameters"]["source_digest"] in unread}


def _spare_in(series: Series, kept: Iterable[Snapshot]) -> list[str]:
    wanted = {name for snapshot in kept for name in (snapshot.folder, series.name_of(snapshot.number))}
    children = (name for name in series.root.children(series.name) if name[:8].isdigit() or name.startswith(".draft-"))
    return sorted({f"{series.name}/{name}" for name in children} - wanted, key=lambda name: not name.endswith(".json"))


def _spare_analyses(store: Store) -> set[str]:
    folders = {name.rpartition("/")[0] for name in store.root.names("analyses/results") if name.count("/") > 2}
    return {"/".join(name.split("/")[:3]) for name in folders} - {kept.folder for kept in analysis_folders(store)}


def _spare_attempts(store: Store, needed: set[str], tables: list[Snapshot]) -> Iterator[str]:
    rivals: dict[str, set[str]] = {}
    for stage in store.root.children("results"):
        attempts = defaultdict(list)
        for prefix in store.root.children(f"results/{stage}"):
            for attempt in store.root.children(f"results/{stage}/{prefix}"):
                attempts[attempt.partition(".")[0]].append(f"results/{stage}/{prefix}/{attempt}")
        for key, folders in attempts.items():
            if key not in needed:
                yield from folders
            elif len(folders) > 1 and (record := store.results.find(stage, key)):
                rivals[key] = {folder for folder in folders if folder != record.folder}
    # A result that was computed again has a new folder, and a lock still names the old.
    for part in (part for snapshot in tables if rivals for part in read_parts(snapshot, "results")):
        for key, text in zip(part["key"].to_pylist(), part["record"], strict=True):
            if key in rivals:
                rivals[key] -= {Record.parse(text.as_py()).folder}
    yield from chain.from_iterable(rivals.values())


def _spare_checkpoints(store: Store) -> Iterator[str]:
    """A fit that was killed can still resume from a recent one."""
    for key in store.root.children("checkpoints"):
        written = max((file.modified for file in store.root.list(f"checkpoints/{key}")), default=0)
        if store.results.find("template", key) or time.time() - written > _CHECKPOINTS_LAST_S:
            yield f"checkpoints/{key}"
