"""One run: whatever is missing, from the sources to the report."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from cohort_engine.engine.driver import Driver
from cohort_engine.engine.ledger import Ledger
from cohort_engine.engine.steps import Step
from cohort_engine.pipeline.models import MODELS, CannotFit, training_steps
from cohort_engine.pipeline.plan import SCAN_STAGES, STAGES, Plan
from cohort_engine.pipeline.reading import Reader
from cohort_engine.pipeline.registry import Pin, Registry, update_registry
from cohort_engine.pipeline.report import write_report
from cohort_engine.pipeline.sources import probe_of, refresh_sources
from cohort_engine.pipeline.stages import custom, template
from cohort_engine.pipeline.status import Status
from cohort_engine.pipeline.tables import open_ledger, publish_tables, published_status, status_of
from cohort_engine.schema.columns import DESCRIBED_TABLES
from cohort_engine.schema.errors import CohortError, UsageError
from cohort_engine.store import Store

_STEPS_OF_MODEL = {"shapes": ("shapes",), "atlas": ("fshape", "atlas")}
_FILTERED_SCANS = (
    "select scan_id from scans join (select * exclude (subject, eye, visit, days, pattern, device) from features) "
    "using (scan_id) where "
)


class Run:
    def __init__(self, store: Store, registry: Registry, driver: Driver) -> None:
        self.store, self.registry = store, registry
        unread = [entry.path for entry in registry.scans.values() if not entry.source.digest]
        self.driver = replace(driver, probe=probe_of(store, unread), time_limit_s=registry.settings.time_limit_s)
        self._last_plan: Plan | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return open_ledger(self.store, remember_setbacks=True)

    def through(self, until: str) -> Status:
        wanted = STAGES[: STAGES.index(until) + 1]
        self.registry = refresh_sources(self.store, self.registry, self.driver)
        status = published_status(self.store)
        if status is None or not status.is_settled(wanted):
            with self._publishing():
                self._analyse_scans(wanted)
                for name in (name for name in MODELS if name in wanted):
                    if name not in self.registry.models:
                        with suppress(CannotFit):  # The status gives the reason.
                            self._pin({name: self._fit(name)}, "provisional")
                    self._map(_STEPS_OF_MODEL[name], name)
            status = published_status(self.store) or status_of(self._plan(), self.store.tables.latest())
            status = replace(status, n_computed=self.ledger.n_computed)
        return replace(status, report=write_report(Reader(self.store), self.driver) if "report" in wanted else None)

    def refit(self, where: str | None) -> Status:
        """Replace each model that the data can support. `where` picks the scans that may train them."""
        self.registry = refresh_sources(self.store, self.registry, self.driver)
        with self._publishing():
            self._analyse_scans(SCAN_STAGES)
            among = None
            if where is not None:
                self._publish()
                among = set(Reader(self.store).query(_FILTERED_SCANS + where)[0].to_pylist())
            keys, refusals = {}, []
            for name in MODELS:
                try:
                    keys[name] = self._fit(name, among)
                except CannotFit as reason:
                    refusals.append(f"{name}: {reason}")
                    # Keeping the old one would leave two models from different scans, and look like success.
                    if name in self.registry.models or len(refusals) == len(MODELS):
                        raise UsageError(f"Cannot fit {'; '.join(refusals)}. No model was replaced.") from None
            self._pin(keys, "fitted")
        return self.through(STAGES[-1])

    def apply(self, function: Callable, name: str, version: int | str) -> None:
        """Map a user's function over the usable scans, into a table of its own."""
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or name in DESCRIBED_TABLES:
            raise UsageError(f"{name!r} cannot name a table. Use lower-case letters, digits and _, and a new name.")
        recipe = {"name": name, "version": str(version), "code": custom.code_digest(function)}
        steps = [custom.step(scan.steps["measure"], recipe, function) for scan in self._plan().usable_scans()]
        self.ledger.retry(step.key for step in steps)
        with self._publishing():
            self._run(steps, name)
            reasons = [self.ledger.failure(step) for step in steps]
            if steps and all(reasons):
                raise UsageError(f"The function failed on every scan. The first gave {reasons[0]}")
            self.registry = update_registry(self.store, lambda latest: latest.custom.update({name: recipe}))

    @contextmanager
    def _publishing(self) -> Iterator[None]:
        """The tables show whatever was committed, however the run ends."""
        try:
            yield
        finally:
            self._publish()

    def _publish(self) -> None:
        self._last_plan = publish_tables(self.store, self.ledger, self._last_plan)

    def _plan(self) -> Plan:
        if self._last_plan is None or not self._last_plan.is_of(self.registry, self.ledger):
            self._last_plan = None  # A large trial's plan should not be held twice.
            self._last_plan = Plan(self.registry, self.ledger)
        return self._last_plan

    def _analyse_scans(self, wanted: tuple[str, ...]) -> None:
        if self.ledger.setbacks:
            self.ledger.retry(self.ledger.setbacks.keys() - self._plan().custom_keys)
        # Pairs and duplicates are known only once the files have been read.
        self._map(("ingest",), "ingest")
        self._map(tuple(stage for stage in wanted[1:] if stage not in MODELS), "analyse")

    def _map(self, stages: tuple[str, ...], title: str) -> None:
        self.driver.run_steps(self.ledger, lambda: self._plan().units(stages), title=title)

    def _run(self, steps: Collection[Step], title: str) -> None:
        self.driver.run_steps(self.ledger, lambda: [[[step]] for step in steps], title=title)

    def _fit(self, name: str, among: Collection[str] | None = None) -> str:
        kind, plan = MODELS[name], self._plan()
        self._run(training_steps(plan, kind, among).values(), f"prepare {name}")
        # Asked again, since some scans may have turned out to give nothing to train on.
        step = kind.step(training_steps(plan, kind, among), plan.settings)
        if step.stage is not template.STAGE:
            self._run([step], f"fit {name}")
        elif self.ledger.record(step) is None:
            self._publish()  # The features need not wait for the atlas.
            self.driver.check_workers()
            training = [record for source in step.inputs.values() if (record := self.ledger.record(source))]
            template.fit(step, self.store.results, training, self.driver)
            self.ledger.look_again()
            self.ledger.n_computed += 1
        if failure := self.ledger.failure(step):
            raise CohortError(f"Cannot fit {name}. {failure}")
        return step.key

    def _pin(self, keys: dict[str, str], origin: str) -> None:
        def pin(latest: Registry) -> None:
            for name, key in keys.items():
                if origin != "provisional" or name not in latest.models:
                    latest.models[name] = Pin(key=key, origin=origin)

        self.registry = update_registry(self.store, pin)
