"""The atlas of equation 10: each round improves every eye where it lives, then moves the template."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cohort_engine.fshape.matching import Matcher, Solution
from cohort_engine.fshape.shape import FShape, face_areas
from cohort_engine.fshape.varifold import Target
from cohort_engine.schema.atlas_settings import FshapeSettings
from cohort_engine.schema.errors import UsageError
from cohort_engine.schema.mapreduce import MapReduce, SerialMapReduce, Sums

_HYPERTEMPLATE_STEPS = 4
_EVALUATIONS_A_ROUND = 12


@dataclass(frozen=True, eq=False)
class Fit:
    template: FShape
    hypertemplate: FShape
    objective: list[float]  # Equation 10 after each round at the finest scale.
    converged: bool


@dataclass(frozen=True, eq=False)
class Atlas(Fit):
    momenta: NDArray  # (shape, vertex, 3)
    residuals: NDArray  # (shape, vertex)


class _Eye(NamedTuple):
    shape: FShape
    level: int
    target: Target
    solution: Solution


class _Round(NamedTuple):
    matcher: Matcher
    moved: Solution  # What the template has just taken over from every eye.


def build_atlas(
    shapes: Sequence[FShape], settings: FshapeSettings | None = None, *, hypertemplate: FShape | None = None
) -> Atlas:
    """The template of rigidly aligned fshapes, and the momenta and residual that carry it to each."""
    shapes, settings = list(shapes), settings or FshapeSettings()
    if len(shapes) < 2:
        raise UsageError(f"An atlas needs at least 2 shapes, not {len(shapes)}.")
    eyes = SerialMapReduce(shapes)
    fit = fit_template(eyes, hypertemplate or _choose_hypertemplate(shapes), settings)
    flow = Matcher(fit.template, fit.hypertemplate, settings, 0).flow
    momenta = np.stack([flow.on_vertices(eye.solution.momenta) for eye in eyes.items])
    return Atlas(**vars(fit), momenta=momenta, residuals=np.stack([eye.solution.residual for eye in eyes.items]))


def fit_template(
    eyes: MapReduce,
    hypertemplate: FShape | NDArray,
    settings: FshapeSettings,
    on_round: Callable[[float, float], None] = lambda sigma_g, objective: None,
) -> Fit:
    """Fit a template to `eyes`, whose items start as FShapes.

    If they all share one mesh, give its faces as the hypertemplate, and their mean is used.
    """
    if not isinstance(hypertemplate, FShape):
        hypertemplate = _mean_shape(eyes, hypertemplate)
    template, finest = hypertemplate, len(settings.data_scales_mm) - 1
    carried = moved = Matcher(template, hypertemplate, settings, 0).at_rest()
    objective: list[float] = []
    template_prior = 0.0
    for level in [*range(finest), *[finest] * settings.max_rounds]:
        matcher = Matcher(template, hypertemplate, settings, level)
        sums = eyes.sweep(_improve_eye, _Round(matcher, moved))
        total = template_prior + sums["energy"]
        on_round(settings.data_scales_mm[level][0], total)
        objective += [total] * (level == finest)
        converged = len(objective) > 1 and abs(objective[-2] - total) <= settings.tolerance * total + 1e-4
        if converged or len(objective) == settings.max_rounds:
            break

        # What the template gains, every eye gives up, which leaves the data terms nearly as they are. This share
        # minimises the priors: exactly for the signal, and to first order for the deformation.
        share = 1 / (len(eyes) + 1)
        moved = Solution(share * (sums["momenta"] - carried.momenta), share * (sums["residual"] - carried.residual))
        carried = Solution(carried.momenta + moved.momenta, carried.residual + moved.residual)
        transport = matcher.transport(hypertemplate, _HYPERTEMPLATE_STEPS)
        shot = transport.flow.shoot(hypertemplate.vertices, carried.momenta)
        template_prior = transport.prior(shot.kinetic, transport.norm.squared(carried.residual)[0])
        template = FShape(shot.vertices, hypertemplate.faces, hypertemplate.signal + carried.residual)
    return Fit(template, hypertemplate, objective, converged)


def _improve_eye(eye: FShape | _Eye, this_round: _Round) -> tuple[_Eye, Sums]:
    matcher, moved = this_round
    if isinstance(eye, FShape):
        eye = _Eye(eye, matcher.level, matcher.target(eye), matcher.first_guess(eye))
    target = eye.target if eye.level == matcher.level else matcher.target(eye.shape)
    momenta, residual, n_steps = eye.solution
    start = Solution(momenta - moved.momenta, residual - moved.residual, n_steps)
    solution, energy, _ = matcher.improve(target, start, _EVALUATIONS_A_ROUND)
    sums = {"energy": energy.total, "residual": solution.residual, "momenta": solution.momenta}
    return _Eye(eye.shape, matcher.level, target, solution), sums


def _coordinates(shape: FShape, _: None) -> tuple[FShape, Sums]:
    return shape, {"vertices": shape.vertices, "signal": shape.signal}


def _mean_shape(shapes: MapReduce, faces: NDArray) -> FShape:
    sums = shapes.sweep(_coordinates, None)
    return FShape(sums["vertices"] / len(shapes), faces, sums["signal"] / len(shapes))


def _choose_hypertemplate(shapes: list[FShape]) -> FShape:
    """The mean if the shapes' vertices correspond; otherwise the shape of middling area."""
    areas = np.array([face_areas(shape.vertices, shape.faces).sum() for shape in shapes])
    first = shapes[0]
    if all(s.signal.shape == first.signal.shape and np.array_equal(s.faces, first.faces) for s in shapes):
        mean = _mean_shape(SerialMapReduce(shapes), first.faces)
        # Meshes numbered alike but turned against each other shrink when averaged.
        if face_areas(mean.vertices, mean.faces).sum() > 0.9 * np.median(areas):
            return mean
    return shapes[int(np.argsort(areas)[len(shapes) // 2])]
