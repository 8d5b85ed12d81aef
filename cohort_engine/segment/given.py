"""A segmentation that the user supplies and trusts, in place of ours."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.layers import SURFACES
from cohort_engine.segment.grid import Grid
from cohort_engine.segment.spline import thin_plate
from cohort_engine.segment.steering import Steering

Surfaces = dict[str, NDArray]

_MARGIN_UM = 300.0  # By which the user's opening may be wider than ours.


def given_surfaces(scan: xr.Dataset) -> Surfaces:
    return {name: scan[f"given_{name}"].to_numpy() for name in SURFACES if f"given_{name}" in scan}


def differences(given: Surfaces, ours: Surfaces) -> dict[str, float | None]:
    """Each surface's mean absolute difference from ours, where both have values."""
    gaps = {name: np.abs(surface - ours[name]) for name, surface in given.items()}
    return {
        f"{name}_difference_um": float(np.nanmean(gap)) if np.isfinite(gap).any() else None
        for name, gap in gaps.items()
    }


def steer_given(given: Surfaces, ours: Surfaces, steering: Steering, opening: NDArray, shift_um: NDArray) -> Surfaces:
    """The given surfaces, re-solved through a reviewer's points. Ours stand in for them in their gaps."""
    steered = dict(given)
    for name in given.keys() & steering.pins.keys():
        known = np.isfinite(given[name])
        whole = np.where(known, given[name], ours[name])
        whole = np.nan_to_num(steering.volume.grid.fill(whole, np.isfinite(whole)))
        whole = steering.steer(name, whole, shift_um[:, None])
        steered[name] = steering.vouched(name, whole, known, opening, shift_um[:, None])
    return steered


def adopt(given: Surfaces, grid: Grid, opening: NDArray[np.bool_], shift_um: NDArray) -> Surfaces:
    """The given surfaces, with NaN for the rest. Only a gap in Bruch's membrane at the disc is filled."""
    surfaces = dict.fromkeys(SURFACES, np.full(grid.native_shape, np.nan)) | given
    still = surfaces["rpe_bottom"] - shift_um[:, None]
    known = np.isfinite(still)
    gap = ~known & (grid.distance_um(opening) <= _MARGIN_UM)
    # A bridge needs both of its ends.
    gap &= np.logical_or.accumulate(known, axis=1) & np.logical_or.accumulate(known[:, ::-1], axis=1)[:, ::-1]
    if gap.any():
        plate = thin_plate(grid, np.nan_to_num(still), known, scale_um=120) + shift_um[:, None]
        surfaces["rpe_bottom"] = np.where(gap, plate, surfaces["rpe_bottom"])
    return surfaces
