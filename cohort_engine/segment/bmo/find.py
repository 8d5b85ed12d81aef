"""The recipe for each pattern of scan, and the dataset that it gives."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.disc_settings import BmoSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.anchors import given_bmo
from cohort_engine.segment.bmo import cube
from cohort_engine.segment.bmo.chords import find_ends
from cohort_engine.segment.bmo.cube import Points
from cohort_engine.segment.bmo.partner import Partner
from cohort_engine.segment.bmo.profiles import depth_at_end_um
from cohort_engine.segment.bmo.view import View
from cohort_engine.segment.opening import absence

_RIM_UM = 150.0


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


def find_opening(view: View) -> NDArray[np.bool_]:
    """The A-scans within the BMO, as a scan shows it by itself with default settings."""
    max_radius_um, nowhere = 1000 * BmoSettings().max_radius_mm, np.zeros(view.seen.shape, bool)
    if view.grid.closed or not view.seen.any():
        return nowhere
    if not view.grid.is_cube:
        return _between(view, find_ends(view, max_radius_um)[0])
    contour = cube.trace_opening(view, _own_points(view), max_radius_um)
    return contour.mask(view.grid) if contour else nowhere


def _between(view: View, ends: NDArray) -> NDArray[np.bool_]:
    ascans = np.arange(view.grid.native_shape[1])
    return (ascans > ends[:, :1]) & (ascans < ends[:, 1:])


def _own_points(view: View) -> Points:
    own = given_bmo(view.scan)
    return Points(own[:2] * np.array(view.grid.spacing_um)[:, None], np.ones(own.shape[1], bool))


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
    source = _giver(view) if np.isfinite(given).any() else pattern
    return _dataset(view, (index[:, order], depth[order], _between(view, ends)), bmo_source=source)


def _in_cube(view: View, raster: View | None, max_radius_um: float) -> xr.Dataset:
    own = given_bmo(view.scan)
    own_points = points = _own_points(view)
    contour, source = cube.trace_opening(view, points, max_radius_um), "cube"
    partner = Partner.of(view, raster, max_radius_um) if raster else None
    if raster and not partner:
        source = "cube (raster not registered)"
    elif partner and (anchors := partner.anchors(contour, only_given=bool(own.size))).given.size:
        points = Points(np.hstack([points.places_um, anchors.places_um]), np.append(points.given, anchors.given))
        contour, source = cube.trace_opening(view, points, max_radius_um), "raster"
    if contour is None:
        return _dataset(view)

    arrays, attrs = partner.describe(contour) if partner else ({}, {})
    if shadow := cube.trace_shadow(view, contour):
        arrays["swollen_outline_mm"] = np.array([_at(at, cube.index_of(view, shadow)) for at in (view.x_mm, view.y_mm)])
    index = cube.index_of(view, contour)
    given_depths = _depth_of_rows_um(view, np.rint(own[0]).astype(int), own[2])
    depth = cube.through(contour, cube.depths_um(view, contour), own_points.places_um, given_depths)
    source = _giver(view, raster if source == "raster" else None) if points.given.any() else source
    return _dataset(view, (index, depth, contour.mask(view.grid)), arrays, bmo_source=source, **attrs)


def _giver(*views: View | None) -> str:
    return "reviewer" if any(view and view.scan.attrs.get("bmo_reviewed") for view in views) else "points"


def _at(values: NDArray, index: NDArray) -> NDArray:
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
