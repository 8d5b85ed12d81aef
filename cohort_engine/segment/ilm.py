"""The inner limiting membrane: the first strong rise in brightness, with no tissue above it."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.band import Band, Target
from cohort_engine.segment.volume import Volume


def find_ilm(volume: Volume, overview: Band) -> NDArray[np.float32]:
    # In a cube the prior pulls from all sides, and a stiff one would stretch a lid over the cup.
    stiffness = 0.04 if volume.grid.is_cube else 0.12
    (rough,) = overview.search(Target(_reward(overview, volume.noise, depth_um=32), stiffness))
    # The wall of a cup can pass through hundreds of micrometres within one of the overview's columns.
    wide = volume.band(rough, (-200, 200), step_um=10, pitch_um=30)
    (close,) = wide.search(Target(_reward(wide, volume.noise, depth_um=35), stiffness, span_um=(-160, 160)))
    narrow = volume.band(volume.grid.blur(close - rough, 15) + rough, (-30, 30), step_um=3, pitch_um=20).blurred(15)
    (ilm,) = narrow.search(Target(narrow.rise(3), stiffness=0.35, span_um=(-15, 15)))
    return ilm


def _reward(band: Band, noise: float, *, depth_um: float) -> NDArray:
    # Judging each A-scan by its neighbourhood's brightness keeps dim stretches in play.
    local = np.clip(band.grid.blur(band.values.max(axis=-1), 150), 0.3, 1)[..., None]
    above, below = np.maximum(band.mean(-depth_um, 0), 0), band.mean(0, depth_um)
    contrast = (below - above) / (np.maximum(below, 0) + above + local)
    tissue = np.clip(band.values - 0.12 * local - noise, 0, 0.07) * np.float32(band.step_um * 0.02)
    return contrast - (np.cumsum(tissue, axis=-1) - tissue)
