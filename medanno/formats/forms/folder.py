"""Questions from several files, with their gold."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medanno.errors import InputError, require, some_of
from medanno.formats.forms import Question, form_format, read_questions
from medanno.formats.forms.annotations import read_annotations, read_coded
from medanno.formats.forms.coded import Asked, Lookup
from medanno.formats.forms.questions import read_items
from medanno.formats.review.sheet import is_review_sheet
from medanno.formats.tables.table import TABLE_SUFFIXES

logger = logging.getLogger(__name__)
CODED_FORMS = ("fhir", "odm", "redcap")


def find_table(root: Path, stem: str) -> Path | None:
    """Such as questions.test.tsv, whichever table's extension it has; else a gzipped one."""
    names = {f"{stem}{suffix}" for suffix in TABLE_SUFFIXES}
    files = [p for p in sorted(root.glob("*")) if p.name.lower().removesuffix(".gz") in names and p.is_file()]
    found = [path for path in files if path.name.lower() in names] or files
    require(len(found) < 2, f"Several files may be the {stem}: {some_of(found)}. Keep one, or name it with a flag.")
    return found[0] if found else None


def shown_questions(paths: Sequence[Path], *reading: Any) -> list[Question]:
    """All but the hidden ones. A folder stands for its forms. `reading` are `read_questions`'s arguments."""
    questions = joined({file: read_questions(file, *reading) for file in _files(paths)})
    require(bool(questions), f"{some_of(paths)}: holds no question that is not hidden. Check the path.")
    return questions


def readable_forms(paths: Sequence[Path], *reading: Any) -> tuple[dict[Path, list[Question]], list[str]]:
    """The files that can be read, and a message for each of the others. Warnings are left to `shown_questions`."""
    forms, failures = {}, []
    files, disabled = _files(paths), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        for file in files:
            try:
                forms[file] = read_questions(file, *reading)
            except InputError as error:
                failures.append(str(error))
    finally:
        logging.disable(disabled)
    require(bool(forms), some_of(failures, 20, "\n") or f"{some_of(paths)}: holds no form. Check the path.")
    return forms, failures


def joined(forms: Mapping[Path, Sequence[Question]]) -> list[Question]:
    """The questions that are not hidden. Where files share ids, all get their file's name."""
    shown = [(path, question) for path, form in forms.items() for question in form if not question.hidden]
    share_ids = len({question.id for _, question in shown}) < len(shown)
    is_short = len({path.name for path in forms}) == len(forms)
    questions = []
    for path, question in shown:
        file = path.name if is_short else str(path)
        id_ = f"{file}:{question.id}" if share_ids else question.id
        questions.append(replace(question, id=id_, form=question.form or path.stem, file=file, path=path))
    return questions


def with_gold(questions: Sequence[Question], path: Path) -> list[Question]:
    """A question that a gold file does not list has no concept.

    One that a review sheet leaves open, or that a coded form has no code for, is left out.
    """
    if is_review_sheet(path):
        return _decided(questions, path)
    if form_format(path) in CODED_FORMS:
        return _coded(questions, path)
    gold = read_annotations(path)
    require(
        any(question.id in gold for question in questions),
        f"{path}: has none of the questions' ids, such as {questions[0].id}; its own are {some_of(gold, 3)}. "
        "Check that the two files belong together.",
    )
    if unlisted := [question.id for question in questions if question.id not in gold]:
        logger.warning(
            "%s: lacks %d question(s), which count as having no concept: %s", path, len(unlisted), some_of(unlisted)
        )
    return [replace(question, gold=gold.get(question.id, ())) for question in questions]


def codes_of_form(path: Path) -> dict[str, tuple[str, ...]]:
    """The concepts of each field and option that has any."""
    codes = {
        item.id: tuple(dict.fromkeys(c.concept_id for c in item.codes)) for item in read_items(path)[1] if item.codes
    }
    require(bool(codes), f"{path}: has no code of a known system, so it cannot be the gold.")
    return codes


def _coded(questions: Sequence[Question], path: Path) -> list[Question]:
    codes = codes_of_form(path)
    coded = [replace(question, gold=codes[question.field]) for question in questions if question.field in codes]
    require(bool(coded), f"{path}: has no code for these questions. Check that the two files belong together.")
    if uncoded := len(questions) - len(coded):
        logger.warning("%s: %d question(s) have no code, and are left out.", path, uncoded)
    return coded


def _decided(questions: Sequence[Question], path: Path) -> list[Question]:
    lookup = Lookup(read_coded(path))
    # A column such as text_en is a translation of the wording that was reviewed.
    found = [lookup.find(q.field, q.file, q.form, Asked() if q.translated_to else q.asked) for q in questions]
    decided = [replace(q, gold=own.concepts) for q, own in zip(questions, found, strict=True) if own and own.confirmed]
    require(
        bool(decided),
        f"{path}: has no decision on these questions, in this form and wording. Accept some concepts in it first.",
    )
    if undecided := len(questions) - len(decided):
        logger.warning("%s: %d question(s) are undecided, and are left out.", path, undecided)
    return decided


def _files(paths: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(file for path in paths for file in (_forms_in(path) if path.is_dir() else [path])))


def _forms_in(folder: Path) -> list[Path]:
    """Any text would pass for a form with a question on each line, so such a file must be named itself."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not path.name.startswith((".", "~$"))]
    forms = [
        path for path in files if path.suffix.lower() in (".json", ".xml") or form_format(path) not in (None, "text")
    ]
    if others := [path.name for path in files if path not in forms]:
        logger.warning("%s: left out %s. Name a file itself to have it read as a form.", folder, some_of(others))
    return forms
