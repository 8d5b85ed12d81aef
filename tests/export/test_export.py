import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pyarrow import parquet

from cohort_engine import UsageError
from cohort_engine.export import write_arrays, write_tables
from cohort_engine.export.tables import unit_of
from cohort_engine.export.text import never_a_formula, safe_file_name
from cohort_engine.readers.scan import read_scan
from cohort_engine.schema.variables import make_dataset

TABLE = pa.table({"subject": ["007", "=1+1", "@a\x01"], "prnfl_um": [-1.5, None, 0.1 + 0.2], "=x": [1, 2, 10**17]})
MEANINGS = {"features": {"prnfl_um": "Mean thickness."}}
ILM = np.where(np.eye(8, 40), np.nan, np.arange(320).reshape(8, 40))
SPACING = {"spacing_x_um": 150.0, "spacing_y_um": 750.0, "spacing_z_um": 20.0}
SCAN = make_dataset({"ilm": ILM, "bmo_x_mm": np.zeros(0)}, eye="OS", pattern="cube", flag=True, gap=None, **SPACING)


def test_csv_keeps_numbers_exact_and_text_inert(tmp_path):
    files = write_tables({"features": TABLE}, tmp_path, "csv", MEANINGS)
    table, dictionary = (pd.read_csv(file, dtype={"subject": str}) for file in files)
    assert (list(table), list(table.subject)) == (["subject", "prnfl_um", "'=x"], ["007", "'=1+1", "'@a\x01"])
    np.testing.assert_allclose(table.prnfl_um, [-1.5, np.nan, 0.3])
    assert repr(0.1 + 0.2) in files[0].read_text("utf-8")
    assert list(dictionary.iloc[1]) == ["features", "prnfl_um", "double", "µm", "Mean thickness."]


def test_parquet_is_the_table_itself_with_its_units(tmp_path):
    table = parquet.read_table(write_tables({"features": TABLE}, tmp_path, "parquet", MEANINGS)[0])
    assert table.equals(TABLE)
    assert table.schema.field("prnfl_um").metadata[b"unit"].decode() == "µm"


def test_a_workbook_holds_no_formula(tmp_path):
    (path,) = write_tables({"features": TABLE, "empty": TABLE[:0]}, tmp_path, "xlsx", MEANINGS)
    book = openpyxl.load_workbook(path)
    assert book.sheetnames == ["features", "empty", "data_dictionary"]
    assert list(book["features"].values)[:3] == [("subject", "prnfl_um", "=x"), ("007", -1.5, 1), ("=1+1", None, 2)]
    assert book["features"]["C4"].value == str(10**17)
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]


def test_a_refused_export_leaves_things_as_they_were(tmp_path):
    (tmp_path / "data_dictionary.csv").write_text("mine")
    with pytest.raises(UsageError, match="already there"):
        write_tables({"features": TABLE}, tmp_path, "csv", {})
    with pytest.raises(UsageError, match="worksheet's limit"):
        write_tables({"long": pa.table({"text": ["x" * 40_000]})}, tmp_path, "xlsx", {})
    with pytest.raises(UsageError, match="Did you mean 'xlsx'"):
        write_tables({"features": TABLE}, tmp_path, "xls", {})
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("data_dictionary.csv", "mine")]


def test_units_formulae_and_names():
    assert [unit_of(name) for name in ("a_mm3", "days", "a_um_per_year", "album")] == ["mm³", "days", "µm/year", ""]
    values = ["-2.5", -2.5, None, "-2+3", " =a", "\tb"]
    assert list(map(never_a_formula, values)) == ["-2.5", -2.5, None, "'-2+3", "' =a", "'\tb"]
    names = [safe_file_name(name) for name in ("S1-OD", "../a", "a/b", "a\\b", "a_b", "", "..", "CON", "é" * 300)]
    assert (names[0], len(set(names))) == ("S1-OD", 9)
    assert all(name.replace("-", "").replace("_", "").isalnum() and len(name) < 120 for name in names)


def test_netcdf_keeps_values_and_units(tmp_path):
    (path,) = write_arrays(SCAN, tmp_path, "../S1", "netcdf")
    assert path.parent == tmp_path
    again = xr.load_dataset(path, engine="h5netcdf")
    xr.testing.assert_equal(again, SCAN)
    assert (again.ilm.units, again.eye, again.flag) == ("um", "OS", 1)
    with pytest.raises(UsageError, match="already there"):
        write_arrays(SCAN, tmp_path, "../S1", "netcdf")


def test_nifti_places_surfaces_and_maps_in_mm(tmp_path):
    (path,) = write_arrays(SCAN, tmp_path, "S1", "nifti")
    surface = nibabel.load(path)
    np.testing.assert_array_equal(surface.get_fdata().T, ILM)
    np.testing.assert_allclose(surface.affine @ [0, 0, 0, 1], [-2.925, 2.625, 0, 1])
    maps = xr.Dataset({"rnfl_um": (("y", "x"), ILM)}, {"y": np.arange(8) / 2 - 2, "x": np.arange(40) / 10 - 1})
    np.testing.assert_allclose(
        nibabel.load(*write_arrays(maps, tmp_path, "S1", "nifti")).affine @ [10, 2, 0, 1], [0, -1, 0, 1], atol=1e-6
    )


@pytest.mark.parametrize("format", ["netcdf", "nifti"])
def test_an_exported_image_reads_back(tmp_path, format):
    image = np.random.default_rng(0).integers(256, size=(8, 64, 40))
    scan = make_dataset({"image": image}, eye="OS", pattern="cube", **SPACING)
    again = read_scan(*write_arrays(scan, tmp_path, "S1", format), {"eye": "OS", "pattern": "cube"})
    np.testing.assert_array_equal(again.image, image)
    assert {name: again.attrs[name] for name in SPACING} == SPACING
