"""Geodesic shooting (equation 7), and the exact adjoint of its discretisation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import pairs


class Scheme(NamedTuple):
    """A Runge-Kutta rule in which each stage starts along the slope of the one before."""

    advances: tuple[float, ...]
    weights: tuple[float, ...]


MIDPOINT = Scheme((0, 0.5), (0, 1))
RK4 = Scheme((0, 0.5, 0.5, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6))


class Shot(NamedTuple):
    """Where shooting ended, and what its adjoint needs. States list the control points first."""

    vertices: NDArray
    kinetic: float  # pᵀKp
    first_rate: NDArray
    stages: list[list[NDArray]]
    end: NDArray


@dataclass(frozen=True, eq=False)
class Flow:
    """Deformations of a mesh whose momenta sit on some of its vertices. The others are carried along."""

    scales: tuple[float, ...]
    order: NDArray[np.intp]  # Every vertex, the control points first.
    n_controls: int
    scheme: Scheme = RK4
    n_steps: int = 1
    dtype: type = np.float32

    @classmethod
    def on(cls, n_vertices: int, controls: NDArray, scales: tuple[float, ...]) -> "Flow":
        return cls(scales, np.concatenate([controls, np.setdiff1d(np.arange(n_vertices), controls)]), len(controls))

    @property
    def controls(self) -> NDArray[np.intp]:
        return self.order[: self.n_controls]

    def on_vertices(self, values: NDArray) -> NDArray:
        """Rows in this flow's order, put back in the mesh's. Those that are missing are zero."""
        spread = np.zeros((len(self.order), values.shape[1]))
        spread[self.order[: len(values)]] = values
        return spread

    def shoot(self, vertices: NDArray, momenta: NDArray) -> Shot:
        state: NDArray = np.zeros((len(vertices), 6), self.dtype)
        # Only differences matter, and float32 is finest near the origin.
        state[:, :3], state[: self.n_controls, 3:] = ((vertices - vertices[0]).take(self.order, axis=0), momenta)
        start, step = state, 1 / self.n_steps
        stages, rates = [], [np.zeros_like(state)]
        for _ in range(self.n_steps):
            origin, inputs = state, []
            for advance, weight in zip(*self.scheme, strict=True):
                inputs.append(origin + step * advance * rates[-1])
                rates.append(pairs.hamiltonian(inputs[-1][None], self.scales, self.n_controls)[0])
                state = state + step * weight * rates[-1]
            stages.append(inputs)
        kinetic = float((momenta * rates[1][: self.n_controls, :3]).sum())
        return Shot(vertices + self.on_vertices((state - start)[:, :3]), kinetic, rates[1], stages, state)

    def pull_back(self, shot: Shot, by_end: NDArray, kinetic_weight: float) -> tuple[NDArray, NDArray]:
        """Gradients in the first vertices and momenta, of `kinetic_weight * pᵀKp` plus a function of the end."""
        gradient = np.zeros_like(shot.end)
        gradient[:, :3] = by_end.take(self.order, axis=0)
        step = 1 / self.n_steps
        for inputs in reversed(shot.stages):
            at_end, carried = gradient, np.zeros_like(gradient)
            for state, advance, weight in reversed(list(zip(inputs, *self.scheme, strict=True))):
                by_state = pairs.hamiltonian_adjoint(
                    state[None], (step * weight * at_end + carried)[None], self.scales, self.n_controls
                )[0]
                gradient, carried = gradient + by_state, step * advance * by_state
        # pᵀKp is twice the Hamiltonian, whose gradient is the first rate, rearranged.
        velocity, force = shot.first_rate[:, :3], shot.first_rate[:, 3:]
        by_momenta = (gradient[:, 3:] + 2 * kinetic_weight * velocity)[: self.n_controls]
        return self.on_vertices(gradient[:, :3] - 2 * kinetic_weight * force), by_momenta.astype(np.float64)


def kernel_matrix(points: NDArray, others: NDArray, scales: tuple[float, ...]) -> NDArray:
    distance2 = sum((points[:, None, axis] - others[None, :, axis]) ** 2 for axis in range(3))
    return np.sum([np.exp(np.maximum(distance2 / -(scale**2), -40)) for scale in scales], axis=0)
