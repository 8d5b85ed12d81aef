"""A CSV, TSV or XLSX file as rows of text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

from cohort_engine.schema.errors import UsageError

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
_ROWS_ABOVE_HEADER = 20
_MISSING = {"na", "n/a", "#n/a", "nan", "null", ".", "-", "/"}


class Sheet(NamedTuple):
    header: list[str]  # Lower case, with underscores between words.
    rows: list[tuple[int, list[str]]]  # Each with its row number in the file.


def read_sheet(path: Path, *, required: tuple[str, ...]) -> Sheet:
    """The table whose header is the first row to hold every `required` name. Blank rows are dropped."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Split it.")
        for rows in _readings(path):
            numbered = enumerate(rows, 1)
            for _, cells in islice(numbered, _ROWS_ABOVE_HEADER):
                header = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
                if set(required) <= set(header):
                    return Sheet(header, _body(path, header, numbered))
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as XLSX.') from None
    except (OSError, csv.Error, BadZipFile, KeyError) as error:
        raise UsageError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. Give a CSV, TSV or XLSX file."
        ) from None
    raise UsageError(f"{path} has no header row with the columns {' and '.join(required)}. Add one.")


def parse_number(cell: str) -> float:
    """With a decimal point or comma. The ValueError's message continues a sentence about the cell."""
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise ValueError("could have a decimal comma or a thousands comma; write a point, or no comma")
    if not re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", cell):
        raise ValueError("is not a plain number")
    return float(cell.replace(",", "."))


def type_column(cells: Sequence[str | None]) -> list[Any]:
    """Numbers if every cell is one or marks a missing value. Codes, such as 007 or 18 digits, stay text."""
    filled = {cell for cell in cells if cell is not None and cell.lower() not in _MISSING}
    if not filled or any(re.match(r"0\d|\d{16}", cell) for cell in filled):
        return list(cells)
    try:
        numbers = {cell: parse_number(cell) for cell in filled}
    except ValueError:
        return list(cells)
    if all(number.is_integer() and abs(number) < 2**53 for number in numbers.values()):
        numbers = {cell: int(number) for cell, number in numbers.items()}
    return [None if cell is None else numbers.get(cell) for cell in cells]


def _body(path: Path, header: list[str], numbered: Iterator[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    filled = ((number, [cell.strip() for cell in cells]) for number, cells in numbered if "".join(cells).strip())
    rows = list(islice(filled, MAX_ROWS + 1)) if len(header) <= MAX_COLUMNS else None
    if rows is None or len(rows) > MAX_ROWS:
        raise UsageError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Split it.")
    return rows


def _readings(path: Path) -> Iterator[Iterator[list[str]]]:
    """Each sheet of a workbook, or the text split by each separator."""
    if path.suffix.lower() == ".xlsx":
        import openpyxl

        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            yield ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())
        return
    text = path.read_text(encoding="utf-8-sig")
    for separator in ",;\t":
        yield _split(path, text, separator)


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # An unclosed quotation mark swallows every later row. It swallows this one too, and so is found out.
    end = "\0end"
    rows = csv.reader(io.StringIO(f"{text}\n{end}"), delimiter=separator, skipinitialspace=separator != "\t")
    for number, row in enumerate(rows, 1):
        if row == [end]:
            return
        if row and row[-1].endswith(end):
            raise UsageError(f"Row {number} of {path} has a quotation mark that is never closed. Close it.")
        yield row


def _as_shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
