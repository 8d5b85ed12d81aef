"""The bright outer complex, from the ellipsoid zone to Bruch's membrane."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.backend import imaging
from cohort_engine.device import to_host
from cohort_engine.segment.band import Band
from cohort_engine.segment.landmarks import Landmarks
from cohort_engine.segment.volume import Volume

_THINNEST_RETINA_UM = 95.0
_USUAL_COMPLEX_UM = 54.0


def locate_membrane(
    band: Band, ilm_um: NDArray, landmarks: Landmarks, *, stiffness: float, span_um: tuple[float, float] | None = None
) -> NDArray:
    """Bruch's membrane to within a few samples: the floor of a bright band that has a dark one above it."""
    epithelium = band.mean(-36, 0)
    reward = epithelium - 0.85 * band.mean(-105, -65) - 0.15 * band.mean(3, 35)
    # No reward, and no penalty, near the ILM: the membrane must be free to cross a cup.
    reward = np.maximum(reward, 0) * np.clip((band.below(ilm_um) - _THINNEST_RETINA_UM) / 40, 0, 1)
    # Under a shadow the complex is faint, yet nothing bright lies below it.
    light_below = imaging.running(np.maximum, epithelium, upwards=True)
    reward /= np.maximum(light_below, 0) + np.float32(0.75)
    return band.search(landmarks.bind(band, reward), stiffness, span_um)


def find_rpe_bottom(volume: Volume, guide_um: NDArray) -> NDArray[np.float32]:
    band = volume.band(guide_um, (-44, 36), step_um=4, pitch_um=60 if volume.grid.is_cube else 30).blurred(60)
    return band.search(0.15 * band.mean(-20, 0) - band.rise(5.4), stiffness=1.6, span_um=(-24, 24))


def find_rpe_top(volume: Volume, guide_um: NDArray) -> NDArray[np.float32]:
    """The pigment epithelium often has the stronger upper edge; the ellipsoid zone's has only dark above."""
    band = volume.band(guide_um, (-120, -16), step_um=4, pitch_um=60 if volume.grid.is_cube else 30).blurred(130)
    above = band.mean(-32, -3)
    passed = above - imaging.running(np.minimum, above)
    rise, obliquity = band.rise(4.5), band.obliquity(guide_um)
    thickness = -band.offsets_um / obliquity
    implausible = 0.037 * np.maximum(45 - thickness, 0) + 0.003 * np.maximum(thickness - 42, 0)
    reward = rise + 0.1 * band.mean(0, 12) - 0.35 * passed - implausible
    # The complex is nearly as thick everywhere, so its usual thickness settles the doubtful stretches.
    overall = to_host(reward)
    overall = overall.mean(axis=(0, 1), keepdims=True) if volume.grid.is_cube else band.grid.blur(overall, 1500)
    reward -= 0.0025 * np.abs(band.offsets_um - band.beside(band.levels_um[overall.argmax(axis=-1)][..., None]))
    top = band.search(reward, stiffness=1.5, span_um=(-92, -32))
    # Where slope or atrophy has put the zone out, its usual height is a better guess than the faint edge found.
    edge = (rise * np.maximum(1 - np.square(band.below(top) / 4), 0)).max(axis=-1)
    clarity = np.clip(band.grid.expand(band.grid.blur(edge, 200)) / 0.15, 0, 1)
    usual = guide_um - _USUAL_COMPLEX_UM * band.grid.expand(obliquity[..., 0])
    return usual + clarity * (top - usual)


def membrane_evidence(volume: Volume, membrane_um: NDArray, ilm_um: NDArray) -> NDArray[np.float32]:
    """The outer complex's contrast for its brightness, so that a shadow does not pass for a gap."""
    band = volume.band(membrane_um, (-108, 36), step_um=8, pitch_um=30).blurred(25)
    complex_, epithelium = band.slab(-55, -2), band.slab(-26, -2)
    contrast = 0.5 * (complex_ - band.slab(-105, -70)) + 0.5 * (epithelium - band.slab(6, 36))
    evidence = contrast / (np.maximum(epithelium, 0) + 0.2) / 0.3
    if not volume.grid.is_cube:
        # With no neighbours to hold it, a line's search follows the lamina, which is bright but not banded.
        banded = np.clip((_likeness(to_host(band.values), evidence) - 0.6) / 0.35, 0.1, 1)
        # The bands fray a little before the membrane ends.
        evidence *= ndimage.maximum_filter1d(banded, 2 * round(60 / band.grid.pitch_um[1]) + 1)
    evidence = band.grid.expand(evidence)
    return np.where(membrane_um - ilm_um > 0.8 * _THINNEST_RETINA_UM, np.clip(evidence, 0, 2), 0)


def _likeness(profiles: NDArray, evidence: NDArray) -> NDArray:
    """The correlation of each depth profile with the scan's own clearest ones."""

    def standardised(values: NDArray) -> NDArray:
        centred = values - values.mean(axis=-1, keepdims=True)
        return centred / (np.sqrt((centred**2).sum(axis=-1, keepdims=True)) + np.float32(1e-6))

    shapes = standardised(profiles)
    return (shapes * standardised(shapes[evidence >= np.percentile(evidence, 60)].mean(axis=0))).sum(axis=-1)
