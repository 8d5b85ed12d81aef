"""A scan's A-scans on a device-free grey scale, from which bands are cut."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from cohort_engine.backend import imaging
from cohort_engine.device import to_device, to_host
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import UPSIDE_DOWN
from cohort_engine.segment.band import Band
from cohort_engine.segment.grid import Grid


@dataclass(frozen=True)
class Volume:
    """Brightness is scaled so that the noise floor is 0 and a typical A-scan's brightest layer is 1."""

    ascans: NDArray[np.uint8]  # On this process's device.
    grid: Grid
    row_um: float
    blank: NDArray[np.bool_]  # Padding and dropped A-scans.
    floor: float
    bright: float
    noise: float  # Of the background, on that scale, in 60 x 16 µm patches of a B-scan.
    inversion: float  # The sharpest fall into darkness over the sharpest rise out of it; small if upright.
    settings: SegmentSettings

    @classmethod
    def of(cls, scan: xr.Dataset, settings: SegmentSettings) -> "Volume":
        image = to_device(scan["image"].data)
        grid, row_um = Grid.of(image.shape, scan.attrs), scan.attrs["spacing_z_um"]
        blank = to_host(image.max(axis=1) == image.min(axis=1))
        ascans = imaging.to_ascans(image)
        if blank.any() and not blank.all():
            # Borrowing the neighbours keeps padding from dragging the surfaces beside it.
            by_row = Grid(grid.native_shape, (np.inf, 1.0))
            source = by_row.fill(np.arange(blank.size).reshape(blank.shape), ~blank)
            ascans[blank] = ascans.reshape(blank.size, -1)[source[blank]]

        some = ascans[:: max(len(ascans) // 24, 1)]
        step = 16 / row_um
        n_samples, bins = max(int(image.shape[1] / step), 2), (1, grid.binned(60).bins[1])
        top = np.zeros(some.shape[:2])
        patches = to_host(imaging.sample_band(some, top, step=step, n_samples=n_samples, bins=bins, outside=0))
        floor = float(np.median(np.percentile(patches, 15, axis=-1)))
        bright = max(float(np.percentile(patches.max(axis=-1), 60)), floor + 1)
        darker = patches[..., 1:] + patches[..., :-1] <= 2 * np.median(patches)
        noise = 1.05 * np.median(np.abs(np.diff(patches))[darker]) / (bright - floor) if darker.any() else 0
        inversion = _inversion((patches - floor) / (bright - floor))
        return cls(ascans, grid, row_um, blank, floor, bright, float(noise), inversion, settings)

    @property
    def has_signal(self) -> bool:
        """In pure noise the brightest patch stands only three or four deviations above the floor."""
        return self.bright - self.floor >= 8 and self.noise < 0.17

    @property
    def is_upright(self) -> bool:
        return self.inversion < UPSIDE_DOWN

    @property
    def depth_um(self) -> float:
        return self.ascans.shape[2] * self.row_um

    def band(self, guide_um: ArrayLike, span_um: tuple[float, float], *, step_um: float, pitch_um: float) -> Band:
        """The image flattened on a guide surface, from `span_um[0]` to `span_um[1]` below it."""
        grid = self.grid.binned(pitch_um)
        guide = np.broadcast_to(np.asarray(guide_um, np.float32), grid.native_shape)
        offsets = np.arange(span_um[0], span_um[1] + step_um / 2, step_um, dtype=np.float32)
        top, step = (guide + (span_um[0] - step_um / 2)) / self.row_um, step_um / self.row_um
        values = imaging.sample_band(
            self.ascans, top, step=step, n_samples=offsets.size, bins=grid.bins, outside=self.floor
        )
        values -= self.floor
        values /= self.bright - self.floor
        return Band(values, grid, guide, offsets, step_um, self.settings)


def working_bytes(scan: xr.Dataset) -> int:
    """A bound on the device memory that a scan's A-scans and bands hold at any one time."""
    n_bscans, n_rows, n_ascans = scan["image"].shape
    grid, depth_um = Grid.of(scan["image"].shape, scan.attrs), n_rows * scan.attrs["spacing_z_um"]
    # A band is cut from every A-scan, and then binned; the many arrays that are derived from it are binned too.
    n_columns = n_bscans * n_ascans / math.prod(grid.binned(60 if grid.is_cube else 24).bins)
    return int(n_bscans * n_ascans * (3 * n_rows + depth_um) + n_columns * 5 * max(depth_um, 2000))


def _inversion(patches: NDArray) -> float:
    """Tissue begins abruptly at the ILM and fades slowly into the sclera. `patches` are 16 µm deep."""
    patches = np.maximum(patches, 0)
    near, far = np.r_[np.zeros(12), np.full(3, 1 / 3), np.zeros(8)], np.r_[np.full(11, 1 / 11), np.zeros(12)]
    steps = []
    for way in (1, -1):
        tissue, dark = imaging.correlate(patches, near[::way], 2), imaging.correlate(patches, far[::way], 2)
        steps.append(float(np.median(((tissue - dark) / (dark + 0.15)).max(axis=-1))))
    return steps[1] / max(steps[0], 1e-3)
