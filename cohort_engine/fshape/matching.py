"""Matching a template to one observed fshape."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from cohort_engine.fshape.deformation import Flow
from cohort_engine.fshape.energy import Energy, SignalNorm, Transport, varifold_term
from cohort_engine.fshape.lbfgs import Trial, minimise
from cohort_engine.fshape.precondition import choose_controls, preconditioner
from cohort_engine.fshape.shape import FShape, vertex_normals
from cohort_engine.fshape.varifold import Metric, Patches, Target
from cohort_engine.schema.atlas_settings import FshapeSettings

_INTEGRATION_TOLERANCE_MM = 0.002
_MOST_STEPS = 16
_patches = lru_cache(maxsize=6)(Patches.of)


class Solution(NamedTuple):
    momenta: NDArray  # At the control points.
    residual: NDArray
    n_steps: int = 1


@dataclass(frozen=True, eq=False)
class Matcher:
    """Matches at one of the data scales. `frame` is a fixed mesh like the template, on which set-up is cached."""

    template: FShape
    frame: FShape
    settings: FshapeSettings
    level: int

    @property
    def flow(self) -> Flow:
        controls = choose_controls(self.frame, self.settings.control_points)
        return Flow.on(len(self.frame.vertices), controls, self.settings.deformation_scales_mm)

    @property
    def is_finest(self) -> bool:
        return self.level == len(self.settings.data_scales_mm) - 1

    @property
    def patch_area(self) -> float:
        """The coarse scales only lead the way to the finest, so they may merge faces."""
        return 0.0 if self.is_finest else (self.settings.data_scales_mm[self.level][0] / 2.5) ** 2

    def transport(self, source: FShape, n_steps: int) -> Transport:
        gammas = self.settings.gamma_deformation, self.settings.gamma_signal
        return Transport(source, replace(self.flow, n_steps=n_steps), SignalNorm.on(self.frame), *gammas)

    def at_rest(self) -> Solution:
        return Solution(np.zeros((self.flow.n_controls, 3)), np.zeros_like(self.template.signal))

    def first_guess(self, observed: FShape) -> Solution:
        """The signal seen nearby. From zero, a signal that differs by several σ_f exerts no pull at all."""

        def nearby(shape: FShape) -> NDArray:
            near = spatial.KDTree(shape.vertices).query(self.template.vertices, k=min(12, len(shape.vertices)))[1]
            return shape.signal[near].mean(axis=1)

        return self.at_rest()._replace(residual=nearby(observed) - nearby(self.template))

    def target(self, shape: FShape) -> Target:
        return Target.of(shape, Metric(*self.settings.data_scales_mm[self.level]), patch_area=self.patch_area)

    def improve(self, target: Target, start: Solution, max_evaluations: int) -> tuple[Solution, Energy, bool]:
        """A better solution, its energy, and whether it has stopped improving."""
        transport = self.transport(self.template, start.n_steps)
        data = varifold_term(target, _patches(self.frame, area=self.patch_area), self.settings.gamma_data)
        inverse = preconditioner(self.frame, self.settings, *self.settings.data_scales_mm[self.level])
        split = start.momenta.size

        def evaluate(point: NDArray) -> Trial[Energy]:
            energy = transport.energy(point[:split].reshape(-1, 3), point[split:], data)
            return Trial(point, energy.total, np.append(energy.by_momenta, energy.by_residual), energy)

        def precondition(gradient: NDArray) -> NDArray:
            return np.append(inverse.momenta(gradient[:split].reshape(-1, 3)), inverse.residual(gradient[split:]))

        best, settled = minimise(
            evaluate,
            np.append(start.momenta, start.residual),
            precondition,
            max_evaluations=max_evaluations,
            tolerance=self.settings.tolerance,
        )
        found = Solution(best.point[:split].reshape(-1, 3), best.point[split:], start.n_steps)

        if not self.is_finest:
            return found, best.detail, settled

        # An optimiser exploits too coarse an integrator, so check the answer with a finer one.
        finer = replace(transport.flow, n_steps=2 * start.n_steps).shoot(self.template.vertices, found.momenta)
        if np.abs(finer.vertices - best.detail.deformed).max() <= _INTEGRATION_TOLERANCE_MM:
            return found, best.detail, settled
        if start.n_steps >= _MOST_STEPS:
            return found, best.detail, False
        return self.improve(target, found._replace(n_steps=2 * start.n_steps), max_evaluations)


@dataclass(frozen=True, eq=False)
class Match:
    """How a template becomes one observed fshape. Lengths are in mm."""

    momenta: NDArray  # (vertex, 3); zero away from the control points.
    residual: NDArray
    reconstruction: FShape
    nearest: NDArray  # For each vertex, the observed vertex that it lands nearest.
    deformation_energy: float  # pᵀKp
    residual_norm: float
    surface_error: float  # Root mean square, along the observed normals.
    signal_error: float
    converged: bool


def match(template: FShape, observed: FShape, settings: FshapeSettings | None = None) -> Match:
    """Deform `template` onto `observed`, which must already be rigidly aligned with it."""
    settings = settings or FshapeSettings()
    matchers = [Matcher(template, template, settings, level) for level in range(len(settings.data_scales_mm))]
    solution = matchers[0].first_guess(observed)
    for matcher in matchers:
        budget = 200 if matcher.is_finest else 15
        solution, energy, converged = matcher.improve(matcher.target(observed), solution, budget)

    reconstruction = FShape(energy.deformed, template.faces, template.signal + solution.residual)
    distance, near = spatial.KDTree(observed.vertices).query(energy.deformed, k=3)
    closeness = 1 / (distance + 1e-9) ** 2
    signal_miss = reconstruction.signal - np.average(observed.signal[near], axis=1, weights=closeness)
    nearest = near[:, 0]
    surface_miss = ((energy.deformed - observed.vertices[nearest]) * vertex_normals(observed)[nearest]).sum(axis=1)
    return Match(
        momenta=matchers[-1].flow.on_vertices(solution.momenta),
        residual=solution.residual,
        reconstruction=reconstruction,
        nearest=nearest,
        deformation_energy=energy.kinetic,
        residual_norm=float(np.sqrt(energy.residual_norm2)),
        surface_error=float(np.sqrt(np.mean(surface_miss**2))),
        signal_error=float(np.sqrt(np.mean(signal_miss**2))),
        converged=converged,
    )
