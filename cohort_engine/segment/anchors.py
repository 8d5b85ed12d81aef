"""A reviewer's points: checked, and laid on the scan's grid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.schema.errors import ScanError, suggest
from cohort_engine.schema.layers import ANCHORED, MOST_ANCHORS, Points
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment.grid import FAR_UM, Grid

_GIVEN_BMO = ("given_bmo_bscan", "given_bmo_ascan", "given_bmo_row")
_SUPERSEDED_UM = 500.0


def checked(scan: xr.Dataset, anchors: Mapping[str, Points] | None) -> dict[str, NDArray]:
    """`(3, point)` B-scans, A-scans and rows, for each name that has any."""
    arrays = {}
    for name, points in (anchors or {}).items():
        if name not in ANCHORED:
            raise ScanError(f"Points cannot be placed on {name!r}. {suggest(name, ANCHORED)}")
        if len(points) > MOST_ANCHORS:
            raise ScanError(f"{name} has {len(points)} points. Give at most {MOST_ANCHORS}, or supply `surfaces`.")
        if len(points):
            arrays[name] = _within_image(scan, name, points)
    if "bmo" in arrays and scan.attrs["pattern"] == "circle":
        raise ScanError("A circle does not cross the disc, so it has no BMO. Remove its BMO points.")
    return arrays


def _within_image(scan: xr.Dataset, name: str, points: Points) -> NDArray:
    try:
        array = np.array(points, float).reshape(len(points), 3)
    except (TypeError, ValueError):
        raise ScanError(f"Each point of {name} must be three numbers: B-scan, A-scan and row.") from None
    sizes = np.array([scan.sizes[axis] for axis in ("bscan", "ascan", "depth")])
    for point in array[~((array >= -0.5) & (array <= sizes - 0.5)).all(axis=1)]:
        raise ScanError(
            "The {} point at B-scan {:g}, A-scan {:g}, row {:g} is outside the image. ".format(name, *point)
            + "Count from 0, within {} B-scans, {} A-scans and {} rows.".format(*sizes)
        )
    array[:, :2] = np.clip(array[:, :2], 0, sizes[:2] - 1)
    return array.T


def given_bmo(scan: xr.Dataset) -> NDArray:
    """`(3, point)`: the B-scans, A-scans and rows of the BMO points that a scan carries."""
    return np.array([scan[name] for name in _GIVEN_BMO], float) if _GIVEN_BMO[0] in scan else np.empty((3, 0))


def with_bmo_points(scan: xr.Dataset, points: Points | None) -> xr.Dataset:
    """The scan with a reviewer's BMO points. Each supersedes the nearest of the manifest's."""
    placed = checked(scan, {"bmo": () if points is None else points}).get("bmo")
    if placed is None:
        return scan
    grid, kept = Grid.of(scan["image"].shape, scan.attrs), given_bmo(scan)
    for point in placed.T:
        distance = _distance_um(grid, *(kept[:2] - point[:2, None]))
        if distance.size and distance.min() < (_SUPERSEDED_UM if grid.is_cube else FAR_UM / 2):
            kept = np.delete(kept, distance.argmin(), axis=1)
    merged = make_dataset(dict(zip(_GIVEN_BMO, np.hstack([kept, placed]), strict=True)))
    return scan.drop_vars(_GIVEN_BMO, errors="ignore").assign(merged.data_vars).assign_attrs(bmo_reviewed=True)


@dataclass(frozen=True)
class Pins:
    """Where one surface must pass: at most one depth in an A-scan."""

    grid: Grid
    at: tuple[NDArray, NDArray]  # B-scans and A-scans, which index a map.
    depth_um: NDArray

    @classmethod
    def of(cls, name: str, points: NDArray, grid: Grid, row_um: float) -> "Pins":
        columns, first, same = np.unique(np.rint(points[:2]).astype(int), True, True, axis=1)
        rows = points[2, first]
        for bscan, ascan, _ in points.T[np.abs(points[2] - rows[same.ravel()]) > 1]:
            raise ScanError(f"{name} has two depths at B-scan {bscan:.0f}, A-scan {ascan:.0f}. Remove one of them.")
        return cls(grid, (columns[0], columns[1]), (rows + 0.5) * row_um)

    def mirrored(self) -> "Pins":
        return Pins(self.grid, (self.at[0], self.grid.native_shape[1] - 1 - self.at[1]), self.depth_um)

    def distance_um(self) -> NDArray[np.float32]:
        """From each A-scan to the nearest pin."""
        nearest = np.full(self.grid.native_shape, FAR_UM, np.float32)
        for pin in range(self.depth_um.size):
            np.minimum(nearest, self._from_um(pin, self.grid), out=nearest)
        return nearest

    def spread(self, values: NDArray, grid: Grid, fade_um: float | None = None) -> NDArray[np.float32]:
        """A map `(bscan, ascan, ...)` on `grid` that has each pin's value there, and never overshoots between them.

        With `fade_um` it falls to 0 within about twice that distance of the pins.
        """
        total, weights = np.zeros(1, np.float32), np.full(1, fade_um**-2 if fade_um else 1e-20, np.float32)
        for pin, value in enumerate(values.astype(np.float32)):
            distance = self._from_um(pin, grid) + np.float32(0.01)
            weight = distance**-3 if fade_um is None else (np.maximum(1 - distance / (3 * fade_um), 0) / distance) ** 2
            weight = weight.reshape(*weight.shape, *[1] * value.ndim)
            total, weights = total + weight * value, weights + weight
        return np.asarray(total / weights, np.float32)

    def meet(self, surface_um: NDArray, fade_um: float) -> NDArray:
        """The surface, eased so that it passes through the pins."""
        return surface_um + self.spread(self.depth_um - surface_um[self.at], self.grid, fade_um)

    def _from_um(self, pin: int, grid: Grid) -> NDArray[np.float32]:
        across, along = (
            np.arange(0, size, width) + (width - 1) / 2 - at[pin]
            for size, width, at in zip(grid.native_shape, grid.bins, self.at, strict=True)
        )
        return _distance_um(grid, across[:, None], along)


def _distance_um(grid: Grid, across: NDArray, along: NDArray) -> NDArray[np.float32]:
    """Of offsets in B-scans and A-scans."""
    if grid.closed:
        along = np.minimum(np.abs(along), grid.native_shape[1] - np.abs(along))
    steps = np.minimum(grid.spacing_um, FAR_UM)
    return np.sqrt((across * steps[0]).astype(np.float32) ** 2 + (along * steps[1]).astype(np.float32) ** 2)
