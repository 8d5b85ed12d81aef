"""Sums over all pairs of points, in the float32 or float64 of their arguments.

A state is `(point, 6)`: positions, then momenta. Points from `n_controls` on must have no momentum.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.pairs import cpu
from cohort_engine.backend.pairs.formulae import LOG2_E, NORMAL_KERNELS
from cohort_engine.backend.pairs.lanes import WIDTH

__all__ = ["LOG2_E", "NORMAL_KERNELS", "WIDTH", "hamiltonian", "hamiltonian_adjoint", "varifold_sums"]

# Pairs whose kernel is below 2**-this are lost in the rounding of their sum.
_NEGLIGIBLE_EXPONENT = {np.dtype(np.float32): 20.0, np.dtype(np.float64): 55.0}


def hamiltonian(state: NDArray, scales: Sequence[float], n_controls: int) -> NDArray:
    """The rate of change of the state, under a sum of Gaussians `exp(-d² / scale²)`."""
    blocks = _to_blocks(state)
    rate = _aligned_zeros(blocks.shape, blocks.dtype)
    cpu.hamiltonian(blocks, _whole_blocks(n_controls), *_rates(tuple(scales), state.dtype), rate)
    return _from_blocks(rate, len(state))


def hamiltonian_adjoint(state: NDArray, weights: NDArray, scales: Sequence[float], n_controls: int) -> NDArray:
    """The gradient of `sum(weights * hamiltonian(state))`, in all positions and the controls' momenta."""
    blocks = _to_blocks(state)
    gradient = _aligned_zeros(blocks.shape, blocks.dtype)
    rates = _rates(tuple(scales), state.dtype)
    cpu.adjoint(blocks, _to_blocks(weights.astype(state.dtype)), _whole_blocks(n_controls), *rates, gradient)
    flat = _from_blocks(gradient, len(state))
    flat[n_controls:, 3:] = 0
    return flat


def varifold_sums(faces: NDArray, others: NDArray, normal_kernel: str, sigma_normal: float) -> NDArray:
    """`cpu.varifold` on `(face, 8)` arrays. It is quickest when nearby faces are listed together."""
    blocks, other_blocks = _to_blocks(faces), _to_blocks(others.astype(faces.dtype, copy=False))
    sums = _aligned_zeros(blocks.shape, blocks.dtype)
    kernel = NORMAL_KERNELS.index(normal_kernel), 2 / sigma_normal**2
    cpu.varifold(blocks, _boxes(faces), other_blocks, _boxes(others), _NEGLIGIBLE_EXPONENT[faces.dtype], *kernel, sums)
    return _from_blocks(sums, len(faces))


@lru_cache(maxsize=64)
def _rates(scales: tuple[float, ...], dtype: np.dtype) -> tuple[tuple, bool]:
    widest_first = sorted(scales, reverse=True)
    rates = tuple(tuple(map(dtype.type, (-LOG2_E / s**2, 2 / s**2, 4 / s**4))) for s in widest_first)
    # Each halving multiplies the first Gaussian's rounding error by four.
    return rates, len(scales) <= 4 and all(wide == 2 * narrow for wide, narrow in pairwise(widest_first))


def _whole_blocks(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> NDArray:
    """A vector that straddles two cache lines takes twice as long to store."""
    size = int(np.prod(shape))
    spare = np.zeros(size + WIDTH, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size].reshape(shape)


def _to_blocks(points: NDArray) -> NDArray:
    padded = np.zeros((_whole_blocks(len(points)), points.shape[1]), points.dtype)
    padded[: len(points)] = points
    blocks = _aligned_zeros((len(padded) // WIDTH, points.shape[1], WIDTH), points.dtype)
    blocks[:] = padded.reshape(-1, WIDTH, points.shape[1]).swapaxes(1, 2)
    return blocks


def _from_blocks(blocks: NDArray, count: int) -> NDArray:
    return blocks.swapaxes(1, 2).reshape(-1, blocks.shape[1])[:count]


def _boxes(faces: NDArray) -> NDArray[np.float32]:
    starts = np.arange(0, len(faces), WIDTH)
    corners = [extreme.reduceat(faces[:, :3], starts) for extreme in (np.minimum, np.maximum)]
    return np.stack(corners, axis=1).astype(np.float32)
