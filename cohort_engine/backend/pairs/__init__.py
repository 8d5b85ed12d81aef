"""Sums over all pairs of points, for a batch of eyes, on the device and in the precision of the first argument.

States are `(eye, point, 6)`: positions, then momenta. Points from `n_controls` on must have no momentum.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend.pairs import blocks, cuda
from cohort_engine.backend.pairs.formulae import LOG2_E, NORMAL_KERNELS
from cohort_engine.device import xp

__all__ = ["LOG2_E", "NORMAL_KERNELS", "hamiltonian", "hamiltonian_adjoint", "varifold_sums"]

# Pairs whose kernel is below 2**-this are lost in the rounding of their sum.
_NEGLIGIBLE_EXPONENT = {np.dtype(np.float32): 20.0, np.dtype(np.float64): 55.0}


def hamiltonian(states: NDArray, scales: Sequence[float], n_controls: int) -> NDArray:
    """The rate of change of each state, under a sum of Gaussians `exp(-d² / scale²)`."""
    return _body(states).hamiltonian(states, n_controls, *_rates(tuple(scales), states.dtype))


def hamiltonian_adjoint(states: NDArray, weights: NDArray, scales: Sequence[float], n_controls: int) -> NDArray:
    """The gradient of `sum(weights * hamiltonian(states))`, in all positions and the controls' momenta."""
    weights = weights.astype(states.dtype, copy=False)
    return _body(states).adjoint(states, weights, n_controls, *_rates(tuple(scales), states.dtype))


def varifold_sums(faces: NDArray, others: NDArray, normal_kernel: str, sigma_normal: float) -> NDArray:
    """For each of an eye's faces, sums over that eye's other faces. All three arrays are `(eye, face, 8)`.

    A face is (centre, signal, unit normal, area), with centre and signal scaled so that their kernel is 2**-distance².
    With w the kernel times the other's area, the sums are Σ w (centre - other's), Σ w (signal - other's), the
    derivative of Σ w in the normal, and Σ w. Pad unequal meshes at the end with zeros: the sums of a face with no
    area are finite, but mean nothing. It is quickest when nearby faces are listed together.
    """
    others = others.astype(faces.dtype, copy=False)
    kernel = NORMAL_KERNELS.index(normal_kernel), 2 / sigma_normal**2
    return _body(faces).varifold(faces, others, _NEGLIGIBLE_EXPONENT[faces.dtype], *kernel)


def _body(batch: NDArray) -> ModuleType:
    return blocks if xp(batch) is np else cuda


@lru_cache(maxsize=64)
def _rates(scales: tuple[float, ...], dtype: np.dtype) -> tuple[tuple, bool]:
    widest_first = sorted(scales, reverse=True)
    rates = tuple(tuple(map(dtype.type, (-LOG2_E / s**2, 2 / s**2, 4 / s**4))) for s in widest_first)
    # Each halving multiplies the first Gaussian's rounding error by four.
    return rates, len(scales) <= 4 and all(wide == 2 * narrow for wide, narrow in pairwise(widest_first))
