"""The lower edge of the nerve fibre layer."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.segment.band import Band, Target
from cohort_engine.segment.volume import Volume

_THINNEST_UM = 6.0
_DIMMING_PER_UM = 0.0016  # The most that attenuation alone takes from nerve fibres.


def find_rnfl_bottom(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray) -> NDArray:
    """Brightness falls three times in the inner retina. Finding all three keeps this surface on the first."""
    reach = float(8 * np.ceil(np.clip(np.percentile(membrane_um - ilm_um, 97), 300, 720) / 8))
    pitch_um = 120 if volume.grid.is_cube else 30
    band = volume.band(membrane_um, (-reach - 24, -56), step_um=8, pitch_um=pitch_um).blurred(40)
    depth, from_disc = band.below(ilm_um), band.grid.reduce(from_disc_um)[..., None]
    fall = np.maximum(-band.rise(5), 0) * (depth > 0)
    # The layers under the nerve fibres thin away at the disc's edge.
    layered = np.clip(from_disc / 200, 0, 1)
    fibres = fall + _fibre_reward(band, depth) - _implausibility(band, depth, from_disc, layered)
    # Without a weak opinion of their own, layers lost in shadow would make the cut very slow.
    height = -band.offsets_um
    inner_plexiform = 1.2 * fall * layered - 0.0002 * np.abs(height - 170)
    outer_plexiform = 1.2 * fall * layered - 0.0002 * np.abs(height - 120)
    rough, _, _ = band.search(
        Target(fibres, stiffness=0.25, span_um=(-reach, -80)),
        Target(inner_plexiform, stiffness=0.3, span_um=(-min(reach, 400), -72), gap_um=(28, None)),
        Target(outer_plexiform, stiffness=0.3, span_um=(-min(reach, 320), -64), gap_um=(16, None)),
    )

    guide = membrane_um + volume.grid.blur(rough - membrane_um, 40)
    narrow = volume.band(guide, (-36, 36), step_um=4, pitch_um=30).blurred(40)
    reward = np.maximum(-narrow.rise(6), 0) - np.clip((_THINNEST_UM - narrow.below(ilm_um)) / 20, 0, 1)
    (bottom,) = narrow.search(Target(reward, stiffness=0.7, span_um=(-20, 20)))
    return np.maximum(bottom, ilm_um)


def _fibre_reward(band: Band, depth_um: NDArray) -> NDArray:
    """Nerve fibres are brighter than what follows, and dim steadily. A sharper loss means they have ended."""
    inside, above = depth_um > 0, band.mean(-26, -2)
    allowance = _DIMMING_PER_UM * depth_um
    brightest = np.maximum.accumulate((band.mean(-6, 6) + allowance) * inside, axis=-1)
    lost = np.maximum.accumulate(np.maximum(brightest - above - allowance, 0) * (depth_um > 26), axis=-1)
    return 0.3 * (above - band.mean(2, 64)) * inside - 0.7 * lost


def _implausibility(band: Band, depth_um: NDArray, from_disc_um: NDArray, layered: NDArray) -> NDArray:
    """The other layers need room, and the fibres' share of the retina falls away from the disc."""
    crowded = np.clip((band.offsets_um + 70 + 100 * layered) * 0.012, 0, 0.6)
    share = np.clip(depth_um / np.maximum(depth_um[..., -1:], 50), 0, 1)
    far = np.clip(from_disc_um / 1800, 0, 1)
    too_thin = np.clip((_THINNEST_UM - depth_um) / 40, 0, 0.5)
    return crowded + too_thin + 0.15 * far * share - 0.06 * (1 - far) * np.minimum(share, 0.6)
