"""A reviewer's points."""

from functools import cache

import numpy as np
import pytest

from cohort_engine.engine.steps import Result, Stage, Step
from cohort_engine.pipeline.stages import bmo, segment
from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.disc_settings import BmoSettings
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.layer_settings import SegmentSettings
from cohort_engine.schema.layers import RETINAL_SURFACES, SURFACES
from cohort_engine.schema.variables import make_dataset
from cohort_engine.segment import segment_layers
from tests.helpers import fields_of, small_cube

MAP = ("bscan", "ascan")
ROW_UM = small_cube(0).spacing_um[2]
TRUTH = small_cube(0).truth


def scan_of(image=None, eye="OD", pattern="cube"):
    image = small_cube(0).image if image is None else image
    return make_dataset({"image": image}, **fields_of(small_cube(0), eye, pattern))


@cache
def automatic():
    return segment_layers(scan_of())


def point(name, bscan, ascan, lower_um=0):
    return bscan, ascan, (TRUTH[name][bscan, ascan] + lower_um) / ROW_UM - 0.5


def assert_ordered(layers):
    for upper, name in enumerate(SURFACES):
        for lower in SURFACES[upper + 1 :]:
            assert not ((layers[name] > layers[lower]) & layers.rpe_top.notnull()).any(), (name, lower)


@pytest.mark.parametrize("eye", ["OD", "OS"])
def test_one_point_brings_the_ilm_down_from_a_sheet_in_the_vitreous(eye):
    bscans, ascans = np.indices(TRUTH["ilm"].shape)
    under = np.hypot(bscans - 15, ascans - 17) < 12
    above_um = TRUTH["ilm"][:, None] - ROW_UM * np.arange(small_cube(0).image.shape[1])[:, None]
    image = np.where(under[:, None] & (above_um > 90) & (above_um < 150), np.uint8(200), small_cube(0).image)
    scan = scan_of(image, eye)
    before, after = segment_layers(scan), segment_layers(scan, None, {"ilm": [point("ilm", 13, 15)]})
    assert np.median(np.abs(before.ilm.values - TRUTH["ilm"])[under]) > 100
    for name in ("ilm", "rnfl_bottom"):
        assert np.percentile(np.abs(after[name].values - TRUTH[name])[under], 90) < 10
    np.testing.assert_array_equal(after.ilm[35:], before.ilm[35:])


@pytest.mark.parametrize("name", SURFACES)
@pytest.mark.parametrize("lower_um", [-300, 30])
def test_a_surface_passes_through_any_point_with_no_spike_and_in_order(name, lower_um):
    layers = segment_layers(scan_of(), None, {name: [point(name, 12, 50, lower_um)]})
    assert layers[name].values[12, 50] == pytest.approx(TRUTH[name][12, 50] + lower_um, abs=0.1)
    assert np.abs(layers[name].values - TRUTH[name] - lower_um)[11:14, 49:52].max() < abs(lower_um) / 2
    assert np.nanmax(np.abs(layers[name] - automatic()[name])[40:]) < 3
    assert_ordered(layers)


@pytest.mark.parametrize("pattern", ["cube", "raster", "radial", "line", "circle"])
def test_neighbours_follow_the_layer_pointed_at_and_not_the_old_shape(pattern):
    bscans = slice(None) if pattern == "cube" else slice(12, 13)
    scan, at = scan_of(small_cube(0).image[bscans], "OS", pattern), 12 if pattern == "cube" else 0
    layers = segment_layers(scan, None, {"ilm": [(at, *point("rpe_top", 12, 28)[1:])]})
    error = np.abs(layers.ilm.values - TRUTH["rpe_top"][bscans])
    assert error[max(at - 4, 0) : at + 5, 22:35].max() < 10


def test_points_give_values_where_there_were_none():
    image = small_cube(0).image.copy()
    image[4:16, :, 4:16] //= 16
    before = segment_layers(scan_of(image))
    after = segment_layers(scan_of(image), None, {name: [point(name, 10, 10)] for name in RETINAL_SURFACES})
    for name in RETINAL_SURFACES:
        assert before[name][9:12, 9:12].isnull().all()
        assert np.abs(after[name].values - TRUTH[name])[9:12, 9:12].max() < 3 * ROW_UM


def test_points_correct_supplied_surfaces():
    wrong = TRUTH["ilm"].copy()
    wrong[6:18, 6:18] -= 70
    scan = scan_of().assign(given_ilm=(MAP, wrong), given_rpe_bottom=(MAP, TRUTH["rpe_bottom"]))
    layers = segment_layers(scan, None, {"ilm": [point("ilm", 10, 10)], "rpe_top": [point("rpe_top", 50, 50)]})
    assert np.percentile(np.abs(layers.ilm.values - TRUTH["ilm"])[6:18, 6:18], 95) < 8
    np.testing.assert_array_equal(layers.ilm[25:], wrong[25:])
    assert layers.rpe_top[49:52, 49:52].notnull().all() and layers.rpe_top[:40].isnull().all()


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        ({"ILM": [(1, 1, 1)]}, "cannot be placed on 'ILM'"),
        ({"ilm": [(1, 1)]}, "three numbers"),
        ({"ilm": [(1, 64, 1)]}, "outside the image"),
        ({"bmo": [(1, 1, np.nan)]}, "outside the image"),
        ({"ilm": [(1, 1, 100), (1, 1, 120)]}, "two depths"),
        ({"ilm": [(1, 1, 100)] * 501}, "at most 500"),
        ({"ilm": [(5, 5, 200)], "rpe_top": [(5, 5, 150)]}, "wrong side"),
    ],
)
def test_impossible_points_are_refused(anchors, message):
    with pytest.raises(ScanError, match=message):
        segment_layers(scan_of(), None, anchors)


def test_the_stages_carry_bmo_points_and_name_the_reviewer(tmp_path):
    ingest, settings = Step(Stage("ingest", 1)), SegmentSettings()
    assert segment.step(ingest, settings, {"ilm": []}).parameters == settings.model_dump()
    np.save(tmp_path / "a.npy", small_cube(0).image)
    inputs = {"scan": Result(read_scan(tmp_path / "a.npy", fields_of(small_cube(0), "OS")))}
    disc = np.flatnonzero(np.isnan(TRUTH["rpe_top"][32]))
    end = point("rpe_bottom", 32, disc[-1] + 4, 10)
    step = segment.step(ingest, settings, {"bmo": [end]})
    inputs["layers"] = layers = segment.compute(step, inputs)
    found = bmo.compute(bmo.step(step, BmoSettings()), inputs).arrays
    assert layers.values["segmentation_source"].endswith("+ reviewer") and found.bmo_source == "reviewer"
    assert np.hypot(found.bmo_bscan - end[0], found.bmo_ascan - end[1]).min() < 0.6
    assert layers.arrays.rpe_top[32, disc[-1] + 3].isnull()
    assert layers.arrays.rpe_bottom.values[end[:2]] == pytest.approx((end[2] + 0.5) * ROW_UM, abs=0.1)
