"""A review sheet's columns and rows. Each row names its question in full, so that rows may be sorted or removed."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from medanno import migrations
from medanno.errors import InputError, require, some_of
from medanno.formats.forms.coded import fingerprint
from medanno.formats.preview import preview
from medanno.formats.tables.table import (
    Table,
    plain_heading,
    read_table,
)
from medanno.formats.text import read_bytes

REVIEW_FORMAT = 2
QUESTION_HEADINGS = ("form", "question_id", "section", "parent", "question", "reading", "options")
CANDIDATE_HEADINGS = ("concept_id", "name", "confidence", "similarity", "proposed")
PERSONS_HEADINGS = ("decision", "note")
DETAIL_HEADINGS = (
    *("suggestion", "status", "preferred_name", "source", "code", "rank", "language", "file", "file_path"),
    *("terminology", "decided_under", "key", "review_format"),
)
HEADINGS = (*QUESTION_HEADINGS, *CANDIDATE_HEADINGS, *PERSONS_HEADINGS, *DETAIL_HEADINGS)
REQUIRED = ("form", "question_id", "question", "concept_id", "name", "proposed", "decision")
COLUMNS = {heading: (heading,) for heading in HEADINGS}
SIGNS = {heading: (heading,) for heading in ("question_id", "decision")}  # Of the header row.
NO_MATCH, NOT_IN_RUN = "(no match)", "question not in the last run"
REWORDED = "outdated: the form now asks otherwise"
REMOVED = "outdated: the form no longer has this question"
SUPERSEDED = "outdated: decided under another release"
MONTHS = "jan|feb|mar|mär|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
CONVERTED = re.compile(  # What a spreadsheet takes for a formula, a number, a date or a truth value.
    rf"[=+@-].*|(?![1-9]\d{{0,10}}$|0$)[.,]?\d[\d\s.,:/%e+-]*|true|false|wahr|falsch|({MONTHS})[a-z]*[ .-]?\d+",
    re.IGNORECASE | re.DOTALL,
)


@dataclass
class SheetRow:
    """A row of a review sheet. `cells` go by heading, the user's own columns too."""

    cells: dict[str, str]
    line: int = 0
    is_keyless: bool = False

    def __getitem__(self, heading: str) -> str:
        return self.cells.get(heading, "")

    @property
    def has_typed_id(self) -> bool:
        """Whether a person filled in the concept_id of a row that had none."""
        return bool(self["concept_id"]) and self["name"] in ("", NO_MATCH) and not self["rank"]

    @property
    def is_outdated(self) -> bool:
        return self["status"] in (REWORDED, REMOVED, SUPERSEDED)

    @property
    def holds_work(self) -> bool:
        written = any(text for name, text in self.cells.items() if name in PERSONS_HEADINGS or name not in HEADINGS)
        return written or self.has_typed_id


@dataclass
class Sheet:
    path: Path
    questions: list[list[SheetRow]] = field(default_factory=list)
    remarks: list[SheetRow] = field(default_factory=list)  # Rows that belong to no question.
    own_headings: list[str] = field(default_factory=list)  # The columns that the user has added.
    delimiter: str = ","
    titles: list[list[str]] = field(default_factory=list)  # The rows above the header.
    digest: str | None = None  # Of the file, before it was read to be extended.
    worksheet: Any = None  # openpyxl's, of a workbook that is to be extended.

    @property
    def rows(self) -> list[SheetRow]:
        return [*(row for rows in self.questions for row in rows), *self.remarks]

    def place(self, row: SheetRow) -> str:
        return f"{self.path}, row {row.line}"


def is_review_sheet(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    start = preview(path)
    return start.has(COLUMNS, ["question_id", "review_format"]) or start.has(COLUMNS, ["proposed", "decision"])


def require_no_sheet(flag: str, path: Path) -> None:
    """Not even --overwrite replaces people's decisions."""
    try:
        is_sheet = is_review_sheet(path)
    except InputError:
        return
    require(not is_sheet, f"{flag} {path}: is a review sheet, whose decisions would be lost. Choose another name.")


def file_digest(path: Path) -> str:
    """Empty if there is no such file."""
    return hashlib.sha256(read_bytes(path)).hexdigest() if path.exists() else ""


def question_key(form: str, wording: str) -> str:
    return f"k{fingerprint(form)}-{fingerprint(wording)}"


def free_key(key: str, taken: Container[str]) -> str:
    """A number tells an outdated question from its successor, where both have one id and wording."""
    base = key.partition("_")[0]
    return next(own for number in count() if (own := f"{base}_{number}" if number else base) not in taken)


def stamped(row: SheetRow) -> SheetRow:
    """In the file, a key ends in stamps of the row's cells, which show later whether those were typed over."""
    if not row["key"]:
        return row
    stamps = (_stamp(row[heading]) for heading in ("concept_id", "name", "decision"))
    return SheetRow(row.cells | {"key": "-".join([row["key"], *stamps])}, row.line)


def guarded(text: str) -> str:
    """CSV has no text cells. A leading apostrophe keeps `007`, `1.10` and `=A1` as they are."""
    return f"'{text}" if CONVERTED.fullmatch(text.lstrip("'")) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and CONVERTED.fullmatch(text.lstrip("'")) else text


def read_sheet(path: Path) -> Sheet:
    is_workbook = path.suffix.lower() == ".xlsx"
    table = _table(path, file_digest(path)) if is_workbook else read_table(path, SIGNS, SIGNS)
    headings = _headings(table)
    rows = [SheetRow(dict(zip(headings, map(unguarded, row.cells), strict=False)), row.line) for row in table.rows]
    sheet = Sheet(path, own_headings=[name for name in headings if name not in HEADINGS], delimiter=table.delimiter)
    sheet.titles = [list(map(unguarded, row.cells)) for row in table.above]
    for row in rows:
        _check_version(row["review_format"], sheet.place(row))
    if missing := [heading for heading in REQUIRED if heading not in headings]:
        raise InputError(f"{path}: is not a whole review sheet: it lacks {some_of(missing, 9)}. Restore the column(s).")
    sheet.remarks = [row for row in rows if not row["question_id"]]
    for row in sheet.remarks:
        is_remark = not (row["decision"] or row["concept_id"])
        require(is_remark, f"{sheet.place(row)}: the row has no question_id. Copy it from the question's other rows.")
    sheet.questions = _by_question([row for row in rows if row["question_id"]], sheet)
    return sheet


@lru_cache(maxsize=1)  # A run reads its sheet before its work and after it, and a large workbook takes seconds.
def _table(path: Path, digest: str) -> Table:
    return read_table(path, SIGNS, SIGNS)


def _headings(table: Table) -> list[str]:
    """A different heading for each column. Beside our `name`, a user's `Name` stays the user's."""
    width = max(len(cells) for cells in [table.headings, *(row.cells for row in table.rows)])
    written = table.headings + [""] * (width - len(table.headings))
    while not written[-1] and not any(any(row.cells[len(written) - 1 :]) for row in table.rows):
        written.pop()
    written = migrations.sheet_headings(written, [row.cells for row in table.rows], plain_heading)
    absent = {plain_heading(heading): heading for heading in HEADINGS if heading not in written}
    headings: list[str] = []
    for number, text in enumerate(map(unguarded, written), start=1):
        heading = absent.pop(plain_heading(text), text or f"column {number}")
        headings.append(f"{heading} ({number})" if heading in headings else heading)
    return headings


def _check_version(version: str, place: str) -> None:
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0*)?", version or "1")
    if not number:
        raise InputError(f"{place}: review_format is {version!r}, not a version. Have the row's cells shifted?")
    require(int(number[1]) <= REVIEW_FORMAT, f"{place}: the format {version} is from a newer medanno. Upgrade.")


def _stamp(text: str) -> str:
    return fingerprint(f"stamp {text}")[:4]


def _check_stamp(row: SheetRow, place: str) -> None:
    """Takes the stamp off. A concept_id that was typed over counts as a typed id, and loses the old one's details."""
    if not (found := re.fullmatch(r"(k\w*-\w+)(?:-(\w+)-(\w+)(?:-(\w+))?)?", row["key"])):
        raise InputError(f"{place}: {row['key']!r} is no key. Copy it from the question's other rows.")
    row.cells["key"] = found[1]
    if found[4] and found[4] != _stamp(row["decision"]):
        row.cells["decided_under"] = ""
    if found[2] and found[2] != _stamp(row["concept_id"]):
        require(
            bool(row["concept_id"]) and (bool(row["decision"]) or row["name"] == NO_MATCH),
            f"{place}: the concept_id has been changed to {row['concept_id']!r}, perhaps by the spreadsheet. "
            "Restore it, or accept the new one.",
        )
        stale = ["source", "code", "rank", "confidence", "similarity", "proposed", "preferred_name", "decided_under"]
        row.cells |= dict.fromkeys([*stale, "name"] if found[3] == _stamp(row["name"]) else stale, "")


def _by_question(rows: list[SheetRow], sheet: Sheet) -> list[list[SheetRow]]:
    """A row that a person has added needs only a question_id, if that names one question."""
    questions: dict[tuple[str, str], list[SheetRow]] = defaultdict(list)
    for row in rows:
        if row["key"]:
            _check_stamp(row, sheet.place(row))
            questions[row["question_id"], row["key"]].append(row)
    by_id: dict[str, dict[str, list[SheetRow]]] = defaultdict(dict)
    for (id_, key), own in questions.items():
        by_id[id_][key] = own
    for row in sorted((row for row in rows if not row["key"]), key=lambda row: not (row["form"] and row["question"])):
        fitting = [own for own in by_id[row["question_id"]].values() if _fits(row, own[0])]
        if len(fitting) != 1 and not (row["form"] and row["question"]):
            raise InputError(
                f"{sheet.place(row)}: {row['question_id']} names {'several questions' if fitting else 'no question'} "
                "of this sheet. Copy a whole row of the question, and change that."
            )
        own_key = free_key(question_key(row["form"], row["question"]), by_id[row["question_id"]])
        row.cells["key"], row.is_keyless = fitting[0][0]["key"] if fitting else own_key, True
        by_id[row["question_id"]].setdefault(row["key"], questions[row["question_id"], row["key"]]).append(row)
    return list(questions.values())


def _fits(added: SheetRow, row: SheetRow) -> bool:
    agrees = all(added[heading] in ("", row[heading]) for heading in ("form", "question", "section", "parent"))
    return agrees and added.is_outdated == row.is_outdated
