"""Scans that are damaged or unusual: either the surfaces hold, or the verdict says why not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from cohort_engine.measure import measure_scan
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster, swell
from tests.helpers import analyse, fields_of, small_cube


@cache
def cube():
    return scan_cube(draw_eye(6), replace(Acquisition.draw(6), signal=0), (100, 400, 100))


def noise_like(image, spread=15):
    return np.random.default_rng(0).normal(42, spread, image.shape).clip(0, 255).astype(np.uint8)


def blink(image):
    return np.concatenate([image[:4], noise_like(image[4:18]), image[18:]])


def axial_jump(image):
    return np.concatenate([image[:25], np.roll(image[25:], 45, axis=1)])


def fold(image):
    top = int(np.percentile(cube().truth["rpe_bottom"], 20) / cube().spacing_um[2])
    return np.maximum(image[:, top : 2 * top], image[:, top - 1 :: -1])


def faint(image):
    return (image // 6 + noise_like(image, 25).clip(0, 200)).astype(np.uint8)


def half_out(image):
    return image[:, int(np.median(cube().truth["ilm"]) / cube().spacing_um[2]) :]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (blink, "blank"),
        (axial_jump, "jumped"),
        (fold, "folded over"),
        (faint, "low signal"),
        (half_out, "retina"),
        (lambda image: image[:, ::-1], "upside down"),
        (lambda image: np.roll(image, 18, axis=0), "from the scan's centre"),
    ],
)
def test_each_fault_is_named(tmp_path, spoil, words):
    row = measure_scan(analyse(tmp_path, spoil(cube().image), fields_of(cube())))
    assert row["qc"] != "pass"
    assert words in row["qc_reasons"]


def test_a_saccade_is_measured(tmp_path):
    simulated = scan_cube(draw_eye(6), Acquisition(), (200, 512, 200))
    image = np.concatenate([simulated.image[:50], np.roll(simulated.image[50:], 8, axis=2)])
    row = measure_scan(analyse(tmp_path, image, fields_of(simulated)))
    assert row["qc_saccade_um"] == pytest.approx(240, abs=30)
    assert "sideways" in row["qc_reasons"]


def test_the_unspoilt_cube_passes_but_not_with_coarse_rows(tmp_path):
    row = measure_scan(analyse(tmp_path, cube().image, fields_of(cube())))
    assert (row["qc"], row["qc_retina_fraction"], row["qc_saccade_um"]) == ("pass", 1, 0)
    row = measure_scan(analyse(tmp_path, cube().image[:, ::4], fields_of(cube()) | {"spacing_z_um": 20}))
    assert row["qc"] == "fail"
    assert "cannot resolve" in row["qc_reasons"]


@pytest.mark.parametrize(("cut_um", "allowed_mm3"), [(98, 0.03), (195, 0.03), (293, 0.06)])
def test_a_dome_cut_off_by_the_window_is_recovered(tmp_path, cut_um, allowed_mm3):
    eye = replace(draw_eye(1, "papilledema", grade=4), cup_depth_um=0)
    simulated = scan_cube(eye, Acquisition.draw(1), (100, 512, 100))
    top = round((simulated.truth["ilm"].min() + cut_um) / simulated.spacing_um[2])
    whole, cut = (analyse(tmp_path, simulated.image[:, row:], fields_of(simulated)) for row in (0, top))
    assert not whole.ilm_recovered.any()
    assert cut.ilm_recovered.values[simulated.truth["ilm"] < top * simulated.spacing_um[2]].all()
    row = measure_scan(cut)
    assert row["onh_volume_mm3"] == pytest.approx(measure_scan(whole)["onh_volume_mm3"], abs=allowed_mm3)
    assert row["ilm_recovered_height_um"] == pytest.approx(cut_um, rel=0.25)
    assert ("interpolated" in (row["qc_reasons"] or "")) == (cut_um > 120)
    unrecovered = segment_layers(cut, SegmentSettings(recover_ilm=False))
    assert not unrecovered.ilm_recovered.any()
    assert unrecovered.ilm.min() > 0


@pytest.mark.parametrize("choroid_um", [100, 300])
def test_thin_and_thick_choroids(tmp_path, choroid_um):
    simulated = scan_cube(replace(draw_eye(8), choroid_um=choroid_um), Acquisition.draw(8), (200, 512, 200))
    scan = analyse(tmp_path, simulated.image, fields_of(simulated))
    assert np.nanmean(np.abs(scan.choroid_bottom.values - simulated.truth["choroid_bottom"])) < 15


def test_the_ilm_stays_on_a_dim_inner_retina(tmp_path):
    simulated = scan_raster(draw_eye(5), Acquisition(), (1, 512, 512))
    image, rows_um = simulated.image.astype(float), np.arange(512)[:, None] * simulated.spacing_um[2]
    inner = (rows_um < simulated.truth["rpe_top"] - 4) & (np.arange(512) > 380)
    image = np.where(inner, 42 + (image - 42) / 5, image).astype(np.uint8)
    scan = analyse(tmp_path, image[0], fields_of(simulated, pattern="line"))
    assert np.abs(scan.ilm.values - simulated.truth["ilm"])[0, 400:].max() < 12


def test_surfaces_follow_a_known_swelling(tmp_path):
    truth, row_um = cube().truth, cube().spacing_um[2]
    radius_mm = np.hypot(*(np.indices((100, 100)) - 49.5)) * 0.06
    fibres = np.where(np.isnan(truth["rnfl_bottom"]), truth["ilm"] + 60, truth["rnfl_bottom"])
    image, rise = swell(cube().image, row_um, truth["ilm"], fibres, 350 * np.exp(-((radius_mm / 1.8) ** 3)))
    scan = analyse(tmp_path, image, fields_of(cube()))
    assert rise.max() == 350
    for name, expected in (("ilm", truth["ilm"] - rise), *((n, truth[n]) for n in ("rnfl_bottom", "rpe_bottom"))):
        assert np.nanmedian(np.abs(scan[name].values - expected)[radius_mm < 2]) < 4, name


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 40, 3), (3, 300, 2), (1, 400, 1)])
@pytest.mark.parametrize("pattern", ["cube", "raster"])
def test_tiny_images_give_maps_of_their_own_shape(shape, pattern):
    image = cube().image[: shape[0], -shape[1] :, : shape[2]]
    layers = segment_layers(make_dataset({"image": image}, **fields_of(cube(), pattern=pattern)))
    assert layers.ilm.shape == (shape[0], shape[2])


def test_the_choroid_of_a_coarse_cube_is_found_through_its_speckle(tmp_path):
    simulated = small_cube(0)
    scan = analyse(tmp_path, simulated.image, fields_of(simulated))
    error = np.abs(scan.choroid_bottom.values - simulated.truth["choroid_bottom"])
    assert np.isfinite(error).mean() > 0.5
    assert np.nanmedian(error) < 40


def test_the_ilm_stays_under_a_hazy_vitreous_where_a_vessel_hides_the_outer_retina(tmp_path):
    simulated = scan_raster(draw_eye(5), Acquisition(), (1, 512, 512))
    below_um = np.arange(512)[:, None] * simulated.spacing_um[2] - simulated.truth["ilm"][0]
    image, shadow = simulated.image[0].astype(float), np.s_[100:116]
    floor = np.median(image[:40])
    image += 14 * ((below_um < 0) & (below_um > -300))
    image[:, shadow] = np.where(below_um[:, shadow] > 90, floor, image[:, shadow])
    scan = analyse(tmp_path, image.clip(0, 255).astype(np.uint8), fields_of(simulated, pattern="line"))
    assert np.abs(scan.ilm.values - simulated.truth["ilm"])[0, 90:126].max() < 12


def test_an_rnfl_with_no_edge_is_in_doubt(tmp_path):
    simulated = scan_raster(draw_eye(5), Acquisition(), (1, 512, 512))
    truth, fields = simulated.truth, fields_of(simulated, pattern="line")
    rows_um = np.arange(512)[:, None] * simulated.spacing_um[2]
    inner = (rows_um > truth["ilm"][0]) & (rows_um < truth["rpe_top"][0] - 50)
    even = np.where(inner, np.median(simulated.image[0][inner]), simulated.image[0]).astype(np.uint8)
    clear, blurred = (measure_scan(analyse(tmp_path, image, fields)) for image in (simulated.image[0], even))
    assert clear["qc_rnfl_doubt_um"] < 5
    assert blurred["qc_rnfl_doubt_um"] > 3 * clear["qc_rnfl_doubt_um"]
    assert "RNFL" in blurred["qc_reasons"]
