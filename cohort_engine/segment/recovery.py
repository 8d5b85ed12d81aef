"""Carries the ILM over a swollen disc whose top the window cuts off (Wang 2016, section 4.4)."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from cohort_engine.segment.grid import FAR_UM, Grid

_CLEAR_UM = 20.0  # Nearer the top than this, the window's own edge bends the ILM that is found.
_RIM_UM = 900.0
_MOST_LANDMARKS = 400
_FROM_DISC_UM = 600.0
_SMOOTHING = 2e-3
_CUP_SHARE = 0.4  # Of the disc's radius.
_CUP_FREEDOM = 200.0  # Beside the dome's.
_UNSEEN_CUP_UM = 35.0  # Swelling fills some cups and not others.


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
        if cut[grid.border()].any() or rim.sum() < 12 or rim[~cut & (distance < 200)].mean() < 0.85:
            continue
        disc = (from_disc_um == 0) & (distance < FAR_UM)
        plate = _through(grid, ilm_um - shift_um[:, None], rim, cut, distance[rim], disc)
        # What was cut off lay above the window, whatever the plate says.
        ilm_um[cut] = np.minimum(plate + shift_um[np.nonzero(cut)[0]], _CLEAR_UM)
        recovered |= cut
    return ilm_um, recovered


def _through(grid: Grid, depth_um: NDArray, rim: NDArray, cut: NDArray, distance_um: NDArray, disc: NDArray) -> NDArray:
    """A broad dome plus a narrow cup, so that the steep wall of a cup in view does not bend the whole dome."""

    def places_mm(mask: NDArray) -> NDArray:
        return np.stack([np.nonzero(mask)[axis] * grid.spacing_um[axis] / 1000 for axis in grid.axes], axis=-1)

    # Landmarks are drawn mostly from beside the cut, where the slope that matters is.
    landmarks = np.argsort(distance_um * np.random.default_rng(0).random(distance_um.size))[:_MOST_LANDMARKS]
    centre = places_mm(disc).mean(axis=0)
    cup_mm = _CUP_SHARE * np.sqrt(disc.sum() * np.prod(grid.spacing_um) / np.pi) / 1000
    known, wanted = places_mm(rim)[landmarks] - centre, places_mm(cut) - centre

    def cup(places: NDArray) -> NDArray:
        # A line may pass the cup by.
        return np.exp(-((np.linalg.norm(places, axis=1) / cup_mm) ** 2.5)) * grid.is_cube

    def terms(places: NDArray) -> NDArray:
        apart, trend = cdist(places, known), [np.ones(len(places)), *places.T]
        if not grid.is_cube:
            return np.column_stack([apart**3, *trend])
        # Over a wide gap the usual plate runs too flat. One order higher, it carries on the dome's curvature too.
        in_cup = np.outer(cup(places), cup(known)) * (1 + 0.3 * np.exp(-0.5 * (apart / cup_mm) ** 2))
        return np.column_stack([_CUP_FREEDOM * in_cup - apart**5, *trend, *places.T**2, places.prod(axis=1)])

    rows = terms(known)
    system = np.zeros((rows.shape[1],) * 2)
    system[: len(known)], system[len(known) :, : len(known)] = rows, rows[:, len(known) :].T
    system[np.diag_indices(len(known))] += _SMOOTHING
    targets = np.pad(depth_um[rim][landmarks] - _UNSEEN_CUP_UM * cup(known), (0, len(system) - len(known)))
    weights = np.linalg.lstsq(system, targets, rcond=1e-13)[0]
    parts = np.array_split(wanted, len(wanted) // 2000 + 1)
    return np.round(np.concatenate([terms(part) @ weights for part in parts]) + _UNSEEN_CUP_UM * cup(wanted), 1)
