import numpy as np
import pytest

from cohort_engine.measure import Retina, measure_scan, sample_annulus
from cohort_engine.schema.settings import AtlasSettings
from cohort_engine.schema.variables import make_dataset

R = 1.73
GOOD_IMAGE = {"noise": 0.02, "ilm_contrast": 0.7, "rnfl_contrast": 0.2, "rim_support": 1.0, "touches_edge": False}


def analytic(rnfl, total, *, eye="OD", centre=(0.3, -0.2), tilt=0.0, width_mm=6.0):
    """Thicknesses are functions of mm nasal and superior of the BMO's centre. Spacing is anisotropic."""
    x, y = np.meshgrid(((np.arange(300) + 0.5) / 300 - 0.5) * width_mm, 3 - (np.arange(120) + 0.5) * 0.05)
    sign = 1 if eye == "OD" else -1
    nasal, superior = sign * x - centre[0], y - centre[1]
    shift = np.random.default_rng(0).normal(0, 30, 120)
    membrane = 1200 + tilt * nasal + shift[:, None]
    ilm = membrane - total(nasal, superior)
    angle = np.linspace(0, 2 * np.pi, 360, endpoint=False)
    arrays = {
        "x_mm": x,
        "y_mm": y,
        "ilm": ilm,
        "rnfl_bottom": ilm + rnfl(nasal, superior),
        "rpe_top": membrane - 60,
        "rpe_bottom": membrane,
        "axial_shift_um": shift,
        "membrane_evidence": np.ones_like(x),
        "bmo_x_mm": sign * (centre[0] + 0.7 * np.cos(angle)),
        "bmo_y_mm": centre[1] + 0.9 * np.sin(angle),
        "bmo_z_um": 1200 + tilt * 0.7 * np.cos(angle),
    }
    return make_dataset(arrays, eye=eye, pattern="cube", spacing_x_um=20, spacing_z_um=2, **GOOD_IMAGE)


def flat(value):
    return lambda x, y: value + 0 * x


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_measures_match_closed_forms(eye):
    row = measure_scan(
        analytic(lambda x, y: 100 + 10 * x + 20 * y, lambda x, y: 300 + 15 * x - 5 * y, eye=eye, tilt=50)
    )
    on_arc, in_sector, sector = R * np.sqrt(8) / np.pi, R * np.sqrt(32) / (3 * np.pi), np.pi * R**2 / 4000
    expected = {
        "prnfl_um": 100,
        "ptrt_um": 300,
        "onh_volume_mm3": 36 * (300 - 15 * 0.3 - 5 * 0.2) / 1000,
        "volume_peripapillary_mm3": 4 * sector * 300,
        "bmo_area_mm2": np.pi * 0.7 * 0.9,
        "bmo_width_mm": 1.4,
    }
    for name, rnfl_slope, total_slope in [
        ("nasal", 10, 15),
        ("temporal", -10, -15),
        ("superior", 20, -5),
        ("inferior", -20, 5),
    ]:
        expected[f"prnfl_{name}_um"] = 100 + rnfl_slope * on_arc
        expected[f"volume_{name}_mm3"] = sector * (300 + total_slope * in_sector)
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert row["qc"] == "pass"


def test_a_cup_below_the_membrane_counts_zero():
    row = measure_scan(analytic(flat(50), lambda x, y: np.where(np.hypot(x, y) < 0.5, -400, 300)))
    assert row["onh_volume_mm3"] == pytest.approx((36 - np.pi / 4) * 0.3, rel=1e-3)


def test_small_gaps_are_interpolated_and_large_ones_are_null():
    scan = analytic(flat(100), lambda x, y: 300 + 40 * y)
    whole = measure_scan(scan)
    scan["ilm"][3:8] = np.nan
    assert measure_scan(scan)["onh_volume_mm3"] == pytest.approx(whole["onh_volume_mm3"], rel=1e-6)
    scan["ilm"][3:32] = np.nan
    row = measure_scan(scan)
    assert row["onh_volume_mm3"] is row["prnfl_superior_um"] is row["prnfl_um"] is None
    assert row["prnfl_inferior_um"] == pytest.approx(100)
    assert row["onh_coverage"] == pytest.approx(91 / 120)


@pytest.mark.parametrize(("width_mm", "volume"), [(9, 10.8), (5.9, 10.8), (4.5, None)])
def test_the_volume_is_of_six_millimetres_whatever_was_scanned(width_mm, volume):
    assert measure_scan(analytic(flat(100), flat(300), width_mm=width_mm))["onh_volume_mm3"] == pytest.approx(volume)


def test_a_circle_scan_runs_temporal_superior_nasal_inferior():
    rnfl = np.roll(np.repeat([60.0, 120, 70, 130], 192), -96)[None]
    arrays = {"ilm": 0 * rnfl + 100, "rnfl_bottom": 100 + rnfl, "rpe_top": 0 * rnfl + 350, "rpe_bottom": 0 * rnfl + 410}
    arrays["membrane_evidence"] = np.ones_like(rnfl)
    turn = np.arange(768)[None] * 2 * np.pi / 768
    arrays |= {"x_mm": R * np.cos(turn), "y_mm": R * np.sin(turn), "axial_shift_um": np.zeros(1)}
    row = measure_scan(
        make_dataset(arrays, eye="OS", pattern="circle", spacing_x_um=14.5, spacing_z_um=4, **GOOD_IMAGE)
    )
    found = [row[f"prnfl_{side}_um"] for side in ("temporal", "superior", "nasal", "inferior")]
    assert found == pytest.approx([60, 120, 70, 130], abs=0.5)
    assert row["circle_diameter_mm"] == pytest.approx(768 * 0.0145 / np.pi)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_the_annulus_is_levelled_and_carries_closest_distance(eye):
    annulus = sample_annulus(Retina.of(analytic(flat(100), flat(300), eye=eye, tilt=300)), AtlasSettings())
    cosine = 1 / np.hypot(1, 0.3)
    np.testing.assert_allclose(annulus.points[..., 2], 0.2 * cosine, atol=1e-3)
    np.testing.assert_allclose(annulus.thickness, 0.1 * cosine, atol=1e-3)
    assert annulus.covered.all()
    assert annulus.points[0, :, 1].max() == pytest.approx(0.9 + 0.25, abs=0.01)
