"""The choroid's lower edge: where the pattern of its vessels gives way to the even sclera."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.support import mean_where
from cohort_engine.segment.volume import Volume

_THINNEST_UM, _THICKEST_UM = 24.0, 520.0


def find_choroid_bottom(volume: Volume, membrane_um: NDArray, from_disc_um: NDArray) -> tuple[NDArray, NDArray]:
    """The surface, and its doubt in µm."""
    is_cube = volume.grid.is_cube
    band = volume.band(membrane_um, (0, _THICKEST_UM + 64), step_um=8, pitch_um=60 if is_cube else 24)
    # Shadows run straight down, so the pattern is sought in the change with depth.
    rise = replace(band, values=band.rise(12))
    wall = rise.blurred(70)
    mottle = replace(band, values=np.abs(rise.blurred(34).values - wall.values))
    if is_cube:
        band, wall, mottle = band.pooled(3), wall.pooled(3), mottle.pooled(3)
    # Deep vessels are dim, so contrast is taken for the light that reaches it.
    gain = 1 / (np.maximum(band.blurred(200).mean(-40, 40), 0) + 0.85)
    pattern = (mottle.values * gain).astype(np.float32)
    if is_cube:
        # Speckle mottles the sclera too. In a coarse cube it would drown the vessels, so most of it is taken out.
        sclera = (band.offsets_um > 400) & (band.below(np.full_like(membrane_um, volume.depth_um)) < -40)
        speckle, vessels = mean_where(pattern, sclera), float(replace(band, values=pattern).slab(16, 104).mean())
        pattern -= np.clip(2 * speckle - vessels, 0, 0.85 * speckle)
    mottle = replace(mottle, values=pattern)
    mottle = replace(mottle, values=mottle.values / np.float32(max(mottle.slab(16, 104).mean(), 0.002))).blurred(50)
    ending = 0.18 * (mottle.mean(-70, 0) - mottle.mean(3, 55)) - 0.26 * mottle.mean(3, 120)
    # The sclera is brighter than the vessels that lie on it, once the steady loss of light is allowed for.
    brightening = (wall.values - 0.5 * np.minimum(np.median(wall.values, axis=(0, 1)), 0)) * gain
    reward = ending + 1.5 * np.maximum(brightening, -0.034) - 0.0006 * band.offsets_um
    reward *= np.clip(wall.columns(from_disc_um) / 100, 0.1, 1)
    stiffness, span = 0.3 if is_cube else 1.2, (_THINNEST_UM, _THICKEST_UM)
    bottom, doubt = wall.search_with_doubt(reward, stiffness, nudge=0.025, reach_um=40, span_um=span)
    return membrane_um + volume.grid.blur(bottom - membrane_um, 120), volume.grid.blur(doubt, 120)
