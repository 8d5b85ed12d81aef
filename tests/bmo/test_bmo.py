from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from cohort_engine.measure import measure_with_arrays
from cohort_engine.schema.errors import ScanError
from cohort_engine.schema.geometry import polygon_area, polygon_centroid, polygon_radius
from cohort_engine.schema.variables import join_datasets, make_dataset
from cohort_engine.segment import find_bmo, segment_layers
from cohort_engine.segment.bmo.estimators import clustered_mean, estimate_ends
from cohort_engine.segment.bmo.view import View
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster

ANGLES = np.radians(np.arange(0, 360, 5))
RASTER_OFFSET_MM = np.array([0.14, 0.27])  # Nasal and superior of the cube's centre: about one line's spacing.


def segmented(image, pattern, spacing_um, side, positions=None):
    n_bscans, _, n_ascans = image.shape
    along, across = (np.arange(n_ascans) - (n_ascans - 1) / 2), ((n_bscans - 1) / 2 - np.arange(n_bscans))
    x, y = positions or np.meshgrid(along * spacing_um[0] / 1000, across * spacing_um[1] / 1000)
    spacing = dict(zip(("spacing_x_um", "spacing_y_um", "spacing_z_um"), spacing_um, strict=True))
    scan = make_dataset({"image": image, "x_mm": x, "y_mm": y}, eye=side, pattern=pattern, **spacing)
    return scan, segment_layers(scan)


@cache
def visit(grade, side="OD"):
    """A cube and its raster, each as scan and layers, and the true BMO."""
    eye = draw_eye(3 + grade, "papilledema" if grade else "healthy", grade=grade)
    first = Acquisition(side, centre_mm=(-0.1, 0.02), tilt_um_per_mm=(20, -10), motion_um=15, seed=1)
    second = replace(first, centre_mm=tuple(first.centre_mm + RASTER_OFFSET_MM), tilt_um_per_mm=(-25, 0), seed=2)
    cube, raster = scan_cube(eye, first, (120, 512, 150)), scan_raster(eye, second, (5, 512, 768))
    scans = (
        segmented(cube.image, "cube", cube.spacing_um, side),
        segmented(raster.image, "raster", raster.spacing_um, side),
    )
    return *scans, outline(cube.truth)


def outline(bmo):
    return np.array([bmo["bmo_x_mm"], bmo["bmo_y_mm"]], float)


def errors_um(bmo, truth):
    centre = polygon_centroid(truth)
    return 1000 * (polygon_radius(outline(bmo), centre, ANGLES) - polygon_radius(truth, centre, ANGLES))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def with_points(scanned, bscans, ascans, rows):
    points = {"given_bmo_bscan": bscans, "given_bmo_ascan": ascans, "given_bmo_row": rows}
    return scanned[0].assign({name: ("given_point", np.array(v, float)) for name, v in points.items()}), scanned[1]


@pytest.mark.parametrize(("grade", "side", "limit_um"), [(0, "OD", 45), (3, "OS", 100)])
@pytest.mark.parametrize("source", ["cube", "raster"])
def test_the_opening_is_found(grade, side, limit_um, source):
    cube, raster, truth = visit(grade, side)
    bmo = find_bmo(*cube, raster=raster if source == "raster" else None)
    assert bmo.attrs["bmo_source"] == source
    assert rms(errors_um(bmo, truth)) < limit_um and abs(errors_um(bmo, truth).mean()) < 40


@pytest.mark.parametrize(("grade", "side"), [(0, "OD"), (3, "OS")])
def test_the_raster_is_placed_and_its_central_line_chosen(grade, side):
    cube, raster, _ = visit(grade, side)
    bmo = find_bmo(*cube, raster=raster)
    shift = bmo.attrs["raster_shift_x_mm"] * (1 if side == "OD" else -1), bmo.attrs["raster_shift_y_mm"]
    assert shift == pytest.approx(RASTER_OFFSET_MM, abs=0.025)
    assert bmo.attrs["raster_central_line"] == 3
    paired, alone = (measure_with_arrays(join_datasets([*cube, found])) for found in (bmo, find_bmo(*cube)))
    assert paired.row["bmo_source"] == "raster"
    assert not paired.dataset["landmarks_2d"].equals(alone.dataset["landmarks_2d"])
    lines = [result.dataset["landmarks_2d"].values for result in (paired, alone)]
    np.testing.assert_allclose(*(line - line.mean(axis=0) for line in lines), atol=0.04)


@pytest.mark.parametrize("fault", ["another eye", "blank", "lines reversed"])
def test_a_raster_that_does_not_fit_is_left_out(fault):
    cube, (scan, _), _ = visit(0, "OD")
    image = {
        "another eye": visit(3, "OS")[1][0]["image"].values,
        "blank": np.zeros(scan["image"].shape),
        "lines reversed": scan["image"].values[::-1],
    }[fault]
    scan = scan.assign(image=scan["image"].copy(data=image.astype(np.uint8)))
    bmo = find_bmo(*cube, raster=(scan, segment_layers(scan)))
    assert bmo.attrs["bmo_source"] == "cube (raster not registered)"
    assert bmo.equals(find_bmo(*cube))


def test_the_contour_passes_through_points_given_on_the_cube():
    cube, _, _ = visit(0, "OD")
    automatic = find_bmo(*cube)
    bscan, ascans = round(float(automatic["bmo_bscan"].mean())), automatic["bmo_ascan"].values
    given = [ascans.min() - 4, ascans.max() + 3]
    bmo = find_bmo(*with_points(cube, [bscan] * 2, given, [260, 270]))
    assert bmo.attrs["bmo_source"] == "points"
    for ascan, row in zip(given, [260, 270], strict=True):
        nearest = np.hypot(bmo["bmo_ascan"] - ascan, bmo["bmo_bscan"] - bscan).values.argmin()
        depth = (row + 0.5) * cube[0].attrs["spacing_z_um"] - cube[1]["axial_shift_um"].values[bscan]
        assert bmo["bmo_ascan"].values[nearest] == pytest.approx(ascan, abs=0.3)
        assert bmo["bmo_z_um"].values[nearest] == pytest.approx(depth, abs=3)


def test_points_given_on_the_raster_move_the_cube_s_contour():
    cube, raster, truth = visit(3, "OS")
    found = find_bmo(*raster)
    ends = found["bmo_ascan"].values[found["bmo_bscan"] == 3] + np.array([-12, 12])
    marked = with_points(raster, [3, 3], ends[::-1], [300, 300])
    own = find_bmo(*marked)
    assert own.attrs["bmo_source"] == "points" and own["bmo_ascan"].values[own["bmo_bscan"] == 3] == pytest.approx(ends)
    bmo = find_bmo(*cube, raster=marked)
    assert bmo.attrs["bmo_source"] == "points"
    assert errors_um(bmo, truth)[[0, 36]] == pytest.approx([12 * 9000 / 768] * 2, abs=45)
    with pytest.raises(ScanError, match="Give two"):
        find_bmo(*with_points(raster, [3] * 3, [1, 2, 3], [300] * 3))


def test_a_radial_set_gets_one_closed_outline():
    (scan, _), _, truth = visit(0, "OD")
    angle, along = np.radians(10 + 15 * np.arange(12))[:, None], np.arange(-110, 111) * 0.02
    x, y = along * np.cos(angle), along * np.sin(angle)
    bscan, ascan = np.rint(59.5 - y / 0.05).astype(int), np.rint(74.5 + x / 0.04).astype(int)
    image = ndimage.uniform_filter1d(scan["image"].values[bscan, :, ascan].transpose(0, 2, 1), 3, axis=2)
    radials = segmented(image, "radial", (20, 0, scan.attrs["spacing_z_um"]), "OD", (x, y))
    bmo = find_bmo(*radials)
    assert bmo.sizes["bmo_point"] == 24 and bmo.attrs["bmo_source"] == "radial"
    assert rms(errors_um(bmo, truth)) < 45
    assert polygon_area(outline(bmo)) == pytest.approx(polygon_area(truth), rel=0.1)
    moved = find_bmo(*with_points(radials, [4], [160], [250]))
    assert 160 in moved["bmo_ascan"].values[moved["bmo_bscan"] == 4]


def test_the_five_estimates_cluster_near_the_ends():
    raster = visit(3, "OS")[1]
    found = find_bmo(*raster)
    ends = found["bmo_ascan"].values[found["bmo_bscan"] == 3]
    estimates = estimate_ends(View(*raster), {3: ends.mean()})[3]
    assert estimates.shape == (5, 2)
    assert [clustered_mean(side) for side in estimates.T] == pytest.approx(ends, abs=300 / (9000 / 768))
    assert clustered_mean(np.array([1, 50, np.nan, 52, 57])) == 53


def test_a_line_that_misses_the_disc_has_no_opening():
    scan = visit(0, "OD")[0][0]
    line = segmented(scan["image"].values[12:13], "line", (40, 0, scan.attrs["spacing_z_um"]), "OD")
    assert find_bmo(*line).sizes["bmo_point"] == 0


def test_the_swollen_region_holds_the_opening_and_grows_with_swelling():
    healthy, swollen = (find_bmo(*visit(*key)[0]) for key in ((0, "OD"), (3, "OS")))
    growth = [polygon_area(bmo["swollen_outline_mm"].values) / polygon_area(outline(bmo)) for bmo in (healthy, swollen)]
    assert 1 <= growth[0] < 1.2 < growth[1]
