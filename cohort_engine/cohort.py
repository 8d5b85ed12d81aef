"""The Python front door."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cohort_engine.engine.cluster import Workers
from cohort_engine.pipeline.analyses import Analyses
from cohort_engine.pipeline.devices import open_workers
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.places import absolute
from cohort_engine.store import Store

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from distributed import Client

    from cohort_engine.engine.driver import Driver
    from cohort_engine.measure import ShapeModel
    from cohort_engine.pipeline.clinical import Joined
    from cohort_engine.pipeline.corrections.actions import Corrections
    from cohort_engine.pipeline.report.plots import Plots
    from cohort_engine.pipeline.requests import Request
    from cohort_engine.pipeline.run import Run
    from cohort_engine.pipeline.status import Status
    from cohort_engine.pipeline.upkeep.collect import Collected
    from cohort_engine.pipeline.upkeep.verify import Verification
    from cohort_engine.pipeline.upkeep.withdraw import Withdrawal
    from cohort_engine.readers.discover import Discovery
    from cohort_engine.schema.settings import Settings, SettingsSource


class Cohort:
    """A trial's store. Every call sees the store as it is then, whichever process changed it.

    `Cohort(path)` touches nothing, and the first `add` or `run` with a manifest makes the store. With `at`, it
    shows the store as it was when that lock was made, and cannot change it.
    """

    def __init__(self, path: str | Path, at: str | None = None) -> None:
        self.path, self.at = absolute(path), at

    def __repr__(self) -> str:
        return f"Cohort({str(self.path)!r}" + (f", at={self.at!r})" if self.at else ")")

    def _repr_html_(self) -> str | None:
        from cohort_engine.pipeline.report.plots import notebook_html

        return notebook_html(self._reader) if Store(self.path).exists() else None

    @property
    def _store(self) -> Store:
        """The store as it is now."""
        if self.at is not None:
            raise UsageError(f"The lock {self.at!r} can only be read. Open the store without `at`.")
        return Store(self.path)

    @property
    def _reader(self) -> Reader:
        return Reader(Store(self.path), self.at)

    @classmethod
    def create(cls, path: str | Path, settings: "SettingsSource | None" = None) -> Self:
        """Make an empty store in a new or empty folder."""
        cohort = cls(path)
        if cohort._store.exists():
            raise UsageError(f"There is already a store at {path}. Use Cohort.open, or name a new folder.")
        cohort._request(settings=settings).record()
        return cohort

    @classmethod
    def open(cls, path: str | Path, at: str | None = None) -> Self:
        cohort = cls(path, at)
        store = cohort._reader.store
        if at is not None:
            store.locks.snapshots(at)
        return cohort

    @classmethod
    def demo(cls, folder: str | Path, *, workers: int | None = None, progress: bool = True) -> Self:
        """Simulate a small trial in `folder`, and run all of it into `folder/trial.store`."""
        with open_workers(None, workers) as pool:
            manifest = cls.simulate(folder, subjects=4, visits=2, workers=pool, progress=progress)
            cohort = cls(Path(folder) / "trial.store")
            cohort.run(manifest=manifest, client=pool.client, progress=progress)
        return cohort

    @staticmethod
    def simulate(
        folder: str | Path,
        *,
        subjects: int = 6,
        visits: int = 2,
        seed: int = 0,
        workers: int | Workers | None = None,
        progress: bool = True,
    ) -> Path:
        """Write a synthetic trial as Cirrus files, with its ground truth. Returns its manifest."""
        from cohort_engine.engine.driver import Driver
        from cohort_engine.pipeline.simulation import write_trial

        with nullcontext(workers) if isinstance(workers, Workers) else open_workers(None, workers) as pool:
            return write_trial(Path(folder), Driver(pool, progress), subjects=subjects, visits=visits, seed=seed)

    @staticmethod
    def discover(folder: str | Path, output: str | Path) -> "Discovery":
        """Draft a manifest from a folder of exports."""
        from cohort_engine.readers.discover import discover

        return discover(folder, output)

    @property
    def settings(self) -> "Settings":
        from cohort_engine.pipeline.registry import load_registry

        return load_registry(self._store).settings

    @property
    def stats(self) -> Analyses:
        """Statistics on the tables and the atlas: `compare`, `classify`, `severity`, `trend` and more."""
        return Analyses(self._reader)

    @property
    def plot(self) -> "Plots":
        """The report's figures, as matplotlib Figures."""
        from cohort_engine.pipeline.report.plots import Plots

        return Plots(self._reader)

    @property
    def corrections(self) -> "Corrections":
        """A reviewer's verdicts and corrections, as the review page makes them."""
        from cohort_engine.pipeline.corrections.actions import Corrections

        return Corrections(self._store)

    def add(self, manifest: str | Path) -> None:
        """Add or update a manifest's scans. They are `pending` until `run`."""
        self._request(manifest).record()

    def add_clinical(
        self, file: str | Path, *, sheet: str | None = None, columns: Mapping[str, str] | None = None
    ) -> "Joined":
        """Join a table's columns as covariates, on whichever of subject, eye and visit it has.

        `columns` maps the file's names to yours. Joining a file again replaces all that it gave before.
        """
        from cohort_engine.pipeline.clinical import join_clinical

        return join_clinical(self._store, Path(file), sheet, columns)

    def run(
        self,
        *,
        manifest: str | Path | None = None,
        settings: "SettingsSource | None" = None,
        models: str | Path | None = None,
        until: str = "report",
        client: "Client | str | None" = None,
        workers: int | None = None,
        progress: bool = True,
        dry_run: bool = False,
    ) -> "Status":
        """Compute whatever is missing. A scan that fails is a row in `scans`, not an exception.

        `settings` replace the store's, and hold for later runs. `client` is a Dask client or a scheduler's
        address; without one, `workers` local processes start. `models` is a file that another
        store exported, whose models are pinned in this one.
        `dry_run` changes nothing, and returns the status from which the run would start, with an estimate.
        """
        from cohort_engine.engine.driver import Driver
        from cohort_engine.pipeline.plan import STAGES
        from cohort_engine.pipeline.run import Run
        from cohort_engine.pipeline.upkeep.repair import repair

        if until not in STAGES:
            raise UsageError(f"There is no stage {until!r}. {suggest(until, STAGES)}")
        if manifest is None:
            self._store.require()
        pool, request = open_workers(client, workers), self._request(manifest, settings, models)
        if dry_run:
            return request.preview(until)
        store = self._store
        with pool, store.writing():
            driver = Driver(pool, progress, store.unseen)
            if pool.is_connected:  # Unfit workers are then found before anything is changed.
                pool.check(request.probe())
            n_damaged = repair(store, driver)
            registry = request.record()
            with store.writing():  # The store may be new.
                return replace(Run(store, registry, driver).through(until), n_damaged=n_damaged)

    def fit(
        self,
        where: str | None = None,
        *,
        client: "Client | str | None" = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> "Status":
        """Fit and pin new shape models and a new atlas, and apply them to every scan.

        `where` is an SQL condition on the columns of `scans` and `features`, which picks the scans that may train.
        """
        with self._running(client, workers, progress) as run:
            return run.refit(where)

    def map(
        self,
        function: "Callable[[xr.Dataset], Any]",
        *,
        name: str,
        version: int | str = 1,
        client: "Client | str | None" = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> "pd.DataFrame":
        """Apply a function to each measured scan that did not fail QC, and keep its answers as the table `name`.

        It takes a Dataset like `scan`'s, without labels, and returns a number or a dictionary of numbers and text.
        Answers are reused until the scan, `version` or the function's own code changes. Raise `version` when a
        file that it reads, or another module that it calls, has changed.
        """
        with self._running(client, workers, progress) as run:
            run.apply(function, name, version)
        return self.table(name)

    def status(self) -> "Status":
        """Where the trial stands, counting what a run in progress has committed."""
        from cohort_engine.pipeline.requests import current_status

        return current_status(self._store)

    def table(self, name: str, *, lazy: bool = False) -> Any:
        """A table as a pandas DataFrame, or with `lazy` as a Dask one."""
        return self._reader.lazy_table(name) if lazy else self._reader.table(name).to_pandas()

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> "pd.DataFrame":
        """One DuckDB SELECT over the tables. Each `?` stands for the next of `parameters`."""
        return self.query_arrow(sql, parameters).to_pandas()

    def query_arrow(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The same as a pyarrow Table."""
        return self._reader.query(sql, parameters)

    def scan(self, scan_id: str) -> "xr.Dataset":
        """One scan: its image, read when used, and whichever of its surfaces and BMO exist."""
        return self._reader.scan(scan_id)

    def atlas(self) -> "xr.Dataset":
        """The pinned template, and each matched scan's momenta and residuals, read when used."""
        return self._reader.atlas()

    def group_templates(
        self, by: str, *, client: "Client | str | None" = None, workers: int | None = None, progress: bool = True
    ) -> "xr.Dataset":
        """The atlas's template as `all`, and one fitted to its training scans in each group of the column `by`."""
        from cohort_engine.pipeline.atlases import group_templates

        with self._driving(client, workers, progress) as driver, Store(self.path).writing():
            return group_templates(self._reader, driver, by)

    def shape_models(self) -> "dict[str, ShapeModel]":
        """The pinned models of Bruch's membrane, `2d` and `3d`: their modes, explained variance and reconstruction."""
        return self._reader.shape_models()

    def maps(self) -> "xr.Dataset":
        """Every usable cube's thickness maps `(scan, y, x)`, read when used. Labels and covariates are coordinates."""
        return self._reader.maps()

    def report(
        self,
        output: str | Path | None = None,
        *,
        unmask: bool = False,
        client: "Client | str | None" = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> str:
        """Write the HTML report into the store, or whole into the folder `output`. Returns its first page."""
        from cohort_engine.pipeline.report import write_report

        reader = self._reader
        with self._driving(client, workers, progress) as driver, nullcontext() if output else reader.store.writing():
            return write_report(reader, driver, None if output is None else Path(output), unmask=unmask)

    def export(
        self,
        what: str,
        destination: str | Path,
        *,
        format: str | None = None,
        only: Sequence[str] = (),
        by: str | None = None,
        client: "Client | str | None" = None,
        workers: int | None = None,
        progress: bool = True,
    ) -> list[Path]:
        """Write `tables`, `surfaces`, `maps`, `meshes`, `pictures` or the `atlas` into a folder.

        The `models` and the `corrections` each go into one file. `only` names the tables or scans to write.
        `templates` writes `group_templates(by)`, which alone needs workers. No file is ever overwritten.
        """
        from cohort_engine.pipeline.atlases import write_group_templates
        from cohort_engine.pipeline.exports import chosen_format, export

        reader, destination, only = self._reader, Path(destination), [only] if isinstance(only, str) else only
        format = chosen_format(reader, what, destination, format, only, by)
        if by is not None:
            templates = self.group_templates(by, client=client, workers=workers, progress=progress)
            return write_group_templates(templates, destination, format)
        if what == "corrections":
            self.corrections.export(destination)
            return [destination]
        return export(reader, what, destination, format, only)

    def lock(self, name: str) -> None:
        """Pin today's tables, surfaces and models under a name, for good. `Cohort.open(path, at=name)` reads them."""
        from cohort_engine.pipeline.requests import lock

        with self._store.writing():
            lock(self._store, name)

    def verify(
        self, *, client: "Client | str | None" = None, workers: int | None = None, progress: bool = True
    ) -> "Verification":
        """Check every stored byte against its digest. The next `run` rebuilds what it can of the damage."""
        from cohort_engine.pipeline.upkeep.verify import verify

        with self._driving(client, workers, progress) as driver:
            return verify(self._store, driver)

    def gc(self, *, dry_run: bool = False) -> "Collected":
        """Delete the results and snapshots that neither today's tables nor a lock needs."""
        from cohort_engine.pipeline.upkeep.collect import collect

        with self._store.cleaning():
            return collect(self._store, dry_run=dry_run)

    def withdraw(self, subject: str) -> "Withdrawal":
        """Remove a subject from everything, locks included, for good. Later deliveries of them are ignored."""
        from cohort_engine.pipeline.upkeep.withdraw import withdraw

        with self._store.cleaning():
            return withdraw(self._store, subject)

    def _request(
        self,
        manifest: str | Path | None = None,
        settings: "SettingsSource | None" = None,
        models: str | Path | None = None,
    ) -> "Request":
        from cohort_engine.pipeline.requests import Request

        return Request.read(self._store, manifest, settings, models)

    @contextmanager
    def _driving(self, client: "Client | str | None", workers: int | None, progress: bool) -> "Iterator[Driver]":
        from cohort_engine.engine.driver import Driver

        with open_workers(client, workers) as pool:
            yield Driver(pool, progress, Store(self.path).unseen)

    @contextmanager
    def _running(self, client: "Client | str | None", workers: int | None, progress: bool) -> "Iterator[Run]":
        from cohort_engine.pipeline.registry import load_registry
        from cohort_engine.pipeline.run import Run

        self._store.require()
        with self._driving(client, workers, progress) as driver, self._store.writing():
            yield Run(self._store, load_registry(self._store), driver)
