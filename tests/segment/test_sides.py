import numpy as np
import pytest

from cohort_engine.measure import measure_scan
from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.variables import join_datasets
from cohort_engine.segment import find_bmo, segment_layers
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube, scan_raster
from tests.helpers import fields_of


def test_mirrored_pixels_of_the_other_eye_give_the_same_table(tmp_path):
    eye, acquisition = draw_eye(3, "papilledema", grade=2), Acquisition.draw(3)
    simulated = {"cube": scan_cube(eye, acquisition, (100, 512, 101)), "raster": scan_raster(eye, acquisition)}

    def analyse(side):
        scans = {}
        for pattern, one in simulated.items():
            np.save(tmp_path / "a.npy", one.image if side == "OD" else one.image[..., ::-1])
            scan = read_scan(tmp_path / "a.npy", fields_of(one, side, pattern))
            scans[pattern] = scan, segment_layers(scan)
        cube = join_datasets([*scans["cube"], find_bmo(*scans["cube"], raster=scans["raster"])])
        return cube, join_datasets([*scans["raster"], find_bmo(*scans["raster"])])

    for right, left in zip(analyse("OD"), analyse("OS"), strict=True):
        assert right.bmo_source == "raster"
        np.testing.assert_array_equal(left.ilm, right.ilm[:, ::-1])
        np.testing.assert_allclose(np.sort(left.bmo_x_mm), np.sort(-right.bmo_x_mm), atol=1e-6)
        row = measure_scan(left)
        for name, value in measure_scan(right).items():
            assert row[name] == (pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value), name
