"""Reads a store through its latest snapshot: tables, SQL, scans and the atlas. It needs no `private/`."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cohort_engine.schema.columns import TABLES
from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.variables import VARIABLES, join_datasets
from cohort_engine.store import Record, Snapshot, Store
from cohort_engine.store.parquet import read_table, select

if TYPE_CHECKING:
    import xarray as xr


class Reader:
    def __init__(self, store: Store) -> None:
        store.require()
        self.store = store

    @cached_property
    def snapshot(self) -> Snapshot:
        if snapshot := self.store.tables.latest():
            return snapshot
        raise UsageError(f"{self.store.root} has no tables yet. Run: cohort-engine run STORE --manifest FILE")

    def table(self, name: str) -> pa.Table:
        return read_table(self.snapshot, self.known_table(name))

    def known_table(self, name: str) -> str:
        if name not in TABLES:
            raise UsageError(f"There is no table {name!r}. {suggest(name, TABLES)}")
        return name

    def scan(self, scan_id: str) -> "xr.Dataset":
        rows = select(self.snapshot, "select * from scans where scan_id = ?", [scan_id]).to_pylist()
        if not rows:
            raise UsageError(f"There is no scan {scan_id!r}. The `scans` table lists them.")
        records = self._records("scan_id = ? and stage in ('ingest', 'segment', 'bmo')", scan_id)
        if not records:
            raise UsageError(f"The scan {scan_id!r} is {rows[0]['status']}: {rows[0]['reason']}")
        scan = join_datasets(self.store.results.load(record, chunked=True) for _, record in records)
        scan.update(scan.drop_vars("image").compute(scheduler="synchronous"))
        return scan.assign_attrs({name: rows[0][name] for name in ("scan_id", "subject", "visit") if rows[0][name]})

    def atlas(self) -> "xr.Dataset":
        import dask
        import dask.array as da
        import xarray as xr

        from cohort_engine.pipeline.training import atlas_id

        models, matches = self._records("stage = ?", "template"), self._records("stage = ?", "atlas")
        if not models:
            raise UsageError("This store has no atlas. `cohort-engine status` says why.")
        model = models[0][1]
        atlas = (
            self.store.results.load(model).load().rename({"signal": "template_signal", "vertices": "template_vertices"})
        )
        sizes = dict(atlas.sizes)
        for name in ("momenta", "residuals", "covered"):
            dims, dtype, unit, meaning = VARIABLES[name]
            shape = tuple(sizes[dim] for dim in dims)
            parts = [da.from_delayed(dask.delayed(_variable)(self.store, r, name), shape, dtype) for _, r in matches]
            stacked = da.stack(parts) if parts else da.empty((0, *shape), dtype=dtype)
            atlas[name] = xr.Variable(("scan", *dims), stacked, {"units": unit, "long_name": meaning})
        summary = {"atlas_id": atlas_id(model.key), "objective": model.values["objective"]}
        atlas = atlas.assign_attrs(summary, converged=int(model.values["converged"]))
        return atlas.assign_coords(scan=[scan_id for scan_id, _ in matches])

    def _records(self, condition: str, *parameters: Any) -> list[tuple[str, Record]]:
        """Those that hold arrays."""
        rows = select(self.snapshot, f"select scan_id, record from results where {condition}", parameters).to_pylist()
        records = ((row["scan_id"], Record(**json.loads(row["record"]))) for row in rows)
        return [(scan_id, record) for scan_id, record in records if record.folder]


def _variable(store: Store, record: Record, name: str) -> Any:
    return store.results.load(record)[name].to_numpy()
