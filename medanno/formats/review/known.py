"""The files of `--data.known`: review sheets, SSSOM and Usagi files, and gold tables."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError, require, some_of
from medanno.formats.forms import form_format, read_questions
from medanno.formats.forms.annotations import ANNOTATION_COLUMNS, ANNOTATION_REQUIRED, read_coded
from medanno.formats.forms.coded import NO_CONCEPT, CodedQuestion
from medanno.formats.forms.folder import find_table
from medanno.formats.preview import preview
from medanno.formats.review.mappings import read_mappings
from medanno.formats.review.sheet import is_review_sheet
from medanno.formats.terminologies import terminology_format
from medanno.formats.terminologies.omop_ids import omop_concepts


def read_known(paths: Sequence[Path], terminology: Sequence[Path] = ()) -> list[tuple[CodedQuestion, str]]:
    """Each decision, with the name of its file."""
    files = {path.resolve(): path for path in paths}.values()
    found = [(own, f"{path.name}: ") for path in files for own in _decisions(path) if own.text]
    return list(zip(with_own_ids([own for own, _ in found], terminology), (name for _, name in found), strict=True))


def with_own_ids(decisions: list[CodedQuestion], terminology: Sequence[Path]) -> list[CodedQuestion]:
    """OMOP's numbers become the ids that the terminology gives those concepts."""
    numbers = {id_ for own in decisions for id_ in own.confirmed | own.rejected if id_.startswith("OMOP:")}
    vocabularies = [path for path in terminology if numbers and terminology_format(path) == "omop"]
    ids = {id_: own.concept_id for path in vocabularies for id_, own in omop_concepts(path, numbers).items()}
    return [_with_ids(own, ids) for own in decisions] if ids else decisions


def holds_decisions(path: Path) -> bool:
    """Whether it is one of these files and no form. An unreadable one is left to the readers of forms."""
    with suppress(InputError):
        is_gold = (
            path.is_file() and preview(path).has(ANNOTATION_COLUMNS, ANNOTATION_REQUIRED) and not form_format(path)
        )
        return is_gold or is_review_sheet(path) or bool(read_mappings(path))
    return False


def _decisions(path: Path) -> list[CodedQuestion]:
    if is_review_sheet(path):
        return read_coded(path)
    if mapped := read_mappings(path):
        return mapped
    questions = read_coded(path)
    require(
        not any(own.confirmed or any(held.score is not None for held in own.annotations) for own in questions),
        f"{path}: is a run file, which has proposals and no sections. Give --data.known its review sheet.",
    )
    gold = [replace(own, confirmed=frozenset(own.concepts or [NO_CONCEPT])) for own in questions]
    return gold if all(own.text for own in gold) else _with_wordings(gold, path)


def _with_wordings(gold: Sequence[CodedQuestion], path: Path) -> list[CodedQuestion]:
    """Those of gold.train.tsv are in questions.train.tsv."""
    stem = re.sub("^gold", "questions", path.stem)
    if stem == path.stem or not (form := find_table(path.parent, stem)):
        raise InputError(
            f"{path}: lacks its questions' wordings. Add a column question; or call it gold.NAME{path.suffix}, and put "
            f"questions.NAME{path.suffix} beside it."
        )
    questions = {question.id: question for question in read_questions(form)}
    require(
        not (lost := [own.id for own in gold if own.id not in questions]), f"{form}: lacks {some_of(lost)} of {path}."
    )
    return [replace(own, text=(q := questions[own.id]).text, section=q.full_section, parent=q.parent) for own in gold]


def _with_ids(decision: CodedQuestion, ids: Mapping[str, str]) -> CodedQuestion:
    def ours(id_: str) -> str:
        return ids.get(id_, id_)

    return replace(
        decision,
        annotations=[held._replace(concept_id=ours(held.concept_id)) for held in decision.annotations],
        confirmed=frozenset(map(ours, decision.confirmed)),
        rejected=frozenset(map(ours, decision.rejected)),
        relations={ours(id_): relation for id_, relation in decision.relations.items()},
        releases={ours(id_): release for id_, release in decision.releases.items()},
    )
