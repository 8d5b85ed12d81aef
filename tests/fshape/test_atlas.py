import numpy as np
import pytest

from cohort_engine import UsageError
from cohort_engine.fshape import FShape, FshapeSettings, build_atlas, group_atlases, match, reconstruct
from cohort_engine.fshape.deformation import kernel_matrix
from cohort_engine.fshape.matching import match_all
from tests.fshape.shapes import QUICK, eye, rms


def but(**changes):
    return QUICK.model_copy(update=changes)


@pytest.mark.parametrize("changes", [{}, {"lumped_norm": False}, {"optimiser": "polak-ribiere", "midpoint_steps": 3}])
def test_a_match_reconstructs_another_mesh(changes):
    found = match(eye(), eye(0.3, 0.05, rings=12, spokes=56), but(**changes))
    assert found.converged
    assert max(found.surface_error, found.signal_error) < 0.005
    rebuilt = reconstruct(eye(), found.momenta, found.residual, but(**changes))
    np.testing.assert_allclose(rebuilt.vertices, found.reconstruction.vertices, atol=0.0015)
    np.testing.assert_array_equal(rebuilt.signal, found.reconstruction.signal)


@pytest.mark.parametrize(("gamma_signal", "error"), [(None, 0.25), (1.0, 0.06)])
def test_a_known_template_momenta_and_residuals_are_recovered(gamma_signal, error):
    """A small γ_f explains some of a residual by sliding."""
    rng, truth = np.random.default_rng(0), eye(0.2, 0.02)
    x, y, _ = truth.vertices.T
    kernel = kernel_matrix(truth.vertices, truth.vertices, QUICK.deformation_scales_mm)
    # Sliding within the surface cannot be seen, so the momenta lift it and move its edges.
    fields = np.array([[0 * x, 0 * x, x * y], [0 * x, 0 * x, 2 * x], [x, y, 0 * x]]).swapaxes(1, 2) / 3000
    momenta = np.tensordot(rng.normal(size=(3, 3)), fields, 1)
    residuals = rng.normal(0, 0.01, (3, 3)) @ [np.ones_like(x), np.sin(x), np.cos(y)]
    momenta, residuals = np.concatenate([momenta, -momenta]), np.concatenate([residuals, -residuals])
    shapes = [reconstruct(truth, *pair) for pair in zip(momenta, residuals, strict=True)]
    atlas = build_atlas(shapes, FshapeSettings(control_points=128, gamma_signal=gamma_signal))
    assert atlas.converged
    assert not any(one.flipped_faces for one in atlas.matches)
    assert rms(atlas.template.vertices[:, 2] - truth.vertices[:, 2]) < 0.002
    assert rms(atlas.template.signal - truth.signal) < 0.002
    assert rms(atlas.residuals - residuals) < error * rms(residuals)
    assert rms(kernel @ (atlas.momenta - momenta)) < 2 * error * rms(kernel @ momenta)


def test_the_template_leaves_a_poor_hypertemplate_and_never_climbs():
    shapes = [eye(lift, thickening) for lift in (0.05, 0.2, 0.35) for thickening in (0.0, 0.02, 0.04)]
    atlas, middle = build_atlas(shapes, QUICK, hypertemplate=eye()), eye(0.2, 0.02)
    assert atlas.converged
    assert atlas.objective == sorted(atlas.objective, reverse=True)
    # The hypertemplate counts as a tenth eye.
    assert rms(atlas.template.vertices[:, 2] - middle.vertices[:, 2]) < 0.13 * rms(middle.vertices[:, 2])
    assert rms(atlas.template.signal - middle.signal) < 0.15 * rms(middle.signal - eye().signal)
    assert not build_atlas(shapes[:3], but(max_rounds=1)).converged


def test_the_fshape_mean_of_turned_bundles_is_sharper_than_the_geometric_mean():
    shapes = [eye(0.1, turn=turn) for turn in (-0.35, -0.15, 0.15, 0.35)]
    joint, geometric = (build_atlas(shapes, but(geometry_only=only)) for only in (False, True))
    np.testing.assert_allclose(geometric.template.signal, np.mean([one.signal for one in shapes], axis=0), atol=1e-3)
    np.testing.assert_allclose(geometric.residuals.mean(axis=0), 0, atol=1e-6)
    lost = shapes[0].signal.max() - geometric.template.signal.max()
    assert joint.template.signal.max() > geometric.template.signal.max() + 0.15 * lost
    eager = build_atlas(shapes, but(gamma_signal=0.1))
    assert eager.template.signal.max() > geometric.template.signal.max() + 0.35 * lost
    assert rms(eager.residuals) < rms(joint.residuals) < rms(geometric.residuals)


def test_an_eye_unlike_the_atlas_gets_a_looser_prior_and_does_not_fold():
    atlas = build_atlas([eye(0.1), eye(0.15, 0.01)], QUICK)
    alike, swollen = atlas.project([eye(0.1, 0.015), eye(0.6, 0.3)])
    assert alike.weights == atlas.weights
    assert swollen.weights.signal > 4 * atlas.weights.signal
    assert swollen.converged
    assert max(swollen.surface_error, swollen.signal_error) < 0.01


def test_a_shape_out_of_reach_is_not_called_matched():
    assert not match(eye(), FShape(eye().vertices + 8, eye().faces, eye().signal), QUICK).converged


def test_an_eyes_match_does_not_depend_on_its_batch():
    shapes = [eye(0.1, 0.01, rings=9), eye(), eye(0.8, 0.01, spokes=55), eye(0.2, 0.015)]
    for shape, together in zip(shapes, match_all(eye(), shapes, QUICK), strict=True):
        alone = match(eye(), shape, QUICK)
        np.testing.assert_array_equal(alone.momenta, together.momenta)
        np.testing.assert_array_equal(alone.residual, together.residual)


def test_groups_of_unequal_meshes_get_their_own_means_on_one_mesh():
    shapes = [eye(0.1, 0.0), eye(0.2, 0.01, rings=9), eye(0.1, 0.04, spokes=44), eye(0.2, 0.05, rings=11)]
    atlases = group_atlases(shapes, ["thin", "thin", "thick", "thick"], QUICK)
    for name, thickening in {"all": 0.025, "thin": 0.005, "thick": 0.045}.items():
        assert atlases[name].template.signal.mean() == pytest.approx(eye(0, thickening).signal.mean(), abs=0.003)
        assert atlases[name].momenta.shape[1:] == atlases["all"].template.vertices.shape
        assert atlases[name].weights == atlases["all"].weights
    with pytest.raises(UsageError, match="at least 2"):
        group_atlases(shapes, "aaab")


def test_faces_wider_than_the_data_scale_do_not_pull_on_each_other():
    coarse, other = eye(0.1, rings=5, spokes=24), eye(0.1, rings=6, spokes=29)
    found = match(coarse, other, FshapeSettings(control_points=60))
    assert found.converged
    assert rms(found.reconstruction.vertices - coarse.vertices) < 0.006


def test_identical_shapes_need_no_deformation():
    same = build_atlas([eye(0.1)] * 2, QUICK)
    assert same.converged
    assert rms(same.residuals) < 1e-4
    assert rms(same.matches[0].reconstruction.vertices - same.template.vertices) < 1e-4


def test_loose_vertices_flat_faces_and_mixed_winding_are_harmless():
    def untidy(shape):
        faces = np.where(np.arange(len(shape.faces))[:, None] % 3, shape.faces, shape.faces[:, ::-1])
        return FShape([*shape.vertices, shape.vertices[0]], [*faces, [0, 1, 1]], [*shape.signal, shape.signal[0]])

    shapes = [eye(0.1), eye(0.3, 0.02)]
    clean, found = build_atlas(shapes, QUICK), build_atlas(map(untidy, shapes), QUICK)
    assert found.converged
    assert rms(found.residuals[:, :-1] - clean.residuals) < 0.001


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v, f, s: FShape(1000 * v, f, s), "mm, not µm"),
        (lambda v, f, s: FShape(v, f + 1, s), "start at 1"),
        (lambda v, f, s: FShape(v, f, s * np.nan), "finite"),
        (lambda v, f, s: FShape(v.T, f, s), "takes vertices"),
        (lambda v, f, s: FShape(0 * v, f, s), "no area"),
        (lambda v, f, s: (v, f, s), "not tuple"),
    ],
)
def test_bad_meshes_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        build_atlas([eye(), change(eye().vertices, eye().faces, eye().signal)])
