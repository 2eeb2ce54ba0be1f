"""Tables of variables with a name, a type and a label for each language, as XLSForm and Opal have them."""

import re
from collections import defaultdict
from pathlib import Path

from medanno.formats.forms.items import Contents, Item, Option, Texts, wording
from medanno.formats.forms.markup import without_html
from medanno.formats.languages import language_tag
from medanno.formats.preview import Preview
from medanno.formats.tables.table import Row, Table, read_table, sheet_tables

COLUMNS = {"id": ("name",), "type": ("type", "valueType"), "form": ("table",)}
CHOICE_COLUMNS = COLUMNS | {"list": ("list_name", "variable")}
SELECT = re.compile(r"(?i)(?:select[ _](?:one|multiple)|rank) +(\S+)")
LABEL = re.compile(r"(?i)label(?::+\s*(?:.*\((?P<code>[\w-]+)\)|(?P<name>.*)))?")
NOT_QUESTIONS = {"note", "calculate", "hidden", "start", "end", "today", "deviceid", "username", "audit"}


def is_dictionary(start: Preview) -> bool:
    rows = [row for row in start.rows if any(LABEL.fullmatch(cell.strip(' "')) for cell in row)]
    return Preview("", rows).has(COLUMNS, ["id", "type"])


def read_dictionary(path: Path, text_column: str | None, id_column: str | None) -> Contents:
    named = {column: (heading,) for column, heading in {"text": text_column, "id": id_column}.items() if heading}
    table = read_table(path, COLUMNS | named, {"id", "type", *named})
    labels, choices = _label_columns(table), _choices(path)
    if text_column:
        labels = {table.positions["text"]: labels.get(table.positions["text"], "")}
    items, sections = [], list[Texts]()
    for row in table.rows:
        id_, texts, kind = table.cell(row, "id"), _texts(row, labels), table.cell(row, "type")
        if re.match("(?i)begin[ _]", kind):
            sections.append(texts)
        elif re.match("(?i)end[ _]", kind):
            sections = sections[:-1]
        elif kind.lower() not in NOT_QUESTIONS:
            *outer, section = list(filter(None, sections)) or [{}]
            form, select = table.cell(row, "form"), SELECT.match(kind)
            options = tuple(choices["", select[1]] if select else choices[form, id_])
            items.append(
                Item(id_, texts, form or path.stem, table.place(row), section, options=options, outer=tuple(outer))
            )
    return Contents(items, {})


def _choices(path: Path) -> dict[tuple[str, str], list[Option]]:
    """By table and list: XLSForm's sheet of choices, or Opal's of categories."""
    choices = defaultdict(list)
    for table in sheet_tables(path, CHOICE_COLUMNS, ["list", "id"]).values():
        labels = _label_columns(table)
        for row in table.rows:
            if texts := _texts(row, labels):
                choices[table.cell(row, "form"), table.cell(row, "list")].append(Option(table.cell(row, "id"), texts))
    return choices


def _label_columns(table: Table) -> dict[int, str]:
    """The language of each, by position."""
    found = {position: label for position, heading in enumerate(table.headings) if (label := LABEL.fullmatch(heading))}
    tags = {position: language_tag(label["code"] or label["name"] or "") for position, label in found.items()}
    return {position: "" if tag == "default" else tag for position, tag in tags.items()}


def _texts(row: Row, labels: dict[int, str]) -> Texts:
    """Without HTML, and without the names of other fields, as in ${age}."""
    texts: Texts = {}
    for position, language in labels.items():
        if language not in texts:
            texts |= wording(
                re.sub(r"\$\{[^{}]*\}", "", without_html("".join(row.cells[position : position + 1]))), language
            )
    return texts
