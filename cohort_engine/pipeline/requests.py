"""What a user asks of a store before any computing. If any part of it is wrong, nothing changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from cohort_engine.pipeline.clinical import check_covariates_agree
from cohort_engine.pipeline.estimate import estimate
from cohort_engine.pipeline.model_file import read_models
from cohort_engine.pipeline.origins import is_remote, list_scans
from cohort_engine.pipeline.plan import Plan, PlannedScan
from cohort_engine.pipeline.registry import Pin, Registry, Source, load_registry, update_registry
from cohort_engine.pipeline.sources import probe_of, touched_sources
from cohort_engine.pipeline.status import Status
from cohort_engine.pipeline.tables import open_ledger, publish_tables, published_status, registry_number_of, status_of
from cohort_engine.pipeline.upkeep.verify import noted_damage
from cohort_engine.readers.manifest import ManifestRow, read_manifest
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.settings import Settings, SettingsSource, load_settings
from cohort_engine.store import Store


@dataclass(frozen=True)
class Request:
    store: Store
    rows: list[ManifestRow]
    settings: Settings | None
    models: dict[str, Any]
    listings: dict[str, list[dict[str, Any]]]

    @classmethod
    def read(
        cls,
        store: Store,
        manifest: str | Path | None = None,
        settings: SettingsSource | None = None,
        models: str | Path | None = None,
    ) -> "Request":
        store.exists()  # Refuses a folder that holds something else.
        chosen = None if settings is None else load_settings(settings)
        if chosen and chosen.segment.solver == "pymaxflow":
            from cohort_engine.graphsearch.reference import load_maxflow

            load_maxflow()  # Its absence must be found before anything is changed.
        listings = cache(lambda: load_registry(store).listings)
        rows = [] if manifest is None else read_manifest(manifest, partial(list_scans, remembered=listings))
        remote = listings() if listings.cache_info().currsize else {}
        return cls(store, rows, chosen, {} if models is None else read_models(models), remote)

    def probe(self) -> Callable[[], str | None]:
        return probe_of(self.store if self.store.exists() else None, [row.path for row in self.rows])

    def record(self) -> Registry:
        """Take it into the store, making the store if need be."""
        if self.models:
            self._apply(load_registry(self.store))
            self.store.ensure()
        for record, dataset in self.models.values():
            if not self.store.results.find(record.stage, record.key):
                self.store.results.commit(record, dataset)
        if self.settings and self.store.exists() and self.settings.masked != load_registry(self.store).settings.masked:
            self.store.root.delete("report")  # It may show what is now to be masked.
        registry = update_registry(self.store, self._apply)
        if not published_status(self.store):
            publish_tables(self.store, open_ledger(self.store, remember_setbacks=True))
        return registry

    def preview(self, until: str) -> Status:
        """The status from which such a run would start. A file that has been touched counts as new."""
        from cohort_engine.readers.scan import header_problem

        registry, ledger = load_registry(self.store), open_ledger(self.store, remember_setbacks=False)
        n_before = len(registry.history)
        self._apply(registry)
        ledger.assume([record for record, _ in self.models.values()])
        touched, unavailable = touched_sources(registry)
        for (scan_id, _), source in (dict.fromkeys(touched, Source()) | unavailable).items():
            registry.scans[scan_id].source = source
        for scan in Plan(registry, ledger).scans.values():
            is_unread = ledger.is_due(scan.steps["ingest"]) if scan.steps else not scan.entry.source.problem
            is_near = not is_remote(scan.entry.path, scan.entry.fields)
            if (
                is_unread
                and is_near
                and not scan.skipped
                and (problem := header_problem(scan.entry.path, scan.entry.fields))
            ):
                scan.entry.source = Source(problem=problem)
        plan = Plan(registry, ledger)
        status = status_of(plan, self.store.tables.latest())
        return replace(status, changes=registry.history[n_before:], estimate=estimate(plan, until, status.to_fit))

    def _apply(self, registry: Registry) -> None:
        registry.add(self.rows)
        registry.listings |= self.listings
        if self.rows and registry.clinical:
            check_covariates_agree(Plan(registry, open_ledger(self.store, remember_setbacks=False)))
        registry.settings = self.settings or registry.settings
        for name, (record, _) in self.models.items():
            if name not in registry.models or registry.models[name].key != record.key:
                registry.models[name] = Pin(key=record.key, origin="imported")


def current_status(store: Store) -> Status:
    store.require()
    status = published_status(store)
    if status is None or status.causes or status.to_fit or status.n_retried:  # A run may have gone further since.
        status = status_of(
            Plan(load_registry(store), open_ledger(store, remember_setbacks=True)), store.tables.latest()
        )
    return replace(status, n_damaged=len(noted_damage(store)))


def lock(store: Store, name: str) -> None:
    store.require()
    while True:
        plan = Plan(load_registry(store), open_ledger(store, remember_setbacks=True))
        _refuse_pending(plan)
        publish_tables(store, plan.ledger, plan)
        tables = store.tables.latest()
        # Another command may have changed the store since it was checked.
        if tables and registry_number_of(tables) == plan.registry.number:
            return store.locks.create(name, {"tables": tables.number, "registry": plan.registry.number})


def _refuse_pending(plan: Plan) -> None:
    def is_pending(scan: PlannedScan) -> bool:
        return plan.state(scan)[0] == "pending" or any(
            plan.ledger.is_due(scan.steps[name]) for name in plan.models if name in scan.steps
        )

    if not plan.registry.number:
        raise UsageError("The store holds nothing to lock. Run a manifest first.")
    if pending := sum(map(is_pending, plan.scans.values())):
        raise UsageError(f"{pending} scans are pending, and would be missing from the lock for good. Run first.")
