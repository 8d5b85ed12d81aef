"""The one frame that every measure uses: motion removed, and turned to a right eye."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import interpolate, ndimage

from cohort_engine.schema.geometry import polygon_area, polygon_centroid
from cohort_engine.schema.layers import SURFACES


class Unmeasurable(Exception):
    """This scan cannot give this measure. The message is the reason."""


@dataclass(frozen=True)
class Retina:
    """A cube's surfaces on rising axes: `x_mm` towards nasal and `y_mm` towards superior."""

    x_mm: NDArray
    y_mm: NDArray
    surfaces_um: dict[str, NDArray]
    bmo_mm: NDArray  # (3, point): x, y and depth.

    @classmethod
    def of(cls, scan: xr.Dataset) -> "Retina":
        nasal = 1 if scan.attrs["eye"] == "OD" else -1
        x, y = nasal * scan["x_mm"].to_numpy()[0].astype(float), scan["y_mm"].to_numpy()[:, 0].astype(float)
        rising = np.ix_(np.argsort(y), np.argsort(x))
        shift = scan["axial_shift_um"].to_numpy().astype(float)[:, None]
        surfaces = {name: (scan[name].to_numpy() - shift)[rising] for name in SURFACES}
        bmo = np.array([scan[name].to_numpy() for name in ("bmo_x_mm", "bmo_y_mm", "bmo_z_um")], float)
        return cls(np.sort(x), np.sort(y), surfaces, bmo * [[nasal], [1], [1e-3]])

    @cached_property
    def centre_mm(self) -> NDArray:
        if not self.bmo_mm.size:
            raise Unmeasurable("no optic disc was found")
        return polygon_centroid(self.bmo_mm[:2])

    @property
    def bmo_area_mm2(self) -> float:
        return polygon_area(self.bmo_mm[:2] - self.centre_mm[:, None])

    def thickness_um(self, top: str, bottom: str) -> NDArray:
        return np.maximum(self.surfaces_um[bottom] - self.surfaces_um[top], 0)

    def around_centre(self, radius_mm: NDArray | float, angle: NDArray) -> tuple[NDArray, NDArray]:
        """Positions about the BMO's centroid, with angles from nasal towards superior."""
        return self.centre_mm[0] + radius_mm * np.cos(angle), self.centre_mm[1] + radius_mm * np.sin(angle)

    def sample(self, values: NDArray, x: NDArray, y: NDArray) -> tuple[NDArray, NDArray[np.bool_]]:
        """A map at any positions, with gaps filled, and whether each position was really measured."""
        (left, *_, right), (low, *_, high) = cell_edges(self.x_mm), cell_edges(self.y_mm)
        inside = (x >= left) & (x <= right) & (y >= low) & (y <= high)
        maps = np.stack([self.filled(values), np.isfinite(values)], axis=-1)
        places = np.clip(y, *self.y_mm[[0, -1]]), np.clip(x, *self.x_mm[[0, -1]])
        sampled = interpolate.RegularGridInterpolator((self.y_mm, self.x_mm), maps)(places)
        return sampled[..., 0], inside & (sampled[..., 1] > 0.5)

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
