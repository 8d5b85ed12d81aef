"""Improves many eyes' momenta and residuals against one template, in batches on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from cohort_engine.device import active_device, batch_size, to_device, to_host
from cohort_engine.fshape import descent
from cohort_engine.fshape.deformation import Flow, Integrator, midpoint, runge_kutta
from cohort_engine.fshape.energy import Energy, SignalNorm, Transport, varifold_term
from cohort_engine.fshape.precondition import MomentaInverse, ResidualInverse, choose_controls
from cohort_engine.fshape.shape import FShape, vertex_areas
from cohort_engine.fshape.varifold import Metric, Patches, Targets
from cohort_engine.fshape.weights import Weights
from cohort_engine.schema.atlas_settings import FshapeSettings

INTEGRATORS = (midpoint(1), *(runge_kutta(2**doublings) for doublings in range(6)))
_INTEGRATION_TOLERANCE = 0.005  # Of σ_g.
_BYTES_FOR_A_VERTEX = 4000  # Of one eye while it is being improved.
_NEARBY_VERTICES = 16


class Solutions(NamedTuple):
    """On the host, with a row for each eye."""

    momenta: NDArray  # At the control points.
    residuals: NDArray
    integrators: NDArray[np.intp]  # The number of the coarsest that is fine enough.


class Improved(NamedTuple):
    solutions: Solutions
    energy: Energy  # On the host.
    settled: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Matcher:
    """Matches at one of the data scales. `frame` is a fixed mesh like the template, on which set-up is cached."""

    template: FShape
    frame: FShape
    settings: FshapeSettings
    weights: Weights
    level: int

    @property
    def controls(self) -> NDArray[np.intp]:
        return choose_controls(self.frame, self.settings.control_points)

    @property
    def is_finest(self) -> bool:
        return self.level == len(self.settings.data_scales_mm) - 1

    @property
    def metric(self) -> Metric:
        sigma_g, sigma_f = self.settings.data_scales_mm[self.level]
        # The coarse scales only lead the way to the finest, so they may merge faces.
        area = 0.0 if self.is_finest else (sigma_g / 2.5) ** 2
        return Metric(sigma_g, np.inf if self.settings.geometry_only else sigma_f, patch_area=area, cuts_faces=True)

    def transport(self, integrator: Integrator) -> Transport:
        flow = Flow.on(len(self.frame.vertices), self.controls, self.settings.deformation_scales_mm, integrator)
        norm = SignalNorm.on(self.template, lumped=self.settings.lumped_norm)
        return Transport(to_device(self.template.vertices), to_device(self.template.signal), flow, norm, self.weights)

    def start(self, residuals: NDArray) -> Solutions:
        return Solutions(
            np.zeros((len(residuals), len(self.controls), 3)), residuals, np.zeros(len(residuals), np.intp)
        )

    def improve(self, shapes: Sequence[FShape], start: Solutions, max_evaluations: int) -> Improved:
        """Eyes share a batch if they share an integrator. One that needs a finer one goes again with it."""
        solutions = Solutions(*(rows.copy() for rows in start))
        energies: list[tuple] = [()] * len(shapes)
        settled = np.zeros(len(shapes), bool)
        size = batch_size(_BYTES_FOR_A_VERTEX * max(len(shape.vertices) for shape in (self.frame, *shapes)))
        for number in range(len(INTEGRATORS) - 1):
            due = np.flatnonzero(solutions.integrators == number)
            for eyes in (due[first : first + size] for first in range(0, len(due), size)):
                batch = Solutions(*(rows[eyes] for rows in solutions))
                found = self._improve_batch([shapes[eye] for eye in eyes], batch, max_evaluations)
                for rows, better in zip((*solutions, settled), (*found.solutions, found.settled), strict=True):
                    rows[eyes] = better
                for eye, energy in zip(eyes, zip(*found.energy, strict=True), strict=True):
                    energies[eye] = energy
        solutions.integrators.clip(max=len(INTEGRATORS) - 2, out=solutions.integrators)
        return Improved(solutions, Energy(*map(np.array, zip(*energies, strict=True))), settled)

    def _improve_batch(self, shapes: Sequence[FShape], start: Solutions, max_evaluations: int) -> Improved:
        is_papers, number = self.settings.optimiser == "polak-ribiere", start.integrators[0]
        transport = self.transport(midpoint(self.settings.midpoint_steps) if is_papers else INTEGRATORS[number])
        targets = Targets.of(shapes, self.metric)
        patches, momenta_inverse, residual_inverse = _set_up(
            self.frame, self.settings, self.weights, self.metric, active_device()
        )

        def evaluate(points: NDArray, eyes: NDArray) -> descent.Trial:
            data = varifold_term(targets.pick(eyes), patches, self.weights.data)
            energy = transport.energy(*self.split(points), data)
            return descent.Trial(points, energy.total, join(energy.by_momenta, energy.by_residual), energy[1:])

        def precondition(gradients: NDArray) -> NDArray:
            by_momenta, by_residual = self.split(gradients)
            return join(momenta_inverse(by_momenta), residual_inverse(by_residual))

        best, settled = descent.minimise(
            evaluate,
            to_device(join(start.momenta, start.residuals)),
            precondition,
            descent.PolakRibiere if is_papers else descent.LimitedMemoryBfgs,
            max_evaluations=max_evaluations,
            tolerance=self.settings.tolerance / 2,
        )
        (momenta, residuals), energy = self.split(best.point), Energy(best.value, *best.details)
        too_coarse = np.zeros(len(shapes), bool)
        if not is_papers:
            # An optimiser exploits too coarse an integrator, so check the answer with a finer one.
            finer = replace(transport.flow, integrator=INTEGRATORS[number + 1]).shoot(transport.vertices, momenta)
            drift = to_host(np.abs(finer.vertices - energy.deformed).max(axis=(1, 2)))
            too_coarse = drift > _INTEGRATION_TOLERANCE * self.metric.sigma_g
        found = Solutions(to_host(momenta), to_host(residuals), start.integrators + too_coarse)
        return Improved(found, Energy(*map(to_host, energy)), settled & ~too_coarse)

    def split(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The inverse of `join`."""
        count = len(self.frame.vertices)
        return points[:, :-count].reshape(len(points), -1, 3), points[:, -count:]


def join(momenta: NDArray, residuals: NDArray) -> NDArray:
    return np.concatenate([momenta.reshape(len(momenta), -1), residuals], axis=1)


def guess_residuals(template: FShape, shapes: Sequence[FShape], settings: FshapeSettings) -> tuple[NDArray, NDArray]:
    """From the signal seen nearby, with their norms. From zero, a signal that differs by several σ_f exerts no pull."""

    def nearby(shape: FShape) -> NDArray:
        count = min(_NEARBY_VERTICES, len(shape.vertices))
        distance, near = spatial.KDTree(shape.vertices).query(template.vertices, k=count)
        # The furthest counts for nothing, so it does not matter which of two equally far was found.
        return np.average(shape.signal[near], axis=1, weights=distance[:, -1:] ** 2 - distance**2 + 1e-12)

    residuals = np.zeros((len(shapes), len(template.signal)))
    if not settings.geometry_only:
        residuals = np.array([nearby(shape) for shape in shapes]) - nearby(template)
    return residuals, np.sqrt((residuals**2 * vertex_areas(template)).sum(axis=1))


@lru_cache(maxsize=6)
def _set_up(
    frame: FShape, settings: FshapeSettings, weights: Weights, metric: Metric, device: str
) -> tuple[Patches, MomentaInverse, ResidualInverse]:
    controls = choose_controls(frame, settings.control_points)
    return (
        Patches.of(frame, metric),
        MomentaInverse.of(frame, controls, settings.deformation_scales_mm, metric.sigma_g, weights),
        ResidualInverse.of(frame, controls, metric, weights),
    )
