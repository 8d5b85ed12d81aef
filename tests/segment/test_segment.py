from dataclasses import replace

import numpy as np
import pytest

from cohort_engine.measure import measure_scan
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import RETINAL_SURFACES, SURFACES
from cohort_engine.segment import segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster, true_measures
from tests.helpers import analyse, fields_of, small_cube


def assert_follows(scan, truth, limit_um=3):
    for name in RETINAL_SURFACES:
        error = np.abs(scan[name].values - truth[name])
        assert np.nanmedian(error) < limit_um, name
        assert np.isfinite(error).sum() > 0.93 * np.isfinite(truth[name]).sum(), name


@pytest.mark.parametrize(
    ("condition", "grade", "side"),
    [("healthy", 0, "OD"), ("glaucoma", 0, "OS"), ("papilledema", 2, "OS"), ("papilledema", 4, "OD")],
)
def test_cubes_give_the_true_measures(tmp_path, condition, grade, side):
    eye, acquisition = draw_eye(11, condition, grade=grade), Acquisition.draw(11 + grade, side)
    simulated = scan_cube(eye, acquisition)
    scan = analyse(tmp_path, simulated.image, fields_of(simulated, side))
    assert_follows(scan, simulated.truth)
    # Swelling shades the choroid, which is then not measured.
    choroid = np.abs(scan.choroid_bottom.values - simulated.truth["choroid_bottom"])
    assert np.nanmedian(choroid) < 12
    assert np.isfinite(choroid).mean() > (0.7 if grade > 2 else 0.9)
    measured, true = measure_scan(scan), true_measures(eye, acquisition.centre_mm)
    assert measured["qc"] != "fail"
    for name in true.keys() & measured.keys():
        allowed = {"rel": 0.02, "abs": 4} if name.endswith("_um") else {"rel": 0.15 if "bmo" in name else 0.015}
        assert measured[name] == pytest.approx(true[name], **allowed), name
    for name in ("bmo_x_mm", "bmo_y_mm"):
        assert abs(scan[name].mean() - simulated.truth[name].mean()) < 0.04
    # Motion that looks like tilt or curvature cannot be told from them.
    missed = scan.axial_shift_um.values - simulated.truth["axial_shift_um"]
    assert np.std(missed - np.polynomial.Polynomial.fit(range(200), missed, 2)(np.arange(200))) < 8


def test_rasters_and_lines(tmp_path):
    simulated = scan_raster(draw_eye(2, "papilledema", grade=2), Acquisition.draw(2))
    assert_follows(analyse(tmp_path, simulated.image, fields_of(simulated, pattern="raster")), simulated.truth)
    line = analyse(tmp_path, simulated.image[2], fields_of(simulated, pattern="line"))
    assert_follows(line, {name: simulated.truth[name][2:3] for name in SURFACES})
    true_width = np.isnan(simulated.truth["rpe_top"][2]).sum() * simulated.spacing_um[0] / 1000
    assert measure_scan(line)["bmo_width_mm"] == pytest.approx(true_width, abs=0.12)


def test_grey_scale_and_solver_do_not_matter(tmp_path):
    simulated = small_cube(0)
    scan = analyse(tmp_path, simulated.image, fields_of(simulated))
    by_reference = segment_layers(scan, SegmentSettings(solver="pymaxflow"))
    for name in SURFACES:
        np.testing.assert_array_equal(by_reference[name], scan[name])
    dim = analyse(tmp_path, simulated.image // 2 + 20, fields_of(simulated))
    assert_follows(dim, {name: scan[name].values for name in SURFACES}, limit_um=0.5)


def test_padding_and_blinks_are_not_measured(tmp_path):
    simulated = small_cube(2)
    image = simulated.image.copy()
    image[:, :, -3:] = 0
    image[8:10] = np.random.default_rng(0).normal(42, 15, image[8:10].shape).clip(0)
    scan = analyse(tmp_path, image, fields_of(simulated))
    assert scan.ilm[:, -3:].isnull().all()
    assert scan.ilm[8:10].isnull().all()
    assert np.nanpercentile(np.abs(scan.rpe_bottom - simulated.truth["rpe_bottom"]), 95) < 10


SPOILERS = {
    "blank": np.zeros_like,
    "noise": lambda image: np.random.default_rng(0).integers(256, size=image.shape, dtype=np.uint8),
    "upside down": lambda image: image[:, ::-1],
    "outer retina cut off": lambda image: image[:, :150],
    "no disc": lambda image: np.concatenate([image[:16], image[15::-1]] * 2),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_useless_cubes_fail_with_no_numbers(tmp_path, spoil):
    simulated = small_cube(0)
    row = measure_scan(analyse(tmp_path, spoil(simulated.image), fields_of(simulated)))
    assert row["qc"] == "fail"
    assert row["qc_reasons"]
    assert row["prnfl_um"] is row["onh_volume_mm3"] is None


def test_corners_beyond_the_window_cost_the_volume_but_not_the_circle(tmp_path):
    eye = replace(draw_eye(4), curvature_um_per_mm2=40)
    simulated = scan_cube(eye, Acquisition(), (100, 512, 100))
    cut = int(np.percentile(simulated.truth["ilm"], 12) / simulated.spacing_um[2])
    row = measure_scan(analyse(tmp_path, simulated.image[:, cut:], fields_of(simulated)))
    assert row["onh_volume_mm3"] is None
    assert "onh_volume_mm3" in row["null_reasons"]
    assert row["prnfl_um"] == pytest.approx(true_measures(eye)["prnfl_um"], abs=3)
