from dataclasses import replace

import numpy as np
import pytest

from cohort_engine import UsageError
from cohort_engine.fshape import FShape, FshapeSettings, build_atlas, match
from cohort_engine.fshape.deformation import Flow
from cohort_engine.fshape.energy import SignalNorm, Transport, varifold_term
from cohort_engine.fshape.shape import face_normals
from cohort_engine.fshape.varifold import Metric, Patches, Target

SCALES = FshapeSettings().deformation_scales_mm


def eye(lift=0.0, thickening=0.0, rings=12, spokes=48):
    radius, angle = np.meshgrid(np.linspace(1, 2.6, rings), np.arange(spokes) * 2 * np.pi / spokes, indexing="ij")
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle), lift * np.exp(-(radius**2) / 4)], -1)
    return FShape.annulus(points, (0.1 + thickening) * (1.5 - 0.5 * np.cos(2 * angle)) / radius)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("patch_area", [0, 0.2])
def test_gradients_match_finite_differences(patch_area):
    rng, source = np.random.default_rng(0), eye()
    flow = replace(Flow.on(576, rng.permutation(576)[:50], SCALES), n_steps=2, dtype=np.float64)
    target = Target.of(eye(0.2, 0.03), Metric(0.4, 0.2, dtype=np.float64), patch_area=patch_area)
    data, norm = varifold_term(target, Patches.of(source, area=patch_area), 0.2), SignalNorm.on(source)
    momenta, along_momenta = rng.normal(0, 0.01, (2, 50, 3))
    residual, along_residual = rng.normal(0, 0.01, (2, 576))
    along_vertices = rng.normal(0, 0.01, (576, 3))

    def energy(step):
        moved = FShape(source.vertices + step * along_vertices, source.faces, source.signal)
        transport = Transport(moved, flow, norm, 1.0, 0.5)
        return transport.energy(momenta + step * along_momenta, residual + step * along_residual, data)

    here = energy(0)
    slope = np.vdot(here.by_momenta, along_momenta) + here.by_residual @ along_residual
    slope += np.vdot(here.by_vertices, along_vertices)
    assert slope == pytest.approx((energy(1e-5).total - energy(-1e-5).total) / 2e-5, rel=1e-6)


def test_match_reconstructs_another_mesh():
    found = match(eye(), eye(0.3, 0.05, rings=14, spokes=56))
    assert found.converged
    assert found.surface_error < 0.005
    assert found.signal_error < 0.01
    assert (face_normals(found.reconstruction.vertices, found.reconstruction.faces)[:, 2] > 0).all()


def test_atlas_finds_the_middle_from_a_poor_hypertemplate():
    shapes = [eye(lift, thickening) for lift in (0.05, 0.2, 0.35) for thickening in (0.0, 0.02, 0.04)]
    atlas, middle = build_atlas(shapes, hypertemplate=eye()), eye(0.2, 0.02)
    assert atlas.converged
    assert rms(atlas.template.vertices[:, 2] - middle.vertices[:, 2]) < 0.25 * rms(middle.vertices[:, 2])
    assert rms(atlas.template.signal - middle.signal) < 0.25 * rms(middle.signal - eye().signal)
    flow = Flow.on(576, np.arange(576), SCALES)
    for shape, momenta, residual in zip(shapes, atlas.momenta, atlas.residuals, strict=True):
        assert rms(flow.shoot(atlas.template.vertices, momenta).vertices[:, 2] - shape.vertices[:, 2]) < 0.005
        assert rms(atlas.template.signal + residual - shape.signal) < 0.005


def test_meshes_may_differ_and_identical_shapes_need_no_deformation():
    mixed = build_atlas([eye(0.1), eye(0.2, rings=10, spokes=40), eye(0.3, rings=11)])
    assert mixed.momenta.shape == (3, len(mixed.template.vertices), 3)
    same = build_atlas([eye(0.1)] * 2)
    assert same.converged
    assert np.abs(same.residuals).max() < 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v, f, s: (1000 * v, f, s), "mm, not µm"),
        (lambda v, f, s: (v, f + 1, s), "start at 1"),
        (lambda v, f, s: (v, f, s * np.nan), "finite"),
        (lambda v, f, s: (v.T, f, s), "takes vertices"),
    ],
)
def test_bad_meshes_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        FShape(*change(eye().vertices, eye().faces, eye().signal))
