"""The sheets of an xlsx file, with each cell as text."""

import datetime
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl

from medanno.errors import InputError, first_line
from medanno.formats import limits
from medanno.formats.text import plain_cell

MAX_SHEET_ROWS = 2**20  # Excel's own limit.


def read_sheets(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets' rows, by title. A formula gives its stored result; one that never ran is taken as text."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which we do not read.
            sheets, formulas = _read(content, path, data_only=False)
            if formulas:
                results, _ = _read(content, path, data_only=True)
                for title, row, column in formulas:
                    if (result := results[title][row][column]) is not None:
                        sheets[title][row][column] = result
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"{path}: is not a readable xlsx file ({first_line(error)}). Save it as CSV.") from error
    return {title: [[cell or "" for cell in row] for row in rows] for title, rows in sheets.items()}


def _read(content: bytes, path: Path, data_only: bool) -> tuple[dict[str, list[Any]], list[tuple[str, int, int]]]:
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
    sheets: dict[str, list[Any]] = {}
    formulas, cells = [], 0
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        sheets[sheet.title] = []
        for number, row in enumerate(_rows(sheet)):
            limits.require_table_size(path, number, cells := cells + len(row))
            formulas += [(sheet.title, number, column) for column, cell in enumerate(row) if cell.data_type == "f"]
            sheets[sheet.title].append([_text(cell) for cell in row])
    return sheets, formulas


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some writers state a wrong size.
    for number, row in enumerate(sheet.iter_rows()):
        if number == MAX_SHEET_ROWS:
            raise ValueError(f"a sheet has more than {MAX_SHEET_ROWS:,} rows")
        yield row


def _text(cell: Any) -> str | None:
    value = cell.value
    if value is None:
        return "" if cell.data_type == "str" else None  # "str" is a formula whose result is empty.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch(
        r"\d{15}0+", str(value)
    ):  # Excel keeps 15 digits, so it is shown as rounded.
        return f"{value:.14E}"
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # Excel shows 7 as 007.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return plain_cell(str(value).replace("_x000D_", "\r"))  # Excel's spelling of a carriage return.


def has_formulas(content: bytes) -> bool:
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        return any(cell.data_type == "f" for sheet in book.worksheets for row in _rows(sheet) for cell in row)
