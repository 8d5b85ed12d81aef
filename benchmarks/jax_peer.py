"""The atlas's three kernels in blocked JAX, the fastest CPU peer. They need the `bench` extra.

Arguments and results are those of `cohort_engine.backend.pairs` for one eye, with momenta at every point and the Binet
kernel on normals. Each block of rows takes one exponential a pair and does its sums as matrix products. `block` is
worth tuning for each device, and `jax.vmap` gives a batch.
"""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

# Otherwise a GPU rounds the products' inputs to 10 bits.
_product = partial(jnp.matmul, precision="highest")
# Otherwise XLA computes the exponential again for each use, which takes over twice as long.
_once = jax.lax.optimization_barrier


def _by_blocks(function, rows, block):
    padded = jnp.pad(rows, ((0, -len(rows) % block), (0, 0)))
    results = jax.lax.map(function, padded.reshape(-1, block, rows.shape[1]))
    return results.reshape(len(padded), -1)[: len(rows)]


def _apart(rows, columns):
    return [rows[:, axis, None] - columns[axis] for axis in range(len(columns))]


def _dots(rows, columns):
    return sum(rows[:, axis, None] * columns[axis] for axis in range(len(columns)))


def _gaussian_sums(distance2, scales):
    """The kernel, and the same sum with weights 2 / σ² and 4 / σ⁴."""
    assert all(wide == 2 * narrow for wide, narrow in pairwise(scales)), "each scale must be half the last"
    gaussians = [_once(jnp.exp(distance2 * (-1 / scales[0] ** 2)))]
    for _ in scales[1:]:
        gaussians.append(jnp.square(jnp.square(gaussians[-1])))
    return [sum((2 / s**2) ** power * one for s, one in zip(scales, gaussians, strict=True)) for power in range(3)]


def _towards(weights, rows, columns):
    """Σ weight x (row - column), and Σ weight."""
    sums = _product(weights, jnp.pad(columns, ((0, 0), (0, 1)), constant_values=1))
    return sums[:, -1:] * rows - sums[:, :-1], sums[:, -1:]


@partial(jax.jit, static_argnames=("scales", "block"))
def hamiltonian(state, scales, block=64):
    """From `(point, 6)` positions and momenta to their rates of change."""
    fields = state.T

    def rates(rows):
        value, slope, _ = _gaussian_sums(sum(d * d for d in _apart(rows, fields[:3])), scales)
        force, _ = _towards(slope * _dots(rows[:, 3:], fields[3:]), rows[:, :3], state[:, :3])
        return jnp.hstack([_product(value, state[:, 3:]), force])

    return _by_blocks(rates, state, block)


@partial(jax.jit, static_argnames=("scales", "block"))
def hamiltonian_adjoint(state, weights, scales, block=64):
    """The gradient of `sum(weights * hamiltonian(state))`, written out, since `jax.vjp` visits each pair twice."""
    both = jnp.hstack([state, weights])
    x, p, a, b = jnp.split(both, 4, axis=1)

    def gradient(rows):
        own_x, own_p, own_a, own_b = jnp.split(rows, 4, axis=1)
        apart = _apart(own_x, x.T)
        value, slope, curvature = _gaussian_sums(sum(d * d for d in apart), scales)
        momenta = _dots(own_p, p.T)
        stretch = sum(d * e for d, e in zip(apart, _apart(own_b, b.T), strict=True))
        pull = slope * (_dots(own_a, p.T) + _dots(own_p, a.T)) + curvature * momenta * stretch
        by_x = _towards(slope * momenta, own_b, b)[0] - _towards(pull, own_x, x)[0]
        return jnp.hstack([by_x, _product(value, a) + _product(slope * stretch, p)])

    return _by_blocks(gradient, both, block)


@partial(jax.jit, static_argnames="block")
def varifold_sums(faces, others, block=64):
    """From `(face, 8)` stretched centre and signal, unit normal and area, to the sums of one fvarifold product."""
    fields = others.T

    def sums(rows):
        nearness = _once(jnp.exp2(-sum(d * d for d in _apart(rows, fields[:4]))) * fields[7])
        cosine = _dots(rows[:, 4:7], fields[4:7])
        by_place, summed = _towards(nearness * cosine * cosine, rows[:, :4], others[:, :4])
        return jnp.hstack([by_place, 2 * _product(nearness * cosine, others[:, 4:7]), summed])

    return _by_blocks(sums, faces, block)
