"""The questions of a form in any format, in one language."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from medanno.errors import InputError, require, some_of
from medanno.formats.fhir import QUESTIONNAIRE
from medanno.formats.forms.coded import LEVEL, Annotation, Asked
from medanno.formats.forms.dictionaries import is_dictionary
from medanno.formats.forms.fhir import read_fhir
from medanno.formats.forms.items import Contents, Item, Texts
from medanno.formats.forms.odm import read_odm
from medanno.formats.forms.options import with_options
from medanno.formats.forms.plain import QUESTION_COLUMNS, holds_lines, read_lines, read_question_table
from medanno.formats.forms.redcap import REDCAP_COLUMNS, REDCAP_REQUIRED, read_redcap
from medanno.formats.languages import is_language, language_tag, matching_tags, nearest_language
from medanno.formats.preview import Preview, preview
from medanno.formats.tables.records import is_json

READERS = {"fhir": read_fhir, "odm": read_odm, "redcap": read_redcap, "table": read_question_table, "text": read_lines}
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Question:
    """A question of a form, in one language.

    `section`, `parent` and `options` are wordings, not ids. A language is empty where nobody states it.
    """

    id: str
    text: str
    form: str = ""
    language: str = ""
    section: str = ""
    parent: str = ""
    options: tuple[str, ...] = ()
    hidden: bool = False  # Counted, but not to be annotated.
    translated_to: str = ""  # Set where `text` comes from a column such as text_en.
    gold: tuple[str, ...] | None = None
    file: str = field(default="", repr=False, compare=False)  # Its name, which `id` starts with where files share ids.
    translations: tuple[str, ...] = field(default=(), repr=False, compare=False)  # Its wordings in other languages.
    codes: tuple[Annotation, ...] = field(default=(), repr=False, compare=False)  # Those that the form has.
    is_option: bool = field(default=False, repr=False, compare=False)
    path: Path | None = field(default=None, repr=False, compare=False)  # Of its file.
    sections: tuple[str, ...] = field(default=(), repr=False, compare=False)  # Its full section in all languages.
    parents: tuple[str, ...] = field(default=(), repr=False, compare=False)  # Likewise.
    outer: tuple[str, ...] = field(default=(), repr=False, compare=False)  # The groups around its section.

    @property
    def wordings(self) -> list[str]:
        return [self.text, *self.translations]

    @property
    def full_section(self) -> str:
        return LEVEL.join(filter(None, [*self.outer, self.section]))

    @property
    def asked(self) -> Asked:
        return Asked(self.wordings, [self.full_section, *self.sections], self.parents or [self.parent])

    @property
    def field(self) -> str:
        """The id in the form itself."""
        return self.id.removeprefix(f"{self.file}:") if self.file else self.id

    @property
    def digest(self) -> str:
        """What a checkpoint keeps of a question that it has learnt from."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    @property
    def text_language(self) -> str:
        """The language that `text` is written in; `language` is the one that the form asks in."""
        return self.translated_to or self.language


def read_questions(
    path: Path,
    language: str | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    options: bool = False,
) -> list[Question]:
    """All questions that have a text, hidden ones too, in the form's order.

    `language` picks a table's rows, or a form's translation; where the file states no language, it names it.
    With `options`, a question's answer options follow it as questions.
    """
    kind, (items, _) = _contents(path, text_column, id_column)
    wanted = language_tag(language or "")
    tags = _chosen_tags(items, wanted, path)
    versions: dict[str, list[Item]] = defaultdict(list)  # A table has a row for each language.
    for item in with_options(items) if options else items:
        versions[item.id].append(item)
    if kind == "table" and wanted:
        items = [item for item in items if _is_asked(item, tags)]
    # A form may have a field that nobody labelled; a table's row exists only for its text.
    if unlabelled := [item.id for item in items if not item.texts and not item.hidden]:
        logger.warning("%s: %d field(s) have no text and are left out: %s", path, len(unlabelled), some_of(unlabelled))
    items = [item for item in items if item.texts]
    _check(items, path, text_column or "text")
    questions = [
        _question(item, tags, wanted, versions[item.id]) for item in (with_options(items) if options else items)
    ]
    if suffix := re.fullmatch(r"text[_ -]([a-z]{2}(?:[_-][a-z]{2})?)", (text_column or "").lower()):
        return [replace(question, translated_to=language_tag(suffix[1])) for question in questions]
    return questions


def read_items(path: Path) -> tuple[str, list[Item]]:
    """The form's format, and its questions and their options in all of their languages."""
    kind = _likely_format(path, preview(path))
    items = [item for item in READERS[kind](path).items if item.texts]
    _check(items, path, "text")
    return kind, list(with_options(items))


def form_format(path: Path) -> str | None:
    """`fhir`, `odm`, `redcap`, `table` or `text`, from the file's start; None for any other file."""
    try:
        start = preview(path)
    except InputError:
        return None
    kind = _likely_format(path, start)
    if kind == "table":  # A run file repeats its questions.
        is_run = start.has({"concept": ["concept_id"], "question": ["question"]}, ["concept", "question"])
        return kind if (start.has(QUESTION_COLUMNS, ["text"]) or is_dictionary(start)) and not is_run else None
    signs = {"fhir": QUESTIONNAIRE.pattern, "odm": r"<(\w+:)?(ODM|MetaDataVersion)\b"}
    return kind if re.search(signs.get(kind, ""), start.text) else None


def describe_form(path: Path, text_column: str | None = None, id_column: str | None = None) -> dict[str, Any]:
    """`questions` counts hidden fields too. `languages` counts the questions that have a text in each."""
    kind, contents = _contents(path, text_column, id_column)
    items = [item for item in contents.items if any(item.texts.values())]
    if kind != "table":  # A table may repeat an id in another language.
        _check(items, path, "text")
    return {
        "format": kind,
        "questions": len(items),
        "hidden": sum(item.hidden for item in items),
        "without_text": len(contents.items) - len(items),
        "forms": len({item.form for item in items}),
        "languages": dict(_languages(items).most_common()),
        **contents.counts,
    }


def _contents(path: Path, text_column: str | None, id_column: str | None) -> tuple[str, Contents]:
    kind = _likely_format(path, preview(path), text_column)
    for flag, name in {"text_column": text_column, "id_column": id_column}.items():
        require(kind == "table" or not name, f"{path}: is not a table with a column {name}. Leave out --data.{flag}.")
    return kind, read_question_table(path, text_column, id_column) if kind == "table" else READERS[kind](path)


def _likely_format(path: Path, start: Preview, text_column: str | None = None) -> str:
    """Never None, so that the likeliest reader can say what is wrong with the file."""
    suffix = path.suffix.lower()
    # Also without its labels or its ids, so that its reader says which is missing.
    if any(
        start.has(REDCAP_COLUMNS, own) for own in (REDCAP_REQUIRED, ["id", "form", "type"], ["label", "form", "type"])
    ):
        return "redcap"
    if suffix == ".json" or is_json(start.text):
        is_table = start.has(QUESTION_COLUMNS | ({"text": (text_column,)} if text_column else {}), ["text"])
        return "table" if is_table and '"linkId"' not in start.text else "fhir"
    if suffix == ".xml" or re.match(r"<(\?xml|!DOCTYPE|!--|(\w+:)?ODM\b|\w+\s+xmlns)", start.text):
        return "odm"
    if text_column or not holds_lines(path, start.text):
        return "table"
    # Among a text file's lines, the word "Text" or "Question" is a header only at the top, or beside another heading.
    at_top = Preview("", [[start.text.partition("\n")[0]]]).has(QUESTION_COLUMNS, ["text"])
    beside = any(start.has(QUESTION_COLUMNS, ["text", other]) for other in ("id", "language", "form"))
    return "table" if at_top or beside else "text"


def _languages(items: Sequence[Item]) -> Counter[str]:
    return Counter(tag for item in items for tag in item.texts if tag)


def _chosen_tags(items: Sequence[Item], wanted: str, path: Path) -> list[str]:
    held = _languages(items)
    if not wanted:
        return ["", *(tag for tag, _ in Counter(next(iter(item.texts), "") for item in items).most_common())]
    tags = matching_tags(wanted, held)
    if held and not tags and not any("" in item.texts for item in items):
        raise InputError(
            f"{path}: has no question in the language {wanted}, only in {some_of(sorted(held), 30)}. "
            f"Set --data.language to one of those.{nearest_language(wanted, held)}"
        )
    require(
        bool(tags) or is_language(wanted),
        f"--data.language {wanted} is no language, such as de.{nearest_language(wanted)}",
    )
    return tags


def _is_asked(row: Item, tags: Sequence[str]) -> bool:
    """Whether a table's row is in one of those languages. A row with several, or with none, always is."""
    if row.texts.keys() & {*tags, ""} or len(row.texts) != 1:
        return True
    (tag,) = row.texts
    require(is_language(tag), f"{row.place}: {tag!r} is no language. Write one such as de.{nearest_language(tag)}")
    return False


def _check(items: Sequence[Item], path: Path, text_column: str) -> None:
    if not items:
        raise InputError(f"{path}: holds no question with a text. Check that it is the right file.")
    firsts: dict[str, Item] = {}
    for item in items:
        if not item.id:
            raise InputError(f"{item.place}: the question has no id. Give it one, or remove it.")
        if not any(item.texts.values()):
            raise InputError(
                f"{item.place}: the question {item.id} is empty. Fill in {text_column}, or remove the row."
            )
        if (first := firsts.setdefault(item.id, item)) is not item:
            other = "" if first.texts.keys() == item.texts.keys() else ", or pick one language with --data.language"
            raise InputError(
                f"{item.place}: the id {item.id} is repeated from {first.place.removeprefix(f'{path}, ')}. "
                f"Give each question its own id{other}."
            )


def _question(item: Item, tags: Sequence[str], unstated: str, versions: Sequence[Item]) -> Question:
    tag = _best_tag(item.texts, tags)

    def pick(texts: Texts) -> str:
        return texts.get(_best_tag(texts, [*tags, tag]), "")

    return Question(
        id=item.id,
        text=item.texts[tag],
        form=item.form,
        language=tag or unstated,
        section=pick(item.section),
        parent=pick(item.parent),
        options=tuple(pick(option.texts) for option in item.options),
        hidden=item.hidden,
        translations=tuple(text for own in versions for text in own.texts.values() if text != item.texts[tag]),
        sections=tuple(text for own in versions for text in own.full_sections),
        outer=tuple(map(pick, item.outer)),
        parents=tuple(text for own in versions for text in own.parent.values()),
        codes=item.codes,
        is_option=item.is_option,
    )


def _best_tag(texts: Texts, tags: Sequence[str]) -> str:
    """What is not translated stays in its original language, so that no question is lost."""
    return next((tag for tag in [*tags, "", *texts] if tag in texts), "")
