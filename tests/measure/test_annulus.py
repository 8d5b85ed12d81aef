import numpy as np
import pytest

from cohort_engine import UsageError
from cohort_engine.measure import Retina, Unmeasurable, sample_annulus
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.settings import load_settings

DEPTHS = {"ilm": 100, "rnfl_bottom": 200, "rpe_top": 350, "rpe_bottom": 400, "choroid_bottom": 650}
COSINE = 1 / np.hypot(1, 0.1)


def retina(off_centre_mm=0.0):
    """Parallel planes that slope by 0.1, with a round opening in Bruch's membrane."""
    axis, angle = np.linspace(-3, 3, 61), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    surfaces = {name: depth + 100 * np.meshgrid(axis, axis)[0] for name, depth in DEPTHS.items()}
    x, y = off_centre_mm + 0.8 * np.cos(angle), 0.8 * np.sin(angle)
    return Retina(axis, axis, surfaces, np.array([x, y, 0.4 + 0.1 * x]))


@pytest.mark.parametrize(
    ("surface", "other"), [("choroid_bottom", "rpe_bottom"), ("rpe_bottom", "ilm"), ("ilm", "rpe_top")]
)
def test_any_surface_carries_its_distance_to_any_other(surface, other):
    annulus = sample_annulus(retina(), AtlasSettings(surface=surface, thickness_to=other))
    np.testing.assert_allclose(annulus.points[..., 2], COSINE * (400 - DEPTHS[surface]) / 1000, atol=1e-6)
    np.testing.assert_allclose(annulus.thickness, COSINE * abs(DEPTHS[surface] - DEPTHS[other]) / 1000, atol=1e-4)


def test_aligning_by_the_opening_forgets_the_height_above_the_bmo():
    annulus = sample_annulus(retina(), AtlasSettings(alignment="opening"))
    np.testing.assert_allclose(annulus.points[..., 2], 0, atol=1e-6)
    np.testing.assert_allclose(annulus.points[0].mean(axis=0), 0, atol=1e-6)


def test_the_frame_leaves_no_trace_unless_it_is_asked_for():
    centred, shifted = (sample_annulus(retina(shift), AtlasSettings()) for shift in (0, 0.9))
    np.testing.assert_allclose(shifted.points, centred.points, atol=1e-6)
    np.testing.assert_allclose(shifted.thickness, centred.thickness, atol=1e-3)
    assert centred.covered.all()
    assert not shifted.covered[-1, 0]
    framed = sample_annulus(retina(0.9), AtlasSettings(outer_edge="frame"))
    assert framed.covered.all()
    assert np.ptp(framed.points[..., 1]) == pytest.approx(6)


def test_a_missing_surface_is_a_reason_and_one_surface_is_no_layer():
    scan = retina()
    scan.surfaces_um["choroid_bottom"] *= np.nan
    with pytest.raises(Unmeasurable, match="only 0%"):
        sample_annulus(scan, AtlasSettings(surface="choroid_bottom"))
    with pytest.raises(UsageError, match="two surfaces"):
        load_settings({"atlas": {"surface": "ilm"}})
