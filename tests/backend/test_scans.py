"""Whole scans on a GPU give the CPU's results, bit for bit."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

from cohort_engine.readers.scan import read_scan
from cohort_engine.segment import band, find_bmo, segment_layers
from cohort_engine.segment.volume import working_bytes
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster
from tests.backend.calls import on_cpu
from tests.backend.double.arrays import meter
from tests.helpers import fields_of, small_cube


@cache
def swollen(pattern):
    eye, acquisition = draw_eye(3, "papilledema", grade=5), Acquisition.draw(3, "OS")
    return scan_cube(eye, acquisition, (101, 300, 203)) if pattern == "cube" else scan_raster(eye, acquisition)


def padded(image):
    image = image.copy()
    image[20:23], image[..., :5] = 0, 0
    return image


def case(name):
    """An image, its manifest fields, and a reviewer's points."""
    cube, raster = small_cube(0), swollen("raster")
    points = {"rnfl_bottom": [(10, 12, cube.truth["rnfl_bottom"][10, 12] / cube.spacing_um[2] + 9)]}
    ends = [(2, at, raster.truth["rpe_bottom"][2, at] / raster.spacing_um[2]) for at in (400, 630)]
    return {
        "swollen left cube": (swollen("cube").image, fields_of(swollen("cube"), "OS"), None),
        "cube with blanks and points": (padded(cube.image), fields_of(cube), points),
        "raster with BMO points": (raster.image, fields_of(raster, "OS", "raster"), {"bmo": ends}),
        "circle": (raster.image[:1], fields_of(raster, "OS", "circle") | {"spacing_y_um": None}, None),
        "noise": (np.random.default_rng(0).integers(256, size=cube.image.shape, dtype=np.uint8), fields_of(cube), None),
    }[name]


@pytest.mark.parametrize(
    "name", ["swollen left cube", "cube with blanks and points", "raster with BMO points", "circle", "noise"]
)
def test_costs_surfaces_and_opening_equal_the_cpus(each_gpu, name, tmp_path, monkeypatch):
    image, fields, anchors = case(name)
    np.save(tmp_path / "scan.npy", image)
    scan, costs, solve = read_scan(tmp_path / "scan.npy", fields), [], band.find_surfaces

    def recording(problem, **options):
        costs.append(hash(problem.costs.tobytes()))
        return solve(problem, **options)

    def analyse():
        layers = segment_layers(scan, None, anchors)
        return layers, find_bmo(scan, layers, points=(anchors or {}).get("bmo"))

    monkeypatch.setattr(band, "find_surfaces", recording)
    with on_cpu():
        expected = analyse()
    n_searches, before = len(costs), meter.held_bytes
    for found, wanted in zip(analyse(), expected, strict=True):
        xr.testing.assert_identical(found, wanted)
    assert costs[:n_searches] == costs[n_searches:]
    if each_gpu == "double":
        assert image.nbytes < meter.peak_bytes - before < working_bytes(scan)
        assert meter.held_bytes <= before
