from dataclasses import replace

import numpy as np
import pytest

from cohort_engine.fshape import FShape, descent
from cohort_engine.fshape.closest import closest_points
from cohort_engine.fshape.deformation import Flow, midpoint, runge_kutta
from cohort_engine.fshape.energy import SignalNorm, Transport, norm_gradient, varifold_term
from cohort_engine.fshape.varifold import Metric, Patches, Targets
from cohort_engine.fshape.weights import Weights
from tests.fshape.shapes import eye


@pytest.mark.parametrize("seed", range(8))
def test_gradients_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    source, observed = (eye(*rng.uniform(0, [0.3, 0.1]), *rng.integers([4, 15], [8, 30])) for _ in range(2))
    count, lumped, patch_area = len(source.vertices), seed % 2 == 0, (0, 0.5)[seed // 2 % 2]
    scales, integrator = [((2.4, 1.2, 0.6, 0.3), midpoint(3)), ((1.5, 0.4), runge_kutta(2))][seed // 4]
    flow = replace(Flow.on(count, rng.permutation(count)[:50], scales, integrator), dtype=np.float64)
    metric, weights = (
        Metric(0.4, 0.2, dtype=np.float64, patch_area=patch_area, cuts_faces=not patch_area),
        Weights(*rng.uniform(0.2, 1, 3)),
    )
    targets = Targets.of([observed], metric)
    data = varifold_term(targets, Patches.of(source, metric), weights.data)
    momenta, along_momenta = rng.normal(0, 0.01, (2, 1, 50, 3))
    residual, along_residual, along_signal = rng.normal(0, 0.01, (3, 1, count))
    along_vertices = rng.normal(0, 0.01, (count, 3))

    def energy(step):
        moved = FShape(source.vertices + step * along_vertices, source.faces, source.signal + step * along_signal[0])
        transport = Transport(moved.vertices, moved.signal, flow, SignalNorm.on(moved, lumped=lumped), weights)
        return transport.energy(momenta + step * along_momenta, residual + step * along_residual, data)

    here = energy(0)
    by_vertices = here.by_vertices + norm_gradient(source, residual[0], lumped=lumped) / (2 * weights.signal**2)
    gradients = here.by_momenta, here.by_residual, by_vertices, here.by_signal
    slope = sum(map(np.vdot, gradients, (along_momenta, along_residual, along_vertices, along_signal)))
    assert slope == pytest.approx((energy(1e-5).total - energy(-1e-5).total)[0] / 2e-5, rel=1e-6)


@pytest.mark.parametrize("rule", [descent.LimitedMemoryBfgs, descent.PolakRibiere])
def test_descent_follows_curved_valleys_and_refuses_overflow(rule):
    lowest = np.array([[1.0], [0.5], [-1.0]])

    def evaluate(points, rows):
        x, y = np.hsplit(points, 2)
        value = np.where(np.abs(x) > 5, np.nan, (x - lowest[rows]) ** 2 + 10 * (y - x**2) ** 2)
        return descent.Trial(
            points, value[:, 0], np.hstack([2 * (x - lowest[rows]) - 40 * x * (y - x**2), 20 * (y - x**2)])
        )

    start = np.tile([-1.2, 1.0], (3, 1))
    best, settled = descent.minimise(evaluate, start, np.copy, rule, max_evaluations=300, tolerance=1e-4)
    assert settled.all()
    np.testing.assert_allclose(best.point, np.hstack([lowest, lowest**2]), atol=0.02)


def test_closest_points_lie_on_faces_edges_or_corners():
    triangle = FShape([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], [0, 1, 2])
    found = closest_points(triangle, np.array([[0.2, 0.3, 0.5], [0.4, -1, 0], [1, 1, 0], [-3, 5, 0]]))
    np.testing.assert_allclose(found.distance, [0.5, 1, 0.5**0.5, 5])
    np.testing.assert_allclose(found.signal, [0.8, 0.4, 1.5, 2])
    assert found.vertex[[0, 3]].tolist() == [0, 2]
