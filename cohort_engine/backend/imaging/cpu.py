"""The CPU's body of each imaging primitive: it allocates what the Numba loops work in."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.imaging import loops


def to_ascans(image: NDArray) -> NDArray:
    ascans = np.empty((image.shape[0], image.shape[2], image.shape[1]), np.uint8)
    loops.transpose_bscans(np.ascontiguousarray(image), ascans)
    return ascans


def sample_band(
    ascans: NDArray, top: NDArray, step: np.float32, bins: tuple[int, int], outside: np.float32, band: NDArray
) -> None:
    running, edges = np.empty(ascans.shape[2] + 2, np.int32), np.empty(band.shape[2] + 1, np.float32)
    loops.sample_band(ascans, top, step, *bins, outside, running, edges, band)


def correlate(values: NDArray, taps: NDArray) -> NDArray:
    filtered = np.zeros(values.shape, np.float32)
    if values.shape[2] == 1:
        padded = np.empty(values.shape[1] + taps.size - 1, np.float32)
        loops.correlate_last(values[..., 0], taps, padded, filtered[..., 0])
    else:
        loops.correlate_middle(values, taps, filtered)
    return filtered


def bounded_variation(values: NDArray, strength: np.float32, iterations: int) -> NDArray:
    smooth = np.empty_like(values)
    flows = np.empty((2, values.shape[1] + 1, values.shape[2] + 1), np.float32)
    loops.bounded_variation(values, strength, iterations, flows, smooth)
    return smooth


def running(lines: NDArray, operation: int, upwards: bool) -> NDArray:
    out, way = np.empty_like(lines), -1 if upwards else 1
    loops.running(lines[:, ::way], operation, out[:, ::way])
    return out


def weighted_sum(lines: NDArray, weights: NDArray) -> NDArray:
    totals = np.empty(len(lines), np.float32)
    loops.weighted_sum(lines, weights, np.empty(8, np.float32), totals)
    return totals
