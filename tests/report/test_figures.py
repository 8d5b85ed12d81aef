import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from cohort_engine.measure import ShapeModel
from cohort_engine.measure.membrane import LANDMARK_DISTANCES_MM
from cohort_engine.report.cohort_figures import draw_changes, mean_changes
from cohort_engine.report.model_figures import draw_shape_modes
from cohort_engine.report.scan_picture import draw_scan
from cohort_engine.report.thickness import MapRow, draw_maps


def letters_at(axes):
    return {text.get_text(): text.get_position() for text in axes.texts}


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_a_cube_is_labelled_as_its_fundus_is_seen(eye):
    x, y = np.meshgrid(np.linspace(-3, 3, 41), np.linspace(3, -3, 41))
    is_temporal = (x < -1) if eye == "OD" else (x > 1)
    brightness = 50 + 50 * is_temporal + 150 * (y > 1.5)
    angle = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    bmo = {"x_mm": np.cos(angle), "y_mm": np.sin(angle), "z_um": 0 * angle + 50}
    bmo |= {"ascan": 20 + bmo["x_mm"] / 0.15, "bscan": 20 - bmo["y_mm"] / 0.15}
    scan = xr.Dataset(
        {
            "image": (("bscan", "depth", "ascan"), np.repeat(brightness[:, None], 20, axis=1).astype("uint8")),
            "x_mm": (("bscan", "ascan"), x),
            "y_mm": (("bscan", "ascan"), y),
            **{f"bmo_{name}": ("bmo_point", values) for name, values in bmo.items()},
        },
        attrs={"eye": eye, "pattern": "cube", "spacing_z_um": 5.0},
    )
    fundus, across, down, circle = draw_scan(scan, circle_mm=3.46).axes

    def grey_under(axes, letter):
        place, picture = letters_at(axes)[letter], axes.images[0].get_array()
        return picture[int((1 - place[1]) * len(picture)), int(place[0] * picture.shape[1])]

    assert [grey_under(fundus, letter) for letter in "TSNI"] == [100, 200, 50, 50]
    assert [grey_under(circle, letter) for letter in "TSNI"] == [100, 200, 50, 50]
    assert [grey_under(across, letter) for letter in "TN"] == [100, 50]
    assert [grey_under(down, letter) for letter in "SI"] == [200, 50]
    (marks,) = (line for line in across.lines if line.get_marker() == "o")
    assert sorted(marks.get_xdata()) == pytest.approx([2, 4], abs=0.01)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_a_map_has_its_nasal_side_under_the_n(eye):
    thickness = np.full((3, 21, 21), 100.0)
    thickness[:, :, 15:] = np.nan
    axes = draw_maps([MapRow("", thickness)], eye).axes[0]
    row = axes.images[0].get_array()[10]
    is_grey = {letter: np.ptp(row[int(21 * letters_at(axes)[letter][0])][:3]) == 0 for letter in "NT"}
    assert is_grey == {"N": True, "T": False}


def test_a_mean_change_counts_subjects_and_not_eyes():
    rows = pd.DataFrame({"x": 1, "subject": list("aabc"), "change": [0.0, 2.0, 4.0, 10.0]})
    (mean, reach), interval = (
        mean_changes(rows, "change", "x").loc[1, ["mean", "reach"]],
        stats.ttest_1samp([1, 4, 10], 0),
    )
    assert (mean - reach, mean + reach) == pytest.approx(tuple(interval.confidence_interval()))


def test_visits_that_are_only_days_go_on_a_time_axis_and_dollars_stay_dollars():
    days = np.arange(40)
    rows = pd.DataFrame({"subject": days % 4, "eye": "OD", "visit": r"$\frac$", "visit_number": days, "days": days})
    rows = rows.assign(prnfl_um=1.0, group_name=pd.Categorical([r"$\x$", "_b"] * 20))
    by_days, by_name = draw_changes(rows, ["prnfl_um"]), draw_changes(rows[:8], ["prnfl_um"])
    assert by_days.axes[0].get_xlabel() == "Days since baseline"
    assert [text.get_text() for text in by_name.legends[0].texts] == [r"$\x$", "_b"]
    by_name.savefig(io.BytesIO(), dpi=20)  # As mathematics, both labels would be errors.


def test_the_scored_mode_is_always_shown_and_named():
    random, distance = np.random.default_rng(0), LANDMARK_DISTANCES_MM["2d"]
    along = np.sign(np.arange(20) - 9.5) * (0.8 + distance)
    shapes = [np.c_[along + random.normal(0, 0.1, 20), random.normal(0, 0.005) * distance] for _ in range(30)]
    model = ShapeModel.fit("2d", np.array(shapes))
    assert model.bowing_mode > 2
    title = draw_shape_modes({"2d": model}).axes[-1].get_title()
    assert title.startswith(f"2D mode {model.bowing_mode + 1}:") and title.endswith("(bm_shape_2d)")
