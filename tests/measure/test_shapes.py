from functools import cache

import numpy as np
import pytest

from cohort_engine.engine.steps import Result
from cohort_engine.measure import ShapeModel, Unmeasurable, measure_with_arrays
from cohort_engine.pipeline.stages import shapes
from cohort_engine.store.arrays import encode
from tests.measure.analytic import analytic, flat

BOWING_UM = np.linspace(-200, 100, 8)


@cache
def measured(seed, bowing_um):
    """Eyes that also differ in disc size, tilt, centring and the globe's curve."""
    rng = np.random.default_rng(seed)
    curve = rng.uniform(0, 30)
    scan = analytic(
        flat(100),
        flat(300),
        eye=("OD", "OS")[seed % 2],
        centre=rng.normal(0, 0.1, 2),
        tilt=rng.normal(0, 60),
        semi_axes=rng.uniform(0.65, 0.9, 2),
        bowing_um=bowing_um,
        form=lambda x, y: -curve * (x**2 + y**2),
    )
    row, dataset = measure_with_arrays(scan)
    return Result(dataset, row)


def training():
    return {f"eye{seed}": measured(seed, bowing) for seed, bowing in enumerate(BOWING_UM)}


def landmarks(kind):
    return np.array([result.dataset[f"landmarks_{kind}"] for result in training().values()])


def test_landmarks_are_evenly_spaced_from_the_opening():
    dataset = measure_with_arrays(analytic(flat(100), flat(300), bowing_um=-400, centre=(0, 0))).dataset
    line, spokes = dataset["landmarks_2d"].values, dataset["landmarks_3d"].values.reshape(36, 8, 3)
    steps = np.linalg.norm(np.diff(line, axis=0), axis=1)
    assert steps == pytest.approx([2.5 / 9] * 9 + [1.4] + [2.5 / 9] * 9, abs=1e-3)
    assert spokes[9, :, 1] == pytest.approx(0.9 + np.linspace(0, 1.5, 8), abs=1e-5)
    assert line[9, 1] > line[0, 1] + 0.2


@pytest.mark.parametrize("kind", ["2d", "3d"])
def test_the_measure_follows_bowing_in_training_deviations(kind):
    model = shapes.fit(None, training())
    assert model.values["n_eyes"] == model.values[f"n_eyes_{kind}"] == 8 and encode(model.dataset)
    scores = [shapes.compute(None, {"measure": eye, "model": model}).values for eye in training().values()]
    scores = [values[f"bm_shape_{kind}"] for values in scores]
    assert np.corrcoef(scores, BOWING_UM)[0, 1] > 0.97
    assert (np.mean(scores), np.std(scores, ddof=1)) == pytest.approx((0, 1), abs=1e-4)
    assert shapes.compute(None, {"measure": measured(20, -400), "model": model}).values[f"bm_shape_{kind}"] < -2


@pytest.mark.parametrize("kind", ["2d", "3d"])
def test_modes_are_orthonormal_and_rebuild_a_shape(kind):
    model = ShapeModel.fit(kind, landmarks(kind))
    modes = model.modes.reshape(len(model.modes), -1)
    np.testing.assert_allclose(modes @ modes.T, np.eye(len(modes)), atol=1e-9)
    assert 0.999 < model.explained.sum() <= 1 + 1e-9 and (np.diff(model.explained) <= 0).all()
    shape = landmarks(kind)[0]
    np.testing.assert_allclose(model.reconstruct(model.coefficients(shape)), shape - shape.mean(axis=0), atol=2e-3)


def test_alignment_removes_position_and_rotation_but_not_size():
    model, shape = ShapeModel.fit("2d", landmarks("2d")), landmarks("2d")[2]
    turned = shape @ np.array([[np.cos(0.2), np.sin(0.2)], [-np.sin(0.2), np.cos(0.2)]]) + 3
    assert model.coefficients(turned) == pytest.approx(model.coefficients(shape), abs=1e-6)
    assert abs(model.coefficients(1.1 * shape) - model.coefficients(shape)).max() > 1


def test_without_a_bowing_mode_there_is_no_measure():
    rippled = np.repeat(landmarks("2d")[:1], 6, axis=0)
    rippled[..., 1] += np.linspace(-0.02, 0.02, 6)[:, None] * (-1) ** np.arange(20)
    with pytest.raises(Unmeasurable, match="no mode"):
        ShapeModel.fit("2d", rippled).bowing(rippled[0])


def test_too_few_eyes_or_a_failed_scan_give_null_with_a_reason():
    few = shapes.fit(None, dict(list(training().items())[: shapes.MIN_TRAINING_EYES - 1]))
    values = shapes.compute(None, {"measure": measured(0, BOWING_UM[0]), "model": few}).values
    assert values["bm_shape_2d"] is values["bm_shape_3d"] is None and "training eyes" in values["shape_reason"]
    failed = Result(None, {"null_reasons": "the scan failed quality control", "bm_landmarks": None})
    assert not shapes.has_landmarks(failed.values)
    assert "quality control" in shapes.compute(None, {"measure": failed, "model": few}).values["shape_reason"]
