"""The lower edge of the nerve fibre layer, by a network that `validation/fit_rnfl.py` fits on simulated scans alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging
from cohort_engine.segment.band import Band
from cohort_engine.segment.grid import FAR_UM
from cohort_engine.segment.network import chances, load, scores
from cohort_engine.segment.volume import Volume

_OUTER_COMPLEX_UM = 80.0  # The ellipsoid zone's brightness reaches no higher above the membrane.
_TEMPERATURE = 1.5  # Real scans are less certain than the simulated ones that the network knows.
_SETTLING_UM = 30.0


def bottom_by_network(volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray) -> NDArray:
    """The smooth surface of least expected error, by the network's chances."""
    band, cues = rnfl_cues(volume, ilm_um, membrane_um, from_disc_um)
    chance = chances(scores(load("rnfl_network.json"), cues) / _TEMPERATURE)
    # Each step down gains on the chance that lies below, and loses on the rest.
    gains_um = band.step_um * (1 - 2 * imaging.running(np.add, chance))
    rough = band.search(0.01 * (imaging.running(np.add, gains_um) - gains_um), stiffness=0.5)
    rough = band.guide_um + volume.grid.blur(rough - band.guide_um, 50)
    # The mean of the chances nearby places it between samples.
    below = band.below(rough)
    window = np.maximum(1 - np.square(below / _SETTLING_UM), 0)
    nearby = chance * window * window * window
    moment, total = (band.grid.blur(imaging.running(np.add, part)[..., -1], 30) for part in (nearby * below, nearby))
    return rough + band.grid.expand(moment / (total + 0.01))


def rnfl_cues(
    volume: Volume, ilm_um: NDArray, membrane_um: NDArray, from_disc_um: NDArray
) -> tuple[Band, list[NDArray]]:
    """The inner retina's band, and what its network is told of each sample. A change here needs a new fit."""
    grid = volume.grid
    thickness = np.maximum(membrane_um - ilm_um, 0)
    # The layers under the fibres take about a fifth of any swelling.
    lift = grid.blur(thickness, 100) / 5
    reach = 8 * np.ceil(np.clip(np.percentile(thickness - lift, 97), 280, 640) / 8)
    span = (-float(reach) - 32, 8 * float(lift.max() // 8) - 16)
    band = volume.band(membrane_um - lift, span, step_um=8, pitch_um=120 if grid.is_cube else 40).on_host()
    depth, height = band.below(ilm_um), -band.below(membrane_um)
    near = band.blurred(30).despeckled(0.01 * volume.settings.speckle_reduction)
    near, level, contrast = _standardised(near, (depth > 4) & (height > _OUTER_COMPLEX_UM))
    wide, widest = near.blurred(110), near.blurred(320)

    cues = _shifted(near.values, range(-2, 3)) + _shifted(wide.values, range(-3, 7))
    cues += _shifted(wide.mean(-8, 8), (-9, -5, 8, 10, 12, 15)) + _shifted(widest.values, (-3, -1, 1, 3, 5, 8))
    cues += _shifted(_along_ilm(near, depth), (-3, -1, 0, 1, 3, 5, 7))
    cues += _above_and_below(wide, depth, height)
    from_disc, whole = band.columns(from_disc_um), band.columns(thickness)
    inside = np.maximum(depth, 0)
    cues += [np.clip(depth / 16, -2, 2), 4 * inside / (inside + 100), np.clip(height / 50 - 3, -3, 7)]
    cues += [4 * whole / (whole + 300) - 2, np.clip((whole - band.grid.blur(whole, 300)) / 20, -2, 2)]
    cues += [2 / (1 + from_disc / 150), 3 / (1 + from_disc / 1500), (from_disc > FAR_UM / 2).astype(np.float32)]
    # A vessel shades the pigment epithelium, and has edges of its own.
    epithelium = volume.band(membrane_um, (-16, -16), step_um=32, pitch_um=band.grid.pitch_um[1]).on_host()
    light = np.maximum(epithelium.values, 0.05)
    return band, [*cues, 2 * level, 3 * contrast, 3 * np.minimum(light / band.grid.blur(light, 300), 1.3) - 3]


def _standardised(band: Band, inner: NDArray) -> tuple[Band, NDArray, NDArray]:
    """Brightness on each A-scan's own scale, since slope and shadow dim the whole retina; and that scale."""
    here = band.mean(-8, 8)
    dark = band.grid.blur(np.where(inner, here, 1).min(axis=-1, keepdims=True), 60)
    bright = band.grid.blur(np.where(inner, here, 0).max(axis=-1, keepdims=True), 60)
    level, contrast = (bright + dark) / 2, np.maximum(bright - dark, 0) + 0.1
    return replace(band, values=np.clip(4 * (band.values - level) / contrast, -4, 4)), level, contrast


def _along_ilm(band: Band, depth_um: NDArray) -> NDArray:
    """The band blurred parallel to the ILM, which thin fibres follow."""
    shift = depth_um[..., :1] / band.step_um + 4
    return _lowered(band.grid.blur(_lowered(band.values, shift), 150), -shift)


def _lowered(values: NDArray, samples: NDArray) -> NDArray:
    """Each A-scan moved down by its own number of samples."""
    whole, last = np.floor(samples), values.shape[-1] - 1
    source = np.arange(last + 1) - whole.astype(int)
    near, far = (np.take_along_axis(values, np.clip(source - extra, 0, last), -1) for extra in (0, 1))
    return near + (samples - whole) * (far - near)


def _above_and_below(band: Band, depth_um: NDArray, height_um: NDArray) -> list[NDArray]:
    """Brightness falls three times in the inner retina. These tell the first fall from the plexiform layers'."""
    inner = (depth_um > 4) & (height_um > _OUTER_COMPLEX_UM)
    here, rise = band.values, band.rise(8) * inner
    fall, regain = np.maximum(-rise, 0), np.maximum(rise, 0) * (depth_um > 20)
    mean = np.cumsum(here * inner, axis=-1) / np.maximum(np.cumsum(inner, axis=-1, dtype=np.float32), 1)
    above = [imaging.running(np.maximum, values) for values in (np.where(inner, here, -2), fall, 2 * regain)]
    below = [band.best_below(values, 24) for values in (np.where(inner, here + 2, 0), fall, 2 * regain)]
    return [mean, *_shifted(above[1], [-3]), above[0], above[2], *below]


def _shifted(values: NDArray, steps: Sequence[int]) -> list[NDArray]:
    """The values that lie each number of samples further down. Those at the band's ends go on beyond it."""
    reach = max(map(abs, steps))
    padded = np.pad(values, [(0, 0), (0, 0), (reach, reach)], "edge")
    return [padded[..., reach + step : reach + step + values.shape[-1]] for step in steps]
