"""Thin-plate smoothing of a depth map, which also carries it across gaps."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from cohort_engine.segment.grid import Grid

_TENSION_UM = 1200.0  # Over gaps much wider than this, the plate runs straight instead of swinging.


def thin_plate(grid: Grid, depth_um: NDArray, weight: NDArray, *, scale_um: float) -> NDArray[np.float32]:
    """Keep the detail coarser than `scale_um` where `weight` is 1, and interpolate where it is 0."""
    knots = grid.binned(max(scale_um, 150) if grid.is_cube else scale_um / 2)
    weight = np.maximum(weight, 1e-7, dtype=np.float32)
    trend = _plane(grid, depth_um, weight)
    knot_weight, knot_sum = knots.reduce(weight), knots.reduce(weight * (depth_um - trend))
    stiffness = scale_um**4 * _stiffness_bands(knot_weight.shape, knots.pitch_um)
    stiffness[0] += knot_weight.ravel()
    fitted = linalg.solveh_banded(stiffness, knot_sum.ravel().astype(np.float64), lower=True)
    return trend + knots.expand(np.round(fitted, 3).reshape(knot_weight.shape))


def _plane(grid: Grid, depth_um: NDArray, weight: NDArray) -> NDArray[np.float32]:
    """Tilt is taken out first, since tension would flatten it."""
    over = None if grid.is_cube else 1

    def mean(values: NDArray) -> NDArray:
        return (weight * values).sum(over, np.float64, keepdims=True) / weight.sum(over, np.float64, keepdims=True)

    plane = mean(depth_um) + np.zeros_like(depth_um)
    for axis in grid.axes:
        position = np.indices(depth_um.shape)[axis]
        centred = position - mean(position)
        plane += centred * mean(centred * (depth_um - plane)) / (mean(centred**2) + 1e-9)
    return plane.astype(np.float32)


@lru_cache(maxsize=16)
def _stiffness_bands(shape: tuple[int, int], pitch_um: tuple[float, float]) -> NDArray[np.float64]:
    """The lower diagonals of the plate's energy. An infinite pitch leaves B-scans independent."""

    def derivative(orders: tuple[int, int]) -> sparse.csr_array:
        across, along = (
            sparse.csr_array(np.diff(np.eye(size), order, axis=0) / pitch**order)
            for size, pitch, order in zip(shape, pitch_um, orders, strict=True)
        )
        return sparse.kron(across, along, format="csr")

    terms = {(2, 0): 1, (1, 1): 2, (0, 2): 1, (1, 0): _TENSION_UM**-2, (0, 1): _TENSION_UM**-2}
    energy = sum(factor * derivative(orders).T @ derivative(orders) for orders, factor in terms.items())
    size = shape[0] * shape[1]
    bands = np.zeros((min(2 * shape[1] + 1 if np.isfinite(pitch_um[0]) else 3, size), size))
    for offset, diagonal in enumerate(bands):
        diagonal[: size - offset] = sparse.csr_array(energy).diagonal(-offset)
    return bands
