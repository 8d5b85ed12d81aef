"""Geodesic shooting (equation 7) for a batch of eyes, and the exact adjoint of its discretisation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import pairs
from cohort_engine.device import to_device, xp


class Integrator(NamedTuple):
    """Steps of a Runge-Kutta rule in which each stage starts along the slope of the one before."""

    advances: tuple[float, ...]
    weights: tuple[float, ...]
    n_steps: int


def midpoint(n_steps: int) -> Integrator:
    return Integrator((0, 0.5), (0, 1), n_steps)


def runge_kutta(n_steps: int) -> Integrator:
    return Integrator((0, 0.5, 0.5, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6), n_steps)


class Shot(NamedTuple):
    """Where shooting ended, and what its adjoint needs. States list the control points first."""

    vertices: NDArray  # (eye, vertex, 3)
    kinetic: NDArray  # pᵀKp
    first_rate: NDArray
    stages: list[list[NDArray]]
    end: NDArray


@dataclass(frozen=True, eq=False)
class Flow:
    """Deformations of a mesh whose momenta sit on some of its vertices. The others are carried along."""

    scales: tuple[float, ...]
    order: NDArray[np.intp]  # Every vertex, the control points first.
    places: NDArray[np.intp]  # Of each vertex in that order.
    n_controls: int
    integrator: Integrator
    dtype: type = np.float32

    @classmethod
    def on(cls, n_vertices: int, controls: NDArray, scales: tuple[float, ...], integrator: Integrator) -> "Flow":
        order = np.concatenate([controls, np.setdiff1d(np.arange(n_vertices), controls)])
        return cls(scales, to_device(order), to_device(np.argsort(order)), len(controls), integrator)

    def shoot(self, vertices: NDArray, momenta: NDArray) -> Shot:
        """From one mesh `(vertex, 3)`, by each eye's momenta `(eye, control, 3)`."""
        state = xp(momenta).zeros((len(momenta), len(vertices), 6), self.dtype)
        # Only differences matter, and float32 is finest near the origin.
        state[:, :, :3] = (vertices - vertices[0]).take(self.order, axis=0)
        state[:, : self.n_controls, 3:] = momenta
        advances, weights, n_steps = self.integrator
        start, stages = state, []
        first_rate = rate = pairs.hamiltonian(start, self.scales, self.n_controls)
        for _ in range(n_steps):
            origin, inputs = state, []
            for advance, weight in zip(advances, weights, strict=True):
                inputs.append(origin + advance / n_steps * rate if advance else origin)
                if inputs[-1] is not start:
                    rate = pairs.hamiltonian(inputs[-1], self.scales, self.n_controls)
                state = state + weight / n_steps * rate
            stages.append(inputs)
        kinetic = (momenta * first_rate[:, : self.n_controls, :3]).reshape(len(momenta), -1).sum(axis=1)
        return Shot(vertices + (state - start).take(self.places, axis=1)[:, :, :3], kinetic, first_rate, stages, state)

    def pull_back(self, shot: Shot, by_end: NDArray, kinetic_weight: float) -> tuple[NDArray, NDArray]:
        """Gradients in the first vertices and momenta, of `kinetic_weight * pᵀKp` plus a function of the end."""
        gradient = np.zeros_like(shot.end)
        gradient[:, :, :3] = by_end.take(self.order, axis=1)
        advances, weights, n_steps = self.integrator
        for inputs in reversed(shot.stages):
            at_end, carried = gradient, np.zeros_like(gradient)
            for state, advance, weight in reversed(list(zip(inputs, advances, weights, strict=True))):
                by_rate = weight / n_steps * at_end + carried
                by_state = pairs.hamiltonian_adjoint(state, by_rate, self.scales, self.n_controls)
                gradient, carried = gradient + by_state, advance / n_steps * by_state
        # pᵀKp is twice the Hamiltonian, whose gradient is the first rate, rearranged.
        rate, controls = 2 * kinetic_weight * shot.first_rate, slice(self.n_controls)
        by_vertices = (gradient[:, :, :3] - rate[:, :, 3:]).take(self.places, axis=1)
        return by_vertices.astype(np.float64), (gradient[:, controls, 3:] + rate[:, controls, :3]).astype(np.float64)


def kernel_matrix(points: NDArray, others: NDArray, scales: tuple[float, ...]) -> NDArray:
    distance2 = sum((points[:, None, axis] - others[None, :, axis]) ** 2 for axis in range(3))
    return np.asarray(sum(np.exp(np.maximum(distance2 / -(scale**2), -40)) for scale in scales))
