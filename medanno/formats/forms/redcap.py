"""REDCap data dictionaries, with the headings of the web export or of the API."""

import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from medanno.formats.forms.coded import Annotation
from medanno.formats.forms.items import Contents, Item, Option, Texts, wording
from medanno.formats.forms.marks import REDCAP_MARK
from medanno.formats.forms.markup import without_html
from medanno.formats.tables.table import read_table
from medanno.formats.terminologies.code_systems import system_of

REDCAP_COLUMNS = {
    "id": ("Variable / Field Name", "field_name"),
    "form": ("Form Name",),
    "section": ("Section Header",),
    "type": ("Field Type",),
    "label": ("Field Label",),
    "choices": ("Choices, Calculations, OR Slider Labels", "select_choices_or_calculations"),
    "logic": ("Branching Logic (Show field only if...)", "branching_logic"),
    "annotation": ("Field Annotation",),
}
REDCAP_REQUIRED = ("id", "label")
NOT_QUESTIONS = {"descriptive", "calc", "info"}
FIXED_OPTIONS = {"yesno": ["Yes", "No"], "truefalse": ["True", "False"]}
FIELD_REFERENCE = re.compile(r"[\[{](\w+)(?:[(:][^\[\]{}]*)?[\]}]")  # [age], [pain(2)], {other:icons}
PIPED = re.compile(r"[\[{]([\w-]+)(?:[(:][^\[\]{}]*)?[\]}](?:\[\d+\])?")  # Perhaps with an instance's number.
REDCAP_NAME = re.compile(  # An event or another form's field, or a smart variable.
    r"[a-z0-9]+(_[a-z0-9]+)+|(previous|next|first|last|current|new)-(instance|event-\w+)|is-(form|survey)"
    r"|(user|record|event|arm|instrument|form|survey|project|redcap|calendar|dashboard|report|mycap|rand)(-\w+)*"
    r"-(name|fullname|email|label|id|number|url|link|title|version|status|purpose|code|time|started|completed|duration)"
    r"|aggregate-\w+|(stats|data)-table|(bar|line|pie|donut)-chart|scatter-plot"
)
ACTION_TAG = re.compile(r"""@([\w-]+)(?:\s*=\s*(?:"[^"]*"|'[^']*')|\s*(\())?""")
IN_PARENTHESES = re.compile(r""""[^"]*"|'[^']*'|[()]""")
CODED_CHOICE = re.compile(r"\s*[^\s,]+\s*,")


def read_redcap(path: Path) -> Contents:
    table = read_table(path, REDCAP_COLUMNS, REDCAP_REQUIRED)
    ids = {table.cell(row, "id") for row in table.rows}
    labels = {table.cell(row, "id"): _words(table.cell(row, "label"), ids) for row in table.rows}
    items = []
    sections: dict[str, Texts] = {}
    for row in table.rows:
        cells = {column: table.cell(row, column) for column in REDCAP_COLUMNS}
        cells |= {column: "" for column, cell in cells.items() if cell == "NA" and column != "id"}  # R's empty cell.
        form, kind = cells["form"] or path.stem, cells["type"].lower()
        sections[form] = _words(cells["section"], ids) if cells["section"] else sections.get(form, {})
        if not is_question(kind, cells["annotation"]):
            continue
        conditions = [name for name in FIELD_REFERENCE.findall(cells["logic"]) if labels.get(name)]
        item = Item(
            id=cells["id"],
            texts=_words(cells["label"], ids),
            form=form,
            place=table.place(row),
            section=sections[form],
            parent=labels[conditions[0]] if conditions else {},
            options=options_of(kind, cells["choices"], cells["annotation"], ids),
            codes=codes_in(cells["annotation"]),
            hidden=is_hidden(cells["annotation"]),
        )
        items.append(item)
    return Contents(items, {"fields": len(table.rows), "forms": len(sections)})


def is_hidden(annotation: str) -> bool:
    """Only a plain @HIDDEN: with @HIDDEN-SURVEY, or inside @IF(…), somebody still sees the field."""
    return "HIDDEN" in _action_tags(annotation)


def is_question(kind: str, annotation: str) -> bool:
    """Neither a text to read, nor a value that is calculated."""
    return kind not in NOT_QUESTIONS and not _action_tags(annotation) & {"CALCTEXT", "CALCDATE"}


def _action_tags(annotation: str) -> set[str]:
    """Those that are not within another's parentheses or quotes."""
    tags, depth, position = set(), 0, 0
    while found := (IN_PARENTHESES if depth else ACTION_TAG).search(annotation, position):
        position = found.end()
        if depth:
            depth += {"(": 1, ")": -1}.get(found[0], 0)
        else:
            tags.add(found[1].upper())
            depth = int(bool(found[2]))
    return tags


def codes_in(annotation: str, option: str = "") -> tuple[Annotation, ...]:
    """Those that a person has confirmed for the field or for one option, and ids such as LOINC:8302-2 in the text."""
    marks = [mark for mark in REDCAP_MARK.finditer(annotation) if unquote(mark["option"] or "") == option]
    written = [] if option else re.findall(r"[\w:.-]*\w", REDCAP_MARK.sub("", annotation))
    confirmed = [unquote(mark["id"]) for mark in marks if mark["state"] == "confirmed"]
    return tuple(map(Annotation, dict.fromkeys([*filter(system_of, written), *confirmed])))


def options_of(kind: str, choices: str, annotation: str = "", ids: Collection[str] = ()) -> tuple[Option, ...]:
    if kind in ("radio", "dropdown", "checkbox"):
        pairs = [(part.split(",")[0].strip(), part.split(",", 1)[-1]) for part in _choices(choices)]
    else:
        labels = choices.split("|") if kind == "slider" else FIXED_OPTIONS.get(kind, [])
        pairs = [(str(position), label) for position, label in enumerate(labels, 1)]
    options = (Option(key, _words(label, ids), codes_in(annotation, key)) for key, label in pairs)
    return tuple(option for option in options if option.texts)


def _choices(choices: str) -> list[str]:
    """REDCap does not escape a pipe in a label. What follows one has no code, and belongs to the choice before it."""
    parts: list[str] = []
    for part in filter(str.strip, re.split(r"[|\n]|\\n", choices)):
        if parts and CODED_CHOICE.match(parts[-1]) and not CODED_CHOICE.match(part):
            parts[-1] += f"|{part}"
        else:
            parts.append(part)
    return parts


def without_piping(label: str, ids: Collection[str]) -> str:
    """Piped and embedded fields are ids, not text. Other brackets, such as [kg], stay."""
    return PIPED.sub(lambda found: "" if found[1] in ids or REDCAP_NAME.fullmatch(found[1]) else found[0], label)


def _words(label: str, ids: Collection[str]) -> Texts:
    return wording(without_piping(without_html(label), ids))
