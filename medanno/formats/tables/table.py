"""The one reader and writer of tables. Every cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from medanno.errors import InputError, some_of
from medanno.formats.archives import ZIP_START, read_unpacked
from medanno.formats.atomic import write_text
from medanno.formats.foreign import refuse_foreign
from medanno.formats.tables.delimited import Row, is_filled, text_rows
from medanno.formats.tables.records import Unnest, is_json, record_rows
from medanno.formats.text import decode

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".jsonl", ".json")
DELIMITERS = "\t|,;"
HEADER_SEARCH_ROWS = 20
PARQUET_START, OLD_EXCEL_START = b"PAR1\x15", b"\xd0\xcf\x11\xe0"

Columns = Mapping[str, Sequence[str]]
"""Our name for each column, and the headings that it may have."""


@dataclass(frozen=True)
class Table:
    """The rows below the header, less the empty ones. Without a header, `headings` and `positions` are empty."""

    path: Path
    headings: list[str]
    positions: dict[str, int]
    rows: list[Row]
    delimiter: str = ""
    row_word: str = "line"
    above: Sequence[Row] = ()
    """The rows before the header, such as a title."""

    def cell(self, row: Row, column: str) -> str:
        """The row's text in that column; empty where the table or the row lacks it."""
        position = self.positions.get(column, len(row.cells))
        return row.cells[position] if position < len(row.cells) else ""

    @cached_property
    def columns_with_fractions(self) -> set[int]:
        """The positions at which some cell is a number such as 8140.3."""
        return {n for row in self.rows for n, cell in enumerate(row.cells) if re.fullmatch(r"\d+\.\d*[1-9]\d*", cell)}

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.row_word} {row.line}"


def read_table(
    path: Path, columns: Columns, required: Collection[str], header_optional: bool = False, unnest: Unnest | None = None
) -> Table:
    """Reads xlsx, Parquet, JSON records, or text with any of `DELIMITERS`; perhaps inside a gzip or zip file.

    The header is the first row that names all `required` columns. Of a workbook, the one sheet that has it is read.
    """
    # A Parquet file may be mostly images, so it is not read whole.
    content = None if is_parquet(path) else read_unpacked(path)
    if content is None or content.startswith(PARQUET_START):
        return _parquet_table(path, content, columns, required, header_optional)
    refuse_foreign(content, path)
    if content.startswith((ZIP_START, OLD_EXCEL_START)):
        delimiter, sheets = "", workbook_sheets(content, path)
    elif is_json(text := decode(content, path)):
        header, *records = record_rows(text, path, unnest)
        if _positions(header.cells, columns).keys() >= set(required):
            return _table(path, header.cells, _filled(records), columns, row_word="record")
        if not header_optional:
            raise missing_columns(path, [header], columns, required)
        return Table(path, [], {}, [header, *_filled(records)], row_word="record")
    else:
        delimiter, text = split_delimiter(text.replace("\xa0", " "), columns, required)
        sheets = {"": _filled(text_rows(text, delimiter, path))}
    return sheets_table(path, sheets, columns, required, header_optional, delimiter)


def sheet_tables(path: Path, columns: Columns, required: Collection[str]) -> dict[str, Table]:
    """The table of each sheet that has the header, by its title. Empty for a file that is no workbook."""
    if is_parquet(path) or not (content := read_unpacked(path)).startswith(ZIP_START):
        return {}
    return {
        title: replace(sheets_table(path, {title: rows}, columns, required, False, ""), row_word=f"sheet {title}, row")
        for title, rows in workbook_sheets(content, path).items()
        if _header_index(rows, columns, required) is not None
    }


def sheets_table(
    path: Path,
    sheets: Mapping[str, list[Row]],
    columns: Columns,
    required: Collection[str],
    header_optional: bool,
    delimiter: str,
) -> Table:
    """The table in the one sheet that has a header. A text file is one sheet."""
    sheets = {title: rows for title, rows in sheets.items() if rows}
    if not sheets:
        raise InputError(f"{path}: is empty. Check that it is the right file, and that it was saved whole.")
    headers = {t: i for t, rows in sheets.items() if (i := _header_index(rows, columns, required)) is not None}
    if not headers and not header_optional:
        raise missing_columns(path, next(iter(sheets.values())), columns, required)
    title, *others = headers or sheets
    if others and required:
        raise InputError(
            f"{path}: has a table on each of the sheets {some_of([title, *others])}. Hide or delete all but one, "
            "or save each as a file."
        )
    if not headers:
        return Table(path, [], {}, sheets[title], delimiter)
    header, *body = sheets[title][headers[title] :]
    return replace(table_below(path, header, body, columns, delimiter), above=sheets[title][: headers[title]])


def table_below(path: Path, header: Row, rows: Iterable[Row], columns: Columns, delimiter: str) -> Table:
    body = [row for row in rows if row.cells != header.cells]  # Joined files repeat the header.
    return _table(path, header.cells, body, columns, delimiter)


def is_parquet(path: Path) -> bool:
    try:
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            return file.read(len(PARQUET_START)) == PARQUET_START
    except OSError:
        return False


def missing_columns(path: Path, rows: Sequence[Row], columns: Columns, required: Collection[str]) -> InputError:
    """Shows the row that is most like a header."""
    likely = max(rows[:HEADER_SEARCH_ROWS], key=lambda row: (len(_positions(row.cells, columns)), len(row.cells) > 1))
    found = _positions(likely.cells, columns)
    unused = [cell for position, cell in enumerate(likely.cells) if position not in found.values()]
    hints = "".join(nearest_heading(columns[column], unused) for column in required if column not in found)
    wanted = ", ".join(columns[column][0] for column in required)
    remedy = hints or (" Add or rename the others." if found else " Add a header.")
    return InputError(f"{path}: needs the columns {wanted}, but starts with: {some_of(likely.cells)}.{remedy}")


def nearest_heading(wanted: Sequence[str], headings: Iterable[str]) -> str:
    """A sentence, with a leading space, about the heading that may be a slip for one of `wanted`; else empty."""
    found = {plain_heading(heading): heading for heading in headings}
    for name in wanted:
        if near := get_close_matches(plain_heading(name), found, n=1, cutoff=0.7):
            return f" Did you mean {name} where the file has {found[near[0]]}?"
    return ""


def write_table(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, table_text(headings, rows))


def table_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(headings)
    # Before Python 3.11.8, csv leaves a cell with a lone carriage return unquoted.
    writer.writerows([re.sub("\r\n?", "\n", cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


def spreadsheet_text(text: str) -> str:
    """Keeps a spreadsheet from running the text as a formula. Not for submissions."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def from_spreadsheet_text(cell: str) -> str:
    return cell[1:] if cell == spreadsheet_text(cell[1:]) else cell


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", heading)).casefold()


def workbook_sheets(content: bytes, path: Path) -> dict[str, list[Row]]:
    """Each visible sheet's rows, less the empty ones, by its title."""
    if content.startswith(OLD_EXCEL_START):
        raise InputError(f"{path}: is an old xls file, or has a password. Save it as plain xlsx, or as CSV.")
    from medanno.formats.tables.workbook import read_sheets  # openpyxl is slow to import, and rarely needed.

    return {title: _filled(_numbered(rows)) for title, rows in read_sheets(content, path).items()}


def split_delimiter(text: str, columns: Columns, required: Collection[str]) -> tuple[str, str]:
    """The delimiter, and the text less a first line that declares it."""
    if declared := re.match(r'"?sep=(.)"?[^\w\n]*\n', text, re.IGNORECASE):
        return declared[1], text[declared.end() - 1 :]
    return _find_delimiter(text, columns, required), text


def _parquet_table(
    path: Path, content: bytes | None, columns: Columns, required: Collection[str], header_optional: bool
) -> Table:
    from medanno.formats.tables.parquet import read_rows

    headings, *cells = read_rows(path, content)
    rows = _filled(_numbered(cells))
    if _positions(headings, columns).keys() >= set(required):
        return _table(path, headings, rows, columns, row_word="row")
    if header_optional and rows:  # As in a text file, the headings are then a row; unless a library made them up.
        is_made_up = all(re.fullmatch(r"(f|_c|column_?)?\d+", heading) for heading in headings)
        return Table(path, [], {}, rows if is_made_up else [Row(0, headings), *rows], row_word="row")
    raise missing_columns(path, [Row(0, headings)], columns, required)


def _table(
    path: Path, headings: list[str], rows: list[Row], columns: Columns, delimiter: str = "", row_word: str = "line"
) -> Table:
    headings = ["" if name == f"Unnamed: {position}" else name for position, name in enumerate(headings)]  # pandas'.
    table = Table(path, headings, _positions(headings, columns), rows, delimiter, row_word)
    plain = list(map(plain_heading, headings))
    for column, first in table.positions.items():
        for twin in (position for position in range(first + 1, len(plain)) if plain[position] == plain[first]):
            if any("".join(row.cells[twin : twin + 1]) not in ("", table.cell(row, column)) for row in rows):
                raise InputError(f"{path}: two columns are called {headings[first]}. Rename or remove one.")
    return table


def _numbered(rows: Iterable[list[str]]) -> list[Row]:
    return [Row(number, cells) for number, cells in enumerate(rows, start=1)]


def _filled(rows: Iterable[Row]) -> list[Row]:
    return list(filter(is_filled, rows))


def _header_index(rows: Sequence[Row], columns: Columns, required: Collection[str]) -> int | None:
    named = [_positions(row.cells, columns) for row in rows[:HEADER_SEARCH_ROWS]]
    indexes = [i for i, found in enumerate(named) if found.keys() >= set(required) and not is_like_data(rows[i], rows)]
    if required and indexes and sum(map(bool, rows[indexes[0]].cells)) == 1:  # It may be a title, such as "Image".
        return next((index for index in indexes if len(set(named[index].values())) > 1), indexes[0])
    return next(iter(indexes), None)


def is_like_data(row: Row, rows: Sequence[Row]) -> bool:
    """Whether it starts with a numbered id as its neighbours do. A cell such as "image" is then a label."""
    shapes = [re.sub(r"\d+", "0", other.cells[0]) for other in (row, *rows[: HEADER_SEARCH_ROWS + 1])]
    return "0" in shapes[0] and shapes[0] != "0" and shapes.count(shapes[0]) > 2


def _positions(cells: Sequence[str], columns: Columns) -> dict[str, int]:
    found = [plain_heading(cell) for cell in cells]
    matches = {
        name: [found.index(h) for h in map(plain_heading, names) if h in found] for name, names in columns.items()
    }
    return {name: positions[0] for name, positions in matches.items() if positions}


def _find_delimiter(text: str, columns: Columns, required: Collection[str]) -> str:
    lines = [line for line in text[:200_000].split("\n") if line.strip()][:200]
    for line in lines[:HEADER_SEARCH_ROWS]:
        for delimiter in DELIMITERS:
            if delimiter in line and _positions(line.split(delimiter), columns).keys() >= set(required):
                return delimiter
    # No header. Ids may hold commas, and text often does, so a tab or a pipe on most lines wins.
    split_lines = [line for line in lines if any(delimiter in line for delimiter in DELIMITERS)]
    for delimiter in "\t|":
        if sum(delimiter in line for line in split_lines) > len(split_lines) / 2:
            return delimiter
    firsts = [found[0] for line in split_lines if (found := re.search("[,;]", line))]
    return max(",;", key=firsts.count)
