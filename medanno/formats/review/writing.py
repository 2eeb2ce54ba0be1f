"""Writes a review sheet as xlsx or CSV."""

import csv
import io
import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from medanno.errors import InputError, require
from medanno.formats.atomic import atomic_path, exclusive
from medanno.formats.review.decisions import DECISIONS
from medanno.formats.review.sheet import (
    DETAIL_HEADINGS,
    HEADINGS,
    PERSONS_HEADINGS,
    QUESTION_HEADINGS,
    SIGNS,
    Sheet,
    SheetRow,
    file_digest,
    guarded,
    read_sheet,
    stamped,
)
from medanno.formats.tables.worksheets import open_worksheet

NUMBER_FORMATS = {"confidence": "0.00", "similarity": "0.00", "rank": "0", "review_format": "0"}
WIDTHS = {"question": 36, "name": 36, "suggestion": 36, "options": 22, "note": 22, "confidence": 13, "similarity": 12}
WIDTHS |= {"proposed": 11, "rank": 8, "form": 12, "decision": 15, "reading": 30, "preferred_name": 30}
WRAPPED = ("section", "parent", "question", "reading", "options", "name", "note", "suggestion")
USUAL_WIDTH, LINE_HEIGHT, MAX_LINES = 18, 15, 6
HIDDEN_IF_EMPTY = ("section", "parent", "reading", "options", "confidence", "similarity", "language", "decided_under")
HELP = (
    "accept or reject this row's concept.\nno concept: nothing fits the question.\n"
    "exact, broader, narrower or part: accept it as that.\n"
    "Or type the right concept's id; join several by ;"
)
LOCK_SECONDS = 600
CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def require_sheet_name(path: Path) -> None:
    require(not path.is_dir(), f"{path}: is a folder. Name a file, such as {path / 'review.xlsx'}.")
    require(path.suffix.lower() in (".xlsx", ".csv"), f"{path}: a review sheet's name ends in .xlsx or .csv.")


class SheetChanged(InputError):
    """Somebody has saved the sheet since it was read."""


def locked_sheet(path: Path) -> AbstractContextManager[None]:
    """Keeps other runs out, from reading the sheet until it is written."""
    refusal = f"{path}: another run has been writing it for {LOCK_SECONDS} seconds. Run again when that has ended."
    return exclusive(path.resolve().with_name(f".{path.resolve().name}.lock"), refusal, LOCK_SECONDS)


def sheet_to_extend(path: Path) -> Sheet:
    """The sheet as it is now, or an empty one. Rows may move, so Excel's comments and links join their row's note."""
    if not (digest := file_digest(path)):
        return Sheet(path, digest="")
    sheet = replace(read_sheet(path), digest=digest)
    if not sheet.delimiter:
        page = sheet.worksheet = open_worksheet(path, SIGNS, SIGNS)
        for row in sheet.rows:
            for cell in next(page.iter_rows(row.line, row.line, max_col=len(HEADINGS) + len(sheet.own_headings))):
                added = [text for text in _attachments(cell) if text not in row["note"] and text != cell.value]
                row.cells["note"] = " ".join([row["note"], *added]).strip()
    return sheet


def write_sheet(sheet: Sheet) -> None:
    """The file as it was stays beside it as .bak: colours and formulas are not carried over."""
    sheet = replace(sheet, questions=[list(map(stamped, rows)) for rows in sheet.questions])
    headings = [*HEADINGS[: -len(DETAIL_HEADINGS)], *sheet.own_headings, *DETAIL_HEADINGS]
    content = (_as_xlsx if sheet.path.suffix.lower() == ".xlsx" else _as_csv)(sheet, headings)
    with atomic_path(sheet.path) as scratch:
        scratch.write_bytes(content)
        _require_unchanged(sheet)
        if sheet.path.is_file():
            _back_up(sheet.path)
        _require_unchanged(sheet)


def _back_up(path: Path) -> None:
    """A workbook's earlier backup gets a number, because it may be the last that has somebody's colours."""
    backup = path.with_name(f"{path.name}.bak")
    if backup.is_file() and path.suffix.lower() == ".xlsx":
        numbered = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
        backup.rename(next(name for name in numbered if not name.exists()))
    with atomic_path(backup) as copied:
        shutil.copy(path, copied)
    shutil.copymode(path, backup)


def _require_unchanged(sheet: Sheet) -> None:
    if sheet.digest not in (None, file_digest(sheet.path)):
        raise SheetChanged(f"{sheet.path}: was saved while this run extended it, and is left as it is. Run again.")


def _attachments(cell: Any) -> Iterator[str]:
    """A cell's comment, and where it links to."""
    if cell.comment:
        yield " ".join(cell.comment.text.split())
    if cell.hyperlink and (target := cell.hyperlink.target or cell.hyperlink.location):
        yield target
    if cell.data_type == "f":
        yield from re.findall(r'(?i)HYPERLINK\("([^"]+)"', str(cell.value))


def _as_csv(sheet: Sheet, headings: Sequence[str]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=";" if sheet.delimiter == ";" else ",")
    mark = "," if sheet.delimiter == ";" else "."  # Where Excel saves semicolons, it reads 0.875 as 875.
    writer.writerows(map(guarded, cells) for cells in [*sheet.titles, headings])
    for row in sheet.rows:
        writer.writerow(
            guarded(row[name]) if _number(row, name) is None else re.sub("[.,]", mark, row[name]) for name in headings
        )
    return buffer.getvalue().encode("utf-8-sig")  # Without the mark, Excel garbles umlauts.


def _as_xlsx(sheet: Sheet, headings: Sequence[str]) -> bytes:
    import openpyxl  # Slow to import, and rarely needed.

    old = sheet.worksheet or openpyxl.Workbook().worksheets[0]
    book: Any = old.parent  # The user's other worksheets stay.
    position = book.index(old)
    book.remove(old)
    for other in book.worksheets:
        other.sheet_view.tabSelected = False  # Typing would go into every selected worksheet.
    page = book.active = book.create_sheet(old.title if sheet.worksheet else "review", position)
    _fill(page, sheet, headings)
    _lay_out(page, sheet.rows, headings, len(sheet.titles) + 1)
    book.save(content := io.BytesIO())
    return content.getvalue()


def _fill(page: Any, sheet: Sheet, headings: Sequence[str]) -> None:
    """Questions are banded, their repeats are grey, proposals are bold, and the person's columns are yellow."""
    styles: dict[tuple[str, str, str], Any] = {}

    def put(line: int, column: int, text: str, number: float | None, font: str, fill: str) -> None:
        text = CONTROL_CHARACTERS.sub("", guarded(text) if text.startswith("'") else text)
        cell = page.cell(line, column + 1, (text or None) if number is None else number)
        if text and number is None:
            cell.data_type = "s"  # Even if it starts with =.
        if (key := (headings[column], font, fill)) not in styles:  # Styling each cell anew takes ten times as long.
            styles[key] = _styled(cell, *key)._style
        cell._style = copy(styles[key])

    for line, cells in enumerate(sheet.titles, start=1):
        for column, text in enumerate(cells, start=1):
            page.cell(line, column, CONTROL_CHARACTERS.sub("", text) or None).data_type = "s" if text else "n"
    for column, heading in enumerate(headings):
        put(len(sheet.titles) + 1, column, heading, None, "bold", "D9E1F2")
    blocks = enumerate([*sheet.questions, *([row] for row in sheet.remarks)])
    rows = ((block, position, row) for block, own in blocks for position, row in enumerate(own))
    for line, (block, position, row) in enumerate(rows, start=len(sheet.titles) + 2):
        for column, heading in enumerate(headings):
            is_repeat = position > 0 and heading in QUESTION_HEADINGS
            is_proposal = bool(row["proposed"]) and heading in ("concept_id", "name")
            font = "grey" if is_repeat else "bold" if is_proposal else "plain"
            fills = ("FFFBE6", "FFF2CC") if heading in PERSONS_HEADINGS else ("FFFFFF", "EFEFEF")
            put(line, column, row[heading], _number(row, heading), font, fills[block % 2])
        shown = [heading for heading in WRAPPED if position == 0 or heading not in QUESTION_HEADINGS]
        lines = max(len(textwrap.wrap(row[name][:500], WIDTHS.get(name, USUAL_WIDTH) - 2)) for name in shown)
        if lines > 1:  # Not every spreadsheet fits rows to their text by itself.
            page.row_dimensions[line].height = LINE_HEIGHT * min(lines, MAX_LINES)


def _styled(cell: Any, heading: str, font: str, fill: str) -> Any:
    from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

    cell.font = Font(name="Calibri", size=11, bold=font == "bold", color="808080" if font == "grey" else "000000")
    cell.fill = PatternFill("solid", fgColor=fill)
    cell.border = Border(right=Side(style="thin", color="D0D0D0"), bottom=Side(style="thin", color="D0D0D0"))
    cell.alignment = Alignment(horizontal="left", vertical="top", wrap_text=heading in WRAPPED and font != "grey")
    cell.number_format = NUMBER_FORMATS.get(heading, "@")
    return cell


def _lay_out(page: Any, rows: Sequence[SheetRow], headings: Sequence[str], header: int) -> None:
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    letters = {heading: get_column_letter(column) for column, heading in enumerate(headings, start=1)}
    for heading, letter in letters.items():
        page.column_dimensions[letter].width = WIDTHS.get(heading, USUAL_WIDTH)
        page.column_dimensions[letter].hidden = heading in HIDDEN_IF_EMPTY and not any(row[heading] for row in rows)
    page.freeze_panes = f"A{header + 1}"
    page.auto_filter.ref = f"A{header}:{letters[headings[-1]]}{header + len(rows)}"
    choices = DataValidation(
        type="list", formula1=f'"{",".join(DECISIONS)}"', allow_blank=True
    )  # It refuses nothing: ids go here.
    choices.add(f"{letters['decision']}{header + 1}:{letters['decision']}{len(rows) + 1000}")
    explanation = DataValidation(prompt=HELP, showInputMessage=True)
    explanation.add(f"{letters['decision']}{header}")
    page.add_data_validation(choices)
    page.add_data_validation(explanation)


def _number(row: SheetRow, heading: str) -> float | None:
    is_number = heading in NUMBER_FORMATS and re.fullmatch(r"-?\d+([.,]\d+)?", row[heading])
    return float(row[heading].replace(",", ".")) if is_number else None
