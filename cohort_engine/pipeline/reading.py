"""Reads a store through one snapshot: the latest, or a lock's. It needs no `private/`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cohort_engine.pipeline.analyses import analysis_tables
from cohort_engine.schema.disc import SHAPE_MODELS
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.variables import join_datasets
from cohort_engine.store import Record, Snapshot, Store
from cohort_engine.store.parquet import LazyTables, StoredTable, select, tables_in

if TYPE_CHECKING:
    import xarray as xr

    from cohort_engine.measure import ShapeModel
    from cohort_engine.schema.settings import Settings

SETTINGS, MODEL_STATES = "settings.json", "models.json"
SCAN_ARRAY_STAGES = ("ingest", "segment", "bmo", "measure")


def _to_pandas(read: Callable[[], pa.Table]) -> Any:
    return read().to_pandas()


class Reader:
    def __init__(self, store: Store, at: str | None = None) -> None:
        store.require()
        self.store, self.at = store, at

    @cached_property
    def snapshot(self) -> Snapshot:
        tables = self.store.tables
        if snapshot := tables.latest() if self.at is None else tables.at(self.store.locks.snapshots(self.at)["tables"]):
            return snapshot
        raise UsageError(f"{self.store} has no tables yet. Run: cohort-engine run STORE --manifest FILE")

    @cached_property
    def tables(self) -> LazyTables:
        return {**analysis_tables(self), **tables_in(self.snapshot)}

    @cached_property
    def settings(self) -> "Settings":
        """Those with which the tables were made. A snapshot of format 1 does not hold them, and gives the defaults."""
        from cohort_engine.schema.settings import Settings

        return Settings.model_validate_json(self.snapshot.read(SETTINGS) if SETTINGS in self.snapshot.files else "{}")

    def table(self, name: str) -> pa.Table:
        return self._find(name)()

    def lazy_table(self, name: str) -> Any:
        """A Dask DataFrame that is read, from this same snapshot, where it is computed."""
        import dask.dataframe as dd

        read = self._find(name)
        like = read.schema() if isinstance(read, StoredTable) else read().schema
        return dd.from_map(_to_pandas, [read], meta=like.empty_table().to_pandas(), enforce_metadata=False)

    def _find(self, name: str) -> Callable[[], pa.Table]:
        if name not in self.tables:
            raise UsageError(f"There is no table {name!r}. {suggest(name, self.tables)}")
        return self.tables[name]

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        return select(self.tables, sql, parameters)

    def records(self, stages: Sequence[str], scan_id: str | None = None) -> list[tuple[str, Record]]:
        """The results of these stages that hold arrays, each with its scan's id."""
        sql = "select scan_id, record from results where list_contains(?, stage)"
        rows = (
            self.query(sql, [list(stages)])
            if scan_id is None
            else self.query(f"{sql} and scan_id = ?", [list(stages), scan_id])
        ).to_pylist()
        records = ((row["scan_id"], Record.parse(row["record"])) for row in rows)
        return [(owner, record) for owner, record in records if record.folder]

    def atlas_records(self) -> list[tuple[str, Record]]:
        return self.records(["atlas"])

    def scan(self, scan_id: str, stages: Sequence[str] = SCAN_ARRAY_STAGES) -> "xr.Dataset":
        rows = self.query("select * from scans where scan_id = ?", [scan_id]).to_pylist()
        if not rows:
            raise UsageError(f"There is no scan {scan_id!r}. The `scans` table lists them.")
        records = self.records(stages, scan_id)
        if not records:
            raise UsageError(f"The scan {scan_id!r} is {rows[0]['status']}: {rows[0]['reason']}")
        scan = join_datasets(self.store.results.load(record, chunked=True) for _, record in records)
        scan.update(scan.drop_vars("image").compute(scheduler="synchronous"))
        return scan.assign_attrs({name: rows[0][name] for name in ("scan_id", "subject", "visit") if rows[0][name]})

    def atlas(self) -> "xr.Dataset":
        from cohort_engine.pipeline.atlases import atlas_dataset

        return atlas_dataset(self)

    def shape_models(self) -> "dict[str, ShapeModel]":
        from cohort_engine.measure import ShapeModel

        models = self.records(["shape_model"])
        if not models:
            raise UsageError("This store has no shape models. `cohort-engine status` says why.")
        dataset = self.store.results.load(models[0][1])
        return {
            kind: ShapeModel.from_dataset(kind, dataset) for kind in SHAPE_MODELS if f"shape_mean_{kind}" in dataset
        }

    def maps(self) -> "xr.Dataset":
        from cohort_engine.store.stack import stack_results

        sql = (
            "select scans.*, qc from scans join features using (scan_id) where scans.pattern = 'cube' and qc != 'fail'"
        )
        cubes = self.query(sql).to_pandas().set_index("scan_id").drop(columns=["pattern", "status", "reason"])
        records = [(scan_id, record) for scan_id, record in self.records(["measure"]) if scan_id in cubes.index]
        if not records:
            raise UsageError("This store has no thickness maps: no cube has been measured without failing QC.")
        maps = stack_results(self.store.results, records, dims=("y", "x"))
        labels = cubes.loc[maps["scan"].to_numpy()]
        return maps.assign_coords({name: ("scan", labels[name].to_numpy()) for name in labels if name not in maps})
