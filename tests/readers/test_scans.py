import numpy as np
import pytest
from PIL import Image

from cohort_engine import ScanError
from cohort_engine.readers.scan import header_problem, read_scan

FIELDS = {"eye": "OD", "pattern": "cube", "spacing_x_um": 100, "spacing_y_um": 500, "spacing_z_um": 20}
CUBE = "GOOD7_OS_Optic Disc Cube 200x200_3-4-2011_9-5-7_OD_sn0123_cube_z.img"
RASTER = "P1_HD 5 Line Raster_3-4-2011_9-8-40_OS_sn0125_lineEnhanced.img"
IMAGE = np.random.default_rng(0).integers(256, size=(12, 40, 50), dtype=np.uint8)


def sparse_file(path, size):
    with path.open("wb") as stream:
        stream.write(b"\x07")
        stream.truncate(size)
    return path


def picture_folder(folder, suffix=".png"):
    for number, bscan in enumerate(IMAGE, 1):
        Image.fromarray(bscan).save(folder / f"visit2_b{number}{suffix}")
    return folder


def test_a_cirrus_cube_is_turned_upright_and_scaled(tmp_path):
    scan = read_scan(sparse_file(tmp_path / CUBE, 40_960_000))
    assert scan.image.shape == (200, 1024, 200)
    assert scan.image[0, -1, -1] == scan.image.sum() == 7
    assert (scan.eye, scan.spacing_x_um, scan.spacing_y_um, scan.spacing_z_um) == ("OD", 30, 30, 1.953125)
    assert (scan.x_mm[0, 0], scan.y_mm[0, 0]) == pytest.approx((-2.985, 2.985))
    assert "GOOD7" not in repr(scan.attrs)


def test_a_cirrus_raster_needs_its_scale(tmp_path):
    path = sparse_file(tmp_path / RASTER, 5_242_880)
    with pytest.raises(ScanError, match="`spacing_x_um` and `spacing_y_um`"):
        read_scan(path)
    scan = read_scan(path, {"spacing_x_um": 8.8, "spacing_y_um": 250})
    assert (scan.image.shape, scan.pattern, scan.eye) == ((5, 1024, 1024), "raster", "OS")


@pytest.mark.parametrize(
    ("name", "size", "fields", "message"),
    [
        (CUBE, 5_242_880, {}, "5,242,880 bytes, not 40,960,000"),
        (CUBE, 40_960_000, {"eye": "OS"}, "eye_override"),
        (CUBE, 40_960_000, {"pattern": "raster"}, "Correct `pattern`"),
        (CUBE, 40_960_000, {"spacing_z_um": 0.2}, "`spacing_z_um` of 0.2"),
        (CUBE.replace("Optic Disc", "Macular"), 40_960_000, {}, "macular scan"),
        ("renamed_OD.img", 40_960_000, {}, "`eye` column"),
        ("scan.xyz", 10, {}, "not supported"),
    ],
)
def test_wrong_files_name_the_cause(tmp_path, name, size, fields, message):
    with pytest.raises(ScanError, match=message) as raised:
        read_scan(sparse_file(tmp_path / name, size), fields)
    assert header_problem(tmp_path / name, fields) == str(raised.value)


def test_eye_override_beats_the_file(tmp_path):
    assert read_scan(sparse_file(tmp_path / CUBE, 40_960_000), {"eye": "OS", "eye_override": "OS"}).eye == "OS"
    assert header_problem(tmp_path / CUBE, {"eye_override": "OS"}) is None


@pytest.mark.parametrize("suffix", [".png", ".TIF", ".bmp"])
def test_pictures_go_in_numeric_order_and_strays_are_ignored(tmp_path, suffix):
    for stray in ("Thumbs.db", ".DS_Store", "._visit2_b1.png"):
        (tmp_path / stray).write_bytes(b"junk")
    np.testing.assert_array_equal(read_scan(picture_folder(tmp_path, suffix), FIELDS).image, IMAGE)
    flipped = read_scan(tmp_path, FIELDS | {"bscan_order": "inferior_first"})
    np.testing.assert_array_equal(flipped.image, IMAGE[::-1])
    assert flipped.pixel_digest == read_scan(tmp_path, FIELDS).pixel_digest


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "after the first 4 is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-200]), "Picture 5 of 12 is corrupt or truncated"),
        (lambda file: Image.fromarray(IMAGE[0, :35]).save(file), "differs from the first"),
        (lambda file: file.rename(file.with_name("fundus.png")), "only in one number"),
    ],
)
def test_a_spoilt_folder_is_refused(tmp_path, spoil, message):
    spoil(picture_folder(tmp_path) / "visit2_b5.png")
    with pytest.raises(ScanError, match=message):
        read_scan(tmp_path, FIELDS)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, lambda a: a / 255, lambda a: a.astype(">u2") * 257])
def test_arrays_of_any_type_give_the_same_grey_levels(tmp_path, convert):
    np.save(tmp_path / "a.npy", convert(IMAGE))
    np.testing.assert_array_equal(read_scan(tmp_path / "a.npy", FIELDS).image, IMAGE)


def test_pickles_and_huge_headers_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ScanError, match="plain array"):
        read_scan(tmp_path / "a.npy", FIELDS)
    np.lib.format.open_memmap(tmp_path / "b.npy", "w+", np.uint8, (3000, 1000, 1000))
    with pytest.raises(ScanError, match="over the limit"):
        read_scan(tmp_path / "b.npy", FIELDS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npy", "a.png", "a.tif", "a.jpg"])
def test_damage_gives_only_the_products_own_error(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    np.save(path, IMAGE[0]) if name == "a.npy" else Image.fromarray(IMAGE[0]).save(path)
    whole, n_refused = path.read_bytes(), 0
    for trial in range(100):
        content = bytearray(whole[: rng.integers(len(whole) - 20)] if trial % 2 else whole)
        if not trial % 2:
            content[rng.integers(120)] = rng.integers(256)
        path.write_bytes(content)
        try:
            read_scan(path, FIELDS | {"pattern": "line"})
        except ScanError as error:
            n_refused += 1
            assert str(tmp_path) not in str(error)
    assert n_refused >= 50
