"""Codes into a REDCap data dictionary's Field Annotation, as words such as `medanno:confirmed=LOINC:8302-2`."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from medanno.errors import require
from medanno.formats.exports.changes import Change, Code, mark
from medanno.formats.exports.document import Edit, open_document, spliced
from medanno.formats.forms.marks import REDCAP_MARK
from medanno.formats.forms.redcap import REDCAP_COLUMNS, REDCAP_REQUIRED
from medanno.formats.tables.delimited import text_rows
from medanno.formats.tables.table import Table, plain_heading, read_table
from medanno.formats.tables.worksheets import first_rows, open_worksheet
from medanno.formats.terminologies.code_systems import CodeSystem, system_of
from medanno.formats.text import decode, read_bytes

LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")
Changes = dict[str, Change]
"""A field's, by the key of its option; its own under the empty key."""


def coded_redcap(path: Path, changes: Mapping[str, Change]) -> bytes:
    """A dictionary that lacks the column gets it."""
    table = read_table(path, REDCAP_COLUMNS, REDCAP_REQUIRED)
    require(
        table.row_word == "line",
        f"{path}: is JSON or Parquet. Export into the dictionary as CSV, which REDCap imports.",
    )
    column = table.positions.get("annotation", max([len(table.headings), *(len(row.cells) for row in table.rows)]))
    by_field: dict[str, Changes] = defaultdict(dict)
    fields = {table.cell(row, "id") for row in table.rows}
    for id_, change in changes.items():
        field, _, option = (id_, "", "") if id_ in fields else id_.partition("#")
        by_field[field][option] = change
    by_line = {row.line: by_field.get(table.cell(row, "id"), {}) for row in table.rows}
    return (_coded_text if table.delimiter else _coded_workbook)(table, column, by_line)


def annotated(annotation: str, changes: Changes) -> str:
    for option, change in changes.items():
        annotation = _changed(annotation, change, option)
    return annotation


def _changed(annotation: str, change: Change, option: str) -> str:
    marks = [found for found in REDCAP_MARK.finditer(annotation) if unquote(found["option"] or "") == option]
    own_words = "" if option else REDCAP_MARK.sub("", annotation)
    start = f"medanno:option.{quote(option, safe='')}:" if option else "medanno:"

    def names(position: int, code: Code) -> bool:
        return unquote(marks[position]["id"]) == code.concept_id

    def is_in(position: int, system: CodeSystem) -> bool:
        return system_of(unquote(marks[position]["id"])) == system  # An opaque id does not tell its system.

    revised = change.revised({n: found["state"] == mark(True) for n, found in enumerate(marks)}, names, is_in)
    edits = [
        Edit(*marks[n].span("state"), mark(True)) if kept else Edit(*marks[n].span(), "") for n, kept in revised.items()
    ]
    text = spliced(annotation, edits)
    text = text.removeprefix(" ") if not annotation.startswith(" ") else text
    words = [
        f"{start}{mark(code.is_confirmed)}={quote(code.concept_id, safe=':/')}"
        for code in change.missing(len(marks), names)
        if code.system.is_unlisted or not re.search(rf"(?<![\w.-]){re.escape(code.code)}(?![\w-])", own_words)
    ]
    return " ".join(filter(None, [text, *words]))


def _coded_text(table: Table, column: int, changes: Mapping[int, Changes]) -> bytes:
    document, delimiter = open_document(table.path), table.delimiter
    text, is_new = document.text, "annotation" not in table.positions
    starts = [0, 0, *(found.end() for found in LINE_END.finditer(text))]  # By line number.
    edge = rf"[^\r\n{re.escape(delimiter)}]"
    cell = re.compile(rf'[ \ufeff]*"((?:[^"]|"")*+)" *(?!{edge})|{edge}*')

    def edit(line: int, change: Changes, heading: str = "") -> Edit:
        found = next(cell.finditer(text, starts[line]))
        for passed in range(column):
            if text[found.end() : found.end() + 1] != delimiter:  # The row is short.
                new = heading or annotated("", change)
                return Edit(found.end(), found.end(), delimiter * (column - passed) + new if new or is_new else "")
            found = next(cell.finditer(text, found.end() + 1))
        # Our words hold no quote and no delimiter, so the cell's quoting can stay as it is.
        part = 0 if found[1] is None else 1
        return Edit(*found.span(part), heading or annotated(found[part], change))

    edits = [edit(line, change) for line, change in changes.items() if change or is_new]
    if is_new:
        edits.append(edit(_header_line(LINE_END.split(text)), {}, REDCAP_COLUMNS["annotation"][0]))
    content = document.edited(edits)
    require(
        _other_cells(content, table, column) == _other_cells(document.edited([]), table, column),
        f"{table.path}: has stray quotes, so it cannot be edited safely. Download it from REDCap again.",
    )
    return content


def _other_cells(content: bytes, table: Table, column: int) -> list[list[tuple[int, str]]]:
    rows = text_rows(decode(content, table.path).replace("\xa0", " "), table.delimiter, table.path)
    return [
        [(position, cell) for position, cell in enumerate(row.cells) if cell and position != column] for row in rows
    ]


def _coded_workbook(table: Table, column: int, changes: Mapping[int, Changes]) -> bytes:
    from medanno.formats.tables.workbook import has_formulas  # openpyxl is slow to import.

    require(
        not has_formulas(read_bytes(table.path)),
        f"{table.path}: has formulas, whose stored values a copy would lose. Save it as CSV, and export into that.",
    )
    page = open_worksheet(table.path, REDCAP_COLUMNS, REDCAP_REQUIRED)
    for line, change in changes.items():
        cell = page.cell(line, column + 1)
        if (new := annotated(old := "" if cell.value is None else str(cell.value), change)) != old:
            cell.value, cell.data_type = new, "s"
    if "annotation" not in table.positions:
        line = _header_line(list(map(" ".join, first_rows(page))))
        page.cell(line, column + 1, REDCAP_COLUMNS["annotation"][0])
    page.parent.save(content := io.BytesIO())
    return content.getvalue()


def _header_line(lines: list[str]) -> int:
    return next(number for number, line in enumerate(lines, start=1) if "fieldlabel" in plain_heading(line))
