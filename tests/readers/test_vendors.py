"""Each vendor's own traps."""

import gzip
from datetime import date

import numpy as np
import pytest
import scipy.io
from pydicom import uid

from cohort_engine import ScanError
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from tests.helpers import write_manifest
from tests.readers import writers
from tests.readers.writers import banded, item

IMAGE = banded()
ENDS = writers.raster(1 + 0.75 * np.arange(8))
BARE = {"eye": "OD", "pattern": "cube", "spacing_x_um": 125, "spacing_y_um": 750, "spacing_z_um": 20}
CIRRUS = "P1_{}_3-4-2011_9-5-7_OD_sn1_{}"


def rows_of(path, **fields):
    return read_manifest(write_manifest(path.parent, [{"subject": "S", "path": path.name, **fields}]))


def scans_of(path, **fields):
    return {row.fields.get("series"): read_scan(row.path, row.fields) for row in rows_of(path, **fields)}


def test_a_cirrus_cube_is_not_interlaced(tmp_path):
    stored = np.zeros((200, 1024, 200), np.uint8)
    stored[:, 300:320, :150] = 200
    stored.tofile(path := tmp_path / CIRRUS.format("Optic Disc Cube 200x200", "cube_z.img"))
    image = read_scan(path).image.to_numpy()
    np.testing.assert_array_equal(np.flatnonzero(image[7, :, -1]), np.arange(704, 724))
    assert np.array_equal(image, stored[:, ::-1, ::-1])


@pytest.mark.parametrize(
    ("title", "kind", "shape", "fields", "pattern"),
    [
        ("5 Line Raster", "line.img", (5, 1024, 4096), {"spacing_x_um": 1.5, "spacing_y_um": 250}, "raster"),
        ("HD_21_Line", "line.img", (21, 1024, 1024), {"spacing_x_um": 6, "spacing_y_um": 300}, "raster"),
        ("Optic Disc Cube 200x200", "hidef.img.gz", (2, 1024, 1000), {}, "radial"),
        ("Angiography 3x3 mm", "cube_z.img", (245, 1024, 245), {}, "cube"),
    ],
)
def test_other_cirrus_types(tmp_path, title, kind, shape, fields, pattern):
    with (path := tmp_path / CIRRUS.format(title, kind)).open("wb") as stream:
        stream.write(gzip.compress(bytes(np.prod(shape)))) if kind.endswith("gz") else stream.truncate(np.prod(shape))
    scan = read_scan(path, fields)
    assert (scan.image.shape, scan.pattern) == (shape, pattern)
    assert scan.bscan_order_status == "unverified"


def test_a_heidelberg_raster_starts_inferior(tmp_path):
    path = writers.vol(tmp_path / "a.vol", IMAGE, ENDS[::-1])
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.image, IMAGE[::-1])
    assert (scan.y_mm[0, 0], scan.bscan_order_status, scan.lateral_scale_is_corrected) == (2.625, "verified", True)
    with pytest.raises(ScanError, match="positions say not"):
        read_scan(path, {"bscan_order": "superior_first"})


def test_uneven_lines_keep_their_true_positions(tmp_path):
    scan = read_scan(writers.vol(tmp_path / "a.vol", IMAGE[:4], writers.raster([0, 0.1, 0.2, 0.5])))
    np.testing.assert_allclose(scan.y_mm[:, 0], [0.25, 0.15, 0.05, -0.25], atol=1e-6)
    assert scan.pattern == "raster"


def test_backward_and_vertical_cubes_are_stored_like_any_other(tmp_path):
    image = banded(32, 40, 32)
    ends = np.array(writers.raster(1 + np.arange(32) * 6 / 32))
    backward = writers.vol(tmp_path / "a.vol", image[..., ::-1], ends[:, ::-1])
    downward = writers.vol(tmp_path / "b.vol", image.transpose(2, 1, 0), ends[..., ::-1])
    for scan in map(read_scan, (backward, downward)):
        np.testing.assert_array_equal(scan.image, image)
        np.testing.assert_allclose([scan.x_mm[0, 0], scan.y_mm[0, 0], scan.x_mm[0, -1]], [-2.90625, 2.90625, 2.90625])
    with pytest.raises(ScanError, match="90° from the horizontal"):
        read_scan(writers.vol(tmp_path / "c.vol", image[:3], ends[:3, :, ::-1]))


def test_a_cube_aligned_with_the_fovea_says_so(tmp_path):
    cos, sin = np.cos(np.radians(7)), np.sin(np.radians(7))
    scan = read_scan(writers.vol(tmp_path / "a.vol", IMAGE, np.array(ENDS) @ [[cos, -sin], [sin, cos]]))
    assert (scan.scan_rotation_deg, scan.spacing_y_um) == pytest.approx((7, 750), rel=0.01)
    assert np.ptp(scan.x_mm.to_numpy(), axis=0).max() == 0


@pytest.mark.parametrize("name", ["a.vol", "a.xml", "a.e2e"])
def test_a_heidelberg_circle_ends_at_its_centre(tmp_path, name):
    rows, ends = np.full((1, 48), 20.0), [((2.2, 4.0), (4.0, 4.0))]
    rows[0, 5] = 3e38
    if name == "a.vol":
        writers.vol(tmp_path / name, IMAGE[:1], ends, pattern=2, lines={0: rows, 1: rows + 15})
    elif name == "a.xml":
        writers.heyex(tmp_path / name, IMAGE[:1], ends, is_circle=True, lines={"ILM": rows, "BM": rows + 15})
    else:
        chunks = writers.e2e_series(1, IMAGE[:1], np.multiply(ends, 4), pattern=2, lines={0: rows, 1: rows + 15})
        writers.e2e(tmp_path / name, chunks)
    scan = read_scan(tmp_path / name, {"surfaces": "device", "mm_per_degree": 0.25})
    assert (scan.pattern, scan.surfaces_source) == ("circle", "device")
    assert 48 * scan.spacing_x_um / np.pi == pytest.approx(3600)
    np.testing.assert_array_equal(scan.given_rpe_bottom - scan.given_ilm, np.where(rows == 20, 300, np.nan))
    assert "given_ilm" not in read_scan(tmp_path / name, {"mm_per_degree": 0.25})


def test_a_short_vol_file_gives_both_sizes(tmp_path):
    whole = writers.vol(path := tmp_path / "a.vol", IMAGE, ENDS).read_bytes()
    path.write_bytes(whole[:-1000])
    with pytest.raises(ScanError, match=f"needs {len(whole):,} bytes but has {len(whole) - 1000:,}"):
        read_scan(path)


def test_radials_and_circles_in_one_vol_file(tmp_path):
    ends = [*writers.radials(4), ((2.25, 4), (4, 4))]
    scans = scans_of(writers.vol(tmp_path / "a.vol", IMAGE[:5], ends, pattern=7))
    assert {name: scan.pattern for name, scan in scans.items()} == {"circle-1": "circle", "lines": "radial"}


def both_eyes(**left):
    ends = np.multiply(ENDS[::-1], 4)
    return [
        *writers.e2e_series(1, IMAGE, ends),
        *writers.e2e_series(2, banded(seed=1), ends, **{"eye": "OS"} | left),
        *writers.e2e_series(3, None, []),
    ]


def test_an_e2e_file_is_one_scan_for_each_series_in_any_chunk_order(tmp_path):
    listings = []
    for seed, prefix in enumerate([b"", b"E2EMultipleVolumeFile".ljust(64)]):
        chunks = both_eyes(day=date(2020, 1, 2))
        np.random.default_rng(seed).shuffle(chunks)
        listings.append(rows_of(writers.e2e(tmp_path / "a.e2e", chunks, prefix), visit="V1", mm_per_degree=0.25))
    assert listings[0] == listings[1]
    assert len({row.scan_id for row in listings[0]}) == 3
    (skipped,) = [row.fields["skip_reason"] for row in listings[0] if row.fields["skip_reason"]]
    assert "only a fundus picture" in skipped
    scans = [read_scan(row.path, row.fields) for row in listings[0] if not row.fields["skip_reason"]]
    for scan in scans:
        np.testing.assert_array_equal(scan.image[::-1], banded(seed=int(scan.eye == "OS")))
    assert {scan.eye for scan in scans} == {"OD", "OS"}


def test_a_row_for_one_eye_skips_the_other(tmp_path):
    rows = rows_of(writers.e2e(tmp_path / "a.e2e", both_eyes()), eye="OS", scan_id="x", mm_per_degree=0.25)
    (kept,) = [row for row in rows if not row.fields["skip_reason"]]
    assert (kept.scan_id, read_scan(kept.path, kept.fields).eye) == (f"x-{kept.fields['series']}", "OS")


@pytest.mark.parametrize(
    ("other", "fields"), [({"patient": 2}, {}), ({"eye": "OD", "day": date(2020, 7, 1)}, {"visit": "month 6"})]
)
def test_one_row_never_labels_two_patients_or_visits(tmp_path, other, fields):
    with pytest.raises(ScanError, match="several patients, eyes or visits"):
        scans_of(writers.e2e(tmp_path / "a.e2e", both_eyes(**other)), mm_per_degree=0.25, **fields)


def test_unlabelled_visits_are_counted_in_days(tmp_path):
    rows = rows_of(writers.e2e(tmp_path / "a.e2e", both_eyes(eye="OD", day=date(2020, 1, 31))))
    assert {row.fields.get("days") for row in rows} == {0, 30, None}


def test_e2e_scale_boundaries_and_gaps(tmp_path):
    rows = np.full((8, 128), 20.0)
    rows[:, 100] = 10
    chunks = writers.e2e_series(1, banded(8, 64, 128), np.multiply(ENDS, 4), lines={0: rows})
    path = writers.e2e(tmp_path / "a.e2e", chunks)
    with pytest.raises(ScanError, match="`mm_per_degree`"):
        read_scan(path)
    scan = read_scan(path, {"spacing_x_um": 46.875, "surfaces": "device"})
    assert (scan.spacing_y_um, set(scan.given_ilm.argmin("ascan").to_numpy())) == (750, {100})
    with pytest.raises(ScanError, match="7 of its 8 B-scans"):
        read_scan(writers.e2e(path, chunks[:-3]), {"mm_per_degree": 0.25})


def test_an_xml_export_needs_all_its_pictures(tmp_path):
    writers.heyex(tmp_path / "a.xml", IMAGE, ENDS)
    np.testing.assert_array_equal(read_scan(tmp_path).image, IMAGE)
    (tmp_path / "a0.tif").unlink()
    with pytest.raises(ScanError, match="1 of the export's 8 B-scan pictures"):
        read_scan(tmp_path / "a.xml")


def test_topcon_order_contours_and_counts(tmp_path):
    rows = 10 + np.arange(8)[:, None] + np.zeros(48)
    path = writers.topcon(tmp_path / "a.fda", IMAGE * 0, contours={b"MULTILAYERS_1": rows})
    assert read_scan(path).bscan_order_status == "unverified"
    scan = read_scan(path, {"surfaces": "device", "bscan_order": "inferior_first"})
    np.testing.assert_array_equal(scan.given_ilm, 20 * rows[::-1])
    assert scan.bscan_order_status == "stated"
    with pytest.raises(ScanError, match="8 of its 9 B-scans"):
        read_scan(writers.topcon(path, IMAGE, declared=9))
    with pytest.raises(ScanError, match="`geometry`"):
        read_scan(writers.topcon(path, IMAGE, mode=3))


def test_dicom_pixel_spacing_is_rows_then_columns(tmp_path):
    image = np.zeros((8, 256, 64), np.uint8)
    image[:, 100:150] = 200
    measures = {"PixelSpacing": ["0.002", "0.030"], "SliceThickness": "0.25"}
    scan = read_scan(writers.dicom(tmp_path / "a.dcm", image, measures=measures))
    assert int((scan.image[0, :, 0] > 0).sum()) * scan.spacing_z_um == 100
    assert (scan.pattern, scan.spacing_x_um, scan.bscan_order_status) == ("cube", 30, "unverified")


@pytest.mark.parametrize(
    "frames",
    [
        writers.line_frames(ENDS, 48),
        [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, -0.75 * place])]) for place in range(8)],
        [item(FrameContentSequence=[item(InStackPositionNumber=place + 1)]) for place in range(8)],
    ],
)
def test_dicom_frames_out_of_order(tmp_path, frames):
    order, measures = [3, 0, 7, 1, 6, 2, 5, 4], {"PixelSpacing": [0.02, 0.125], "SliceThickness": 0.75}
    scan = read_scan(writers.dicom(tmp_path / "a.dcm", IMAGE[order], [frames[i] for i in order], measures=measures))
    np.testing.assert_array_equal(scan.image, IMAGE)
    assert scan.spacing_y_um == 750


def test_dicom_radials_and_circles_each_have_their_own_spacing(tmp_path):
    circles = [writers.circle_frame(2.35, 48, start=0, sense=-1, row_um=25), writers.circle_frame(1.75, 48)]
    frames = writers.line_frames(writers.radials(4), 48) + circles
    scans = scans_of(writers.dicom(tmp_path / "a.dcm", IMAGE[:6], frames))
    radial, inner, outer = scans["lines"], scans["circle-1"], scans["circle-2"]
    assert (radial.pattern, radial.spacing_x_um, "spacing_y_um" in radial.attrs) == (
        "radial",
        pytest.approx(4000 / 48),
        False,
    )
    reach = 2 - 2 / 48
    np.testing.assert_allclose(
        [radial.x_mm[0, -1], radial.y_mm[2, -1], radial.x_mm[2, 0]], [reach, -reach, 0], atol=1e-5
    )
    assert [48 * scan.spacing_x_um / np.pi for scan in (inner, outer)] == pytest.approx([3500, 4700])
    assert (inner.spacing_z_um, outer.spacing_z_um) == (20, 25)
    np.testing.assert_array_equal(inner.image[0], IMAGE[5])
    # This one started nasally and ran through superior, so its column 24 is temporal.
    np.testing.assert_array_equal(outer.image[0], IMAGE[4][:, (24 - np.arange(48)) % 48])


@pytest.mark.parametrize(
    ("encode", "maker", "message"),
    [
        (lambda bscan: writers.jpeg_2000(bscan)[:-400], "Other", "Frame 1 of 8 is corrupt or truncated"),
        (lambda bscan: writers.jpeg_2000(bscan)[::-1], "Carl Zeiss Meditec", "scrambled.*research .img export"),
    ],
)
def test_undecodable_frames_fail(tmp_path, encode, maker, message):
    options = {"syntax": uid.JPEG2000Lossless, "encode": encode, "Manufacturer": maker}
    with pytest.raises(ScanError, match=message):
        read_scan(writers.dicom(tmp_path / "a.dcm", IMAGE, writers.line_frames(ENDS, 48), **options))


def test_zeiss_dicom_with_depth_along_columns_and_junk_after_a_nul(tmp_path):
    image, options = banded(8, 1024, 48), {"Manufacturer": "Carl Zeiss Meditec", "PixelSpacing": [0.002, 0.125]}
    path = writers.dicom(tmp_path / "a.dcm", image.transpose(0, 2, 1), SpacingBetweenSlices=0.75, **options)
    path.write_bytes(path.read_bytes().replace(b"IS\x02\x008 ", b"IS\x04\x008\0\xe4x"))
    np.testing.assert_array_equal(read_scan(path).image, image)
    np.testing.assert_array_equal(read_scan(path, {"axes": "bscan -ascan depth"}).image, image[..., ::-1])


def test_a_dicom_localiser_is_skipped(tmp_path):
    (row,) = rows_of(writers.dicom(tmp_path / "a.dcm", IMAGE[:1], SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.1"))
    assert "localiser" in row.fields["skip_reason"]


def test_nifti_is_never_given_a_default_scale_or_the_wrong_axes(tmp_path):
    with pytest.raises(ScanError, match="`spacing_x_um` and `spacing_y_um` and `spacing_z_um`"):
        read_scan(writers.nifti(tmp_path / "a.nii", IMAGE.T), {"eye": "OD", "pattern": "cube"})
    image = banded(32, 64, 48)
    path, fields = writers.nifti(tmp_path / "b.nii", image.transpose(2, 0, 1), (0.1, 0.2, 0.02)), {"pattern": "cube"}
    with pytest.raises(ScanError, match="`axes`"):
        read_scan(path, BARE | {"spacing_y_um": 100})
    scan = read_scan(path, fields | {"eye": "OD", "axes": "ascan bscan depth"})
    np.testing.assert_array_equal(scan.image, image)
    assert (scan.spacing_x_um, scan.spacing_y_um, scan.spacing_z_um) == (100, 200, 20)


def test_duke_layer_maps_count_from_one(tmp_path):
    maps = np.ones((8, 48, 3)) * [11, 20, 26]
    scipy.io.savemat(tmp_path / "a.mat", {"images": IMAGE.transpose(1, 2, 0), "layerMaps": maps})
    scan = read_scan(tmp_path / "a.mat", BARE | {"surfaces": "device"})
    assert (scan.given_ilm[0, 0], scan.given_rpe_bottom[0, 0]) == (210, 510)


@pytest.mark.parametrize(
    ("name", "before", "after"), [("plain.mat", b"oct\0\x02", b"oct\0\x70"), ("a.nc", b"GCOL", None)]
)
def test_damage_that_crashes_or_hangs_the_library(tmp_path, name, before, after):
    path, fields = writers.one_cube(name, tmp_path, IMAGE)
    content = bytearray(path.read_bytes())
    at = content.index(before)
    content[at : at + (len(after) if after else 32)] = after or content[at : at + 16] + bytes(16)
    path.write_bytes(content)
    with pytest.raises(ScanError, match="corrupt"):
        read_scan(path, fields)


def test_linear_intensities_are_brought_to_the_display_scale(tmp_path):
    image = np.random.default_rng(0).normal(50, 12, (8, 200, 48))
    image[:, 60:90] += np.linspace(20, 150, 30)[:, None]
    image = np.rint(image.clip(0, 255))
    np.save(tmp_path / "a.npy", writers.linear(image))
    scan = read_scan(tmp_path / "a.npy", BARE | {"spacing_z_um": 10})
    np.testing.assert_array_equal(scan.image, image)
    assert scan.intensity_transform == "fourth root of 0 to 1"
    assert read_scan(tmp_path / "a.npy", BARE | {"intensity": "display"}).intensity_transform.startswith(
        "linear stretch"
    )


@pytest.mark.parametrize("step", [1, -1])
def test_topcon_contours_are_matched_to_their_own_bscans(tmp_path, step):
    rows = 10 + 4 * np.arange(8)[:, None] + np.zeros(48)
    image = np.where(np.arange(64)[:, None] >= rows[:, None], 200, 20).astype(np.uint8)
    path = writers.topcon(tmp_path / "a.fda", image, contours={b"MULTILAYERS_1": rows[::step]})
    np.testing.assert_array_equal(read_scan(path, {"surfaces": "device"}).given_ilm, 20 * rows)
