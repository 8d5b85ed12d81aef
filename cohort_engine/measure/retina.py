"""The one frame that every measure uses: motion removed, and turned to a right eye."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.geometry import Ellipse, fit_plane, polygon_area, polygon_centroid, polygon_radius
from cohort_engine.schema.layers import SURFACES


class Unmeasurable(Exception):
    """This scan cannot give this measure. The message is the reason."""


def to_right_eye(scan: xr.Dataset, magnification: float) -> NDArray:
    """What to multiply x and y by, to get true distances nasal and superior."""
    return magnification * np.array([1.0 if scan.attrs["eye"] == "OD" else -1.0, 1.0])


def surface_um(scan: xr.Dataset, name: str) -> NDArray:
    """A surface with axial motion removed. One that the segmentation lacks is unmeasured."""
    depth = scan[name].to_numpy() if name in scan else np.full(scan["ilm"].shape, np.nan)
    return depth - scan["axial_shift_um"].to_numpy().astype(float)[:, None]


def bmo_mm(scan: xr.Dataset, magnification: float) -> NDArray:
    points = np.array([scan[name].to_numpy() for name in ("bmo_x_mm", "bmo_y_mm", "bmo_z_um")], float)
    return points * np.append(to_right_eye(scan, magnification), 1e-3)[:, None]


@dataclass(frozen=True)
class Retina:
    """Surfaces on rising axes: `x_mm` towards nasal and `y_mm` towards superior."""

    x_mm: NDArray
    y_mm: NDArray
    surfaces_um: dict[str, NDArray]
    bmo_mm: NDArray  # (3, point): x, y and depth.

    @classmethod
    def of(cls, cube: xr.Dataset, magnification: float = 1.0) -> "Retina":
        nasal, superior = to_right_eye(cube, magnification)
        x, y = nasal * cube["x_mm"].to_numpy()[0].astype(float), superior * cube["y_mm"].to_numpy()[:, 0].astype(float)
        rising = np.ix_(np.argsort(y), np.argsort(x))
        surfaces = {name: surface_um(cube, name)[rising] for name in SURFACES}
        return cls(np.sort(x), np.sort(y), surfaces, bmo_mm(cube, magnification))

    @cached_property
    def centre_mm(self) -> NDArray:
        if not self.bmo_mm.size:
            raise Unmeasurable("no optic disc was found")
        return polygon_centroid(self.bmo_mm[:2])

    @property
    def bmo_area_mm2(self) -> float:
        return polygon_area(self.bmo_mm[:2] - self.centre_mm[:, None])

    @cached_property
    def bmo_ellipse(self) -> Ellipse:
        return Ellipse.fit(self.bmo_mm[:2] - self.centre_mm[:, None])

    @cached_property
    def bmo_plane(self) -> NDArray:
        """Its slopes towards nasal and superior, and its depth in mm at the centroid."""
        x, y = self.bmo_mm[:2] - self.centre_mm[:, None]
        return fit_plane(x, y, self.bmo_mm[2])

    def bmo_radius_mm(self, angle: NDArray) -> NDArray:
        return polygon_radius(self.bmo_mm[:2], self.centre_mm, angle)

    def around_centre(self, radius_mm: NDArray | float, angle: NDArray) -> tuple[NDArray, NDArray]:
        """Positions about the BMO's centroid, with angles from nasal towards superior."""
        return self.centre_mm[0] + radius_mm * np.cos(angle), self.centre_mm[1] + radius_mm * np.sin(angle)

    def map(self, values: NDArray) -> "Map":
        return Map(self, self.filled(values), np.isfinite(values))

    @cached_property
    def ilm(self) -> "Map":
        return self.map(self.surfaces_um["ilm"])

    def filled(self, values: NDArray) -> NDArray:
        """Gaps interpolated linearly from their rims; those open to the scan's edge take the nearest value."""
        gaps = np.isnan(values)
        if not gaps.any() or gaps.all():
            return values
        spacing = np.diff(self.y_mm).mean(), np.diff(self.x_mm).mean()
        nearest = values[tuple(ndimage.distance_transform_edt(gaps, spacing, False, True))]
        total, weight = np.zeros_like(values), np.zeros_like(values)
        for axis, positions in enumerate((self.y_mm, self.x_mm)):
            estimate, span = _across_gaps(np.moveaxis(values, axis, -1), positions)
            # Of the two directions, trust the one in which the gap is narrow.
            trust = np.moveaxis(np.where(np.isfinite(estimate), span**-2.0, 0), -1, axis)
            total, weight = total + trust * np.nan_to_num(np.moveaxis(estimate, -1, axis)), weight + trust
        return np.where(gaps, np.divide(total, weight, out=nearest, where=weight > 0), values)


@dataclass(frozen=True)
class Map:
    """Values on a retina's grid, with their gaps filled."""

    retina: Retina
    values: NDArray
    measured: NDArray[np.bool_]

    def at(self, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
        """The values at any positions, and whether each position was really measured."""
        index, inside = [], np.ones(x.shape, bool)
        for place, centres in ((y, self.retina.y_mm), (x, self.retina.x_mm)):
            first, *_, last = cell_edges(centres)
            inside &= (place >= first) & (place <= last)
            index.append(np.interp(place, centres, np.arange(centres.size)))
        values = ndimage.map_coordinates(self.values, index, order=1, mode="nearest")
        return values, inside & self.measured[tuple(np.rint(index).astype(int))]


def cell_edges(centres: NDArray) -> NDArray:
    """The bounds of the strip that each sample stands for."""
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def _across_gaps(rows: NDArray, positions: NDArray) -> tuple[NDArray, NDArray]:
    known, index = np.isfinite(rows), np.arange(rows.shape[1])
    before = np.maximum.accumulate(np.where(known, index, 0), axis=1)
    after = np.minimum.accumulate(np.where(known, index, index[-1])[:, ::-1], axis=1)[:, ::-1]
    span = np.maximum(positions[after] - positions[before], 1e-9)
    start, end = np.take_along_axis(rows, before, 1), np.take_along_axis(rows, after, 1)
    return start + (end - start) * (positions - positions[before]) / span, span
