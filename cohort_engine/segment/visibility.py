"""Which A-scans really show each surface."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.grid import FAR_UM
from cohort_engine.segment.volume import Volume

_EDGE_UM = 10.0  # A surface this near the window's edge may only be the edge.
_SURE_DOME_UM = 480.0  # Retina thicker than this that reaches the top is a swollen disc, not a fold.
_LOWEST_DOME_UM = 220.0
_THINNEST_UM = 105.0  # Away from the disc.
_WIDEST_SHADOW_UM = 400.0

Mask = NDArray[np.bool_]


class View(NamedTuple):
    """What each A-scan shows."""

    retina: Mask  # The right way up.
    dome: Mask  # Retina whose top is cut off, over a membrane that stays well within the window.
    blank: Mask  # Padding, a blink or a deep shadow.
    outside: Mask  # The retina runs out of the window.
    folded: Mask  # The mirror image that appears beyond the window's top.

    @classmethod
    def of(cls, volume: Volume, ilm_um: NDArray, membrane_um: NDArray, evidence: NDArray) -> "View":
        grid = volume.grid
        lit, cut = _is_lit(volume, ilm_um, (10, 400)) & ~volume.blank, _is_cut(volume, ilm_um)
        dome = cut & (membrane_um > _SURE_DOME_UM)
        if cut.any():
            # At a fold the membrane follows the ILM to the top; under a dome it does not.
            cuts = grid.pieces(cut)
            dome |= cut & ~np.isin(cuts, cuts[grid.border() | (membrane_um < _LOWEST_DOME_UM)])
        upright = ~cut | dome
        pieces = grid.pieces(upright)
        worth = np.bincount(pieces.ravel(), (evidence * lit * upright).ravel())[pieces]
        main = upright & (worth == worth.max(axis=None if grid.is_cube else 1, keepdims=True))
        outside = lit & (~upright | (main & (membrane_um >= volume.depth_um - _EDGE_UM)))
        return cls(main & lit, dome & main & lit, ~lit, outside, lit & upright & ~main)


def in_window(volume: Volume, surface_um: NDArray) -> Mask:
    return (surface_um > _EDGE_UM) & (surface_um < volume.depth_um - _EDGE_UM)


def shows_ilm(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray) -> Mask:
    """False where it hangs in the vitreous, as over a cup whose floor is below the window, or lies within tissue."""
    seen = in_window(volume, ilm_um) & ~_is_cut(volume, ilm_um) & _is_lit(volume, ilm_um, (10, 70))
    return seen & ~is_collapsed(volume, ilm_um, membrane_um, from_disc_um)


def is_collapsed(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray) -> Mask:
    """Where the retina found is too thin to be real: its inner part is unseen, or is above the window."""
    # A disc that was not found cannot be told from a thin retina, so then only the window's top counts.
    suspect = ((from_disc_um > 600) & (from_disc_um < FAR_UM)) | (ilm_um < 100)
    thin = (membrane_um - ilm_um < _THINNEST_UM) & suspect & in_window(volume, ilm_um)
    return volume.grid.distance_um(thin) < 60 if thin.any() else thin


def shows_choroid(volume: Volume, membrane_um: NDArray, bottom_um: NDArray) -> Mask:
    """False where too little light passes the retina, or where no sclera is in the window to tell it from."""
    band = volume.band(membrane_um, (60, 60), step_um=80, pitch_um=90)
    lit = band.grid.expand(band.grid.blur(band.values[..., 0], 120)) > max(0.08, 2 * volume.noise)
    return lit & in_window(volume, bottom_um + 40)


def near_evidence(volume: Volume, present: Mask) -> Mask:
    """The outer retina is carried under a vessel's shadow, but not across a wide stretch where it is unseen."""
    return volume.grid.closing(present, _WIDEST_SHADOW_UM / 2)


def _is_cut(volume: Volume, ilm_um: NDArray) -> Mask:
    """Smoothness can hold the ILM a little way inside tissue that reaches the top, so the top is looked at too."""
    near = ilm_um < 100
    if not near.any():
        return near
    top, below = (volume.band(depth, (0, 0), step_um=16, pitch_um=30) for depth in (8, ilm_um + 16))
    is_tissue = top.grid.expand(top.values[..., 0] - np.maximum(0.6 * below.values[..., 0], 0.2)) > 0
    return (ilm_um <= _EDGE_UM) | (near & is_tissue)


def _is_lit(volume: Volume, surface_um: NDArray, span_um: tuple[float, float]) -> Mask:
    band = volume.band(surface_um, span_um, step_um=30, pitch_um=30)
    return band.grid.expand(band.grid.blur(band.values.max(axis=-1), 20)) > max(0.06, 3.5 * volume.noise)
