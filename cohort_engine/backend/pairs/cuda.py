"""The GPU's body of each sum: the pair formulae, traced into tiled kernels that take a whole batch of eyes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.launch import Kernel
from cohort_engine.backend.pairs.cuda_text import BOXES, FLOW, POINTS_PER_LANE, TILE, TILES, VARIFOLD, WARPS
from cohort_engine.backend.pairs.tracing import symbolic, trace
from cohort_engine.device import xp

_C_TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}
_NO_MOMENTUM = (0.0, 0.0, 0.0)


def hamiltonian(states: NDArray, n_controls: int, rates: tuple, halving: bool) -> NDArray:
    return _flow(states, None, n_controls, rates, halving)


def adjoint(states: NDArray, weights: NDArray, n_controls: int, rates: tuple, halving: bool) -> NDArray:
    return _flow(states, weights, n_controls, rates, halving)


def varifold(faces: NDArray, others: NDArray, reach2: float, kind: int, sharpness: float) -> NDArray:
    cupy, dtype = xp(faces), faces.dtype
    faces, others = cupy.ascontiguousarray(faces), cupy.ascontiguousarray(others)
    boxes, out = _boxes(faces), cupy.empty(faces.shape, dtype)
    arrays = faces, boxes, others, boxes if others is faces else _boxes(others), out
    numbers = _constants([sharpness], dtype), dtype.type(reach2), faces.shape[1], others.shape[1]
    varifold_kernel(dtype, kind).launch(*_layout(faces), *arrays, *numbers)
    return out


def _flow(states: NDArray, weights: NDArray | None, n_controls: int, rates: tuple, halving: bool) -> NDArray:
    cupy, dtype = xp(states), states.dtype
    # In float32 the card's own exponential is as quick as squaring, and more exact.
    kernel = flow_kernel(dtype, len(rates), halving and dtype == np.float64, weights is not None)
    states, out = cupy.ascontiguousarray(states), cupy.empty(states.shape, dtype)
    weights = states if weights is None else cupy.ascontiguousarray(weights)
    kernel.launch(*_layout(states), states, weights, out, _constants(rates, dtype), states.shape[1], int(n_controls))
    return out


def _boxes(faces: NDArray) -> NDArray:
    n_eyes, count = faces.shape[:2]
    n_tiles = -(-count // TILE)
    boxes = xp(faces).empty((n_eyes, n_tiles, 6), faces.dtype)
    boxes_kernel(faces.dtype).for_each(n_eyes * n_tiles, faces, boxes, count, n_tiles)
    return boxes


def _layout(batch: NDArray) -> tuple[tuple[int, int], tuple[int, int]]:
    return (batch.shape[0], -(-batch.shape[1] // (POINTS_PER_LANE * TILE))), (TILE, WARPS)


def _constants(values: Sequence[Any], dtype: np.dtype) -> NDArray:
    """CuPy passes a NumPy array of one record by value, as a struct."""
    flat = np.array(values, dtype).ravel()
    return flat.view([("values", dtype, flat.shape)])


@cache
def flow_kernel(dtype: np.dtype, n_scales: int, halving: bool, is_adjoint: bool) -> Kernel:
    formula = _adjoint_step if is_adjoint else _hamiltonian_step

    def step(own_moves: bool, other_moves: bool, own: tuple, other: tuple, constants: tuple, sums: tuple) -> tuple:
        rates = tuple(constants[3 * scale : 3 * scale + 3] for scale in range(n_scales))
        p, other_p = own[3:6] if own_moves else _NO_MOMENTUM, other[3:6] if other_moves else _NO_MOMENTUM
        new = formula(symbolic.minus(own[:3], other[:3]), p, other_p, own[6:], other[6:], rates, halving, sums)
        return new if own_moves else new[:3]

    moving = {"Controls": (True, True), "OwnCarried": (False, True), "OtherCarried": (True, False)}
    steps = {name: partial(step, *moves) for name, moves in moving.items()}
    return Kernel("flow", _tiled(dtype, steps, fields=6, arrays=1 + is_adjoint, n_constants=3 * n_scales) + FLOW)


@cache
def varifold_kernel(dtype: np.dtype, kind: int) -> Kernel:
    steps = {"Faces": partial(_varifold_step, kind)}
    return Kernel("varifold", _tiled(dtype, steps, fields=8, arrays=1, n_constants=1) + VARIFOLD)


@cache
def boxes_kernel(dtype: np.dtype) -> Kernel:
    return Kernel("boxes", _definitions(dtype, TILE=TILE) + BOXES)


def _hamiltonian_step(
    apart: tuple, p: tuple, other_p: tuple, _own: tuple, _other: tuple, rates: tuple, halving: bool, sums: tuple
) -> tuple:
    value, push = symbolic.hamiltonian_pair(apart, p, other_p, rates, halving)
    return *symbolic.plus_scaled(sums[:3], value, other_p), *symbolic.plus_scaled(sums[3:], push, apart)


def _adjoint_step(
    apart: tuple, p: tuple, other_p: tuple, weights: tuple, others: tuple, rates: tuple, halving: bool, sums: tuple
) -> tuple:
    a, other_a, b_apart = weights[:3], others[:3], symbolic.minus(weights[3:], others[3:])
    value, stretch, pull = symbolic.adjoint_pair(apart, p, a, other_p, other_a, b_apart, rates, halving)
    by_p = symbolic.plus_scaled(symbolic.plus_scaled(sums[3:], value, other_a), stretch, other_p)
    return *symbolic.plus_scaled(sums[:3], 1.0, pull), *by_p


def _varifold_step(kind: int, own: tuple, other: tuple, constants: tuple, sums: tuple) -> tuple:
    apart, unlike, cosine = symbolic.minus(own[:3], other[:3]), own[3] - other[3], symbolic.dot(own[4:7], other[4:7])
    weight, turn = symbolic.varifold_pair(apart, unlike, cosine, other[7], kind, constants[0])
    by_centre = symbolic.plus_scaled(sums[:3], weight, apart)
    return *by_centre, sums[3] + weight * unlike, *symbolic.plus_scaled(sums[4:7], turn, other[4:7]), sums[7] + weight


def _tiled(
    dtype: np.dtype, steps: Mapping[str, Callable[..., Any]], *, fields: int, arrays: int, n_constants: int
) -> str:
    sizes = {"FIELDS": fields, "ARRAYS": arrays, "N_CONSTANTS": n_constants, "UNROLL": 4 if dtype == np.float32 else 1}
    text = _definitions(dtype, TILE=TILE, WARPS=WARPS, POINTS_PER_LANE=POINTS_PER_LANE, **sizes) + TILES
    for name, step in steps.items():
        body = trace(step, own=arrays * fields, other=arrays * fields, constants=n_constants, sums=fields)
        text += (
            f"struct {name} {{\nstatic __device__ __forceinline__ void add("
            f"const real* own, const real* other, const real* constants, real* sums) {{\n{body}\n}}\n}};\n"
        )
    return text


def _definitions(dtype: np.dtype, **sizes: int) -> str:
    return f"typedef {_C_TYPES[dtype]} real;\n" + "".join(f"constexpr int {n} = {v};\n" for n, v in sizes.items())
