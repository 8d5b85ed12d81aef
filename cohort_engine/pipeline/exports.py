"""Chooses what leaves a store, and hands it to the writers."""

from collections.abc import Sequence
from pathlib import Path

from cohort_engine.export import write_arrays, write_tables
from cohort_engine.pipeline.model_file import write_models
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.columns import DESCRIBED_TABLES
from cohort_engine.schema.errors import UsageError, suggest

_DEFAULT_FORMATS = {"tables": "csv", "surfaces": "netcdf", "maps": "netcdf", "atlas": "netcdf", "models": "npz"}
_STAGE_OF = {"surfaces": "segment", "maps": "measure"}


def export(reader: Reader, what: str, destination: Path, format: str | None, only: Sequence[str]) -> list[Path]:
    if what not in _DEFAULT_FORMATS:
        raise UsageError(f"Cannot export {what!r}. {suggest(what, _DEFAULT_FORMATS)}")
    if destination.resolve().is_relative_to(reader.store.root):
        raise UsageError("An export cannot go inside the store. Name another folder.")
    if what in ("atlas", "models") and (only or format not in (None, _DEFAULT_FORMATS[what])):
        raise UsageError(f"`{what}` is exported whole, as {_DEFAULT_FORMATS[what]}.")
    format = format or _DEFAULT_FORMATS[what]
    if what == "models":
        return [write_models(reader, destination)]
    if what == "atlas":
        return write_arrays(reader.atlas(), destination, "atlas", format)
    if what == "tables":
        meanings = {name: {k: c.meaning for k, c in table.columns.items()} for name, table in DESCRIBED_TABLES.items()}
        # The records are for audits, and too long for a spreadsheet's cell.
        tables = {name: reader.table(name) for name in only or reader.tables if only or name != "results"}
        return write_tables(
            {name: rows for name, rows in tables.items() if only or len(rows)}, destination, format, meanings
        )

    available = dict(reader.records([_STAGE_OF[what]]))
    if what == "maps":
        cubes = set(reader.query("select scan_id from scans where pattern = 'cube'")[0].to_pylist())
        available = {scan_id: record for scan_id, record in available.items() if scan_id in cubes}
    if lacking := [scan_id for scan_id in only if scan_id not in available] or ([] if available else ["any scan"]):
        raise UsageError(f"There are no {what} for {', '.join(lacking)}. The `scans` and `features` tables say why.")
    written = []
    for scan_id in only or available:
        if what == "maps":
            dataset = reader.store.results.load(available[scan_id])
        else:
            dataset = reader.scan(scan_id, ("ingest", "segment", "bmo")).drop_vars("image")
        written += write_arrays(dataset, destination, f"{scan_id}.{what}", format)
    return written
