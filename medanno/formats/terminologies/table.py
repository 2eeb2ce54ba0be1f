"""A terminology as a plain table, with a row for each name."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.languages import is_language, language_tag
from medanno.formats.tables.ids import restored_id
from medanno.formats.tables.records import ListCell
from medanno.formats.tables.streamed import table_parts
from medanno.formats.tables.table import Table
from medanno.formats.terminologies.code_systems import ID_LIKE
from medanno.formats.terminologies.names import Name, Scan
from medanno.progress import warn_once

TABLE_COLUMNS = {
    "id": ("concept_id", "CUI", "concept", "id", "code"),
    "name": ("name", "concept_name", "canonical_name", "term", "display", "STR"),
    "source": ("source", "vocabulary", "vocabulary_id", "SAB"),
    "code": ("code", "concept_code"),
    "group": ("group",),
    "language": ("language", "lang", "LAT", "language_code"),
    "synonyms": ("synonyms", "aliases", "synonym", "alias"),
}
TABLE_REQUIRED = ("id", "name")
EMPTY_CELLS = ("", "NA", "N/A", "None", "NULL", "nan", "NaN", "-")  # As R, pandas, databases and people write them.
ORDER_WITHOUT_HEADER = ("id", "name", "source", "group")


def is_name_list(path: Path) -> bool:
    """Whether a table without a header has an id in its first column and words in its second, and at most two more."""
    parts = table_parts(path, TABLE_COLUMNS, TABLE_REQUIRED, header_optional=True)
    rows = worded_rows = 0
    try:
        for cells in (row.cells for table in parts for row in table.rows):
            if not (2 <= len(cells) <= 4 and ID_LIKE.fullmatch(cells[0]) and cells[1]):
                return False
            rows += 1
            worded_rows += not ID_LIKE.fullmatch(cells[1])
    except InputError:
        return False
    return worded_rows > rows / 2


def read_name_table(path: Path, scan: Scan) -> Iterator[Name]:
    assumed: list[str] = []
    for table in table_parts(path, scan.filters.columns(TABLE_COLUMNS), TABLE_REQUIRED, header_optional=True):
        if not table.headings:
            table = _with_headings(table)
            assumed = max(assumed, table.headings, key=len)
        yield from _names_in(table, scan)
    if assumed:
        warn_once(f"{path}: has no header, so its columns are read as {', '.join(assumed)}.")


def _with_headings(table: Table) -> Table:
    order = ORDER_WITHOUT_HEADER[: max(len(row.cells) for row in table.rows)]
    headings = [TABLE_COLUMNS[column][0] for column in order]
    return replace(table, headings=headings, positions={column: n for n, column in enumerate(order)})


def _names_in(table: Table, scan: Scan) -> Iterator[Name]:
    scan.counts["rows"] += len(table.rows)
    width = len(table.headings)
    cells_of = itemgetter(*(table.positions.get(column, -1) for column in TABLE_COLUMNS))
    padding = [""] * (width + 1)  # For a short row, and at its end for the columns that the table lacks.
    for row in table.rows:
        written, name, source, code, group, language, synonyms = cells_of(row.cells + padding)
        if not written or not name:
            raise InputError(
                f"{table.place(row)}: the row has no {'name' if written else 'id'}. Give it one, or remove it."
            )
        if any(row.cells[width:]):
            raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
        language = "" if language == "NA" else language  # R writes NA for an empty cell.
        if language and scan.languages and not is_language(language_tag(language)):
            raise InputError(
                f"{table.place(row)}: {language!r} is no language. Write one such as en, or keep all with "
                "--data.term_languages []."
            )
        id_ = restored_id(written, table, row)
        code = id_ if code in ("", written) else code
        is_one = type(name) is str and "|" not in name and name[0] != "["  # As in most of a large table's rows.
        for text in [" ".join(name.split())] if is_one else _listed(name):
            if scan.keeps(source, language):
                yield Name(id_, text, source, code, group)
        for text in _listed(synonyms, "|;\n") if synonyms not in EMPTY_CELLS else ():
            if scan.keeps(role := f"{source or 'table'}:synonym", language):
                yield Name(id_, text, role, code, group)


def _listed(cell: str, separators: str = "|") -> list[str]:
    """The names in a cell: a list as JSON or pandas has it, or text with any of the separators."""
    parts = cell.items if isinstance(cell, ListCell) else cell.split(separators[0])
    for separator in "" if isinstance(cell, ListCell) else separators[1:]:
        parts = [piece for part in parts for piece in part.split(separator)]
    if cell.startswith(("['", '["', "[]")):
        with suppress(ValueError, SyntaxError, TypeError):
            parts = list(map(str, ast.literal_eval(cell)))
    return [name for part in parts if (name := " ".join(part.split()))]
