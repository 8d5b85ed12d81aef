"""The lateral layout of a scan's A-scans, and of coarser copies of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.backend import imaging
from cohort_engine.device import to_host, xp

FAR_UM = 1e6  # The distance to something that is not in the scan, or not in this line.


@dataclass(frozen=True)
class Grid:
    """Only a cube's B-scans inform each other. Otherwise `spacing_um[0]` is infinite."""

    native_shape: tuple[int, int]
    spacing_um: tuple[float, float]
    closed: bool = False
    bins: tuple[int, int] = (1, 1)

    @classmethod
    def of(cls, shape: tuple[int, ...], attrs: dict[Any, Any]) -> "Grid":
        between = attrs["spacing_y_um"] if attrs["pattern"] == "cube" else np.inf
        return cls((shape[0], shape[-1]), (between, attrs["spacing_x_um"]), attrs["pattern"] == "circle")

    @property
    def is_cube(self) -> bool:
        return bool(np.isfinite(self.spacing_um[0]))

    @property
    def axes(self) -> tuple[int, ...]:
        return (0, 1) if self.is_cube else (1,)

    @property
    def pitch_um(self) -> tuple[float, float]:
        return self.spacing_um[0] * self.bins[0], self.spacing_um[1] * self.bins[1]

    def binned(self, pitch_um: float) -> "Grid":
        across, along = (max(round(pitch_um / spacing), 1) for spacing in self.spacing_um)
        return Grid(self.native_shape, self.spacing_um, self.closed, (across, along))

    def reduce(self, native: NDArray) -> NDArray[np.float32]:
        """The mean of a native map in each bin."""
        for axis, width in enumerate(self.bins):
            starts = np.arange(0, native.shape[axis], width)
            counts = np.diff(starts, append=native.shape[axis])
            if width > 1:
                sums = np.add.reduceat(native, starts, axis, np.float32)
                native = sums / counts.astype(np.float32).reshape(-1, *[1] * (native.ndim - 1 - axis))
        return native.astype(np.float32)

    def expand(self, binned: NDArray) -> NDArray[np.float32]:
        """A binned map at every A-scan, interpolated linearly, on the host."""
        binned = to_host(binned)
        for axis, (size, width) in enumerate(zip(self.native_shape, self.bins, strict=True)):
            if width > 1:
                starts = np.arange(0, size, width)
                centres = (starts + np.minimum(starts + width, size) - 1) / 2
                before = np.clip(np.searchsorted(centres, np.arange(size)) - 1, 0, max(len(centres) - 2, 0))
                after = np.minimum(before + 1, len(centres) - 1)
                share = (np.arange(size) - centres[before]) / np.maximum(centres[after] - centres[before], 1)
                near, far = binned.take(before, axis), binned.take(after, axis)
                binned = near + np.expand_dims(share, 1 - axis) * (far - near)
        return binned.astype(np.float32)

    def blur(self, values: NDArray, sigma_um: float) -> NDArray[np.float32]:
        """Gaussian smoothing along the lateral axes, which come first."""
        for axis in self.axes:
            if (sigma := sigma_um / self.pitch_um[axis]) > 0.3:
                values = imaging.correlate(values, gaussian_taps(sigma), axis)
        return xp(values).asarray(values, np.float32)

    def distance_um(self, mask: NDArray[np.bool_]) -> NDArray[np.float32]:
        """How far each column is from the mask; very far if nothing near it is masked."""
        if not mask.any():
            return np.full(mask.shape, FAR_UM, np.float32)
        return ndimage.distance_transform_edt(~mask, np.minimum(self.pitch_um, FAR_UM)).astype(np.float32)

    def closing(self, mask: NDArray[np.bool_], radius_um: float) -> NDArray[np.bool_]:
        """The mask with its gaps narrower than twice the radius filled."""
        return mask | (self.distance_um(self.distance_um(mask) > radius_um) > radius_um)

    def pieces(self, mask: NDArray[np.bool_]) -> NDArray:
        """A label from 1 for each connected part of the mask, and 0 elsewhere."""
        neighbours = np.ones((3, 3), bool)
        neighbours[[0, 2]] = self.is_cube
        return ndimage.label(mask, neighbours)[0]

    def border(self) -> NDArray[np.bool_]:
        """The outermost A-scans."""
        border = np.ones(self.native_shape, bool)
        border[slice(1, -1) if self.is_cube else slice(None), 1:-1] = False
        return border

    def fill(self, values: NDArray, known: NDArray[np.bool_]) -> NDArray:
        """Copy the nearest known column into each other one."""
        if known.all() or not known.any():
            return values
        nearest = ndimage.distance_transform_edt(~known, np.minimum(self.pitch_um, FAR_UM), False, True)
        return values[tuple(nearest)]


def gaussian_taps(sigma: float) -> NDArray[np.float64]:
    reach = max(round(2.5 * sigma), 1)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return taps / taps.sum()
