"""Minimises equation 10 in rounds. Each improves every eye where it lives, and then moves the template.

What the template gains, every eye gives up. That leaves the stiff data terms nearly as they are, so the step can be
long, and its gradient stays right while the eyes are still converging.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.device import active_device, to_device, to_host
from cohort_engine.fshape.closest import closest_points
from cohort_engine.fshape.deformation import midpoint, runge_kutta
from cohort_engine.fshape.energy import Energy, norm_gradient
from cohort_engine.fshape.matcher import Matcher, Solutions, guess_residuals
from cohort_engine.fshape.matching import COARSE_EVALUATIONS
from cohort_engine.fshape.precondition import MomentaInverse, choose_controls
from cohort_engine.fshape.shape import FShape, vertex_areas
from cohort_engine.fshape.weights import FITTING_MARGIN, SIGNAL_GAMMAS, Weights, gamma_numbers
from cohort_engine.schema.atlas_settings import FshapeSettings
from cohort_engine.schema.mapreduce import MapReduce, Rows, Sums

_EVALUATIONS_A_ROUND = 16
_TEMPLATE_INTEGRATOR = runge_kutta(4)
FIRST_SLIP = 0.003  # The share of a template step that the eyes' opposite step is taken not to undo.
_LEAST_GAIN_AN_EYE = 1e-5  # About the rounding of float32 kernels.


class Round(NamedTuple):
    sigma_g_mm: float
    objective: float  # Equation 10 at that scale.


@dataclass(frozen=True, eq=False)
class Fit:
    template: FShape
    hypertemplate: FShape
    template_momenta: NDArray  # From the hypertemplate, at the control points.
    settings: FshapeSettings
    weights: Weights
    rounds: list[Round]
    converged: bool

    @property
    def objective(self) -> list[float]:
        """After each round at the finest scale."""
        return [one.objective for one in self.rounds[len(self.settings.data_scales_mm) - 1 :]]


class _Move(NamedTuple):
    momenta: NDArray
    residual: NDArray


def fit_template(
    eyes: MapReduce,
    hypertemplate: FShape,
    settings: FshapeSettings,
    on_round: Callable[[Round], None] = lambda this_round: None,
) -> Fit:
    """The items of `eyes` are FShapes. Their state ends as their Solutions."""
    demands = eyes.sweep(_guess, (hypertemplate, settings))["gamma_numbers"]
    weights = Weights.of(settings, SIGNAL_GAMMAS[np.flatnonzero(demands).max()])
    matcher, finest = Matcher(hypertemplate, hypertemplate, settings, weights, 0), len(settings.data_scales_mm) - 1
    carried = move = _Move(np.zeros((len(matcher.controls), 3)), np.zeros_like(hypertemplate.signal))
    rounds: list[Round] = []
    slip = FIRST_SLIP
    for level in [*range(finest), *[finest] * settings.max_rounds]:
        carried = _Move(carried.momenta + move.momenta, carried.residual + move.residual)
        matcher, energy, sums = _run_round(eyes, replace(matcher, level=level), carried, move)
        rounds.append(Round(matcher.metric.sigma_g, float(energy.total)))
        on_round(rounds[-1])

        gain = rounds[-2].objective - energy.total if len(rounds) > finest + 1 else np.inf
        if converged := bool(abs(gain) <= settings.tolerance * energy.total + _LEAST_GAIN_AN_EYE * len(eyes)):
            break
        slip *= 4 if gain < 0 else 1
        # Newton's step on the true gradient. Its Hessian is the prior's, once for each eye and once for the template.
        inverse = template_inverse(hypertemplate, settings, weights, slip, active_device())
        momenta = to_host(inverse(to_device((sums["by_momenta"] - energy.by_momenta)[None])))[0]
        move = _Move(momenta / (len(eyes) + 1), _to_mean(matcher, sums["residuals"], carried.residual, len(eyes)))

    template = matcher.template
    if settings.geometry_only:
        template = FShape(template.vertices, template.faces, sums["closest_signal"] / len(eyes))
    return Fit(template, hypertemplate, carried.momenta, settings, weights, rounds, converged)


def _run_round(eyes: MapReduce, matcher: Matcher, carried: _Move, move: _Move) -> tuple[Matcher, Energy, Sums]:
    """The matcher of the template that `carried` gives, equation 10 with its gradient in `carried`, and the sums."""
    sums: Sums = {}

    def eyes_term(vertices: NDArray, signal: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        nonlocal matcher
        matcher = replace(matcher, template=FShape(to_host(vertices)[0], matcher.frame.faces, to_host(signal)[0]))
        sums.update(eyes.sweep(_improve, (matcher, move)))
        total, by_vertices, by_signal = (to_device(sums[name][None]) for name in ("total", "by_vertices", "by_signal"))
        return total, by_vertices, by_signal

    is_papers = matcher.settings.optimiser == "polak-ribiere"
    integrator = midpoint(matcher.settings.midpoint_steps) if is_papers else _TEMPLATE_INTEGRATOR
    transport = replace(matcher, template=matcher.frame).transport(integrator)
    energy = transport.energy(to_device(carried.momenta[None]), to_device(carried.residual[None]), eyes_term)
    return matcher, Energy(*(to_host(rows)[0] for rows in energy)), sums


@lru_cache(maxsize=1)
def template_inverse(
    frame: FShape, settings: FshapeSettings, weights: Weights, slip: float, device: str
) -> MomentaInverse:
    controls, sigma_g = choose_controls(frame, settings.control_points), settings.data_scales_mm[-1][0]
    loosened = weights._replace(data=weights.data / slip)
    return MomentaInverse.of(frame, controls, settings.deformation_scales_mm, sigma_g, loosened)


def _to_mean(matcher: Matcher, summed: NDArray, carried: NDArray, n_eyes: int) -> NDArray:
    """The signal's step. The eyes' residuals are weighed on the template, and its own on the hypertemplate."""
    own = (vertex_areas(matcher.frame) + 1e-300) / (vertex_areas(matcher.template) + 1e-300)
    return (summed - own * carried) / (n_eyes + own)


def _guess(shapes: Sequence[FShape], _: Rows, shared: tuple[FShape, FshapeSettings]) -> tuple[Rows, Rows]:
    residuals, norms = guess_residuals(shared[0], shapes, shared[1])
    return {"residuals": residuals}, {
        "gamma_numbers": np.eye(len(SIGNAL_GAMMAS))[gamma_numbers(FITTING_MARGIN * norms)]
    }


def _improve(shapes: Sequence[FShape], state: Rows, shared: tuple[Matcher, _Move]) -> tuple[Rows, Rows]:
    matcher, move = shared
    start = matcher.start(state["residuals"])
    if "momenta" in state:
        start = Solutions(state["momenta"] - move.momenta, state["residuals"] - move.residual, state["integrators"])
    budget = _EVALUATIONS_A_ROUND if matcher.is_finest else COARSE_EVALUATIONS
    found, energy, _ = matcher.improve(shapes, start, budget)
    by_areas = [norm_gradient(matcher.template, one, lumped=matcher.settings.lumped_norm) for one in found.residuals]
    parts = {name: getattr(energy, name) for name in ("total", "by_momenta", "by_signal")}
    parts["by_vertices"] = energy.by_vertices + np.array(by_areas) / (2 * matcher.weights.signal**2)
    parts["residuals"] = found.residuals
    if matcher.settings.geometry_only and matcher.is_finest:
        landed = zip(shapes, energy.deformed, strict=True)
        parts["closest_signal"] = np.array([closest_points(shape, points).signal for shape, points in landed])
    return found._asdict(), parts
