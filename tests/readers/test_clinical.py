import openpyxl
import pytest

from cohort_engine import UsageError
from cohort_engine.readers.clinical import ClinicalTable, read_clinical
from cohort_engine.readers.sheet import type_column

CLEAN = "eye,subject,iop,note\nOD,007,14.5,\nOS,007,/,café\n"


def read(folder, text, encoding="utf-8", **options):
    (folder / "c.csv").write_bytes(text.encode(encoding))
    return read_clinical(folder / "c.csv", **options)


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_clean_table(tmp_path):
    table = read(tmp_path, CLEAN)
    assert (table.keys, table.columns) == (("subject", "eye"), ["iop", "note"])
    assert table.rows[0].model_dump() == {"number": 2, "key": ("007", "OD"), "values": {"iop": "14.5", "note": None}}
    assert type_column([row.values["iop"] for row in table.rows]) == [14.5, None]
    assert ClinicalTable.model_validate_json(table.model_dump_json()) == table


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", "\t"), {"encoding": "utf-16"}),
        ("Visit\n\n" + CLEAN.replace("OD", "right").replace("OS", "l") + "\n,* in mmHg\n", {}),
        (CLEAN.replace("eye,subject", "Side,Patient No"), {"columns": {"side": "eye", "Patient No": "subject"}}),
        (CLEAN.replace("eye,subject", "Laterality,Subject ID"), {}),
    ],
)
def test_as_people_save_it(tmp_path, text, options):
    saved, clean = read(tmp_path, text, **options), read(tmp_path, CLEAN)
    assert [(row.key, row.values) for row in saved.rows] == [(row.key, row.values) for row in clean.rows]


@pytest.mark.parametrize(
    "header",
    [
        [["Subject", "RNFL", None, "VF", None], [None, "Mean", "S", "Mean", 0]],
        [[None, "RNFL", None, "VF", None], ["Subject", "Mean", "S", "Mean", 0]],
    ],
)
def test_two_header_rows(tmp_path, header):
    path = workbook(tmp_path / "c.xlsx", Baseline=[*header, [1, 90, 110, -2, 30]], Later=[["subject", "md"], [1, -3]])
    (row,) = read_clinical(path, sheet="baseline", columns={"RNFL Mean": "rnfl_um"}).rows
    assert (row.number, row.values) == (3, {"rnfl_um": "90", "rnfl_s": "110", "vf_mean": "-2", "vf_0": "30"})
    with pytest.raises(UsageError, match="several sheets: Baseline, Later"):
        read_clinical(path)
    with pytest.raises(UsageError, match="Did you mean 'Later'"):
        read_clinical(path, sheet="Latter")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("OS", "R"), {}, "Rows 2 and 3 have the same subject and eye"),
        (CLEAN.replace("iop", "prnfl_um"), {}, "'prnfl_um' is one of the product's own"),
        (CLEAN.replace("OS", "OU"), {}, "Row 3, eye"),
        (CLEAN.replace("OS,007", "OS,"), {}, "Row 3 has no subject"),
        (CLEAN.replace("note", "IOP"), {}, "there twice"),
        (CLEAN, {"columns": {"ipo": "pressure"}}, "no column 'ipo'"),
        (CLEAN, {"encoding": "cp1252"}, "not UTF-8"),
        ("patient,iop\n1,2\n", {}, "no header row"),
        ("PK\x03\x04 cut short", {}, "Cannot read"),
    ],
)
def test_unusable_tables(tmp_path, text, options, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text, **options)


def test_units_in_brackets_give_names_that_sql_can_use(tmp_path):
    assert read(tmp_path, "subject,Weight (kg),IOP [mmHg]\n1,70,14\n").columns == ["weight_kg", "iop_mmhg"]


def test_a_missing_subject_is_the_only_complaint(tmp_path):
    with pytest.raises(UsageError, match="--column patient_no=subject") as refusal:
        read(tmp_path, "Patient No,visit,iop\n1,baseline,14\n2,baseline,15\n")
    assert "Rows" not in str(refusal.value)
