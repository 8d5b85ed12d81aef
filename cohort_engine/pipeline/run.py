"""One run: whatever is missing, from the sources to the atlas."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger, Outcome
from cohort_engine.engine.worker import commit
from cohort_engine.pipeline.plan import SCAN_STAGES, Plan
from cohort_engine.pipeline.registry import Pin, Registry, Source, load_registry, update_registry
from cohort_engine.pipeline.sources import refresh_sources, touched_sources
from cohort_engine.pipeline.stages import template
from cohort_engine.pipeline.status import Status, summarise
from cohort_engine.pipeline.tables import open_ledger, publish_tables
from cohort_engine.pipeline.training import CannotFit, baseline_cubes, has_shape, require_two
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.settings import SettingsSource, load_settings
from cohort_engine.store import Store


def record_request(store: Store, manifest: str | Path | None, settings: SettingsSource | None) -> Registry:
    """Take a manifest and settings into the store, making it if need be. If either is wrong, nothing changes."""
    registry = update_registry(store, _request(store, manifest, settings))
    publish_tables(store, open_ledger(store, remember_setbacks=True))
    return registry


def preview(store: Store, manifest: str | Path | None, settings: SettingsSource | None) -> Status:
    """The status from which such a run would start. A file that has been touched counts as new."""
    change, registry = _request(store, manifest, settings), load_registry(store)
    change(registry)
    touched, unavailable = touched_sources(registry)
    for (scan_id, _), source in (dict.fromkeys(touched, Source()) | unavailable).items():
        registry.scans[scan_id].source = source
    return summarise(Plan(registry, open_ledger(store, remember_setbacks=False)))


def current_status(store: Store) -> Status:
    return summarise(Plan(load_registry(store), open_ledger(store, remember_setbacks=True)))


def lock(store: Store, name: str) -> None:
    store.require()
    status = summarise(publish_tables(store, open_ledger(store, remember_setbacks=True)))
    if pending := status.scans.get("pending"):
        raise UsageError(f"{pending} scans are pending, and would be missing from the lock for good. Run first.")
    latest = {"tables": store.tables.latest(), "registry": store.registry.latest()}
    store.locks.create(name, {series: snapshot.number for series, snapshot in latest.items() if snapshot})


def _request(store: Store, manifest: str | Path | None, settings: SettingsSource | None) -> Callable[[Registry], None]:
    store.exists()  # Refuses a folder that holds something else.
    rows = [] if manifest is None else read_manifest(manifest)
    chosen = None if settings is None else load_settings(settings)

    def change(registry: Registry) -> None:
        registry.add(rows)
        registry.settings = chosen or registry.settings

    return change


@dataclass
class Run:
    store: Store
    registry: Registry
    driver: Driver
    ledger: Ledger = field(init=False)

    def __post_init__(self) -> None:
        self.ledger = open_ledger(self.store, remember_setbacks=False)

    def through(self, until: str, *, refit: bool = False) -> Status:
        try:
            self.registry = refresh_sources(self.store, self.registry, self.driver)
            # Pairs and duplicates are known only once the files have been read.
            self._map(("ingest",), "ingest")
            if until != "ingest":
                self._map(SCAN_STAGES[1 : SCAN_STAGES.index(until) + 1 if until in SCAN_STAGES else None], "analyse")
            if until == "atlas":
                self._atlas(refit)
        finally:
            plan = publish_tables(self.store, self.ledger)
        return summarise(plan)

    def _map(self, stages: tuple[str, ...], title: str) -> None:
        self.driver.run_steps(self.ledger, lambda: Plan(self.registry, self.ledger).units(stages), title=title)

    def _atlas(self, refit: bool) -> None:
        if refit:
            try:
                self._fit_template(provisional=False)
            except CannotFit as reason:
                raise UsageError(f"Cannot fit: {reason}.") from None
        elif self.registry.atlas is None:
            with suppress(CannotFit):  # The status gives the reason.
                self._fit_template(provisional=True)
        self._map(("fshape", "atlas"), "match atlas")

    def _fit_template(self, *, provisional: bool) -> None:
        plan = Plan(self.registry, self.ledger)
        scans = baseline_cubes(plan)
        publish_tables(self.store, self.ledger)  # The features need not wait for the atlas.
        shapes = {scan.scan_id: plan.fshape_step(scan, plan.settings.atlas) for scan in scans}
        self.driver.run_steps(self.ledger, lambda: [[[step]] for step in shapes.values()], title="cut fshapes")
        usable = require_two([scan for scan in scans if has_shape(plan, scan)])
        step = template.step({scan.scan_id: shapes[scan.scan_id] for scan in usable}, plan.settings)
        if self.ledger.record(step) is None:
            started = time.perf_counter()
            self.driver.workers.check(self.store.root)
            training = [record for source in step.inputs.values() if (record := self.ledger.record(source))]
            fitted = template.fit(step, self.store.results, training, self.driver)
            self.ledger.note(Outcome([commit(self.store.results, step, fitted, started)], {}, 1))

        def pin(latest: Registry) -> None:
            if latest.atlas is None or not provisional:
                latest.atlas = Pin(key=step.key, provisional=provisional)

        self.registry = update_registry(self.store, pin)
