"""Forms without a standard: a table with a `text` column, or a question a line."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError, did_you_mean, require, some_of
from medanno.formats.archives import read_unpacked
from medanno.formats.forms.dictionaries import is_dictionary, read_dictionary
from medanno.formats.forms.items import Contents, Item, Option, of_all_forms, wording
from medanno.formats.languages import is_language, language_tag
from medanno.formats.preview import preview
from medanno.formats.tables.table import Row, Table, nearest_heading, plain_heading, read_table, sheet_tables
from medanno.formats.text import decode
from medanno.progress import warn_once

QUESTION_COLUMNS = {
    "text": ("text", "question_text", "question"),
    "id": ("question_id", "id", "item_id"),
    "language": ("language", "lang", "language_code", "locale"),
    "form": ("form", "form_name", "form_id"),
    "section": ("section",),
    "parent": ("parent",),
    "options": ("options", "answer_options"),
}
ID_HEADING = re.compile(r"(?i)(\b|_)(id|no|nr|number|item)\.?$|^#$")
# "q1<tab>…" or "q1,…", but neither "1.<tab>…" nor "Nausea, vomiting".
LEADING_ID = re.compile(r"[^\s,;|]*[^\s.)] *[\t|]|[^\s,;|]*[\d_][^\s,;|]*[,;]|\S+\.(?i:png|jpe?g|dcm|tiff?)(\s|$)")


def read_question_table(path: Path, text_column: str | None = None, id_column: str | None = None) -> Contents:
    named = {"text": text_column, "id": id_column}
    columns = QUESTION_COLUMNS | {column: (heading,) for column, heading in named.items() if heading}
    if is_dictionary(preview(path)):
        return read_dictionary(path, text_column, id_column)
    if len(tables := sheet_tables(path, columns, ["text"])) < 2:
        table = next(iter(tables.values()), None) or read_table(path, columns, ["text"], header_optional=True)
        tables = {path.stem: table if table.headings else _without_header(table, text_column)}
    for table in tables.values():
        _check_columns(table, text_column, id_column)
    forms = {form: [_item(own, row, n, form) for n, row in enumerate(own.rows, 1)] for form, own in tables.items()}
    return Contents(of_all_forms(forms), {})


def _check_columns(table: Table, text_column: str | None, id_column: str | None) -> None:
    """Raises where the wrong column may be taken for the texts, or none for the languages or for numeric ids."""
    path, width = table.path, max(sum(map(bool, table.headings)), 2)
    # In a dictionary, the type "text" would make its row pass for the header.
    if len(table.positions) == 1 and not text_column and any(sum(map(bool, row.cells)) >= width for row in table.above):
        raise InputError(f"{path}: has no column text above its rows. Name the questions' with --data.text_column.")
    require(
        not id_column or "id" in table.positions,
        f"{path}: has no column {id_column}, which --data.id_column names. It has {some_of(table.headings, 30)}.",
    )
    if table.positions["text"] in (table.positions.get("id"), table.positions.get("form")):
        raise InputError(f"{path}: {text_column} holds ids or forms' names. Give --data.text_column the questions.")
    unused = {
        heading: ["".join(row.cells[at : at + 1]) for row in table.rows]
        for at, heading in enumerate(table.headings)
        if heading and at not in table.positions.values()
    }
    tagged = [heading for heading, cells in unused.items() if all(is_language(language_tag(cell)) for cell in cells)]
    if "language" not in table.positions and (hint := nearest_heading(["language"], tagged)):
        raise InputError(f"{path}: has no column language.{hint} Rename it.")
    names = [heading for heading, cells in unused.items() if "id" not in table.positions and _are_names(cells)]
    for heading in names:
        is_id = ID_HEADING.search(heading) or nearest_heading(["question_id"], [heading])
        require(
            not is_id or all(not cell.isdecimal() or cell == str(n) for n, cell in enumerate(unused[heading], 1)),
            f"{path}: has no column question_id, and {heading} does not count 1, 2, 3. If it holds the ids, add "
            f"--data.id_column {heading}. If not, rename it.",
        )
    if names:
        warn_once(
            f"{path}: its questions are numbered. If {names[0]} holds their ids, add --data.id_column {names[0]}."
            + nearest_heading(["question_id"], names)
        )


def read_lines(path: Path) -> Contents:
    text = decode(read_unpacked(path), path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if wording(line)]
    items = [
        Item(str(position), wording(line), path.stem, f"{path}, line {number}")
        for position, (number, line) in enumerate(lines, start=1)
    ]
    return Contents(items, {})


def holds_lines(path: Path, start: str) -> bool:
    """Whether the file can be read as a question a line, with no id taken for text."""
    lines = [line.strip() for line in start.split("\n") if line.strip()]
    with_id = sum(bool(LEADING_ID.match(line)) for line in lines)
    return path.suffix.lower() in ("", ".txt", ".text") and with_id < len(lines) / 2


def _are_names(cells: Sequence[str]) -> bool:
    """Whether each is one word, and another."""
    return len(set(cells)) == len(cells) and all(re.fullmatch(r"\S+", cell) for cell in cells)


def _without_header(table: Table, text_column: str | None) -> Table:
    """Two columns can only be an id and a text. A wider table would need a guess."""
    first = table.rows[0].cells
    hint = nearest_heading([text_column] if text_column else QUESTION_COLUMNS["text"], first)
    if hint and text_column:
        hint = did_you_mean(text_column, first) or hint
    has_ids = re.search(r"[\d_]", first[0]) and all(re.fullmatch(r"\S+", row.cells[0]) for row in table.rows)
    is_pairs = all(any(row.cells[1:2]) and not any(row.cells[2:]) for row in table.rows)
    is_header = plain_heading(first[0]).endswith("id")
    if has_ids and is_pairs and not (text_column or is_header) and any(" " in row.cells[1] for row in table.rows):
        warn_once(f"{table.path}: has no header, so its two columns are read as question_id and text.")
        return replace(table, headings=["question_id", "text"], positions={"id": 0, "text": 1})
    raise InputError(
        f"{table.path}: has no column {text_column or 'text'}, but starts with: {some_of(first, 10)}. "
        f"Add a header, or name the column of questions with --data.text_column.{hint}"
    )


def _item(table: Table, row: Row, number: int, form: str) -> Item:
    text, language = table.cell(row, "text"), table.cell(row, "language")  # R writes NA for an empty cell.
    if any(row.cells[len(table.headings) :]):
        if len(table.headings) > 1:
            raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
        text = f"{table.delimiter} ".join(row.cells)  # With one column, a comma is part of the question.
    options = map(wording, table.cell(row, "options").split("|"))
    return Item(
        id=table.cell(row, "id") if "id" in table.positions else str(number),
        texts={"" if language == "NA" else language_tag(language): wording(text).get("", "")},
        form=table.cell(row, "form") or form,
        place=table.place(row),
        section=wording(table.cell(row, "section")),
        parent=wording(table.cell(row, "parent")),
        options=tuple(Option(str(n), texts) for n, texts in enumerate(options, 1) if texts),
    )
