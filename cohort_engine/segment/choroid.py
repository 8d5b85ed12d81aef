"""The choroid's lower edge: where the pattern of its vessels gives way to the even sclera."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.band import Target
from cohort_engine.segment.volume import Volume

_THINNEST_UM, _THICKEST_UM = 24.0, 520.0


def find_choroid_bottom(volume: Volume, membrane_um: NDArray, from_disc_um: NDArray) -> NDArray[np.float32]:
    is_cube = volume.grid.is_cube
    band = volume.band(membrane_um, (0, _THICKEST_UM + 64), step_um=8, pitch_um=60 if is_cube else 24)
    # Shadows run straight down, so the pattern is sought in the change with depth.
    rise = replace(band, values=band.rise(4))
    wall = rise.blurred(150)
    mottle = replace(band, values=np.abs(rise.blurred(15).values - wall.values))
    if is_cube:
        wall, mottle = wall.pooled(3), mottle.pooled(3)
    mottle = replace(mottle, values=mottle.values / (mottle.slab(16, 104).mean() + np.float32(1e-3))).blurred(50)
    ending = 0.3 * (mottle.mean(-120, 0) - mottle.mean(3, 70)) - 0.15 * mottle.mean(3, 100)
    # The sclera is brighter than the vessels that lie on it, once the steady loss of light is allowed for.
    brightening = wall.values - 0.5 * np.minimum(np.median(wall.values, axis=(0, 1)), 0)
    reward = ending + 1.8 * np.maximum(brightening, -0.018) - 0.0008 * band.offsets_um
    reward *= np.clip(wall.grid.reduce(from_disc_um) / 100, 0.1, 1)[..., None]
    (bottom,) = wall.search(Target(reward, stiffness=0.5, span_um=(_THINNEST_UM, _THICKEST_UM)))
    return membrane_um + volume.grid.blur(bottom - membrane_um, 120)
