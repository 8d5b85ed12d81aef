"""Tables that scripts write, and lines that do not run the usual way."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cohort_engine import UsageError
from cohort_engine.readers.clinical import read_clinical
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.scan import read_scan
from cohort_engine.readers.sheet import type_column
from cohort_engine.stats.covariates import learn_coding


def test_a_manifest_from_r(tmp_path):
    (tmp_path / "m.csv").write_text('"","subject","path","eye","visit","geometry"\n"1","S","a.npy","LE",NA,NA\n')
    (row,) = read_manifest(tmp_path / "m.csv")
    assert {name: value for name, value in row.fields.items() if value} == {"subject": "S", "eye": "OS"}
    assert type_column(["healthy", "NA"]) == ["healthy", None]


def test_a_formula_without_a_value_is_not_an_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in (["subject", "path", "days"], ["S", "a.npy", "=7*13"]):
        book.active.append(row)
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(UsageError, match="C2"):
        read_manifest(tmp_path / "m.xlsx")


def test_one_patients_rows_never_join_to_everyone(tmp_path):
    (tmp_path / "c.csv").write_text("Patient ID,Eye,IOP\n7,OD,14\n7,OS,15\n")
    with pytest.raises(UsageError, match="Map 'patient_id' to subject"):
        read_clinical(tmp_path / "c.csv")


def test_a_stray_cell_does_not_turn_numbers_into_categories():
    rows = pd.DataFrame({"age": ["50", "60", "70", ">89"] * 10})
    with pytest.raises(UsageError, match="'>89'"):
        learn_coding(rows, ["age"])
    assert len(learn_coding(rows, ["age"], ["age"])["age"]["levels"]) == 4


@pytest.mark.parametrize("with_circle", [False, True])
def test_lines_keep_their_direction_unless_they_share_a_circles_axes(tmp_path, with_circle):
    angles = np.radians([12, 57, 102, 147] if with_circle else [90])
    lines = [f"{-2 * np.cos(a)},{-2 * np.sin(a)},{2 * np.cos(a)},{2 * np.sin(a)},,," for a in angles]
    header = "start_x_mm,start_y_mm,end_x_mm,end_y_mm,centre_x_mm,centre_y_mm,radius_mm"
    (tmp_path / "g.csv").write_text("\n".join([header, *lines, *[",,,,0,0,1.75"] * with_circle]))
    np.save(tmp_path / "a.npy", np.zeros((len(angles) + with_circle, 64, 64), np.uint8))
    fields = {
        "eye": "OD",
        "spacing_z_um": 20,
        "geometry": str(tmp_path / "g.csv"),
        "series": "lines" * with_circle or None,
    }
    scan = read_scan(tmp_path / "a.npy", fields)
    assert abs(scan.scan_rotation_deg) == pytest.approx(12 if with_circle else 90)
    assert np.ptp((scan.y_mm if with_circle else scan.x_mm).values[0]) < 1e-5
