import numpy as np
import pytest

from cohort_engine.measure import measure_scan, measure_with_arrays
from cohort_engine.schema.disc import RIM_SECTORS
from tests.measure.analytic import R, analytic, analytic_radials, flat

ROUND = (0.8, 0.8)


def funnel(x, y):
    """A cone at 45°, 400 µm above an 0.8 mm BMO and so 400 µm below its plane at the centre."""
    return np.minimum(1000 * np.hypot(x, y) - 400, 450)


@pytest.mark.parametrize(
    "scan",
    [
        analytic(flat(50), funnel, semi_axes=ROUND, centre=(0.31, -0.225)),
        analytic_radials(flat(50), funnel, eye="OS", unknown_motion_um=40),
    ],
    ids=["cube", "radials"],
)
def test_rim_and_cup_of_a_funnel(scan):
    row = measure_scan(scan)
    assert row["bmo_mrw_um"] == pytest.approx(400 / np.sqrt(2), rel=2e-3)
    radius = np.linspace(0, 0.85, 5000)
    frustum = (np.pi * (0.8 + radius) * np.hypot(0.8 - radius, radius - 0.4)).min()
    assert row["bmo_mra_mm2"] == pytest.approx(frustum, rel=3e-3)
    for name, (start, stop) in RIM_SECTORS.items():
        assert row[f"bmo_mra_{name}_mm2"] == pytest.approx(frustum * ((stop - start) % 360) / 360, rel=3e-3)
    assert row["cup_volume_mm3"] == pytest.approx(np.pi * 0.4**3 / 3, rel=0.01)
    assert row["cup_depth_um"] == pytest.approx(400, abs=11)  # No sample lies on the very tip.
    assert row["onh_height_um"] == pytest.approx(450, abs=0.1)
    assert row["bmo_area_mm2"] == pytest.approx(np.pi * 0.64, rel=3e-3)


def test_rim_width_follows_the_tissue_by_sector():
    row = measure_scan(analytic(flat(50), lambda x, y: np.where(y < -0.3, 200, 300), semi_axes=ROUND, eye="OS"))
    assert (row["bmo_mrw_superior_um"], row["bmo_mrw_inferior_um"]) == pytest.approx((300, 200), abs=0.1)
    assert row["cup_depth_um"] == row["cup_volume_mm3"] == 0


def test_heights_are_from_the_tilted_plane_of_the_opening():
    def bowl(x, y):
        return np.minimum(1000 * (x**2 + y**2) - 250, 300)

    row, arrays = measure_with_arrays(analytic(flat(50), bowl, tilt=150, eye="OS"))
    assert (row["cup_depth_um"], row["onh_height_um"]) == pytest.approx((250, 300), abs=1)
    assert row["cup_volume_mm3"] == pytest.approx(np.pi * 0.25**2 / 2, rel=0.01)
    assert (row["bmo_major_axis_mm"], row["bmo_minor_axis_mm"]) == pytest.approx((1.8, 1.4), rel=1e-5)
    expected = {"bmo_plane_slope_nasal": 0.15, "bmo_plane_depth_um": 1200, "bmo_ellipse_tsnit_deg": 90}
    assert {name: arrays.attrs[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_cup_floor_below_the_window_has_no_depth():
    scan = analytic(flat(50), funnel, semi_axes=ROUND)
    scan["ilm"] = scan["ilm"].where(scan["ilm"] - scan["rpe_bottom"] < 300)
    row = measure_scan(scan)
    assert row["cup_depth_um"] is None and "cup_depth_um" in row["null_reasons"]
    assert row["bmo_mrw_um"] == pytest.approx(400 / np.sqrt(2), rel=2e-3)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_the_membrane_angle_is_positive_towards_the_vitreous(eye):
    def form(x, y):
        return np.where(x > 0, -200, 100) * np.maximum(1.5 - abs(x), 0)

    row = measure_scan(analytic(flat(100), flat(300), eye=eye, form=form))
    assert row["bm_angle_nasal_deg"] == pytest.approx(np.degrees(np.arctan(0.2)), abs=0.01)
    assert row["bm_angle_temporal_deg"] == pytest.approx(-np.degrees(np.arctan(0.1)), abs=0.01)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_radials_give_the_circle_unless_they_are_too_few(eye):
    row = measure_scan(analytic_radials(lambda x, y: 100 + 10 * x + 20 * y, flat(300), eye=eye))
    on_arc = R * np.sqrt(8) / np.pi
    found = row["prnfl_nasal_um"], row["prnfl_superior_um"], row["ptrt_um"]
    assert found == pytest.approx((100 + 10 * on_arc, 100 + 20 * on_arc, 300), abs=0.1)
    few = measure_scan(analytic_radials(flat(100), flat(300), eye=eye, count=6))
    assert few["prnfl_um"] is few["bmo_mrw_um"] is None and "15° apart" in few["null_reasons"]
    assert few["bmo_width_mm"] == pytest.approx(1.6)
