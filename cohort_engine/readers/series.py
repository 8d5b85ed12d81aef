"""The scans that a file holds, once the manifest has had its say about axes, positions and scale."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cohort_engine.readers import tracks
from cohort_engine.readers.formats import Format, read_headers
from cohort_engine.readers.raw import AXES, Series, check_shape
from cohort_engine.schema.errors import ScanError

if TYPE_CHECKING:
    from numpy.typing import NDArray


def scans_in(path: Path, found: Format, fields: Mapping[str, Any]) -> list[Series]:
    """In the order of their names."""
    scans, listed = [], read_headers(path, found)
    if fields.get("spacing_x_um") and not fields.get("series"):
        steps = [series.tracks[0].length / series.shape[2] for series in listed if series.tracks and series.shape[2]]
        if steps and max(steps) > 1.02 * min(steps):
            raise ScanError(
                "The file's series differ in their A-scans' spacing, so one `spacing_x_um` cannot fit them all. "
                "Leave it empty (for E2E, give `mm_per_degree`), or give each series its own row."
            )
    for series in listed:
        scans += [series] if series.unusable else tracks.split(_placed(with_axes(series, fields.get("axes")), fields))
    return sorted(scans, key=lambda scan: scan.name)


def choose(scans: list[Series], name: str | None) -> Series:
    usable = [scan for scan in scans if not scan.unusable] or scans[:1]
    chosen = [scan for scan in scans if scan.name == name] if name else usable
    if len(chosen) != 1:
        fault = "has no such `series`" if name else "holds scans of several patients, eyes or visits"
        names = ", ".join(scan.name for scan in usable[:12]) or "none"
        raise ScanError(f"The file {fault}. Give each its own row, as `discover` does. Its series: {names}.")
    if chosen[0].unusable:
        raise ScanError(chosen[0].unusable)
    check_shape(chosen[0].shape)
    return tracks.settle(chosen[0])


def parse_axes(text: str) -> list[str]:
    """The ValueError's message continues a sentence about the cell."""
    axes = text.lower().replace(",", " ").replace(";", " ").split()
    if sorted(axis.removeprefix("-") for axis in axes) != sorted(AXES):
        raise ValueError("must name bscan, depth and ascan once each, in the array's order")
    return axes


def with_axes(series: Series, stated: str | None) -> Series:
    """Read again with the manifest's axes in place of those that the format presumed."""
    if not stated or len(series.shape) != 3:
        return series
    if series.axes is None:
        raise ScanError("This format fixes its own axes. Leave `axes` empty.")
    axes = parse_axes(stated)
    names = [axis.removeprefix("-") for axis in axes]
    order = [AXES.index(series.axes[names.index(axis)]) for axis in AXES]
    steps = tuple(slice(None, None, -1 if f"-{axis}" in axes else 1) for axis in AXES)
    spacing = series.spacing_y_um, series.spacing_z_um, series.spacing_x_um

    def load() -> "NDArray":
        return series.load().transpose(order)[steps]

    y, z, x = (spacing[axis] for axis in order)
    shape = tuple(series.shape[axis] for axis in order)
    return replace(series, shape=shape, load=load, spacing_x_um=x, spacing_y_um=y, spacing_z_um=z, surfaces=None)


def _placed(series: Series, fields: Mapping[str, Any]) -> Series:
    stated_um = fields.get("spacing_x_um")
    if fields.get("geometry"):
        from cohort_engine.readers.positions import read_geometry

        given, unit = read_geometry(Path(fields["geometry"]), series.shape[0])
        series = replace(series, tracks=given, track_unit=unit, needs_geometry=False, order_status="stated")
        series = replace(series, spacing_x_um=None, spacing_y_um=None) if unit == "mm" else series
        stated_um = stated_um or series.spacing_x_um
    if not series.tracks:
        return series
    if stated_um:
        factor = stated_um * series.shape[-1] / 1000 / series.tracks[0].length
        if fields.get("geometry") and series.track_unit == "mm":
            if abs(factor - 1) > 0.05:
                raise ScanError("`spacing_x_um` disagrees with the first B-scan's length in `geometry`. Correct one.")
            return series
        return replace(tracks.scaled(series, factor), spacing_x_um=stated_um)
    if series.track_unit == "degrees" and fields.get("mm_per_degree"):
        return tracks.scaled(series, fields["mm_per_degree"])
    return series
