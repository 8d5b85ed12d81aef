"""The neuroretinal rim's least width and area, in radial planes through the BMO."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.measure import regions
from cohort_engine.measure.lines import Chord
from cohort_engine.measure.regions import Region
from cohort_engine.measure.retina import Retina

_SPOKES = np.radians(np.arange(0, 360, 2.5))
_OUTWARD_MM = 1.5  # Under a swelling, the nearest ILM is on its flank.
_N_SAMPLES = 400


class Rim(NamedTuple):
    width_um: Region
    area_mm2: Region  # For each radian.


def rim_of_cube(retina: Retina) -> Rim:
    radius = retina.bmo_radius_mm(_SPOKES)
    outward = np.linspace(-radius, _OUTWARD_MM, _N_SAMPLES, axis=-1)
    ilm, seen = retina.ilm.at(*retina.around_centre(radius[:, None] + outward, _SPOKES[:, None]))
    x, y = retina.bmo_mm[:2] - retina.centre_mm[:, None]
    depth = np.interp(_SPOKES, np.arctan2(y, x), retina.bmo_mm[2], period=2 * np.pi)
    slope = retina.bmo_plane[:2] @ [np.cos(_SPOKES), np.sin(_SPOKES)]
    return _rim(_SPOKES, radius, slope, outward, ilm / 1000 - depth[:, None], seen)


def rim_of_radials(retina: Retina, chords: list[Chord], ilm_um: NDArray) -> Rim:
    """Each point is measured in its own B-scan, so motion between B-scans plays no part."""
    spokes = []
    for chord in chords:
        ilm, slope = ilm_um[chord.bscan] / 1000, np.diff(chord.depths_mm)[0] / chord.width_mm
        known = np.isfinite(ilm)
        outward = np.linspace(-chord.width_mm / 2, _OUTWARD_MM, _N_SAMPLES)
        for side, point, end, depth in zip((-1, 1), chord.points, chord.ends_mm, chord.depths_mm, strict=True):
            x, y = retina.bmo_mm[:2, point] - retina.centre_mm
            along = end + side * outward
            filled = np.interp(along, chord.along_mm[known], ilm[known]) if known.any() else 0 * along
            seen = np.interp(along, chord.along_mm, known.astype(float), 0, 0) > 0.5
            spokes.append((np.arctan2(y, x), np.hypot(x, y), side * slope, outward, filled - depth, seen))
    return _rim(*map(np.array, zip(*spokes, strict=True)))


def _rim(angle: NDArray, radius: NDArray, slope: NDArray, outward: NDArray, below: NDArray, seen: NDArray) -> Rim:
    """`outward` and `below` place the ILM `(spoke, sample)` about each BMO point; `slope` is the BMO plane's."""
    # The foot of the perpendicular on each segment, since a steep cup wall has few samples.
    run, drop = np.diff(outward), np.diff(below)
    share = np.clip(-(outward[:, :-1] * run + below[:, :-1] * drop) / (run**2 + drop**2), 0, 1)
    outward, below = outward[:, :-1] + share * run, below[:, :-1] + share * drop
    width = np.hypot(outward, below)
    stretch = np.hypot(1, slope)[:, None]
    far_radius = radius[:, None] * stretch + (outward + slope[:, None] * below) / stretch
    area = width * (radius[:, None] * stretch + np.abs(far_radius)) / 2

    def least(values: NDArray) -> Region:
        spoke, at = np.arange(len(values)), values.argmin(axis=1)
        # A least value beside a gap may only be where the gap begins.
        neighbours = np.clip(at[:, None] + np.arange(-2, 4), 0, seen.shape[1] - 1)
        return regions.around(angle, np.where(seen[spoke[:, None], neighbours].all(axis=1), values[spoke, at], np.nan))

    return Rim(least(1000 * width), least(area))
