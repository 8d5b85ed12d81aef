import openpyxl
import pytest

from cohort_engine import UsageError
from cohort_engine.readers.manifest import read_manifest
from cohort_engine.readers.sheet import type_column

CLEAN = "subject,eye,path,spacing_z_um,site\n007,OD,scans/a.npy,2.5,Malmö\n"


def read(folder, text):
    (folder / "m.csv").write_bytes(text.encode())
    return read_manifest(folder / "m.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("2.5", "2,5"),
        "Trial scans,,,,\n\n" + CLEAN + ",,,,\n",
        "Subject, EYE , Path,Spacing Z um,Site,\n007, right ,scans\\a.npy,2.5,Malmö,\n",
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    (row,) = read(tmp_path, text)
    assert [row] == read(tmp_path, CLEAN)
    assert row.fields == {"subject": "007", "eye": "OD", "spacing_z_um": 2.5, "site": "Malmö", "skip_reason": None}
    assert row.path == str(tmp_path / "scans" / "a.npy")


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Scans")
    sheet.append(["subject", "eye", "path", "spacing_z_um", "site"])
    sheet.append([7, "OD", "scans/a.npy", 2.5, "Malmö"])
    sheet["A2"].number_format = "000"
    book.save(tmp_path / "m.xlsx")
    assert read_manifest(tmp_path / "m.xlsx") == read(tmp_path, CLEAN)


def test_a_derived_id_is_opaque_and_survives_corrected_labels(tmp_path):
    (first,), (corrected,) = read(tmp_path, CLEAN), read(tmp_path, CLEAN.replace("007,OD", "008,OS"))
    assert first.scan_id == corrected.scan_id
    assert "npy" not in first.scan_id


def test_every_problem_is_reported_at_once(tmp_path):
    text = "scan_id,subject,eye,path,days,status\na,1,both,p,0\nb,,OD,p,0\na,2,OD,q,soon\nc,3,OD,r,0,x,extra\n"
    with pytest.raises(UsageError) as raised:
        read(tmp_path, text)
    for part in ("Row 2, eye", "Row 3 has no subject", "Row 4, days", "Rows 2 and 4", "Row 5 has a value", "'status'"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,file\n1,a\n", "no header row"),
        ("subject,path\n", "no scans"),
        ("subject;path;days\n1;a;1,095\n", "thousands"),
        ("subject,path,spacing_x_um\n1,a,0.03\n", "unit"),
        ('subject,path,note\n1,a,"open\n2,b,fine\n', "quotation"),
    ],
)
def test_unusable_manifests(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_covariates_are_numbers_only_when_that_loses_nothing():
    assert type_column(["31", None, "NA", "4,5"]) == [31, None, None, 4.5]
    assert type_column(["007", "12"]) == ["007", "12"]
    assert type_column(["3", "mild"]) == ["3", "mild"]


def test_utf_16_quoted_paths_units_and_a_repeated_header(tmp_path):
    header = "Subject\tEye\tPath\tSpacing Z (µm)\tSite\r\n"
    (tmp_path / "u.txt").write_bytes(f'{header}007\tR\t"""scans\\a.npy"""\t2,5\tMalmö\r\n{header}'.encode("utf-16"))
    assert read_manifest(tmp_path / "u.txt") == read(tmp_path, CLEAN)


def test_side_files_are_made_absolute_and_drafting_columns_dropped(tmp_path):
    (row,) = read(tmp_path, "subject,path,surfaces,bmo_points,scan_date\n1,a.vol,Device,marks\\a.csv,2020-01-01\n")
    points = str(tmp_path / "marks" / "a.csv")
    assert row.fields == {"subject": "1", "surfaces": "device", "bmo_points": points, "skip_reason": None}


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cohort_engine.readers.sheet.MAX_ROWS", 2)
    with pytest.raises(UsageError, match="over the limit of 2 rows"):
        read(tmp_path, "subject,path\n" + "1,a\n" * 3)


def test_a_thousands_mark_is_never_taken_for_a_decimal_one(tmp_path):
    head = "subject;path;spacing_z_um;days\n1.001;a;2,5;"
    assert [read(tmp_path, head + days)[0].fields["days"] for days in ("1,095", "1\xa0095")] == [1.095, 1095]
    with pytest.raises(UsageError, match=r"Row 2 of .*, days: '1\.095' could have"):
        read(tmp_path, head + "1.095")
    with pytest.raises(UsageError, match="cct: '1,535' could have"):
        read(tmp_path, 'subject,path,cct\n1,a,"1,535"\n')
