"""Equation 10 as one function of every variable, and a long joint L-BFGS run on it.

A point has a row of momenta and residual for the template, and then one for each eye.
"""

from dataclasses import replace

import numpy as np

from cohort_engine.fshape import FShape, descent
from cohort_engine.fshape.deformation import runge_kutta
from cohort_engine.fshape.energy import norm_gradient, varifold_term
from cohort_engine.fshape.matcher import Matcher, join
from cohort_engine.fshape.precondition import MomentaInverse, ResidualInverse
from cohort_engine.fshape.shape import vertex_areas
from cohort_engine.fshape.template import FIRST_SLIP, template_inverse
from cohort_engine.fshape.varifold import Patches, Targets

FINE = runge_kutta(4)


class Objective:
    def __init__(self, fit, shapes, control_points):
        settings, frame = fit.settings.model_copy(update={"control_points": control_points}), fit.hypertemplate
        self.matcher = Matcher(frame, frame, settings, fit.weights, len(settings.data_scales_mm) - 1)
        self.patches, self.targets = Patches.of(frame, self.matcher.metric), Targets.of(shapes, self.matcher.metric)

    def point_of(self, fit, momenta, residuals):
        """More control points begin with the same ones."""
        momenta = np.concatenate([fit.template_momenta[None], momenta])
        momenta = np.pad(momenta, ((0, 0), (0, len(self.matcher.controls) - momenta.shape[1]), (0, 0)))
        return join(momenta, np.vstack([fit.template.signal - fit.hypertemplate.signal, residuals]))

    def __call__(self, point, integrator=FINE):
        matcher, gradient = self.matcher, np.zeros_like(point)

        def eyes_term(vertices, signal):
            template = FShape(vertices[0], matcher.frame.faces, signal[0])
            transport, sums = replace(matcher, template=template).transport(integrator), [0, 0, 0]
            for row in range(1, len(point)):
                momenta, residual = matcher.split(point[row, None])
                data = varifold_term(self.targets.pick([row - 1]), self.patches, matcher.weights.data)
                eye = transport.energy(momenta, residual, data)
                gradient[row] = join(eye.by_momenta, eye.by_residual)
                by_areas = norm_gradient(template, residual[0], lumped=True) / (2 * matcher.weights.signal**2)
                sums = [sums[0] + eye.total, sums[1] + eye.by_vertices + by_areas, sums[2] + eye.by_signal]
            return sums

        whole = matcher.transport(FINE).energy(*matcher.split(point[:1]), eyes_term)
        gradient[0] = join(whole.by_momenta, whole.by_residual)
        return whole.total[0], gradient

    def minimise(self, start, evaluations):
        """Searches with one Runge-Kutta step. Returns the best point, and the objective at each evaluation."""
        matcher, values = self.matcher, []
        frame, settings, weights = matcher.frame, matcher.settings, matcher.weights
        scales, sigma_g = settings.deformation_scales_mm, matcher.metric.sigma_g
        eye_matrices = MomentaInverse.of(frame, matcher.controls, scales, sigma_g, weights).matrices
        eye_residual = ResidualInverse.of(frame, matcher.controls[:1500], matcher.metric, weights)
        own_momenta = template_inverse(frame, settings, weights, FIRST_SLIP, "cpu")

        def evaluate(point, _):
            value, gradient = self(point.reshape(start.shape), runge_kutta(1))
            values.append(value)
            print(f"  evaluation {len(values)}: {value:.5f}", end="\r", flush=True)
            return descent.Trial(point, np.array([value]), gradient.reshape(1, -1))

        def precondition(flat):
            """Each eye on its own, and the template with every eye giving up what it gains."""
            gradient = flat.reshape(start.shape)
            by_momenta, by_residual = matcher.split(gradient[:1] - gradient[1:].sum(axis=0))
            own = join(own_momenta(by_momenta), by_residual * weights.signal**2 / vertex_areas(frame)) / len(start)
            by_momenta, by_residual = matcher.split(gradient[1:])
            eyes = join((eye_matrices @ by_momenta.T.copy()).T, eye_residual(by_residual))
            return np.vstack([own, eyes - own]).reshape(1, -1)

        best, _ = descent.minimise(
            evaluate, start.reshape(1, -1), precondition, max_evaluations=evaluations, tolerance=0
        )
        return best.point.reshape(start.shape), np.minimum.accumulate(values)
