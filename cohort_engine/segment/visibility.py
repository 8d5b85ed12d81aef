"""Which A-scans really show each surface."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.segment.volume import Volume

_EDGE_UM = 10.0  # A surface this near the window's edge may only be the edge.
_DOME_UM = 480.0  # Retina thicker than this that reaches the top is a swollen disc, not a fold.
_WIDEST_SHADOW_UM = 400.0


def in_window(volume: Volume, surface_um: NDArray) -> NDArray[np.bool_]:
    return (surface_um > _EDGE_UM) & (surface_um < volume.depth_um - _EDGE_UM)


def has_retina(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, evidence: NDArray) -> NDArray[np.bool_]:
    """Leaves out padding, blinks, and the mirror image that appears beyond a fold at the window's top."""
    lit = _is_lit(volume, ilm_um, (10, 400))
    upright = (ilm_um > _EDGE_UM) | (membrane_um > _DOME_UM)
    neighbours = np.ones((3, 3), bool)
    neighbours[[0, 2]] = volume.grid.is_cube
    pieces, n_pieces = ndimage.label(upright, neighbours)
    worth = np.bincount(pieces.ravel(), (evidence * lit * upright).ravel(), n_pieces + 1)[pieces]
    main = worth == worth.max(axis=None if volume.grid.is_cube else 1, keepdims=True)
    return main & upright & lit & ~volume.blank


def rests_on_tissue(volume: Volume, ilm_um: NDArray) -> NDArray[np.bool_]:
    """False where the ILM hangs in the vitreous, as over a cup whose floor is below the window."""
    return _is_lit(volume, ilm_um, (10, 70))


def _is_lit(volume: Volume, surface_um: NDArray, span_um: tuple[float, float]) -> NDArray[np.bool_]:
    band = volume.band(surface_um, span_um, step_um=30, pitch_um=30)
    return band.grid.expand(band.grid.blur(band.values.max(axis=-1), 20)) > max(0.06, 3.5 * volume.noise)


def near_evidence(volume: Volume, present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The outer retina is carried under a vessel's shadow, but not across a wide stretch where it is unseen."""
    far = volume.grid.distance_um(present) > _WIDEST_SHADOW_UM / 2
    return present | (volume.grid.distance_um(far) > _WIDEST_SHADOW_UM / 2)


def edge_contrast(volume: Volume, surface_um: NDArray) -> float:
    """The median rise in brightness across a surface, where it has values."""
    seen = np.isfinite(surface_um)
    if not seen.any():
        return 0.0
    band = volume.band(np.nan_to_num(surface_um), (-16, 16), step_um=8, pitch_um=90)
    return float(np.median(band.grid.expand(band.slab(4, 20) - band.slab(-20, -4))[seen]))
