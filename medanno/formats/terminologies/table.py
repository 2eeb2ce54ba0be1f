"""A terminology as a plain table, with a row for each name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.tables.streamed import table_parts
from medanno.formats.tables.table import Table
from medanno.formats.terminologies.names import Name, Scan
from medanno.progress import warn_once

TABLE_COLUMNS = {
    "id": ("concept_id", "CUI", "concept", "id", "code"),
    "name": ("name", "concept_name", "canonical_name", "term", "display", "STR"),
    "source": ("source", "vocabulary", "vocabulary_id", "SAB"),
    "code": ("code", "concept_code"),
    "group": ("group",),
    "language": ("language", "lang", "LAT"),
}
TABLE_REQUIRED = ("id", "name")
ORDER_WITHOUT_HEADER = ("id", "name", "source", "group")


def is_name_list(path: Path) -> bool:
    """Whether a table without a header has an id in its first column and words in its second, and at most two more."""
    try:
        rows = [row.cells for row in next(table_parts(path, TABLE_COLUMNS, TABLE_REQUIRED, header_optional=True)).rows]
    except InputError:
        return False
    fits = all(2 <= len(cells) <= 4 and re.fullmatch(r"\S*\d\S*", cells[0]) and cells[1] for cells in rows)
    return fits and sum(not re.fullmatch(r"\S*\d\S*", cells[1]) for cells in rows) > len(rows) / 2


def read_name_table(path: Path, scan: Scan) -> Iterator[Name]:
    parts = table_parts(path, scan.filters.columns(TABLE_COLUMNS), TABLE_REQUIRED, header_optional=True)
    for table in parts:
        yield from _names_in(table if table.headings else _with_headings(table), scan)


def _with_headings(table: Table) -> Table:
    order = ORDER_WITHOUT_HEADER[: max(len(row.cells) for row in table.rows)]
    headings = [TABLE_COLUMNS[column][0] for column in order]
    warn_once(f"{table.path}: has no header, so its columns are read as {', '.join(headings)}.")
    return replace(table, headings=headings, positions={column: n for n, column in enumerate(order)})


def _names_in(table: Table, scan: Scan) -> Iterator[Name]:
    for row in table.rows:
        id_, name, source, code, group, language = (table.cell(row, column) for column in TABLE_COLUMNS)
        if not id_ or not name:
            raise InputError(
                f"{table.place(row)}: the row has no {'name' if id_ else 'id'}. Give it one, or remove it."
            )
        if any(row.cells[len(table.headings) :]):
            raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
        if scan.keeps(source, "" if language == "NA" else language):  # R writes NA for an empty cell.
            yield Name(id_, " ".join(name.split()), source, code or id_, group)
