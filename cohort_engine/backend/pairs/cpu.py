"""Numba loops over pairs. Arrays are `(block, field, lane)`: sixteen points side by side in each field."""

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.pairs.formulae import (
    Vector,
    adjoint_terms,
    dot,
    gaussian_sums,
    hamiltonian_terms,
    minus,
    plus_scaled,
    scaled,
    varifold_pair,
    widest_gaussian,
)
from cohort_engine.backend.pairs.lanes import WIDTH, broadcast, load, store, total
from cohort_engine.jit import helper, kernel

# A number given as a tuple's length is known when a kernel is compiled, so no loop has to branch on it.
Fixed = tuple[None, ...]
_TILE_BLOCKS = 40  # Small enough to stay in the first-level cache while every earlier point visits it.


@helper
def _start(blocks: NDArray, block: int, field: int) -> int:
    return (block * blocks.shape[1] + field) * WIDTH


@helper
def _vectors(blocks: NDArray, block: int, field: int) -> Vector:
    start = _start(blocks, block, field)
    return load(blocks, start), load(blocks, start + WIDTH), load(blocks, start + 2 * WIDTH)


@helper
def _store_vectors(blocks: NDArray, block: int, field: int, vectors: Vector) -> None:
    start = _start(blocks, block, field)
    store(blocks, start, vectors[0])
    store(blocks, start + WIDTH, vectors[1])
    store(blocks, start + 2 * WIDTH, vectors[2])


@helper
def _one(blocks: NDArray, point: int, field: int) -> object:
    return broadcast(blocks[np.uint64(point) >> np.uint64(4), field, np.uint64(point) & np.uint64(WIDTH - 1)])


@helper
def _one_vector(blocks: NDArray, point: int, field: int) -> Vector:
    return _one(blocks, point, field), _one(blocks, point, field + 1), _one(blocks, point, field + 2)


@helper
def _add_totals(blocks: NDArray, point: int, field: int, vectors: Vector) -> None:
    for axis in range(3):
        blocks[point // WIDTH, field + axis, point % WIDTH] += total(vectors[axis])


@helper
def _zeros(like: NDArray) -> Vector:
    zero = broadcast(like.dtype.type(0))
    return zero, zero, zero


@helper
def _take_widest(state: NDArray, first: int, end: int, x: Vector, rates: tuple, scratch: NDArray) -> None:
    """The widest Gaussians get a loop of their own: a whole pair is too long a chain to overlap with the next."""
    for block in range(first, end):
        apart = minus(x, _vectors(state, block, 0))
        store(scratch, block * WIDTH, widest_gaussian(apart, rates))


@kernel
def hamiltonian(state: NDArray, n_controls: int, rates: tuple, halves: Fixed, scratch: NDArray, out: NDArray) -> None:
    """From fields (x, p) to (dx/dt, dp/dt). Each pair with a control point in it is visited once."""
    halving = len(halves) > 0
    for tile in range(0, len(state), _TILE_BLOCKS):
        end = min(tile + _TILE_BLOCKS, len(state))
        carried = min(max(tile, n_controls // WIDTH), end)  # The first block with no momentum.
        for point in range(min(n_controls, end * WIDTH)):
            x, p, first = _one_vector(state, point, 0), _one_vector(state, point, 3), max(tile, point // WIDTH)
            _take_widest(state, first, end, x, rates, scratch)
            velocity = force = _zeros(state)
            for block in range(first, carried):
                apart, other_p = minus(x, _vectors(state, block, 0)), _vectors(state, block, 3)
                sums = gaussian_sums(apart, load(scratch, block * WIDTH), rates, halving)
                value, push = hamiltonian_terms(p, other_p, sums)
                velocity, force = plus_scaled(velocity, value, other_p), plus_scaled(force, push, apart)
                # Within a point's own block, both orders of each pair come round.
                if block != point // WIDTH:
                    _store_vectors(out, block, 0, plus_scaled(_vectors(out, block, 0), value, p))
                    _store_vectors(out, block, 3, minus(_vectors(out, block, 3), scaled(push, apart)))
            for block in range(carried, end):
                apart = minus(x, _vectors(state, block, 0))
                value = gaussian_sums(apart, load(scratch, block * WIDTH), rates, halving)[0]
                _store_vectors(out, block, 0, plus_scaled(_vectors(out, block, 0), value, p))
            if first < carried:
                _add_totals(out, point, 0, velocity)
                _add_totals(out, point, 3, force)


@kernel
def adjoint(
    state: NDArray, weights: NDArray, n_controls: int, rates: tuple, halves: Fixed, scratch: NDArray, out: NDArray
) -> None:
    """From fields (x, p) and weights (a, b) to the gradient of `a . dx/dt + b . dp/dt` in (x, p)."""
    halving = len(halves) > 0
    for tile in range(0, len(state), _TILE_BLOCKS):
        end = min(tile + _TILE_BLOCKS, len(state))
        carried = min(max(tile, n_controls // WIDTH), end)
        for point in range(min(n_controls, end * WIDTH)):
            x, p, first = _one_vector(state, point, 0), _one_vector(state, point, 3), max(tile, point // WIDTH)
            a, b = _one_vector(weights, point, 0), _one_vector(weights, point, 3)
            _take_widest(state, first, end, x, rates, scratch)
            by_x = by_p = _zeros(state)
            for block in range(first, carried):
                apart, other_p = minus(x, _vectors(state, block, 0)), _vectors(state, block, 3)
                other_a, b_apart = _vectors(weights, block, 0), minus(b, _vectors(weights, block, 3))
                sums = gaussian_sums(apart, load(scratch, block * WIDTH), rates, halving)
                value, stretch, pull = adjoint_terms(apart, p, a, other_p, other_a, b_apart, sums)
                by_x = plus_scaled(by_x, 1.0, pull)
                by_p = plus_scaled(plus_scaled(by_p, value, other_a), stretch, other_p)
                if block != point // WIDTH:
                    _store_vectors(out, block, 0, minus(_vectors(out, block, 0), pull))
                    _store_vectors(
                        out, block, 3, plus_scaled(plus_scaled(_vectors(out, block, 3), value, a), stretch, p)
                    )
            # What is left of `adjoint_terms` when the other point has no momentum.
            for block in range(carried, end):
                apart, other_a = minus(x, _vectors(state, block, 0)), _vectors(weights, block, 0)
                value, slope, _ = gaussian_sums(apart, load(scratch, block * WIDTH), rates, halving)
                push = slope * dot(other_a, p)
                by_x, by_p = minus(by_x, scaled(push, apart)), plus_scaled(by_p, value, other_a)
                _store_vectors(out, block, 0, plus_scaled(_vectors(out, block, 0), push, apart))
            _add_totals(out, point, 0, by_x)
            _add_totals(out, point, 3, by_p)


@helper
def _gap2(box: NDArray, other: NDArray) -> float:
    squared = 0.0
    for axis in range(3):
        squared += max(box[0, axis] - other[1, axis], other[0, axis] - box[1, axis], 0) ** 2
    return squared


@kernel
def varifold(
    faces: NDArray,
    boxes: NDArray,
    others: NDArray,
    other_boxes: NDArray,
    reach2: float,
    kind: Fixed,
    sharpness: float,
    out: NDArray,
) -> None:
    """`varifold_sums` for one eye. Blocks whose boxes are further apart than the reach are skipped."""
    for block in range(len(faces)):
        centre, signal = _vectors(faces, block, 0), load(faces, _start(faces, block, 3))
        normal = _vectors(faces, block, 4)
        by_centre = by_normal = _zeros(faces)
        by_signal = summed = by_centre[0]
        for other_block in range(len(others)):
            if _gap2(boxes[block], other_boxes[other_block]) > reach2:
                continue
            # Summing each block apart keeps float32's rounding from growing with the mesh.
            subtotal = _zeros(faces)[0]
            for other in range(other_block * WIDTH, (other_block + 1) * WIDTH):
                apart, unlike = minus(centre, _one_vector(others, other, 0)), signal - _one(others, other, 3)
                other_normal = _one_vector(others, other, 4)
                cosine, area = dot(normal, other_normal), _one(others, other, 7)
                weight, turn = varifold_pair(apart, unlike, cosine, area, len(kind), sharpness)
                by_centre, by_signal = plus_scaled(by_centre, weight, apart), by_signal + weight * unlike
                by_normal, subtotal = plus_scaled(by_normal, turn, other_normal), subtotal + weight
            summed = summed + subtotal
        _store_vectors(out, block, 0, by_centre)
        store(out, _start(out, block, 3), by_signal)
        _store_vectors(out, block, 4, by_normal)
        store(out, _start(out, block, 7), summed)
