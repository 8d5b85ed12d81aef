"""Matching a template to observed fshapes, and how well each is reconstructed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cohort_engine.device import to_device, to_host
from cohort_engine.fshape.closest import closest_points
from cohort_engine.fshape.deformation import Flow, midpoint, runge_kutta
from cohort_engine.fshape.matcher import Matcher, guess_residuals
from cohort_engine.fshape.shape import FShape, face_normals, require_shapes, vertex_areas
from cohort_engine.fshape.weights import MATCHING_MARGIN, SIGNAL_GAMMAS, Weights, gamma_numbers
from cohort_engine.schema.atlas_settings import FshapeSettings

COARSE_EVALUATIONS = 8
_MOST_EVALUATIONS = 300
_FINE_INTEGRATOR = runge_kutta(8)


@dataclass(frozen=True, eq=False)
class Match:
    """How a template becomes one observed fshape. Lengths are in mm."""

    momenta: NDArray  # (vertex, 3); zero away from the control points.
    residual: NDArray
    reconstruction: FShape
    nearest: NDArray  # For each vertex, the observed vertex that it lands nearest.
    deformation_energy: float  # pᵀKp
    residual_norm: float
    surface_error: float  # Root mean square, from the reconstruction's vertices to the closest observed points.
    signal_error: float
    flipped_faces: int
    weights: Weights
    converged: bool  # It reached the shape, unfolded, and stopped improving.


def match(template: FShape, observed: FShape, settings: FshapeSettings | None = None) -> Match:
    """Deform `template` onto `observed`, which must already be rigidly aligned with it."""
    return match_all(template, [observed], settings)[0]


def match_all(
    template: FShape, shapes: Sequence[FShape], settings: FshapeSettings | None = None, least_gamma_signal: float = 0.0
) -> list[Match]:
    """Each as if alone, though a GPU takes many at once. `least_gamma_signal` is the γ_f of the template's atlas."""
    settings, matches = settings or FshapeSettings(), dict[int, Match]()
    require_shapes([template, *shapes])
    if not shapes:
        return []
    residuals, norms = guess_residuals(template, shapes, settings)
    gammas = SIGNAL_GAMMAS[gamma_numbers(np.maximum(MATCHING_MARGIN * norms, least_gamma_signal))]
    each = [Weights.of(settings, gamma) for gamma in gammas]
    for weights in dict.fromkeys(each):
        eyes = [eye for eye, own in enumerate(each) if own == weights]
        matchers = [
            Matcher(template, template, settings, weights, level) for level in range(len(settings.data_scales_mm))
        ]
        solutions = matchers[0].start(residuals[eyes])
        for matcher in matchers:
            budget = _MOST_EVALUATIONS if matcher.is_finest else COARSE_EVALUATIONS
            solutions, energy, settled = matcher.improve([shapes[eye] for eye in eyes], solutions, budget)
        rows = zip(eyes, solutions.momenta, solutions.residuals, energy.deformed, energy.kinetic, settled, strict=True)
        matches |= {eye: describe(matcher, shapes[eye], *row) for eye, *row in rows}
    return [matches[eye] for eye in range(len(shapes))]


def describe(
    matcher: Matcher,
    observed: FShape,
    momenta: NDArray,
    residual: NDArray,
    deformed: NDArray,
    kinetic: float,
    settled: bool,
) -> Match:
    template, closest = matcher.template, closest_points(observed, deformed)
    residual = closest.signal - template.signal if matcher.settings.geometry_only else residual
    on_vertices = np.zeros_like(deformed)
    on_vertices[matcher.controls] = momenta
    turned = (face_normals(deformed, template.faces) * face_normals(template.vertices, template.faces)).sum(axis=1)
    surface_error = float(np.sqrt(np.mean(closest.distance**2)))
    return Match(
        momenta=on_vertices,
        residual=residual,
        reconstruction=FShape(deformed, template.faces, template.signal + residual),
        nearest=closest.vertex,
        deformation_energy=float(kinetic),
        residual_norm=float(np.sqrt(vertex_areas(template) @ residual**2)),
        surface_error=surface_error,
        signal_error=float(np.sqrt(np.mean((template.signal + residual - closest.signal) ** 2))),
        flipped_faces=int((turned < 0).sum()),
        weights=matcher.weights,
        converged=bool(settled and (turned >= 0).all() and surface_error < matcher.metric.sigma_g),
    )


def reconstruct(
    template: FShape, momenta: NDArray, residual: NDArray, settings: FshapeSettings | None = None
) -> FShape:
    """Equation 8: the template shot by momenta `(vertex, 3)`, with a residual added to its signal."""
    settings, momenta = settings or FshapeSettings(), np.asarray(momenta, float)
    controls = np.union1d(np.flatnonzero(momenta.any(axis=1)), [0])
    integrator = midpoint(settings.midpoint_steps) if settings.optimiser == "polak-ribiere" else _FINE_INTEGRATOR
    flow = Flow.on(len(template.vertices), controls, settings.deformation_scales_mm, integrator)
    shot = flow.shoot(to_device(template.vertices), to_device(momenta[None, controls]))
    return FShape(to_host(shot.vertices)[0], template.faces, template.signal + residual)
