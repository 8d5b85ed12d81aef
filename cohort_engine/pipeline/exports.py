"""Chooses what leaves a store, and hands it to the writers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cohort_engine.export import write_arrays, write_tables
from cohort_engine.export.files import check_format, write_new
from cohort_engine.export.meshes import write_meshes
from cohort_engine.export.text import safe_file_name
from cohort_engine.pipeline.atlases import scan_meshes, template_mesh
from cohort_engine.pipeline.model_file import write_models
from cohort_engine.pipeline.reading import Reader
from cohort_engine.schema.columns import DESCRIBED_TABLES
from cohort_engine.schema.errors import UsageError, suggest

_DEFAULT_FORMATS = {
    "tables": "csv",
    "surfaces": "netcdf",
    "maps": "netcdf",
    "atlas": "netcdf",
    "meshes": "vtk",
    "models": "npz",
    "pictures": "png",
    "templates": "vtk",
    "corrections": "json",
}
_WHOLE_FORMATS = {
    "atlas": ("netcdf", "vtk"),
    "templates": ("vtk", "netcdf"),
    "models": ("npz",),
    "corrections": ("json",),
}
_OVERLAY_STAGES = ("ingest", "segment", "bmo")
_STAGE_OF = {"surfaces": "segment", "maps": "measure", "meshes": "atlas", "pictures": "ingest"}


def chosen_format(
    reader: Reader, what: str, destination: Path, format: str | None, only: Sequence[str], by: str | None
) -> str:
    """Refuses a wrong request before any work is done."""
    if what not in _DEFAULT_FORMATS:
        raise UsageError(f"Cannot export {what!r}. {suggest(what, _DEFAULT_FORMATS)}")
    if destination.resolve().is_relative_to(str(reader.store)):
        raise UsageError("An export cannot go inside the store. Name another folder.")
    if what in _WHOLE_FORMATS and (only or format not in (None, *_WHOLE_FORMATS[what])):
        raise UsageError(f"`{what}` is exported whole, as {' or '.join(_WHOLE_FORMATS[what])}.")
    if (what == "templates") != (by is not None):
        raise UsageError("`templates`, and nothing else, takes --by COLUMN, which names the groups.")
    return format or _DEFAULT_FORMATS[what]


def export(reader: Reader, what: str, destination: Path, format: str, only: Sequence[str]) -> list[Path]:
    if what == "models":
        return [write_models(reader, destination)]
    if what == "atlas" and format == "vtk":
        return write_meshes({"template": template_mesh(reader)}, destination, format)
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
        # A scan that a reviewer rejected keeps its result.
        passed = set(reader.query("select scan_id from features where qc != 'fail'")[0].to_pylist())
        available = {name: record for name, record in available.items() if name in passed and "x" in record.variables}
    if lacking := [scan_id for scan_id in only if scan_id not in available] or ([] if available else ["any scan"]):
        raise UsageError(f"There are no {what} for {', '.join(lacking)}. The `scans` and `features` tables say why.")
    written = []
    for scan_id in only or available:
        if what == "pictures":
            written += _write_picture(reader, scan_id, destination, format)
        elif what == "meshes":
            meshes = scan_meshes(reader.store.results, available[scan_id])
            written += write_meshes({f"{scan_id}.{name}": mesh for name, mesh in meshes.items()}, destination, format)
        elif what == "maps":
            written += write_arrays(
                reader.store.results.load(available[scan_id]), destination, f"{scan_id}.maps", format
            )
        else:
            surfaces = reader.scan(scan_id, _OVERLAY_STAGES).drop_vars("image")
            written += write_arrays(surfaces, destination, f"{scan_id}.surfaces", format)
    return written


def _write_picture(reader: Reader, scan_id: str, folder: Path, format: str) -> list[Path]:
    from cohort_engine.report.scan_picture import draw_scan

    check_format(format, ("png", "pdf"))
    (row,) = reader.query("select * from scans where scan_id = ?", [scan_id]).to_pylist()
    notes = [row["device"], f"B-scan order {row['bscan_order_status']}" if row["bscan_order_status"] else None]
    figure = draw_scan(reader.scan(scan_id, _OVERLAY_STAGES), ", ".join(filter(None, [scan_id, *notes])))
    return write_new(folder, {f"{safe_file_name(scan_id)}.{format}": partial(figure.savefig, format=format)})
