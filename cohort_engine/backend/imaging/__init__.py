"""Resampling and filtering of A-scans. Depth is the last axis throughout."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.imaging import cpu


def to_ascans(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`(bscan, depth, ascan)` as `(bscan, ascan, depth)`."""
    ascans = np.empty((image.shape[0], image.shape[2], image.shape[1]), np.uint8)
    cpu.transpose_bscans(np.ascontiguousarray(image), ascans)
    return ascans


def sample_band(
    ascans: NDArray[np.uint8], top: NDArray, *, step: float, n_samples: int, bins: tuple[int, int], outside: float
) -> NDArray[np.float32]:
    """Mean grey levels in `n_samples` slabs, each `step` rows thick, from row `top` of every A-scan down.

    Blocks of `bins` A-scans are then averaged, so a band that follows a layer is not blurred by its slope.
    Rows beyond the window count as `outside`.
    """
    grid = (-(-size // width) for size, width in zip(top.shape, bins, strict=True))
    band = np.zeros((*grid, n_samples), np.float32)
    running, edges = np.empty(ascans.shape[2] + 2, np.int32), np.empty(n_samples + 1, np.float32)
    top = np.ascontiguousarray(top, np.float32)
    if not np.isfinite(top).all():
        raise ValueError("A band needs a finite depth at every A-scan.")
    cpu.sample_band(ascans, top, np.float32(step), *bins, np.float32(outside), running, edges, band)
    return band


def correlate(values: NDArray, taps: NDArray, axis: int) -> NDArray[np.float32]:
    """Filter along one axis with an odd number of taps, repeating the ends."""
    values = np.ascontiguousarray(values, np.float32)
    folded = values.reshape(int(np.prod(values.shape[:axis])), values.shape[axis], -1)
    filtered, taps = np.zeros(folded.shape, np.float32), np.asarray(taps, np.float32)
    if folded.shape[2] == 1:
        padded = np.empty(folded.shape[1] + taps.size - 1, np.float32)
        cpu.correlate_last(folded[..., 0], taps, padded, filtered[..., 0])
    else:
        cpu.correlate_middle(folded, taps, filtered)
    return filtered.reshape(values.shape)


def bounded_variation(values: NDArray, strength: float, *, iterations: int = 12) -> NDArray[np.float32]:
    """Rudin-Osher-Fatemi denoising of each B-scan: least `|u - values|² / 2 + strength * |grad u|`.

    The gradient's two parts are charged separately. It is solved by projected gradient steps on the dual.
    """
    values = np.ascontiguousarray(values, np.float32)
    smooth = np.empty_like(values)
    flows = np.empty((2, values.shape[1] + 1, values.shape[2] + 1), np.float32)
    cpu.bounded_variation(values, np.float32(strength), iterations, flows, smooth)
    return smooth
