"""What must hold for every format."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

from cohort_engine import ScanError
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from cohort_engine.simulate import Acquisition, draw_eye, scan_cube
from tests.helpers import write_manifest
from tests.readers import writers


@pytest.fixture(scope="module")
def eye(tmp_path_factory):
    image = scan_cube(draw_eye(0), Acquisition.draw(0, "OS"), (16, 200, 48)).image
    image[0, 0, :2] = 0, 255  # So that 16-bit files span their range.
    return image, read_scan(*writers.one_cube("a.npy", tmp_path_factory.mktemp("eye"), image, "OS"))


@pytest.mark.parametrize("name", writers.CUBE_FILES)
def test_one_eye_gives_the_same_scan_in_every_format(tmp_path, eye, name):
    """These arrays and attributes are all that segmentation and the measures see."""
    image, expected = eye
    scan = read_scan(*writers.one_cube(name, tmp_path, image, "OS"))
    xr.testing.assert_equal(scan, expected)
    for attribute in ("eye", "pattern", "spacing_x_um", "spacing_y_um", "spacing_z_um"):
        assert scan.attrs[attribute] == expected.attrs[attribute]
    assert all(type(value) in (str, float, bool) for value in scan.attrs.values())
    assert writers.MARKER not in repr(scan.attrs)


@pytest.mark.parametrize("name", ["a.vol", "a.e2e", "a.fda", "a.dcm", "a.nii", "a.mat", "a.nc", "16.tif", "a.npy"])
def test_files_are_recognised_by_content(tmp_path, name):
    path, fields = writers.one_cube(name, tmp_path, writers.banded())
    assert read_scan(path.rename(tmp_path / "misnamed.fds"), fields).image.shape == (8, 64, 48)


def damaged(whole, rng, trial):
    if trial % 3 == 0:
        return whole[: rng.integers(len(whole) - 40)]
    content, reach = bytearray(whole), rng.choice([min(400, len(whole)), min(3000, len(whole)), len(whole)])
    for place in rng.integers(reach - 4, size=3):
        content[place : place + 4] = rng.choice([b"\xff\xff\xff\x7f", b"\x00\x40\x00\x01", rng.bytes(4)]).ljust(
            4, b"\0"
        )
    return content


@pytest.mark.parametrize("name", writers.CUBE_FILES)
def test_damage_gives_only_the_products_own_error(tmp_path, name, caplog, recwarn, n_trials=18, seed=0):
    folder, rng = tmp_path / writers.MARKER, np.random.default_rng(seed)
    folder.mkdir()
    path, fields = writers.one_cube(name, folder, writers.banded(8, 48, 32))
    manifest = write_manifest(folder, [{"subject": "S", "path": name, **fields}])
    files = sorted(file for file in path.rglob("*") if file.is_file()) or [path]
    read_scan(path, fields)
    tracemalloc.start()
    try:
        for trial in range(n_trials):
            file = files[rng.integers(len(files))]
            whole = file.read_bytes()
            file.write_bytes(damaged(whole, rng, trial))
            (row,) = read_manifest(manifest)[:1]
            try:
                read_scan(row.path, row.fields)
                assert trial % 3, "A truncated file was read."
            except ScanError as error:
                assert writers.MARKER not in str(error)
            file.write_bytes(whole)
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()
    assert not caplog.text
    assert not [warning for warning in recwarn if warning.category is not ResourceWarning]
