"""Scans an eye as a Cirrus would: off centre, tilted, and moving."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cohort_engine.schema.layers import SURFACES
from cohort_engine.simulate.anatomy import Eye
from cohort_engine.simulate.render import render

WINDOW_UM = 2000.0
RASTER_LENGTH_MM = 9.0
RASTER_PITCH_MM = 0.25


@dataclass(frozen=True)
class Acquisition:
    """The circumstances of one scan. Directions are the eye's own: nasal, then superior."""

    side: str = "OD"
    centre_mm: tuple[float, float] = (0.0, 0.0)
    tilt_um_per_mm: tuple[float, float] = (0.0, 0.0)
    motion_um: float = 0.0
    signal: float = 0.0  # Grey levels gained or lost throughout.
    seed: int = 0

    @classmethod
    def draw(cls, seed: int | list[int], side: str = "OD") -> "Acquisition":
        rng = np.random.default_rng(seed)
        return cls(
            side=side,
            centre_mm=tuple(rng.normal(0, 0.12, 2).tolist()),
            tilt_um_per_mm=tuple(rng.normal(0, (35, 20)).tolist()),
            motion_um=rng.uniform(8, 35),
            signal=rng.uniform(-28, 4),
            seed=int(rng.integers(2**31)),
        )


class SimulatedScan(NamedTuple):
    image: NDArray[np.uint8]
    spacing_um: tuple[float, float, float]  # Between A-scans, B-scans and rows.
    truth: dict[str, NDArray]  # Surfaces, motion and the BMO, named and framed as the product's own.


def scan_cube(eye: Eye, acquisition: Acquisition, shape: tuple[int, int, int] = (200, 1024, 200)) -> SimulatedScan:
    """A 6 x 6 x 2 mm cube of `shape` = (B-scans, rows, A-scans)."""
    return _scan(eye, acquisition, shape, (6 / shape[2], 6 / shape[0]), speckle=23, drift_bscans=shape[0] / 25)


def scan_raster(eye: Eye, acquisition: Acquisition, shape: tuple[int, int, int] = (5, 1024, 1024)) -> SimulatedScan:
    """Horizontal lines, each the average of four sweeps."""
    return _scan(eye, acquisition, shape, (RASTER_LENGTH_MM / shape[2], RASTER_PITCH_MM), speckle=12, drift_bscans=0.1)


def _scan(
    eye: Eye,
    acquisition: Acquisition,
    shape: tuple[int, int, int],
    pitch_mm: tuple[float, float],
    *,
    speckle: float,
    drift_bscans: float,
) -> SimulatedScan:
    n_bscans, n_rows, n_ascans = shape
    rng = np.random.default_rng([acquisition.seed, n_bscans])
    nasal_sign = 1 if acquisition.side == "OD" else -1
    right, up = np.meshgrid(
        (np.arange(n_ascans) - (n_ascans - 1) / 2) * pitch_mm[0],
        ((n_bscans - 1) / 2 - np.arange(n_bscans)) * pitch_mm[1],
    )
    x, y = nasal_sign * right + acquisition.centre_mm[0], up + acquisition.centre_mm[1]
    layers = eye.layers(x, y)

    drift = ndimage.gaussian_filter1d(rng.normal(size=n_bscans), drift_bscans) * np.sqrt(max(3.5 * drift_bscans, 1))
    motion = acquisition.motion_um * (drift + 0.12 * rng.normal(size=n_bscans))
    offset = acquisition.tilt_um_per_mm[0] * x + acquisition.tilt_um_per_mm[1] * y + motion[:, None]
    # The operator keeps the retina in the window, a little above its middle.
    highest, lowest = (layers.ilm + offset).min(), (layers.rpe_bottom + offset).max() + 120
    offset += 0.4 * (WINDOW_UM - (lowest - highest)) - highest

    row_um = WINDOW_UM / n_rows
    look = {"signal": acquisition.signal, "speckle": speckle}
    image = render(layers, x, y, offset, n_rows=n_rows, row_um=row_um, texture_seed=eye.texture_seed, rng=rng, **look)
    truth = {name: (getattr(layers, name) + offset).astype(np.float32) for name in SURFACES}
    for name in ("rnfl_bottom", "rpe_top", "choroid_bottom"):
        truth[name][layers.outside_mm < 0] = np.nan
    angle = np.radians(np.arange(0, 360, 2))
    radius = eye.bmo_radius_mm(angle)
    truth["bmo_x_mm"] = nasal_sign * (radius * np.cos(angle) - acquisition.centre_mm[0])
    truth["bmo_y_mm"] = radius * np.sin(angle) - acquisition.centre_mm[1]
    truth["axial_shift_um"] = motion
    return SimulatedScan(image, (1000 * pitch_mm[0], 1000 * pitch_mm[1], row_um), truth)
