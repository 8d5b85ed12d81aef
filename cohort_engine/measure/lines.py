"""Separate B-scans through the disc: a line, a raster or a radial set."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.measure.retina import SURFACES, Retina, Unmeasurable, bmo_mm, surface_um, to_right_eye
from cohort_engine.schema.geometry import lines_crossing

_WIDEST_WEDGE_DEG = 15.5  # Twelve radials are the fewest between which a surface is interpolated.
_GRID_PITCH_MM = 0.02


class Chord(NamedTuple):
    """A B-scan's two BMO points."""

    bscan: int
    points: NDArray  # Their indices along `bmo_point`.
    along_mm: NDArray  # Each A-scan's distance from the first.
    ends_mm: NDArray  # The two points' distances, rising.
    depths_mm: NDArray
    direction: NDArray  # Of the B-scan: nasal and superior.

    @property
    def width_mm(self) -> float:
        return float(self.ends_mm[1] - self.ends_mm[0])


def positions_mm(scan: xr.Dataset, magnification: float) -> NDArray:
    """`(2, bscan, ascan)`: nasal and superior."""
    return np.array([scan["x_mm"], scan["y_mm"]], float) * to_right_eye(scan, magnification)[:, None, None]


def chords_of(scan: xr.Dataset, magnification: float) -> list[Chord]:
    if not scan.sizes["bmo_point"]:
        raise Unmeasurable("no optic disc was found")
    positions, depths = positions_mm(scan, magnification), scan["bmo_z_um"].to_numpy().astype(float) / 1000
    bscans, ascans = scan["bmo_bscan"].to_numpy().astype(int), scan["bmo_ascan"].to_numpy()
    chords = []
    for points in np.lexsort((ascans, bscans)).reshape(-1, 2):
        bscan = int(bscans[points[0]])
        offsets = positions[:, bscan] - positions[:, bscan, :1]
        along = np.hypot(*offsets)
        ends = np.interp(ascans[points], np.arange(along.size), along)
        chords.append(Chord(bscan, points, along, ends, depths[points], offsets[:, -1] / along[-1]))
    return chords


def retina_of_radials(scan: xr.Dataset, magnification: float) -> Retina:
    """The surfaces between the radials, interpolated in angle. Each B-scan is shifted to share one BMO centre."""
    chords, positions = chords_of(scan, magnification), positions_mm(scan, magnification)
    starts = positions[:, [chord.bscan for chord in chords], 0].T
    directions = np.array([chord.direction for chord in chords])
    spokes = np.arctan2(*np.concatenate([directions, -directions]).T[::-1]) % (2 * np.pi)
    order = np.argsort(spokes)
    wedges = np.append(spokes[order], spokes[order[0]] + 2 * np.pi)
    if np.degrees(np.diff(wedges).max()) > _WIDEST_WEDGE_DEG:
        raise Unmeasurable("the radials that cross the disc are more than 15° apart")
    hub = lines_crossing(starts, directions)
    hub_along = ((hub - starts) * directions).sum(axis=1)
    levels = np.array([np.interp(at, c.ends_mm, c.depths_mm) for at, c in zip(hub_along, chords, strict=True)])
    levels -= levels.mean()

    reach = int(max(chord.along_mm[-1] for chord in chords) / 2 / _GRID_PITCH_MM) + 1
    axis = np.arange(-reach, reach + 1) * _GRID_PITCH_MM
    x, y = np.meshgrid(axis, axis)
    radii = np.arange(0, 1.5 * axis[-1], _GRID_PITCH_MM / 4)
    ring = np.rint(np.hypot(x, y) / radii[1]).astype(int)
    turn = np.interp((np.arctan2(y, x) - wedges[0]) % (2 * np.pi) + wedges[0], wedges, np.arange(wedges.size))
    before, share = turn.astype(int) % order.size, turn % 1

    def gridded(depth_um: NDArray) -> NDArray:
        polar = np.array(
            [
                np.interp(at + side * radii, chord.along_mm, depth_um[chord.bscan], np.nan, np.nan) - 1000 * level
                for side in (1, -1)
                for chord, at, level in zip(chords, hub_along, levels, strict=True)
            ]
        )[order]
        return (1 - share) * polar[before, ring] + share * polar[(before + 1) % order.size, ring]

    bmo = bmo_mm(scan, magnification)
    for chord, level in zip(chords, levels, strict=True):
        bmo[2, chord.points] -= level
    return Retina(hub[0] + axis, hub[1] + axis, {name: gridded(surface_um(scan, name)) for name in SURFACES}, bmo)
