"""What one pair of points contributes. Only +, -, *, `maximum` and `exp2`, so that any device can run it.

A vector is a tuple of three numbers.
"""

from typing import Any

from cohort_engine.backend.pairs.lanes import LOWEST_EXPONENT, exp2, maximum
from cohort_engine.jit import helper

Number = Any
Vector = tuple[Number, Number, Number]

LOG2_E = 1.4426950408889634
NORMAL_KERNELS = ("binet", "gaussian_unoriented", "linear", "gaussian_oriented")
_LOWEST_FOURTH_ROOT = 2.0 ** (LOWEST_EXPONENT / 4)


@helper
def dot(a: Vector, b: Vector) -> Number:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scaled(factor: Number, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@helper
def plus_scaled(a: Vector, factor: Number, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@helper
def widest_gaussian(apart: Vector, rates: tuple) -> Number:
    return exp2(dot(apart, apart) * rates[0][0])


@helper
def gaussian_sums(apart: Vector, widest: Number, rates: tuple, halving: bool) -> tuple[Number, Number, Number]:
    """Sums over the scales of the Gaussian, times 1, 2 / σ² and 4 / σ⁴.

    Each rate is (-log2(e) / σ², 2 / σ², 4 / σ⁴). When σ halves, the Gaussian is the last one's fourth power.
    """
    gaussian, distance2 = widest, dot(apart, apart)
    value, slope, curvature = gaussian, gaussian * rates[0][1], gaussian * rates[0][2]
    for scale in range(1, len(rates)):
        if halving:
            gaussian = maximum(gaussian, _LOWEST_FOURTH_ROOT)
            gaussian = gaussian * gaussian
            gaussian = gaussian * gaussian
        else:
            gaussian = exp2(distance2 * rates[scale][0])
        value = value + gaussian
        slope = slope + gaussian * rates[scale][1]
        curvature = curvature + gaussian * rates[scale][2]
    return value, slope, curvature


@helper
def hamiltonian_pair(apart: Vector, p: Vector, other_p: Vector, rates: tuple, halving: bool) -> tuple[Number, Number]:
    """The kernel K, and the force f: this point gains velocity `K * other_p` and momentum `f * apart`."""
    return hamiltonian_terms(p, other_p, gaussian_sums(apart, widest_gaussian(apart, rates), rates, halving))


@helper
def hamiltonian_terms(p: Vector, other_p: Vector, sums: Vector) -> tuple[Number, Number]:
    value, slope, _ = sums
    return value, slope * dot(p, other_p)


@helper
def adjoint_pair(
    apart: Vector, p: Vector, a: Vector, other_p: Vector, other_a: Vector, b_apart: Vector, rates: tuple, halving: bool
) -> tuple[Number, Number, Vector]:
    """With weights a on velocity and b on force: K, a factor s, and the gradient in this point's position.

    The gradient in its momentum is `K * other_a + s * other_p`.
    """
    sums = gaussian_sums(apart, widest_gaussian(apart, rates), rates, halving)
    return adjoint_terms(apart, p, a, other_p, other_a, b_apart, sums)


@helper
def adjoint_terms(
    apart: Vector, p: Vector, a: Vector, other_p: Vector, other_a: Vector, b_apart: Vector, sums: Vector
) -> tuple[Number, Number, Vector]:
    value, slope, curvature = sums
    momenta, stretch = dot(p, other_p), dot(b_apart, apart)
    pull = slope * (dot(a, other_p) + dot(other_a, p)) + curvature * momenta * stretch
    return value, slope * stretch, minus(scaled(slope * momenta, b_apart), scaled(pull, apart))


@helper
def normal_kernel(cosine: Number, kind: int, sharpness: float) -> tuple[Number, Number]:
    """The kernel on unit normals, as listed in NORMAL_KERNELS, and its derivative. `sharpness` is 2 / σ_n²."""
    if kind == 0:
        return cosine * cosine, cosine + cosine
    if kind == 1:
        value = exp2((cosine * cosine - 1.0) * (sharpness * LOG2_E))
        return value, value * cosine * (2 * sharpness)
    if kind == 2:
        return cosine, cosine * 0.0 + 1.0
    value = exp2((cosine - 1.0) * (sharpness * LOG2_E))
    return value, value * sharpness


@helper
def varifold_pair(
    apart: Vector, unlike: Number, cosine: Number, other_area: Number, kind: int, sharpness: float
) -> tuple[Number, Number]:
    """The kernel between two faces, times the other's area, and its derivative in the cosine of their normals."""
    nearness = exp2(0.0 - (dot(apart, apart) + unlike * unlike)) * other_area
    alignment, slope = normal_kernel(cosine, kind, sharpness)
    return nearness * alignment, nearness * slope
