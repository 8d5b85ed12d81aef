import numpy as np
import pytest

from cohort_engine.measure.laterality import contradicts_eye
from cohort_engine.schema.variables import make_dataset
from cohort_engine.simulate import draw_eye


def right_eye(seed, condition="healthy", grade=0):
    x, y = np.meshgrid(np.linspace(-3, 3, 64), np.linspace(3, -3, 64))
    layers, turn = draw_eye(seed, condition, grade=grade).layers(x - 0.3, y), np.linspace(0, 2 * np.pi, 12, False)
    surfaces = {"rnfl_bottom": layers.rnfl_bottom, "rpe_top": layers.rpe_top}
    opening = {"bmo_x_mm": 0.3 + 0.8 * np.cos(turn), "bmo_y_mm": 0.8 * np.sin(turn)}
    return make_dataset({"x_mm": x, "y_mm": y, **surfaces, **opening}, eye="OD", pattern="cube")


@pytest.mark.parametrize("kind", [("healthy", 0), ("glaucoma", 0), ("papilledema", 2), ("papilledema", 5)])
@pytest.mark.parametrize("seed", range(3))
def test_only_an_eye_with_the_wrong_label_is_flagged(seed, kind):
    right = right_eye(seed, *kind)
    mirrored = right.assign(x_mm=-right.x_mm, bmo_x_mm=-right.bmo_x_mm)
    assert contradicts_eye(right) is contradicts_eye(mirrored.assign_attrs(eye="OS")) is None
    assert "not OD" in contradicts_eye(mirrored)
    assert "not OS" in contradicts_eye(right.assign_attrs(eye="OS"))


def test_too_little_evidence_flags_nothing():
    wrong = right_eye(0).assign_attrs(eye="OS")
    assert contradicts_eye(wrong.assign(rpe_top=wrong.rpe_top.where(wrong.x_mm < 2))) is None
    assert contradicts_eye(wrong.assign(rpe_top=wrong.rpe_top * np.nan)) is None
    assert contradicts_eye(wrong.isel(bmo_point=slice(0))) is None
    assert contradicts_eye(wrong.assign_attrs(pattern="raster")) is None
