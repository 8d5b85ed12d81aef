"""A CSV, TSV or XLSX file as rows of text."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, time
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from cohort_engine.schema.errors import UsageError, suggest
from cohort_engine.schema.inputs import MANIFEST

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
_MAX_UNPACKED_BYTES = 2_000_000_000
_ROWS_ABOVE_HEADER = 20
_MOST_PROBLEMS_SHOWN = 40
_DIGITS = re.compile(r"[-+]?\d+([.,\s]\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,\s])\d{3}")
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "null"}  # As R, Excel and pandas write a gap, in text too.
_MISSING = NOT_AVAILABLE | {"#div/0!", "#value!", "#ref!", ".", "-", "/"}


class Sheet(NamedTuple):
    header: list[str]  # As `column_name` gives them.
    rows: list[tuple[int, list[str]]]  # Each with its row number in the file.
    above: list[str]  # The row over the header, likewise named.


def column_name(cell: str) -> str:
    """Lower case, with underscores between words. "Spacing X (µm)" is the product's `spacing_x_um`."""
    plain = re.sub(r"\W+", "_", re.sub("[µμ]", "u", cell.lower())).strip("_")
    unbracketed = re.sub(r"[()\[\]]", " ", cell.lower()).strip() or cell.strip()  # SQL would need them quoted.
    return plain if plain in MANIFEST else re.sub(r"[\s-]+", "_", unbracketed)


def read_sheet(
    path: Path, *, is_header: Callable[[list[str]], bool], wanted: str = "", sheet: str | None = None
) -> Sheet:
    """The table under the first row whose names pass `is_header`, which `wanted` describes. Blank rows are dropped."""
    found = {}
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is missing, not a file, or over the limit of {MAX_BYTES:,} bytes. Check it.")
        for title, rows in _readings(path, sheet):
            if title not in found and (table := _table(path, rows, is_header)):
                found[title] = table
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as XLSX.') from None
    except UsageError:
        raise
    except Exception as error:  # A damaged workbook fails in as many ways as it has parts.
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {path}: {cause}. Give a CSV, TSV or XLSX file.") from None
    if len(found) > 1:
        raise UsageError(f"{path} has such a table on several sheets: {', '.join(found)}. Choose or keep only one.")
    if not found:
        raise UsageError(f"{path} has no header row with {wanted}.")
    return found.popitem()[1]


def _table(path: Path, rows: Iterator[list[str]], is_header: Callable[[list[str]], bool]) -> Sheet | None:
    numbered, above = enumerate(rows, 1), list[str]()
    for _, cells in islice(numbered, _ROWS_ABOVE_HEADER):
        header = [column_name(cell) for cell in cells]
        if is_header(header):
            # Files that were pasted together repeat their header.
            body = _body(path, header, (row for row in numbered if row[1] != cells))
            if not header[0] and all(cells[0].isdigit() for _, cells in body):  # Row numbers, from R or pandas.
                body = [(number, ["", *cells[1:]]) for number, cells in body]
            _settle_thousands(path, header, body)
            return Sheet(header, body, above)
        above = header
    return None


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
    as_text = [None if cell is None or cell.lower() in NOT_AVAILABLE else cell for cell in cells]
    if not filled or any(re.match(r"0\d|\d{16}", cell) for cell in filled):
        return as_text
    try:
        numbers = {cell: parse_number(cell) for cell in filled}
    except ValueError:
        return as_text
    if all(number.is_integer() and abs(number) < 2**53 for number in numbers.values()):
        numbers = {cell: int(number) for cell, number in numbers.items()}
    return [None if cell is None else numbers.get(cell) for cell in cells]


def _body(path: Path, header: list[str], numbered: Iterator[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    filled = ((number, [cell.strip() for cell in cells]) for number, cells in numbered if "".join(cells).strip())
    rows = None if any(header[MAX_COLUMNS:]) else list(islice(filled, MAX_ROWS + 1))
    if rows is None or len(rows) > MAX_ROWS:
        raise UsageError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Split it.")
    return rows


def _settle_thousands(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> None:
    """1,535 and 1.535 mean what the table's other numbers say they mean, or else are refused."""
    columns = {}
    for place, name in enumerate(header):
        if name not in MANIFEST or MANIFEST[name].kind == "number":
            values = {cells[place] for _, cells in rows if place < len(cells)}
            if all(not cell or cell.lower() in _MISSING or _DIGITS.fullmatch(cell) for cell in values):
                columns[place] = values
    numbers = set().union(*columns.values()) - _MISSING
    doubtful = {cell: found[1] for cell in numbers if (found := _GROUPED.fullmatch(cell))}
    decimal_marks = {mark for cell in numbers - doubtful.keys() for mark in ".," if mark in cell}
    if set(doubtful.values()) <= {"."} and not (doubtful and "," in decimal_marks):
        return
    for (number, cells), place in product(rows, columns):
        if place >= len(cells) or (mark := doubtful.get(cells[place])) is None:
            continue
        if mark.isspace() or (mark == "," and decimal_marks == {","}):
            cells[place] = cells[place].replace(mark, "" if mark.isspace() else ".")
        elif mark == "," or "," in decimal_marks:
            raise UsageError(
                f"Row {number} of {path}, {header[place]}: {cells[place]!r} could have a decimal mark or a thousands "
                "mark. Write numbers with a decimal point throughout, and no thousands mark."
            )


def _readings(path: Path, chosen: str | None) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Each sheet of a workbook with its title, or the text split by each separator."""
    content = path.read_bytes()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"{path} is an old or a password-protected workbook. Save it as XLSX, with no password.")
    if content.startswith(b"PK\x03\x04"):
        yield from _worksheets(path, io.BytesIO(content), chosen)
        return
    if chosen is not None:
        raise UsageError(f"{path} is not a workbook, so it has no sheet {chosen!r}. Do not name one.")
    text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    for separator in ",;\t":
        yield "", _split(path, text, separator)


def _worksheets(path: Path, content: io.BytesIO, chosen: str | None) -> Iterator[tuple[str, Iterator[list[str]]]]:
    import openpyxl

    if sum(part.file_size for part in ZipFile(content).infolist()) > _MAX_UNPACKED_BYTES:
        raise UsageError(f"{path} unpacks to over the limit of {_MAX_UNPACKED_BYTES:,} bytes. Split it.")
    book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    formulae = openpyxl.load_workbook(content, read_only=True)
    if chosen is None:
        sheets = [sheet for sheet in book if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in book if sheet.title.strip().lower() == chosen.strip().lower()]):
        raise UsageError(f"{path} has no sheet {chosen!r}. {suggest(chosen, book.sheetnames)}")
    for sheet in sheets:
        yield sheet.title, _shown_rows(path, sheet, formulae[sheet.title])


def _shown_rows(path: Path, values: Any, formulae: Any) -> Iterator[list[str]]:
    for sheet in (values, formulae):
        sheet.reset_dimensions()  # Some writers declare too few rows, and the rest would be lost.
    for row, written in zip(values.iter_rows(), formulae.iter_rows(), strict=True):
        for cell, source in zip(row, written, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise UsageError(
                    f"The formula in {source.coordinate} of {path} has no value yet. Open and save the workbook."
                )
        yield [_as_shown(cell) for cell in row]


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    # An unclosed quotation mark swallows every later row. It swallows this one too, and so is found out.
    end = "\0end"
    rows = csv.reader(
        io.StringIO(f"{text}\n{end}", newline=None), delimiter=separator, skipinitialspace=separator != "\t"
    )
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


def raise_problems(heading: str, problems: list[str]) -> None:
    """All of a table's problems in one error, if it has any."""
    if problems:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        raise UsageError("\n  ".join([heading, *problems[:_MOST_PROBLEMS_SHOWN], *[f"And {more} more."] * (more > 0)]))
