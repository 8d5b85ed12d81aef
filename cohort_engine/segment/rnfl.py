"""The lower edge of the nerve fibre layer."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging
from cohort_engine.segment.band import Band
from cohort_engine.segment.grid import FAR_UM
from cohort_engine.segment.volume import Volume

_SWOLLEN_UM = 250.0  # Thicker fibres are swollen, and shade what lies beneath.
_THINNEST_UM = 8.0
_USUALLY_FROM_DISC_UM = 1500.0  # Stands in where the scan shows no disc.


def find_rnfl_bottom(
    volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray
) -> tuple[NDArray, NDArray]:
    """The surface, and its doubt in µm."""
    grid = volume.grid
    thickness = np.maximum(membrane_um - ilm_um, 0)
    lit = _light_through(volume, membrane_um)
    # The inner layers rise with the ILM, though by much less.
    lift = 0.15 * grid.blur(thickness, 100)
    reach = 8 * np.ceil(np.clip(np.percentile(thickness - lift, 97), 280, 680) / 8)
    span = (-float(reach) - 32, 8 * float(lift.max() // 8) - 24)
    band = volume.band(membrane_um - lift, span, step_um=8, pitch_um=120 if grid.is_cube else 35)
    depth, height = band.below(ilm_um), -band.below(membrane_um) / band.obliquity(membrane_um)
    from_disc = band.grid.reduce(np.where(from_disc_um < FAR_UM, from_disc_um, _USUALLY_FROM_DISC_UM))[..., None]
    # The layers under the nerve fibres thin away at the disc's edge.
    layered = band.beside(np.clip(from_disc / 150, 0, 1))
    smooth = band.blurred(50).despeckled(0.008 * volume.settings.speckle_reduction)
    reward = _edge_reward(band, smooth, depth, height, layered) * band.columns(lit)
    reward += _region_reward(smooth, depth, height) - _implausibility(band, depth, height, from_disc, layered)
    reward -= (depth < -12) | (height < 50)
    rough, doubt = band.search_with_doubt(reward, stiffness=0.4, nudge=0.04, reach_um=24)
    return _refine(volume, rough, ilm_um, membrane_um, lit), doubt


def _refine(volume: Volume, rough_um: NDArray, ilm_um: NDArray, membrane_um: NDArray, lit: NDArray) -> NDArray:
    grid = volume.grid
    middle = membrane_um + grid.blur(ilm_um - membrane_um, 30) / 2
    guide = middle + grid.blur(rough_um - middle, 60)
    narrow = volume.band(guide, (-36, 36), step_um=4, pitch_um=60 if grid.is_cube else 30).blurred(60)
    reward = np.maximum(-narrow.rise(4), 0) * narrow.columns(lit)
    reward -= np.clip((_THINNEST_UM - narrow.below(ilm_um)) / 20, 0, 1) + 0.004 * np.abs(narrow.offsets_um)
    bottom = narrow.search(reward, stiffness=0.7, span_um=(-24, 24))
    return np.maximum(middle + grid.blur(bottom - middle, 50), ilm_um)


def _light_through(volume: Volume, membrane_um: NDArray) -> NDArray:
    """Near 0 under a vessel, whose own edges would mislead, and 1 elsewhere."""
    epithelium = volume.band(membrane_um, (-16, -16), step_um=48, pitch_um=30)
    light = np.maximum(epithelium.grid.expand(epithelium.values[..., 0]), 0.02)
    return np.minimum(light / volume.grid.blur(light, 200), 1) ** 3


def _edge_reward(band: Band, smooth: Band, depth_um: NDArray, height_um: NDArray, layered: NDArray) -> NDArray:
    """Brightness falls three times in the inner retina. This is the first fall, from the brightest layer."""
    inside, inner = depth_um > 0, height_um > 90
    gain = 1 / (np.maximum(smooth.mean(-40, 40), 0) * 0.6 + 1.4)
    rise = smooth.rise(11) * gain
    fall = np.clip(-rise, 0, 0.26) * inside
    # Each A-scan's best account of the plexiform layers below. A cap keeps them from claiming the fibres' own edge.
    modest = np.minimum(fall, 0.12)
    outer_plexiform = band.best_below(modest * (height_um > 72), 24)
    inner_nuclear = band.best_below(np.clip(rise, 0, 0.02) * inner + outer_plexiform, 16)
    inner_plexiform = band.best_below(modest * inner + inner_nuclear, 32)
    # Thin fibres end in a narrow edge, and thick ones in a broad one.
    narrow = np.clip(-band.blurred(70).rise(5) * gain, -0.05, 0.15) * inside
    broad = np.clip(-smooth.rise(20) * gain, 0, 0.3) * (depth_um > 20)
    brighter = gain * np.minimum(smooth.mean(-28, -2) - smooth.mean(2, 110), 0.45) * inside
    return 0.6 * fall + 0.55 * narrow + 0.25 * broad + 0.4 * brighter + 1.1 * inner_plexiform * layered


def _region_reward(band: Band, depth_um: NDArray, height_um: NDArray) -> NDArray:
    """Judged on each A-scan's own scale, from the nuclear layer to the fibres, since slope dims the whole retina."""
    inside, here = depth_um > 0, band.mean(-6, 6)
    dark = band.grid.blur(np.where((height_um > 60) & (height_um < 150), here, 1).min(axis=-1, keepdims=True), 100)
    bright = band.grid.blur(np.where(inside & (height_um > 120), here, 0).max(axis=-1, keepdims=True), 60)
    scale = np.maximum(bright - dark, 0.15)
    fibres = np.clip((here - dark) / scale - 0.7, 0, 0.3) * (inside & (height_um > 90))
    enclosed_um = band.step_um * (imaging.running(np.add, fibres) - fibres / 2)
    # The fibres dim with depth, so their edge lies below their brightest part; and no nuclear layer is just under it.
    dimmed = np.clip((imaging.running(np.maximum, here * inside) - band.mean(-28, -2)) / scale, 0, 0.6)
    nuclear = (
        np.clip(0.5 - (band.mean(8, 36) - dark) / scale, 0, 0.5) * inside * np.clip(2 - depth_um / _SWOLLEN_UM, 0, 1)
    )
    return 0.004 * enclosed_um + 0.13 * dimmed - 0.15 * nuclear


def _implausibility(
    band: Band, depth_um: NDArray, height_um: NDArray, from_disc_um: NDArray, layered: NDArray
) -> NDArray:
    """The edge lies 60 to 100 µm above the plexiform layers' falls, and the fibres thin away from the disc."""
    fall = np.clip(-band.blurred(160).rise(10), 0, 0.3)
    sharp = np.square(1 + 10 * fall)
    weight = sharp * sharp * sharp * ((height_um > 75) & (height_um < 190) & (depth_um > 50)) + np.float32(1e-9)
    plexiform = imaging.running(np.add, weight * height_um)[..., -1:] / imaging.running(np.add, weight)[..., -1:]
    room = height_um - band.grid.blur(plexiform, 200)
    # Swelling thickens the layers between, too.
    most = 100 + 0.5 * np.maximum(depth_um + height_um - 400, 0)
    misplaced = 0.002 * np.clip(60 - room, 0, 60) * layered + 0.0016 * np.clip(room - most, 0, 80)
    thickness, usual = np.maximum(depth_um, 6), band.beside(25 + 90 * np.exp(-from_disc_um / 1200))
    unusual = np.minimum(np.square(_log(thickness / usual)), 3)
    deep = 0.0016 * np.clip(depth_um, 0, 80) * layered + 0.03 * _log(np.minimum(thickness, _SWOLLEN_UM) / 40)
    return misplaced + 0.045 * unusual + deep + np.clip((_THINNEST_UM - depth_um) / 160, 0, 0.125)


def _log(ratio: NDArray) -> NDArray:
    """Close to the logarithm, from square roots, which every machine rounds alike."""
    root = np.sqrt(np.sqrt(ratio))
    return 2 * (root - 1 / root)
