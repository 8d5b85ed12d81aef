"""Tables as CSV, Parquet or XLSX, with a data dictionary."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from cohort_engine.export.files import check_format, write_new
from cohort_engine.export.text import never_a_formula, safe_file_name
from cohort_engine.schema.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_FORMATS = ("csv", "parquet", "xlsx")
DICTIONARY = "data_dictionary"

_UNITS = {"um": "µm", "mm": "mm", "mm2": "mm²", "mm3": "mm³", "deg": "°", "db": "dB", "mmhg": "mmHg", "percent": "%"}
_UNITS |= {name: name for name in ("days", "years", "seconds")}
_UNIT = re.compile(rf"(?:^|_)({'|'.join(_UNITS)})(?:_per_([a-z0-9]+))?$")
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS = 1_048_575, 16_384, 32_767


def write_tables(
    tables: "Mapping[str, pa.Table]", folder: str | Path, format: str, dictionary: Mapping[str, Mapping[str, str]]
) -> list[Path]:
    """One file for each table, or one workbook. `dictionary` gives each table's columns' meanings."""
    check_format(format, TABLE_FORMATS)
    if DICTIONARY in tables:
        raise UsageError(f"A table cannot be named {DICTIONARY!r}. Rename it.")
    described = {name: _described(table, dictionary.get(name, {})) for name, table in tables.items()}
    described[DICTIONARY] = _dictionary(described)
    if format == "xlsx":
        return write_new(Path(folder), {"tables.xlsx": partial(_write_workbook, described)})
    write = _write_csv if format == "csv" else _write_parquet
    files = {f"{safe_file_name(name)}.{format}": partial(write, table) for name, table in described.items()}
    return write_new(Path(folder), files)


def unit_of(column: str) -> str:
    """From the end of its name."""
    found = _UNIT.search(column)
    return "" if not found else _UNITS[found[1]] + (f"/{_UNITS.get(found[2], found[2])}" if found[2] else "")


def _described(table: "pa.Table", meanings: Mapping[str, str]) -> "pa.Table":
    import pyarrow as pa

    fields = [
        field.with_metadata({"unit": unit_of(field.name), "meaning": meanings.get(field.name, "")})
        for field in table.schema
    ]
    return pa.table(table.columns, schema=pa.schema(fields))


def _dictionary(tables: "Mapping[str, pa.Table]") -> "pa.Table":
    import pyarrow as pa

    return pa.Table.from_pylist(
        [
            {"table": name, "column": field.name, "type": str(field.type)}
            | {key: field.metadata[key.encode()].decode() for key in ("unit", "meaning")}
            for name, table in tables.items()
            for field in table.schema
        ]
    )


def _rows(table: "pa.Table") -> Iterator[Sequence[Any]]:
    yield table.column_names
    for batch in table.to_batches(max_chunksize=4096):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_csv(table: "pa.Table", stream: BinaryIO) -> None:
    # Without the byte-order mark, Excel shows µ as two other letters.
    with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
        csv.writer(text).writerows(map(never_a_formula, row) for row in _rows(table))


def _write_parquet(table: "pa.Table", stream: BinaryIO) -> None:
    from pyarrow import parquet

    parquet.write_table(table, stream, compression="zstd")


def _write_workbook(tables: "Mapping[str, pa.Table]", stream: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(sheet: Any, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            value = None if math.isnan(value) else str(value)
        is_long_number = isinstance(value, int) and abs(value) >= 10**15  # Excel keeps only 15 digits.
        if is_long_number or isinstance(value, list | dict | bytes) or (isinstance(value, datetime) and value.tzinfo):
            value = str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"
        if never_a_formula(value) != value:
            text.quotePrefix = True  # It stays text when the cell is edited, too.
        return text

    for name, table in tables.items():
        _check_fits_a_sheet(name, table)
    book = Workbook(write_only=True)
    for name, table in tables.items():
        sheet = book.create_sheet(safe_file_name(name)[:30])
        sheet.freeze_panes = "A2"
        for row in _rows(table):
            sheet.append([cell(sheet, value) for value in row])
    book.save(stream)


def _check_fits_a_sheet(name: str, table: "pa.Table") -> None:
    import pyarrow as pa
    from pyarrow import compute

    texts = (column for column in table.columns if column.type in (pa.string(), pa.large_string()))
    longest = max((compute.max(compute.utf8_length(column)).as_py() or 0 for column in texts), default=0)
    if table.num_rows > _XLSX_ROWS or table.num_columns > _XLSX_COLUMNS or longest > _XLSX_CHARACTERS:
        raise UsageError(
            f"The table {name!r} is over a worksheet's limit of {_XLSX_ROWS:,} rows, {_XLSX_COLUMNS:,} columns or "
            f"{_XLSX_CHARACTERS:,} characters in a cell. Export it as csv or parquet."
        )
