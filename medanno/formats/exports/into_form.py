"""A copy of the user's form with the annotations in it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from medanno.errors import require, some_of
from medanno.formats.exports.changes import Change, change_for
from medanno.formats.exports.fhir import coded_fhir
from medanno.formats.exports.odm import coded_odm
from medanno.formats.exports.redcap import coded_redcap
from medanno.formats.forms.coded import Asked, CodedQuestion, Lookup, fingerprint
from medanno.formats.forms.questions import read_items
from medanno.progress import warn

WRITERS = {"fhir": coded_fhir, "odm": coded_odm, "redcap": coded_redcap}


def coded_form(
    path: Path, questions: Sequence[CodedQuestion], local_system: str, proposals: bool
) -> tuple[bytes, list[Change]]:
    """The copy's bytes, and what was asked of each field."""
    kind, matched = _matched(path, questions)
    changes = {field: change_for(question, local_system, proposals) for field, question in matched.items()}
    return WRITERS[kind](path, changes), list(changes.values())


def _matched(path: Path, questions: Sequence[CodedQuestion]) -> tuple[str, dict[str, CodedQuestion]]:
    """An annotation belongs to its form, field, wording, section and parent, in any of the field's languages."""
    kind, items = read_items(path)
    require(
        kind in WRITERS,
        f"{path}: is no FHIR Questionnaire, ODM file or REDCap dictionary, so it has no place for codes. "
        "Leave out --into to get SSSOM.",
    )
    lookup, matched, used, reopened = Lookup(questions), {}, set(), []
    file = str(path) if any(question.id.startswith(f"{path}:") for question in questions) else path.name
    for item in items:
        form = "" if item.form == path.stem else item.form  # A form without a name of its own may be renamed.
        found = lookup.find(item.id, file, form, Asked(item.texts.values(), item.full_sections, item.parent.values()))
        used.add(found)
        earlier = [own for own in lookup.of_field(item.id, file, fingerprint(form)) if _has_lapsed(own, found)]
        lapsed = {id_ for own in earlier for id_ in own.concepts} - (found.confirmed if found else set())
        if found or lapsed:
            matched[item.id] = _without(found or CodedQuestion(item.id, "", []), lapsed)
        reopened += [item.id] * any(code.concept_id in lapsed for code in item.codes)
    require(
        any(used) or bool(reopened),
        f"{path}: has none of the annotated questions, such as {some_of((q.id for q in questions), 3)}, in the same "
        "form and wording. Check that the two files belong together.",
    )
    if left := [q.id for q in questions if q not in used and q.annotations and not q.is_outdated]:
        warn(f"{path}: lacks {len(left)} annotated question(s), or asks them otherwise. Left out: {some_of(left)}.")
    if reopened:
        warn(f"{path}: {some_of(reopened)} lose(s) what was exported for another wording, section or release.")
    return kind, matched


def _has_lapsed(other: CodedQuestion, found: CodedQuestion | None) -> bool:
    """Whether what an earlier export took from `other` no longer holds for the field that `found` is about."""
    return other is not found and (found is None or other.is_outdated)


def _without(question: CodedQuestion, lapsed: Collection[str]) -> CodedQuestion:
    annotations = [held for held in question.annotations if held.concept_id not in lapsed]
    return replace(question, annotations=annotations, withdrawn=question.withdrawn.union(lapsed))
