"""Carries the ILM over a swollen disc whose top the window cuts off (Wang 2016, section 4.4)."""

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate

from cohort_engine.segment.grid import Grid

_CLEAR_UM = 20.0  # Nearer the top than this, the window's own edge bends the ILM that is found.
_RIM_UM = 600.0
_MOST_LANDMARKS = 400
_FROM_DISC_UM = 600.0


def recover_ilm(
    grid: Grid, ilm_um: NDArray, shift_um: NDArray, *, seen: NDArray, dome: NDArray, from_disc_um: NDArray
) -> tuple[NDArray, NDArray[np.bool_]]:
    """The ILM, and where it was recovered. Only cuts in `dome` that lie at the disc and have a rim all round are."""
    recovered, ilm_um = np.zeros(grid.native_shape, bool), ilm_um.copy()
    if not dome.any():
        return ilm_um, recovered
    # Under a vessel the cut tissue can be too dark to count as part of the dome.
    pieces = grid.pieces(grid.closing(dome | (seen & (ilm_um < _CLEAR_UM)), 100))
    for label in np.unique(pieces[dome & (from_disc_um < _FROM_DISC_UM)]):
        cut = pieces == label
        distance = grid.distance_um(cut)
        rim = seen & (pieces == 0) & (distance < _RIM_UM)
        if cut[grid.border()].any() or rim.sum() < 12 or rim[~cut & (distance < _RIM_UM / 3)].mean() < 0.85:
            continue
        plate = _through(grid, ilm_um - shift_um[:, None], rim, cut, distance[rim])
        # What was cut off lay above the window, whatever the plate says.
        ilm_um[cut] = np.minimum(plate + shift_um[np.nonzero(cut)[0]], _CLEAR_UM)
        recovered |= cut
    return ilm_um, recovered


def _through(grid: Grid, depth_um: NDArray, rim: NDArray, cut: NDArray, distance_um: NDArray) -> NDArray:
    def places_mm(mask: NDArray) -> NDArray:
        return np.stack([np.nonzero(mask)[axis] * grid.spacing_um[axis] / 1000 for axis in grid.axes], axis=-1)

    # Landmarks are drawn mostly from beside the cut, where the slope that matters is.
    landmarks = np.argsort(distance_um * np.random.default_rng(0).random(distance_um.size))[:_MOST_LANDMARKS]
    # Over a wide gap the usual plate runs too flat. One order higher, it carries on the dome's curvature too.
    kernel, degree = ("quintic", 2) if grid.is_cube else ("cubic", 1)
    plate = interpolate.RBFInterpolator(
        places_mm(rim)[landmarks], depth_um[rim][landmarks], kernel=kernel, degree=degree, smoothing=3e-4
    )
    return np.round(plate(places_mm(cut)), 1)
