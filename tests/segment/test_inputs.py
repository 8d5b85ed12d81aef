"""What a user can give besides the image: BMO points, surfaces, and other patterns."""

from functools import cache

import numpy as np
import pytest

from cohort_engine.engine.steps import Result, Step
from cohort_engine.measure import measure_scan
from cohort_engine.pipeline.stages import segment
from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.layers import RETINAL_SURFACES
from cohort_engine.schema.variables import join_datasets, make_dataset
from cohort_engine.segment import find_bmo, segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_raster
from tests.helpers import fields_of, small_cube

MAP = ("bscan", "ascan")


@cache
def raster():
    return scan_raster(draw_eye(3, "papilledema", grade=4), Acquisition.draw(3), (3, 512, 512))


def scan_of(simulated, pattern):
    return make_dataset({"image": simulated.image}, **fields_of(simulated, pattern=pattern))


def with_points(scan, bscans, ascans, rows):
    places = {"bscan": bscans, "ascan": ascans, "row": rows}
    return scan.assign({f"given_bmo_{name}": ("given_point", np.array(at, "f4")) for name, at in places.items()})


def test_given_points_fix_the_opening_and_the_membrane_in_their_line_only():
    simulated, scan = raster(), scan_of(raster(), "raster")
    row_um, ends = simulated.spacing_um[2], np.array([320, 195])
    depths = simulated.truth["rpe_bottom"][1, ends] + [12, -12]
    found, free = segment_layers(with_points(scan, [1, 1], ends, depths / row_um - 0.5)), segment_layers(scan)
    np.testing.assert_allclose(found.rpe_bottom[1, ends], depths, atol=0.1)
    assert np.flatnonzero(found.rpe_top[1].isnull()).tolist() == list(range(196, 320))
    assert np.abs(found.rpe_bottom - simulated.truth["rpe_bottom"])[1, np.r_[:170, 345:512]].max() < 5
    assert np.abs(found.rpe_bottom - free.rpe_bottom)[[0, 2]].max() < 2


def test_a_lone_point_replaces_the_nearer_end():
    simulated, scan = raster(), scan_of(raster(), "raster")
    depth = simulated.truth["rpe_bottom"][1, 320] + 10
    found = segment_layers(with_points(scan, [1], [320], [depth / simulated.spacing_um[2] - 0.5]))
    opening, free = (np.flatnonzero(layers.rpe_top[1].isnull()) for layers in (found, segment_layers(scan)))
    assert opening[-1] == 319
    assert abs(opening[0] - free[0]) <= 2
    assert found.rpe_bottom.values[1, 320] == pytest.approx(depth, abs=0.1)


@pytest.mark.parametrize("ascans", [[200, 200], [100, 200, 300]])
def test_a_line_has_only_two_ends(ascans):
    scan = with_points(scan_of(raster(), "raster"), [1] * len(ascans), ascans, [300] * len(ascans))
    with pytest.raises(ScanError, match="at most two"):
        segment_layers(scan)


def test_radial_bscans_are_independent():
    simulated = raster()
    scan = scan_of(simulated, "radial")
    image = scan.image.values.copy()
    image[1] = np.roll(image[1], 40, axis=0)
    moved, still = segment_layers(scan.assign(image=(scan.image.dims, image))), segment_layers(scan)
    offset = np.array([[0], [40 * simulated.spacing_um[2]], [0]])
    for name in RETINAL_SURFACES:
        assert np.nanmedian(np.abs(moved[name] - still[name] - offset), axis=1).max() < 1
    assert not moved.axial_shift_um.any()


def test_given_surfaces_replace_ours_and_only_the_opening_is_bridged():
    simulated = small_cube(0)
    truth, disc = simulated.truth, np.isnan(simulated.truth["rpe_top"])
    membrane = np.where(disc, np.nan, truth["rpe_bottom"])
    membrane[3:6, 3:6] = np.nan
    given = {"given_ilm": (MAP, truth["ilm"] - 30), "given_rpe_bottom": (MAP, membrane)}
    found = segment_layers(scan_of(simulated, "cube").assign(given))

    np.testing.assert_array_equal(found.ilm, truth["ilm"] - 30)
    np.testing.assert_array_equal(found.rpe_bottom.values[~disc], membrane[~disc])
    assert np.abs(found.rpe_bottom.values - truth["rpe_bottom"])[disc].max() < 20
    for name in ("rnfl_bottom", "rpe_top", "choroid_bottom"):
        assert found[name].isnull().all()
    assert found.attrs["ilm_difference_um"] == pytest.approx(30, abs=4)
    assert found.attrs["rpe_bottom_difference_um"] < 3
    assert "rnfl_bottom_difference_um" not in found.attrs


def row_from_stage(folder, **given):
    np.save(folder / "cube.npy", small_cube(0).image)
    scan = read_scan(folder / "cube.npy", fields_of(small_cube(0))).assign_attrs(surfaces_source="reading centre")
    scan = scan.assign({f"given_{name}": (MAP, surface) for name, surface in given.items()})
    result = segment.compute(Step(segment.STAGE, {}, {}), {"scan": Result(scan)})
    return measure_scan(join_datasets([scan, result.arrays, find_bmo(scan, result.arrays)])) | result.values


def test_given_surfaces_are_measured_named_and_doubted_when_far_from_ours(tmp_path):
    truth = small_cube(0).truth
    row = row_from_stage(tmp_path, ilm=truth["ilm"], rnfl_bottom=truth["ilm"] + 20, rpe_bottom=truth["rpe_bottom"])
    assert (row["segmentation_source"], row["qc"]) == ("reading centre", "review")
    assert row["prnfl_um"] == pytest.approx(20, abs=0.1)
    assert "supplied rnfl_bottom differs" in row["qc_reasons"]
    assert row["rnfl_bottom_difference_um"] > 20


def test_a_cube_without_a_given_membrane_says_what_it_lacks(tmp_path):
    row = row_from_stage(tmp_path, ilm=small_cube(0).truth["ilm"])
    assert row["qc"] == "fail"
    assert "`rpe_bottom` among the supplied" in row["qc_reasons"]
