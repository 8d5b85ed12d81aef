"""Left eyes are analysed as right eyes, so that no search treats nasal and temporal differently in the two."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from cohort_engine.device import room_for
from cohort_engine.schema.disc_settings import BmoSettings
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import Points
from cohort_engine.segment.anchors import Pins, checked, with_bmo_points
from cohort_engine.segment.bmo import find_bmo as find_bmo_as_stored
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.layers import segment_layers as segment_as_stored
from cohort_engine.segment.volume import working_bytes

_ACROSS = ("x_mm", "bmo_x_mm")
_ACROSS_FIRST = ("swollen_outline_mm", "raster_section_mm")  # Their first row is x.
_ASCANS = ("given_bmo_ascan", "bmo_ascan")
_OPPOSITE_ATTRS = {
    "raster_shift_x_mm": "raster_shift_x_mm",
    "raster_bmo_left_mm": "raster_bmo_right_mm",
    "raster_bmo_right_mm": "raster_bmo_left_mm",
}


def segment_layers(
    scan: xr.Dataset, settings: SegmentSettings | None = None, anchors: Mapping[str, Points] | None = None
) -> xr.Dataset:
    """The five surfaces of a scan, as it is stored, with its axial motion and figures for quality control.

    `anchors` names surfaces, or `bmo`, and the `(bscan, ascan, row)` points through which each must pass.
    """
    points = checked(scan, anchors)
    scan = with_bmo_points(scan, points.pop("bmo").T.tolist() if "bmo" in points else None)
    grid = Grid.of(scan["image"].shape, scan.attrs)
    pins = {name: Pins.of(name, at, grid, scan.attrs["spacing_z_um"]) for name, at in points.items()}
    if _is_mirrored(scan):
        pins = {name: own.mirrored() for name, own in pins.items()}
    with room_for(working_bytes(scan)):
        return _turn(segment_as_stored(_turn(scan, scan), settings, pins), scan)


def find_bmo(
    scan: xr.Dataset,
    surfaces: xr.Dataset,
    settings: BmoSettings | None = None,
    raster: tuple[xr.Dataset, xr.Dataset] | None = None,
    points: Points | None = None,
) -> xr.Dataset:
    """Bruch's membrane opening in the stored frame, through a reviewer's `(bscan, ascan, row)` points if given.

    `raster` is the scan and surfaces of a cube's partner.
    """
    scan = with_bmo_points(scan, points)
    partner = raster and (_turn(raster[0], raster[0]), _turn(raster[1], raster[0]))
    with room_for(working_bytes(scan) + (working_bytes(raster[0]) if raster else 0)):
        found = _turn(find_bmo_as_stored(_turn(scan, scan), _turn(surfaces, scan), settings, partner), scan)
    if scan.attrs["pattern"] not in ("line", "raster"):
        return found
    return found.isel(bmo_point=np.lexsort((found["bmo_ascan"], found["bmo_bscan"])))


def _is_mirrored(scan: xr.Dataset) -> bool:
    # A circle runs temporal, superior, nasal, inferior in either eye.
    return scan.attrs.get("eye") == "OS" and scan.attrs["pattern"] != "circle"


def _turn(dataset: xr.Dataset, scan: xr.Dataset) -> xr.Dataset:
    """Mirror what belongs to a left eye's scan. Doing so twice undoes it."""
    if not _is_mirrored(scan):
        return dataset
    turned = dataset.isel(ascan=slice(None, None, -1), raster_sample=slice(None, None, -1), missing_dims="ignore")
    for name in map(str, dataset.data_vars):
        if name in (*_ACROSS, *_ACROSS_FIRST, *_ASCANS):
            values = turned[name].to_numpy().copy()
            values[: 1 if name in _ACROSS_FIRST else None] *= -1
            values += (scan.sizes["ascan"] - 1) * (name in _ASCANS)
            turned[name] = turned[name].copy(data=values)
    return turned.assign_attrs(
        {name: -dataset.attrs[other] for name, other in _OPPOSITE_ATTRS.items() if other in dataset.attrs}
    )
