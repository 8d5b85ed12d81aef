"""The fit and the projection on the CuPy double, which refuses any mixing of host and device arrays."""

import numpy as np
import pytest

from cohort_engine.fshape import FshapeSettings, build_atlas, reconstruct
from cohort_engine.fshape.matcher import Matcher
from cohort_engine.fshape.weights import Weights
from tests.backend.double import on_double
from tests.fshape.shapes import eye, rms

pytestmark = pytest.mark.slow
SETTINGS = FshapeSettings(control_points=32, data_scales_mm=((2.0, 0.3), (0.6, 0.2)))
SHAPES = [eye(0.1, 0.0, 4, 16), eye(0.3, 0.02, 5, 15), eye(0.2, 0.04, 4, 18)]


@pytest.mark.parametrize("changes", [{}, {"optimiser": "polak-ribiere", "midpoint_steps": 1, "lumped_norm": False}])
def test_fit_and_projection_agree_with_the_cpu(changes):
    def run():
        atlas = build_atlas(SHAPES, SETTINGS.model_copy(update=changes), hypertemplate=SHAPES[0])
        found = atlas.project(SHAPES[1:])[0]
        return atlas, found, reconstruct(atlas.template, found.momenta, found.residual)

    with on_double():
        atlas, found, rebuilt = run()
    cpu_atlas, cpu_found, cpu_rebuilt = run()
    assert atlas.objective[-1] == pytest.approx(cpu_atlas.objective[-1], rel=0.01)
    # On meshes this coarse and symmetric, a change in the last bit of the input moves the CPU's own answer by 1 µm.
    if not changes:
        assert rms(atlas.template.vertices - cpu_atlas.template.vertices) < 3e-3
        assert rms(found.residual - cpu_found.residual) < 2e-3
        assert rms(rebuilt.vertices - cpu_rebuilt.vertices) < 3e-3


def test_eyes_share_launches_and_an_iteration_downloads_two_numbers_an_eye():
    matcher = Matcher(SHAPES[0], SHAPES[0], SETTINGS, Weights(1, 0.3, 0.15), 1)

    def costs(n_eyes, evaluations):
        cupy.meter.reset()
        matcher.improve([SHAPES[2]] * n_eyes, matcher.start(np.zeros((n_eyes, 64))), evaluations)
        return np.array([len(cupy.meter.launches), sum(cupy.meter.downloads), sum(cupy.meter.uploads)])

    with on_double() as cupy:
        costs(1, 1)
        one, four = (costs(n_eyes, 5) - costs(n_eyes, 4) for n_eyes in (1, 4))
    assert one[0] == four[0] > 0
    assert four[1] == 4 * 2 * 8
    assert four[2] <= 4 * 5 * 8
