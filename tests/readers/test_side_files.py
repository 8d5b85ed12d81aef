"""Geometry, surfaces and BMO points from files beside the scan."""

import json

import numpy as np
import pytest
import scipy.io
from PIL import Image

from cohort_engine import ScanError
from cohort_engine.export import write_arrays
from cohort_engine.pipeline.stages import ingest
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from cohort_engine.readers.source import source_digest, source_stamp
from tests.helpers import write_manifest
from tests.readers import writers

IMAGE = writers.banded()
ILM = 10 + np.arange(8)[:, None] + np.arange(48) % 3  # In rows, superior first.
LINES = "start_x_mm;start_y_mm;end_x_mm;end_y_mm\n"


@pytest.fixture
def vol(tmp_path):
    """Its first B-scan is inferior."""
    return writers.vol(tmp_path / "a.vol", IMAGE[::-1], writers.raster(1 + 0.75 * np.arange(8))[::-1])


def read_rows(folder, **row):
    rows = read_manifest(write_manifest(folder, [{"subject": "S", "eye": "OD", **row}]))
    return {row.fields.get("series"): read_scan(row.path, row.fields) for row in rows}


def test_pictures_with_geometry_become_a_radial_scan_and_circles(tmp_path):
    (tmp_path / "set").mkdir()
    for number, bscan in enumerate(IMAGE[:5]):
        Image.fromarray(bscan).save(tmp_path / "set" / f"OCT-0_{number}.png")
    Image.new("L", (99, 99)).save(tmp_path / "set" / "fundus.png")
    ends = 100 * np.array(writers.radials(4))
    entries = [{"start": {"x": x0, "y": y0}, "end": {"x": x1, "y": y1}} for (x0, y0), (x1, y1) in ends]
    (tmp_path / "g.json").write_text(json.dumps([*entries, {"centre": {"x": 400, "y": 400}, "radius": 175}]))
    row = {"path": "set", "geometry": "g.json", "spacing_z_um": 20}
    scans = read_rows(tmp_path, **row, spacing_x_um=4000 / 48, pattern="radial")
    np.testing.assert_array_equal(scans["lines"].image, IMAGE[:4])
    np.testing.assert_allclose(scans["lines"].y_mm[2, [0, -1]], [2 - 1 / 24, 1 / 24 - 2], atol=1e-6)
    assert 48 * scans["circle-1"].spacing_x_um / np.pi == pytest.approx(3500)
    with pytest.raises(ScanError, match="in pixels"):
        read_rows(tmp_path, **row)


def test_a_table_of_positions_has_y_towards_superior(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE[:4])
    (tmp_path / "g.csv").write_text(LINES + "".join(f"0;{y};6;{y}\n" for y in ("0", "0,1", "0,2", "0,5")))
    scan = read_rows(tmp_path, path="a.npy", geometry="g.csv", spacing_z_um=20)[None]
    np.testing.assert_allclose(scan.y_mm[:, 0], [0.25, -0.05, -0.15, -0.25], atol=1e-6)
    np.testing.assert_array_equal(scan.image, IMAGE[3::-1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINES + "0;0;6;0\n", "places 1 B-scan"),
        (LINES + "0;0;6;0\n0;1;wide;1\n", "Row 3 of `geometry`: `end_x_mm`"),
        (LINES + "0;0;6;0\n0;1;6;4\n", "neither parallel nor through one centre"),
        ("x,y\n1,2\n", "with the columns start_x_mm"),
        (None, "`geometry` names is missing"),
    ],
)
def test_wrong_geometry(tmp_path, text, message):
    np.save(tmp_path / "a.npy", IMAGE[:2])
    if text:
        (tmp_path / "g.csv").write_text(text)
    with pytest.raises(ScanError, match=message) as raised:
        read_rows(tmp_path, path="a.npy", geometry="g.csv", spacing_z_um=20)
    assert "g.csv" not in str(raised.value)


def test_iowa_surfaces_are_superior_first_and_masked(tmp_path, vol):
    path = writers.iowa(tmp_path / "s.xml", {"OB_RPE": ILM + 15, "GCL-IPL": ILM + 5, "ILM": ILM}, [(1, 40)])
    scan, expected = read_scan(vol, {"surfaces": path}), 20 * (ILM + 0.5)
    expected[1, 40] = np.nan
    np.testing.assert_array_equal(scan.given_ilm, expected)
    np.testing.assert_array_equal(scan.given_rpe_bottom, expected + 300)
    assert (scan.surfaces_source, "given_rnfl_bottom" in scan) == ("Iowa XML", False)
    with pytest.raises(ScanError, match="drawn on OS"):
        read_scan(vol, {"surfaces": writers.iowa(path, {"ILM": ILM}, eye="OS")})


def test_a_height_map_follows_its_frame_numbers(tmp_path):
    path, _ = writers.one_cube("a.dcm", tmp_path, IMAGE)
    rows = np.where(ILM == 12, -1, ILM)[::-1]
    heights = writers.height_map(tmp_path / "h.dcm", {"128300": rows + 15, "280677004": rows}, range(8, 0, -1))
    np.testing.assert_array_equal(
        read_scan(path, {"surfaces": heights}).given_ilm, np.where(ILM == 12, np.nan, 2000 / 64 * ILM)
    )
    with pytest.raises(ScanError, match="another scan"):
        read_scan(path, {"surfaces": writers.height_map(heights, {"128300": rows}, range(1, 9), "1.9")})


def test_a_label_mask_gives_the_edges_of_its_labels(tmp_path, vol):
    depth = np.arange(64)[:, None] - ILM[::-1, None]
    np.save(tmp_path / "m.npy", np.select([depth < 0, depth < 4, depth < 12, depth < 15], [0, 26, 7, 8], 9))
    labels = "ilm=26, rnfl_bottom=26, rpe_bottom=7+8, choroid_bottom=9"
    scan = read_rows(tmp_path, path="a.vol", surfaces="m.npy", surface_labels=labels)[None]
    for name, rows in {"ilm": 0, "rnfl_bottom": 4, "rpe_bottom": 15}.items():
        np.testing.assert_array_equal(scan[f"given_{name}"], 20 * (ILM + rows))
    assert "given_choroid_bottom" not in scan  # It runs out of the window.
    with pytest.raises(ScanError, match="`surface_labels`"):
        read_rows(tmp_path, path="a.vol", surfaces="m.npy")


def test_arrays_are_in_the_files_order_and_exports_in_ours(tmp_path, vol):
    np.savez(tmp_path / "s.npz", ilm=20 * ILM[::-1], rpe_bottom_px=ILM[::-1] + 15)
    scipy.io.savemat(tmp_path / "s.mat", {"ilm_um": 20 * ILM[::-1], "rpe_bottom": 20 * ILM[::-1] + 300})
    given = read_scan(vol, {"surfaces": tmp_path / "s.npz"})
    ours = given[["given_ilm", "given_rpe_bottom"]].rename(given_ilm="ilm", given_rpe_bottom="rpe_bottom")
    for path in (tmp_path / "s.npz", tmp_path / "s.mat", *write_arrays(ours, tmp_path, "s", "netcdf")):
        scan = read_scan(vol, {"surfaces": path})
        np.testing.assert_allclose([scan.given_ilm, scan.given_rpe_bottom], [20 * ILM, 20 * ILM + 300])
    fellow = ours.assign_attrs(eye={"OD": "OS", "OS": "OD"}[given.eye])
    with pytest.raises(ScanError, match="drawn on"):
        read_scan(vol, {"surfaces": write_arrays(fellow, tmp_path, "fellow", "netcdf")[0]})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"ilm": ILM, "rpe_bottom": ILM + 15}, "15 µm thick"), ({"ilm": ILM.T}, "are 48 x 8"), ({"top": ILM}, "none of")],
)
def test_wrong_surfaces(tmp_path, vol, arrays, message):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(ScanError, match=message):
        read_scan(vol, {"surfaces": tmp_path / "s.npz"})


def test_bmo_points_stay_on_their_physical_bscan(tmp_path, vol):
    (tmp_path / "p.csv").write_text("bscan,ascan,row\n0,10.5,30\n2,40,31\n")
    scan = read_rows(tmp_path, path="a.vol", bmo_points="p.csv")[None]
    points = [scan[f"given_bmo_{name}"].to_numpy().tolist() for name in ("bscan", "ascan", "row")]
    assert points == [[7, 5], [10.5, 40], [30, 31]]
    (tmp_path / "p.csv").write_text("bscan,ascan,row\n8,10,30\n")
    with pytest.raises(ScanError, match="Row 2 of `bmo_points` needs a `bscan` from 0 to 7"):
        read_rows(tmp_path, path="a.vol", bmo_points="p.csv")


def test_digests_cover_side_files_and_companions_but_records_hold_no_path(tmp_path):
    path, _ = writers.one_cube("a.xml", tmp_path, IMAGE)
    (points := tmp_path / "p.csv").write_text("bscan,ascan,row\n0,1,2\n")
    fields, seen = {"bmo_points": str(points), "surfaces": "device"}, set()
    for file in (tmp_path / "unrelated.tif", points, tmp_path / "a0.tif", tmp_path / "unrelated.tif"):
        with file.open("ab") as stream:
            stream.write(b"\n")
        seen |= {source_stamp(path, fields), source_digest(path, fields)}
    assert len(seen) == 6
    assert str(tmp_path) not in repr(ingest.step(str(path), "digest", fields).parameters)
