"""The lower edge of the nerve fibre layer."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging
from cohort_engine.segment.band import Band
from cohort_engine.segment.rnfl_network import bottom_by_network
from cohort_engine.segment.volume import Volume

_THINNEST_UM = 8.0


def find_rnfl_bottom(
    volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray
) -> tuple[NDArray, NDArray]:
    """The mean of two searches that err in different places, and its doubt: how far apart they lie, in µm."""
    by_edges = _bottom_by_edges(volume, ilm_um, membrane_um, from_disc_um)
    by_network = np.maximum(bottom_by_network(volume, ilm_um, membrane_um, from_disc_um), ilm_um)
    return (by_edges + by_network) / 2, np.abs(by_edges - by_network)


def _bottom_by_edges(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray) -> NDArray:
    grid = volume.grid
    thickness = np.maximum(membrane_um - ilm_um, 0)
    lit = _light_through(volume, membrane_um)
    # The inner layers rise with the ILM, though by much less.
    lift = 0.15 * grid.blur(thickness, 100)
    reach = 8 * np.ceil(np.clip(np.percentile(thickness - lift, 97), 280, 680) / 8)
    span = (-float(reach) - 32, 8 * float(lift.max() // 8) - 24)
    band = volume.band(membrane_um - lift, span, step_um=8, pitch_um=120 if grid.is_cube else 35)
    band = band.blurred(50).despeckled(0.008 * volume.settings.speckle_reduction)
    depth, height = band.below(ilm_um), -band.below(membrane_um) / band.obliquity(membrane_um)
    from_disc = band.columns(from_disc_um)
    # The layers under the nerve fibres thin away at the disc's edge.
    layered = np.clip(from_disc / 150, 0, 1)
    reward = _fibre_reward(band, depth, height, layered) * band.columns(lit)
    rough = band.search(reward - _implausibility(depth, height, from_disc, layered), 0.3)

    guide = membrane_um + grid.blur(rough - membrane_um, 60)
    narrow = volume.band(guide, (-36, 36), step_um=4, pitch_um=60 if grid.is_cube else 30).blurred(32)
    reward = np.maximum(-narrow.rise(4), 0) * narrow.columns(lit)
    reward -= np.clip((_THINNEST_UM - narrow.below(ilm_um)) / 20, 0, 1) + 0.004 * np.abs(narrow.offsets_um)
    bottom = narrow.search(reward, stiffness=0.7, span_um=(-24, 24))
    return np.maximum(membrane_um + grid.blur(bottom - membrane_um, 25), ilm_um)


def _light_through(volume: Volume, membrane_um: NDArray) -> NDArray:
    """Near 0 under a vessel, whose own edges would mislead, and 1 elsewhere."""
    epithelium = volume.band(membrane_um, (-16, -16), step_um=48, pitch_um=30)
    light = np.maximum(epithelium.grid.expand(epithelium.values[..., 0]), 0.02)
    return np.minimum(light / volume.grid.blur(light, 200), 1) ** 3


def _fibre_reward(band: Band, depth_um: NDArray, height_um: NDArray, layered: NDArray) -> NDArray:
    """Brightness falls three times in the inner retina. This is the first fall, from the brightest layer."""
    inside, inner = depth_um > 0, height_um > 90
    gain = 1 / (np.maximum(band.mean(-40, 40), 0) * 0.6 + 1.4)
    rise = band.rise(11) * gain
    fall = np.clip(-rise, 0, 0.26) * inside
    # Each A-scan's best account of the plexiform layers below. A cap keeps them from claiming the fibres' own edge.
    modest = np.minimum(fall, 0.12)
    outer_plexiform = band.best_below(modest * (height_um > 72), 24)
    inner_nuclear = band.best_below(np.clip(rise, 0, 0.02) * inner + outer_plexiform, 16)
    inner_plexiform = band.best_below(modest * inner + inner_nuclear, 32)

    here, above = band.mean(-6, 6), band.mean(-28, -2)
    brighter = np.minimum(above - band.mean(2, 110), 0.45)
    brightest = np.minimum(above - band.best_below(here * inner, 16), 0.16)
    # Brightness regained after a dip means that the ganglion cells have been passed.
    dip = imaging.running(np.minimum, np.where(depth_um > 14, here, 9))
    regained = imaging.running(np.maximum, np.maximum(above - dip, 0))
    region = (0.3 * brighter + 0.14 * brightest) * inside - 0.18 * regained
    return fall + 1.3 * inner_plexiform * layered + gain * region


def _implausibility(depth_um: NDArray, height_um: NDArray, from_disc_um: NDArray, layered: NDArray) -> NDArray:
    """The other layers need room, and the fibres' share of the retina falls away from the disc."""
    crowded = np.clip((70 + 100 * layered - height_um) * 0.009, 0, 0.6)
    too_thin = np.clip((_THINNEST_UM - depth_um) / 40, 0, 0.5)
    deep = 0.0005 * np.clip(230 - height_um, 0, 80) + 0.0007 * np.clip(depth_um, 0, 80)
    share = np.clip(depth_um / np.maximum(depth_um + height_um - 56, 50), 0, 0.6)
    return crowded + too_thin + deep * layered + (0.03 * np.minimum(from_disc_um / 1000, 3) - 0.067) * share
