"""The recipe for each pattern of scan, and the dataset that it gives."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.disc_settings import BmoSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.bmo import cube
from cohort_engine.segment.bmo.chords import find_ends, given_ends
from cohort_engine.segment.bmo.cube import Points
from cohort_engine.segment.bmo.profiles import depth_at_end_um
from cohort_engine.segment.bmo.registration import register
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.opening import absence

_RIM_UM = 150.0
_SHORTEST_ANCHORING_CHORD = 0.6  # Of the widest. A line that grazes the disc places its edge poorly.


def find_bmo(
    scan: xr.Dataset,
    layers: xr.Dataset,
    settings: BmoSettings | None = None,
    raster: tuple[xr.Dataset, xr.Dataset] | None = None,
) -> xr.Dataset:
    """A closed contour in a cube or a radial set; else two points for each line that crosses the disc.

    There are no points if there is no disc. `raster` is the scan and layers of a cube's partner.
    `rim_support` is the share of the A-scans just outside the opening in which the outer retina is seen.
    """
    view, max_radius_um = View(scan, layers), 1000 * (settings or BmoSettings()).max_radius_mm
    if scan.attrs["pattern"] == "circle" or not view.seen.any():
        return _dataset(view)
    if view.grid.is_cube:
        return _in_cube(view, View(*raster) if raster else None, max_radius_um)
    return _in_lines(view, max_radius_um)


def _in_lines(view: View, max_radius_um: float) -> xr.Dataset:
    (ends, given_rows), pattern = find_ends(view, max_radius_um), view.scan.attrs["pattern"]
    bscans, sides = np.nonzero(np.isfinite(ends))
    if not bscans.size:
        return _dataset(view)
    index, spacing = np.array([bscans, ends[bscans, sides]]), view.grid.spacing_um[1]
    found = [depth_at_end_um(view.membrane_um[b], ends[b, s], 2 * s - 1, spacing) for b, s in np.c_[bscans, sides]]
    given = _depth_of_rows_um(view, bscans, given_rows[bscans, sides])
    depth, order = np.where(np.isfinite(given), given, found), np.arange(bscans.size)
    if pattern == "radial":
        x, y = _at(view.x_mm, index), _at(view.y_mm, index)
        order = np.argsort(np.arctan2(y - y.mean(), x - x.mean()))
    ascans = np.arange(view.grid.native_shape[1])
    opening = (ascans > ends[:, :1]) & (ascans < ends[:, 1:])
    source = "points" if np.isfinite(given).any() else pattern
    return _dataset(view, (index[:, order], depth[order], opening), bmo_source=source)


def _in_cube(view: View, raster: View | None, max_radius_um: float) -> xr.Dataset:
    spacing, own = np.array(view.grid.spacing_um)[:, None], given_ends(view)
    points, source = Points(own[:2] * spacing, np.ones(own.shape[1], bool)), "cube"
    arrays: dict[str, NDArray] = {}
    attrs: dict[str, Any] = {}
    placed = register(view, raster) if raster else None
    if raster and placed and placed.holds:
        ends, given_rows = find_ends(raster, max_radius_um)
        lines = np.arange(len(ends))[:, None]
        x = _at(raster.x_mm, np.broadcast_arrays(lines, np.nan_to_num(ends))) + placed.shifts_mm[:, :1]
        y = raster.y_mm.mean(axis=1) + placed.shifts_mm[:, 1]
        widths, is_given = np.nan_to_num(np.diff(ends)), np.isfinite(given_rows)
        is_wide = np.broadcast_to(widths > _SHORTEST_ANCHORING_CHORD * widths.max(), ends.shape)
        use = is_given if is_given.any() or own.size else is_wide
        places = np.array([view.y_mm[0, 0] - np.broadcast_to(y[:, None], x.shape)[use], x[use] - view.x_mm[0, 0]])
        points = Points(np.hstack([points.places_um, 1000 * places]), np.append(points.given, is_given[use]))
        source = "raster" if use.any() else source
        shift_x, shift_y = placed.shifts_mm.mean(axis=0).tolist()
        attrs = {"raster_shift_x_mm": shift_x, "raster_shift_y_mm": shift_y, "raster_match": placed.texture}
    elif raster:
        source = "cube (raster not registered)"

    contour = cube.trace_opening(view, points, max_radius_um)
    if contour is None:
        return _dataset(view)
    index = cube.index_of(view, contour)
    if raster and placed and attrs and widths.any():
        # The central line is whichever passes nearest the opening's centre, however the raster was aimed.
        line = int(np.where(widths[:, 0] > 0, np.abs(y - _at(view.y_mm, index).mean()), np.inf).argmin())
        membrane = raster.layers["rpe_bottom"].to_numpy()[line] / 1000
        arrays["raster_section_mm"] = np.array([raster.x_mm[line] + placed.shifts_mm[line, 0], membrane])
        left, right = np.sort(x[line]).tolist()
        attrs |= {"raster_central_line": line, "raster_bmo_left_mm": left, "raster_bmo_right_mm": right}
    if shadow := cube.trace_shadow(view, contour):
        arrays["swollen_outline_mm"] = np.array([_at(at, cube.index_of(view, shadow)) for at in (view.x_mm, view.y_mm)])
    lift = _depth_of_rows_um(view, np.rint(own[0]).astype(int), own[2]) - _at(view.membrane_um, own[:2])
    depth = _at(view.membrane_um, index) + cube.spread(contour, own[:2] * spacing, lift)
    source = "points" if points.given.any() else source
    return _dataset(view, (index, depth, contour.mask(view.grid)), arrays, bmo_source=source, **attrs)


def _at(values: NDArray, index: Any) -> NDArray:
    return ndimage.map_coordinates(values, index, order=1, mode="nearest")


def _depth_of_rows_um(view: View, bscans: NDArray, rows: NDArray) -> NDArray:
    return (rows + 0.5) * view.scan.attrs["spacing_z_um"] - view.shift_um[bscans, 0]


def _dataset(
    view: View,
    found: tuple[NDArray, NDArray, NDArray] | None = None,
    arrays: dict[str, NDArray] | None = None,
    **attrs: Any,
) -> xr.Dataset:
    """`found` holds the points' fractional B-scans and A-scans, their depths, and a mask of the opening."""
    index, depth, opening = found or (np.empty((2, 0)), np.empty(0), np.zeros(view.seen.shape, bool))
    points = {"bmo_x_mm": _at(view.x_mm, index), "bmo_y_mm": _at(view.y_mm, index), "bmo_z_um": depth}
    rim = ~opening & (view.grid.distance_um(opening) <= _RIM_UM)
    return make_dataset(
        points | {"bmo_bscan": index[0], "bmo_ascan": index[1]} | (arrays or {}),
        rim_support=float((absence(view.evidence)[rim] < 0).mean()) if rim.any() else 0.0,
        touches_edge=any(opening.take([0, -1], axis).any() for axis in view.grid.axes),
        **attrs,
    )
