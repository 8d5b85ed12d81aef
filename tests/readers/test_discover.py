import shutil
from datetime import date

import numpy as np
import pytest
from PIL import Image

from cohort_engine import UsageError
from cohort_engine.readers.discover import discover
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from tests.readers import writers

IMAGE = writers.banded()
CUBE, RASTER = ("Optic Disc Cube 200x200", 40_960_000), ("HD 5 Line Raster", 5_242_880)


def cirrus(folder, subject, scan, kind, eye="OD", day="3-4-2011"):
    with (folder / f"{subject}_{scan[0]}_{day}_9-5-7_{eye}_sn1_{kind}.img").open("wb") as stream:
        stream.truncate(scan[1])


@pytest.mark.parametrize("name", ["m.csv", "m.xlsx"])
def test_cirrus_names_give_subjects_eyes_visits_and_pairs(tmp_path, name):
    eyes = {"BOS012": "OD", "GOOD7": "OS", "P12AB": "OD", "007": "OS", "A_OD_1": "OS"}
    for subject, eye in eyes.items():
        cirrus(tmp_path, subject, CUBE, "cube_z", eye)
    cirrus(tmp_path, "P12AB", CUBE, "cube_raw")
    cirrus(tmp_path, "P12AB", RASTER, "lineEnhanced")
    cirrus(tmp_path, "P12AB", CUBE, "cube_z", day="10-1-2011")
    cirrus(tmp_path, "P12AB", ("Macular Cube 200x200", 40_960_000), "cube_z")
    found = discover(tmp_path, tmp_path / name)
    rows = [row.fields for row in read_manifest(tmp_path / name) if row.fields["use"] != "no"]
    assert {row["subject"]: row["eye"] for row in rows} == eyes
    assert sorted((row["days"], row["pattern"], row["pair_id"]) for row in rows if row["subject"] == "P12AB") == [
        (0, "cube", "OD day 0"),
        (0, "raster", "OD day 0"),
        (211, "cube", None),
    ]
    assert "2011" not in repr(rows)
    assert [len(found.duplicates), len(found.unsupported), len(found.incomplete)] == [1, 1, 1]
    for part in ("cube_raw.img: duplicates", "no optic disc", "needs spacing_x_um, spacing_y_um"):
        assert part in found.summary()


def test_a_mixed_delivery_runs_as_drafted(tmp_path):
    (site := tmp_path / "site").mkdir()
    for name in ("a.vol", "a.xml", "a.fda", "a.dcm"):
        writers.one_cube(name, site, IMAGE)
    shutil.copy(site / "a.vol", site / "copy.vol")
    (site / "a.dcm").rename(site / "IM0001")
    (site / "Thumbs.db").write_bytes(b"junk")
    (site / "cut.vol").write_bytes((site / "a.vol").read_bytes()[:-9])
    (site / "loop").symlink_to(site)
    found = discover(site, tmp_path / "drafts" / "m.csv")
    rows = read_manifest(tmp_path / "drafts" / "m.csv")
    assert [read_scan(row.path, row.fields).image.shape for row in rows] == [IMAGE.shape] * 5
    assert ([path for path, _ in found.duplicates + found.unsupported], found.incomplete) == (
        ["copy.vol", "cut.vol"],
        [],
    )
    assert writers.MARKER not in found.summary() + found.output.read_text()


def test_series_pictures_and_arrays_say_what_they_lack(tmp_path):
    ends = np.array(writers.raster(np.arange(8) * 3.0, 24))
    chunks = writers.e2e_series(1, IMAGE, ends) + writers.e2e_series(2, IMAGE, ends, eye="OS", day=date(2020, 1, 3))
    writers.e2e(tmp_path / "a.e2e", chunks + writers.e2e_series(3, None, []))
    np.save(tmp_path / "=a.npy", IMAGE)
    (tmp_path / "pictures").mkdir()
    for number, bscan in enumerate(IMAGE):
        Image.fromarray(bscan).save(tmp_path / "pictures" / f"b{number}.png")
    rows = discover(tmp_path, tmp_path / "m.csv").rows
    bare = "needs subject, eye, pattern, spacing_x_um, spacing_y_um, spacing_z_um"
    assert sorted((row["path"], row["eye"], row["scan_date"], row["discover_note"]) for row in rows) == [
        ("./=a.npy", "", "", bare),
        ("a.e2e", "OD", "2020-01-01", "needs mm_per_degree"),
        ("a.e2e", "OS", "2020-01-03", "needs mm_per_degree"),
        ("pictures", "", "", bare),
    ]


def test_nothing_is_overwritten_and_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="No usable scan"):
        discover(tmp_path, tmp_path / "m.csv")
    (tmp_path / "m.csv").write_text("mine")
    with pytest.raises(UsageError, match="already there"):
        discover(tmp_path, tmp_path / "m.csv")
    assert (tmp_path / "m.csv").read_text() == "mine"
