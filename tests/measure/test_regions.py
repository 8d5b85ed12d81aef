import numpy as np
import pytest

from cohort_engine.measure import Retina, measure_scan, measure_with_arrays, sample_annulus
from cohort_engine.schema.atlas_settings import AtlasSettings
from cohort_engine.schema.disc import CIRCLE_SECTORS, LEE_RINGS_MM, LEE_SECTORS, MEASURES
from cohort_engine.schema.disc_settings import MeasureSettings
from cohort_engine.schema.variables import make_dataset
from tests.measure.analytic import GOOD_IMAGE, R, analytic, flat

CORRECTED = MeasureSettings(correct_magnification=True)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_measures_match_closed_forms(eye):
    row = measure_scan(
        analytic(lambda x, y: 100 + 10 * x + 20 * y, lambda x, y: 300 - 15 * x - 5 * y, eye=eye, tilt=50)
    )
    on_arc, in_sector, sector = R * np.sqrt(8) / np.pi, R * np.sqrt(32) / (3 * np.pi), np.pi * R**2 / 4000
    expected = {
        "prnfl_um": 100,
        "ptrt_um": 300,
        "onh_volume_mm3": 36 * (300 + 15 * 0.3 - 5 * 0.2) / 1000,
        "volume_peripapillary_mm3": 4 * sector * 300,
        "bmo_area_mm2": np.pi * 0.7 * 0.9,
        "bmo_width_mm": 1.4,
    }
    for name, rnfl_slope, total_slope in [
        ("nasal", 10, -15),
        ("temporal", -10, 15),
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


def mean_direction(start, stop):
    """The mean of (nasal, superior) over an arc of the unit circle, given in TSNIT degrees."""
    half = np.radians((stop - start) % 360) / 2
    middle = np.radians(start) + half
    return np.sinc(half / np.pi) * np.array([-np.cos(middle), np.sin(middle)])


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_every_sector_of_every_layer_matches_its_closed_form(eye):
    layers = {"rnfl": (100, 10, 20), "trt": (300, 15, -5), "choroid": (200, -12, 8)}
    rnfl, total, choroid = (lambda x, y, t=t: t[0] + t[1] * x + t[2] * y for t in layers.values())
    row = measure_scan(analytic(rnfl, total, choroid=choroid, eye=eye, tilt=300, semi_axes=(0.8, 0.8)))
    ilm_stretch = np.linalg.norm([1, 0.3 - 0.015, 0.005])
    for (layer, (level, *slopes)), stretch in zip(layers.items(), [ilm_stretch] * 2 + [np.hypot(1, 0.3)], strict=True):
        assert row[f"p{layer}_closest_um"] == pytest.approx(level / stretch, rel=1e-4)
        for name, degrees in CIRCLE_SECTORS.items():
            assert row[f"p{layer}_{name}_um"] == pytest.approx(level + R * mean_direction(*degrees) @ slopes, rel=1e-4)
        for ring, edges in LEE_RINGS_MM.items():
            inner, outer = np.add(edges, 0.8)
            radius = 2 / 3 * (outer**3 - inner**3) / (outer**2 - inner**2)
            for name, degrees in LEE_SECTORS.items():
                expected = (level + radius * mean_direction(*degrees) @ slopes) / stretch
                assert row[f"{layer}_{ring}_{name}_um"] == pytest.approx(expected, rel=2e-4)


def test_closest_distance_under_a_dome_is_to_its_flank():
    def sphere(x, y):
        return 1000 * np.sqrt(np.maximum(4.4**2 - x**2 - y**2, 0)) - 3500

    row = measure_scan(analytic(flat(50), lambda x, y: np.maximum(sphere(x, y), 200)))
    assert row["ptrt_closest_um"] == pytest.approx(1000 * (4.4 - np.hypot(R, 3.5)), rel=1e-3)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_an_inferior_temporal_wedge_appears_there(eye):
    def rnfl(x, y):
        return np.where(abs(np.degrees(np.arctan2(y, x)) + 115) < 12, 40, 100)

    row, arrays = measure_with_arrays(analytic(rnfl, flat(300), eye=eye))
    thin = {name for name in MEASURES if name.startswith("prnfl_") and row[name] < 90}
    assert thin == {"prnfl_inferior_um", "prnfl_gh_temporal_inferior_um", "prnfl_clock_07_um"}
    assert row["rnfl_lee_middle_temporal_inferior_um"] < 90 < row["rnfl_lee_middle_nasal_inferior_um"]
    assert arrays["rnfl_tsnit_um"][[295, 245, 65]].values == pytest.approx([40, 100, 100])
    assert arrays["rnfl_um"].sel(x=[-0.8, 0.8], y=-1.72).values == pytest.approx([40, 100])
    assert np.isnan(arrays["rnfl_um"].sel(x=0, y=0)) and arrays["trt_um"].sel(x=0, y=0) == pytest.approx(300)


def lopsided(eye):
    def total(x, y):
        return 330 - 25 * x + 9 * x * y - 600 * np.exp(-((x - 0.1) ** 2 + y**2) / 0.15)

    return analytic(lambda x, y: 90 + 20 * np.sin(2 * x + y), total, eye=eye, tilt=80, bowing_um=-120)


def test_a_mirrored_eye_gives_the_same_table_and_maps():
    right, left = (measure_with_arrays(lopsided(eye)) for eye in ("OD", "OS"))
    assert right.row["null_reasons"] is None
    for name, value in right.row.items():
        assert left.row[name] == (pytest.approx(value, rel=1e-5) if name in MEASURES else value), name
    assert left.dataset.attrs == pytest.approx(right.dataset.attrs, abs=1e-3)
    for name, values in right.dataset.items():
        np.testing.assert_allclose(left.dataset[name], values, rtol=1e-4, atol=1e-3)


def test_the_swollen_region_is_divided_about_its_own_centroid():
    row = measure_scan(analytic(flat(100), lambda x, y: 400 + 30 * x, eye="OS"))
    quarter, arm = np.pi * 1.5**2 / 4000, 1.5 * np.sqrt(32) / (3 * np.pi)
    assert row["swollen_area_mm2"] == pytest.approx(np.pi * 1.5**2, rel=1e-4)
    assert row["swollen_volume_mm3"] == pytest.approx(4 * quarter * 406, rel=1e-4)
    for name, offset in {"nasal": arm, "temporal": -arm, "superior": 0, "inferior": 0}.items():
        assert row[f"swollen_volume_{name}_mm3"] == pytest.approx(quarter * (406 + 30 * offset), rel=1e-4)


@pytest.mark.parametrize("length", [21.0, 27.0])
def test_magnification_scales_lateral_lengths_alone(length):
    scan, k = analytic(lambda x, y: 50 * np.hypot(x, y), flat(300), centre=(0, 0)), (length - 1.82) / 22.64
    plain, row = measure_scan(scan, axial_length_mm=length), measure_scan(scan, CORRECTED, length)
    assert (plain["magnification"], row["magnification"]) == (None, pytest.approx(k))
    for name, power in {
        "bmo_width_mm": 1,
        "bmo_area_mm2": 2,
        "onh_volume_mm3": 2,
        "prnfl_um": -1,
        "ptrt_um": 0,
    }.items():
        assert row[name] == pytest.approx(plain[name] * k**power, rel=1e-3)


@pytest.mark.parametrize("length", [None, 2.4])
def test_without_a_length_nothing_is_left_uncorrected(length):
    scan = analytic(flat(100), flat(300))
    row, arrays = measure_with_arrays(scan, CORRECTED, length)
    assert arrays is None and {row[name] for name in MEASURES} == {None}
    assert "axial_length_mm" in row["null_reasons"] and row["qc"] == "pass"


def test_a_device_that_corrects_its_scale_is_not_corrected_twice():
    scan = analytic(flat(100), flat(300)).assign_attrs(lateral_scale_is_corrected=True)
    assert measure_scan(scan, CORRECTED, 28) == measure_scan(scan) | {"magnification": 1}
