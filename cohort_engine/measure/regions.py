"""Values over a region, as samples with weights, from which a mean, a volume or an extreme follows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.measure.retina import Map, Retina, Unmeasurable, cell_edges

FIELD_MM = 6.0
# From nasal towards superior. No sample lies on a sector's edge.
ANGLES = np.radians(np.arange(720) / 2 + 0.25)
_AREA_ANGLES = np.radians(np.arange(360) + 0.5)
_RING_WIDTH_MM = 0.015
_NEAR_PEAK_UM = 10.0

Sampler = Callable[[NDArray, NDArray], tuple[NDArray, NDArray]]


class Region(NamedTuple):
    """The first axis runs along `angle`."""

    values: NDArray
    measured: NDArray[np.bool_]
    weight: NDArray  # In mm² where the region has an area.
    angle: NDArray  # From nasal towards superior.

    def sector(self, tsnit_deg: tuple[int, int]) -> "Region":
        start, stop = tsnit_deg
        within = (180 - np.degrees(self.angle) - start) % 360 < (stop - start) % 360
        return Region(*(part[within] for part in self))

    @property
    def coverage(self) -> float:
        return float(self.weight[self.measured].sum() / self.weight.sum())

    def total(self, max_gap: float) -> float:
        self._require(max_gap)
        return float((self.values * self.weight).sum())

    def mean(self, max_gap: float) -> float:
        return self.total(max_gap) / float(self.weight.sum())

    def volume_mm3(self, max_gap: float) -> float:
        return self.total(max_gap) / 1000

    def peak(self, max_gap: float) -> float:
        self._require(max_gap)
        peak = float(self.values.max())
        # A filled gap is no higher than its rim, so a peak at its rim may have been cut off.
        if peak > 0 and not self.measured[self.values > max(peak - _NEAR_PEAK_UM, 0)].all():
            raise Unmeasurable("the ILM was not seen at its extreme")
        return peak

    def tsnit_profile(self) -> NDArray:
        """A circle's values at each whole TSNIT degree."""
        values = np.where(self.measured, self.values, np.nan)
        return np.interp(np.arange(360), 180 - np.degrees(self.angle), values, period=360)

    def _require(self, max_gap: float) -> None:
        if self.coverage < 1 - max_gap - 1e-9 or not self.measured.any():
            raise Unmeasurable(f"more than {max_gap:.0%} of the region is outside the scan or was not seen")


def circle(retina: Retina, sample: Sampler, radius_mm: float) -> Region:
    values, measured = sample(*retina.around_centre(radius_mm, ANGLES))
    return Region(values, measured, np.ones_like(values), ANGLES)


def between(
    sample: Sampler,
    centre_mm: NDArray,
    edges_mm: Callable[[NDArray], tuple[NDArray | float, NDArray | float]],
    ring_width_mm: float = _RING_WIDTH_MM,
) -> Region:
    """The area from an inner to an outer radius, which `edges_mm` gives at each angle."""
    angle = _AREA_ANGLES[:, None]
    inner, outer, _ = np.broadcast_arrays(*edges_mm(angle), angle)
    n_rings = max(round(float((outer - inner).mean()) / ring_width_mm), 1)
    width = (outer - inner) / n_rings
    radius = inner + (np.arange(n_rings) + 0.5) * width
    values, measured = sample(centre_mm[0] + radius * np.cos(angle), centre_mm[1] + radius * np.sin(angle))
    return Region(values, measured, radius * width * 2 * np.pi / angle.size, _AREA_ANGLES)


def field(thickness_um: Map, magnification: float) -> Region:
    """The nominal square about the scan's centre, in cells: one for each A-scan, and a rim for any shortfall."""
    axes = thickness_um.retina.y_mm, thickness_um.retina.x_mm
    (height, y), (width, x) = (_cells(centres, FIELD_MM * magnification) for centres in axes)
    x, y = np.meshgrid(x, y)
    return Region(*thickness_um.at(x, y), np.outer(height, width), np.arctan2(y, x))


def around(angle: NDArray, values: NDArray) -> Region:
    """Values at any angles, NaN where unmeasured, spread evenly round a circle. Weights are in radians."""
    known = np.isfinite(values)
    measured = np.interp(ANGLES, angle, known.astype(float), period=2 * np.pi) > 0.5
    filled = np.interp(ANGLES, angle[known], values[known], period=2 * np.pi) if known.any() else ANGLES * np.nan
    return Region(filled, measured, np.full(ANGLES.size, 2 * np.pi / ANGLES.size), ANGLES)


def _cells(centres: NDArray, side_mm: float) -> tuple[NDArray, NDArray]:
    edges = np.unique(np.clip([-np.inf, *cell_edges(centres), np.inf], -side_mm / 2, side_mm / 2))
    return np.diff(edges), (edges[1:] + edges[:-1]) / 2
