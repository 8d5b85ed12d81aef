"""Bruch's membrane opening (BMO), from a scan's segmentation."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.disc_settings import BmoSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.opening import absence, find_chords, trace_contour

_RIM_UM = 150.0


def find_bmo(
    scan: xr.Dataset,
    layers: xr.Dataset,
    settings: BmoSettings | None = None,
    raster: tuple[xr.Dataset, xr.Dataset] | None = None,
) -> xr.Dataset:
    """A closed contour in a cube; two points for each line that crosses the disc; no points if there is none.

    `rim_support` is the share of the A-scans just outside it in which the outer retina is seen.
    """
    settings = settings or BmoSettings()
    evidence = layers["membrane_evidence"].to_numpy()
    grid = Grid.of(evidence.shape, scan.attrs)
    opening, index = np.zeros(evidence.shape, bool), np.empty((2, 0))
    if not grid.is_cube:
        for bscan, chord in enumerate(find_chords(grid, evidence)):
            if chord.stop:
                opening[bscan, chord] = True
                index = np.hstack([index, [[bscan, bscan], [chord.start - 0.5, chord.stop - 0.5]]])
    elif contour := trace_contour(grid, evidence, max_radius_um=1000 * settings.max_radius_mm):
        opening, index = contour.mask(grid), contour.points_um() / np.array(grid.spacing_um)[:, None]

    def at_points(values: NDArray) -> NDArray:
        return ndimage.map_coordinates(grid.fill(values, np.isfinite(values)), index, order=1, mode="nearest")

    membrane = (layers["rpe_bottom"] - layers["axial_shift_um"]).to_numpy()
    points = {"bmo_x_mm": scan["x_mm"].to_numpy(), "bmo_y_mm": scan["y_mm"].to_numpy(), "bmo_z_um": membrane}
    rim = ~opening & (grid.distance_um(opening) <= _RIM_UM)
    return make_dataset(
        {name: at_points(values) for name, values in points.items()} | {"bmo_bscan": index[0], "bmo_ascan": index[1]},
        bmo_source=scan.attrs["pattern"],
        rim_support=float((absence(evidence)[rim] < 0).mean()) if rim.any() else 0.0,
        touches_edge=any(opening.take([0, -1], axis).any() for axis in grid.axes),
    )
