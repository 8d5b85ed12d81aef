"""Thickness over a region, as samples with weights, from which a mean or a volume follows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.measure.retina import Retina, Unmeasurable, cell_edges
from cohort_engine.schema.disc import QUADRANTS

FIELD_MM = 6.0
_ANGLES = np.radians(np.arange(720) / 2 + 0.25)
_N_RINGS = 120


class Region(NamedTuple):
    thickness_um: NDArray
    measured: NDArray[np.bool_]
    weight: NDArray  # In mm² where the region has an area.
    angle: NDArray  # From nasal towards superior.

    def quadrant(self, name: str) -> "Region":
        within = (self.angle + np.pi / 4) // (np.pi / 2) % 4 == QUADRANTS.index(name)
        return Region(*(part[within] for part in self))

    @property
    def coverage(self) -> float:
        return float(np.average(self.measured, weights=self.weight))

    def mean_um(self, max_gap: float) -> float:
        if self.coverage < 1 - max_gap - 1e-9 or not self.measured.any():
            raise Unmeasurable(f"more than {max_gap:.0%} of the region is outside the scan or was not seen")
        return float(np.average(self.thickness_um, weights=self.weight))

    def volume_mm3(self, max_gap: float) -> float:
        return self.mean_um(max_gap) * float(self.weight.sum()) / 1000


def circle(retina: Retina, thickness_um: NDArray, radius_mm: float) -> Region:
    values, measured = retina.sample(thickness_um, *retina.around_centre(radius_mm, _ANGLES))
    return Region(values, measured, np.ones_like(values), _ANGLES)


def disc(retina: Retina, thickness_um: NDArray, radius_mm: float) -> Region:
    ring_width = radius_mm / _N_RINGS
    radius, angle = np.meshgrid((np.arange(_N_RINGS) + 0.5) * ring_width, _ANGLES)
    values, measured = retina.sample(thickness_um, *retina.around_centre(radius, angle))
    return Region(values, measured, radius * ring_width * 2 * np.pi / _ANGLES.size, angle)


def field(retina: Retina, thickness_um: NDArray) -> Region:
    """The nominal square about the scan's centre, in cells: one for each A-scan, and a rim for any shortfall."""
    (height, y), (width, x) = (_cells(centres) for centres in (retina.y_mm, retina.x_mm))
    x, y = np.meshgrid(x, y)
    return Region(*retina.sample(thickness_um, x, y), np.outer(height, width), np.arctan2(y, x))


def own_circle(thickness_um: NDArray) -> Region:
    """A circle scan, which runs temporal, superior, nasal, inferior in either eye."""
    turn = np.arange(thickness_um.size) / thickness_um.size
    known = np.isfinite(thickness_um)
    filled = np.interp(turn, turn[known], thickness_um[known], period=1) if known.any() else thickness_um
    return Region(filled, known, np.ones_like(turn), np.pi - 2 * np.pi * (turn + 1e-9))


def _cells(centres: NDArray) -> tuple[NDArray, NDArray]:
    edges = np.unique(np.clip([-np.inf, *cell_edges(centres), np.inf], -FIELD_MM / 2, FIELD_MM / 2))
    return np.diff(edges), (edges[1:] + edges[:-1]) / 2
