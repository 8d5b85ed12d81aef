"""The CPU's body of each sum: it lays one eye at a time out in blocks for the Numba loops."""

import math

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.pairs import cpu
from cohort_engine.backend.pairs.lanes import WIDTH


def hamiltonian(states: NDArray, n_controls: int, rates: tuple, halving: bool) -> NDArray:
    out = np.empty(states.shape, states.dtype)
    for eye, state in enumerate(states):
        blocks = _to_blocks(state)
        rate = _aligned_zeros(blocks.shape, blocks.dtype)
        cpu.hamiltonian(blocks, _whole_blocks(n_controls), rates, _fixed(halving), _scratch(blocks), rate)
        out[eye] = _from_blocks(rate, len(state))
    return out


def adjoint(states: NDArray, weights: NDArray, n_controls: int, rates: tuple, halving: bool) -> NDArray:
    out = np.empty(states.shape, states.dtype)
    for eye, state in enumerate(states):
        blocks = _to_blocks(state)
        gradient = _aligned_zeros(blocks.shape, blocks.dtype)
        cpu.adjoint(
            blocks,
            _to_blocks(weights[eye]),
            _whole_blocks(n_controls),
            rates,
            _fixed(halving),
            _scratch(blocks),
            gradient,
        )
        out[eye] = _from_blocks(gradient, len(state))
    out[:, n_controls:, 3:] = 0
    return out


def varifold(faces: NDArray, others: NDArray, reach2: float, kind: int, sharpness: float) -> NDArray:
    out = np.empty(faces.shape, faces.dtype)
    for eye, (own, padded) in enumerate(zip(faces, others, strict=True)):
        other = padded[: np.flatnonzero(padded[:, 7]).max(initial=0) + 1]
        blocks = _to_blocks(own)
        sums = _aligned_zeros(blocks.shape, blocks.dtype)
        cpu.varifold(blocks, _boxes(own), _to_blocks(other), _boxes(other), reach2, _fixed(kind), sharpness, sums)
        out[eye] = _from_blocks(sums, len(own))
    return out


def _scratch(blocks: NDArray) -> NDArray:
    return _aligned_zeros((len(blocks) * WIDTH,), blocks.dtype)


def _fixed(number: int) -> cpu.Fixed:
    return (None,) * number


def _whole_blocks(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> NDArray:
    """A vector that straddles two cache lines takes twice as long to store."""
    size = math.prod(shape)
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
