"""The inner limiting membrane: the first rise in brightness, with no tissue above it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging
from cohort_engine.device import to_host
from cohort_engine.segment.band import Band
from cohort_engine.segment.volume import Volume

_FORGOTTEN_UM = 450.0  # Something this far above an edge, such as a ghost image, does not cover it.


def find_ilm(volume: Volume, overview: Band) -> NDArray[np.float32]:
    grid = volume.grid
    # In a cube the prior pulls from all sides, and a stiff one would stretch a lid over the cup.
    ease = 0.33 if grid.is_cube else 1
    rough = overview.search(_first_tissue(overview, volume.noise), 0.12 * ease)
    if not grid.is_cube:
        # A long line is steep, so its prior must be about the globe's curve and not the horizontal.
        globe = volume.band(grid.blur(rough, 400), (-800, 1200), step_um=16, pitch_um=35).blurred(25)
        rough = globe.search(_first_tissue(globe, volume.noise), 0.12)
    # The wall of a cup can pass through hundreds of micrometres within one of the overview's columns.
    wide = volume.band(rough, (-160, 200), step_um=10, pitch_um=30)
    reward = _contrast(wide, 35) - 0.02 * _tissue_above(wide, volume.noise)
    reward -= 0.005 * np.maximum(wide.offsets_um - 80, 0)
    close = wide.search(reward, 0.12 * ease, span_um=(-120, 160))
    narrow = volume.band(grid.blur(close - rough, 15) + rough, (-36, 30), step_um=3, pitch_um=20).blurred(15)
    # Weighing the rise by the light above it keeps to the foot of an edge that slope or defocus has spread.
    reward = narrow.rise(3) / (1 + 2 * np.maximum(narrow.mean(-9, 0), 0)) - 0.1 * narrow.mean(-15, 0)
    return narrow.search(reward, stiffness=0.35, span_um=(-21, 15))


def _first_tissue(band: Band, noise: float) -> NDArray:
    """Where the inner retina is dim, the outer has the stronger edge. It is told by what lies above and below it."""
    outer_complex = (band.mean(-36, 0) - band.mean(-105, -65)) / _local_light(band)
    below = band.best_below(outer_complex, 130)
    # A vessel's shadow hides the outer retina only briefly.
    is_last = np.clip((0.35 - np.maximum(below, band.grid.blur(below, 120))) / 0.07, 0, 1)
    cover = band.mean(-240, -50) - 0.7 * _haze(band)
    is_covered = np.clip((band.grid.blur(cover, 40) - 0.007) / 0.04, 0, 1)
    return _contrast(band, 32) * (1 - is_last * is_covered) - 0.013 * _tissue_above(band, noise)


def _haze(band: Band) -> NDArray:
    """The vitreous's own brightness, from far above each sample. It is taken to go on above the window."""
    depth = band.below(np.zeros_like(band.guide_um))
    top = (depth > 16) & (depth < 80)
    at_top = to_host(imaging.weighted_sum(band.values * top, np.ones(top.shape[-1])) / np.maximum(top.sum(axis=-1), 1))
    values = np.where(depth > 16, band.values, min(float(np.percentile(at_top, 30)), 0.15))
    return np.maximum(replace(band, values=values).mean(-520, -360), 0)


def _local_light(band: Band) -> NDArray:
    """Judging each A-scan by its neighbourhood's brightness keeps dim stretches in play."""
    return np.clip(band.grid.blur(band.values.max(axis=-1), 150), 0.3, 1)[..., None]


def _contrast(band: Band, depth_um: float) -> NDArray:
    above, below = np.maximum(band.mean(-depth_um, 0), 0), band.mean(0, depth_um)
    return (below - above) / (np.maximum(below, 0) + above + _local_light(band))


def _tissue_above(band: Band, noise: float) -> NDArray:
    tissue = np.clip(band.values - 0.12 * _local_light(band) - noise, 0, 0.07) * np.float32(band.step_um)
    total, reach = imaging.running(np.add, tissue) - tissue, round(_FORGOTTEN_UM / band.step_um)
    total[..., reach:] -= total[..., :-reach].copy()
    return total
