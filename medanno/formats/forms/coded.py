"""What a run file or a review sheet says about a question, and how that is found again for a form's question."""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from medanno.errors import InputError

NO_CONCEPT = ""
LEVEL = " > "  # Between nested sections, and before a parent.
RELATIONS = EXACT, BROADER, NARROWER, PART = "exact", "broader", "narrower", "part"
"""What a person may say that a concept is to its question."""


class Annotation(NamedTuple):
    concept_id: str
    name: str = ""
    source: str = ""
    code: str = ""
    score: float | None = None


class AnnotatedQuestion(NamedTuple):
    text: str
    annotations: Sequence[Annotation]  # Best first. None at all is "no match".
    terminology: str = ""  # Its release.
    remarks: Mapping[str, str] = {}  # By concept.


class Asked(NamedTuple):
    """How a form asks a question, in all of its languages. What is left empty or None fits anything."""

    wordings: Collection[str] = ()
    sections: Collection[str] | None = None
    parents: Collection[str] | None = None


@dataclass(frozen=True, eq=False)
class CodedQuestion:
    """A question's annotations, as a run file, a review sheet or a file of mappings has them.

    `form_key` and `wording_key` are fingerprints. They and `file` are empty where the file does not say.
    """

    id: str
    text: str
    annotations: Sequence[Annotation]
    terminology: str = ""
    is_calibrated: bool = False
    confirmed: frozenset[str] = frozenset()  # By a person. May hold NO_CONCEPT.
    withdrawn: frozenset[str] = frozenset()  # Rejected, or passed over for another candidate.
    file: str = ""
    form_key: str = ""
    wording_key: str = ""
    is_outdated: bool = False  # The form or the terminology has changed since.
    _: dataclasses.KW_ONLY
    is_superseded: bool = False  # It is the terminology that has changed.
    form: str = ""
    section: str | None = None
    parent: str | None = None
    has_full_section: bool = True  # With the groups around it.
    rejected: frozenset[str] = frozenset()
    relations: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Of confirmed concepts, where stated.
    releases: Mapping[str, str] = dataclasses.field(default_factory=dict)  # That each was confirmed under.
    names: Mapping[str, Collection[str]] = dataclasses.field(default_factory=dict)  # That the person saw.
    keyless_place: str = ""  # Its row, if its wording has no key to vouch for it.

    def is_about(self, asked: Asked) -> bool:
        """Whether the wording, the section and the parent are those that this was decided under."""
        is_same = _agrees(self.wording_key, set(map(fingerprint, asked.wordings))) or (
            self.wording_key == fingerprint(self.text) and bare_wording(self.text) in map(bare_wording, asked.wordings)
        )
        if not is_same:
            if self.keyless_place and (whole := [text for text in asked.wordings if _is_damaged(self.text, text)]):
                raise InputError(
                    f'{self.keyless_place}: has "{self.text}" where the form has "{whole[0]}", and no key tells '
                    "whether a spreadsheet lost a character. Restore the wording, and save the sheet as UTF-8."
                )
            return False
        sections = asked.sections
        if sections and not self.has_full_section:
            sections = [
                LEVEL.join(levels[at:])
                for own in sections
                for levels in [own.split(LEVEL)]
                for at in range(len(levels))
            ]
        return _is_among(self.section, sections) and _is_among(self.parent, asked.parents)

    @property
    def field(self) -> str:
        """The id in the form itself."""
        return self.id.removeprefix(f"{self.file}:") if self.file else self.id

    @property
    def concepts(self) -> tuple[str, ...]:
        return tuple(annotation.concept_id for annotation in self.annotations)

    @property
    def verdicts(self) -> dict[str, str]:
        """The confirmed concepts, each with its relation or with an empty one."""
        return dict.fromkeys(self.confirmed, "") | dict(self.relations)

    @property
    def label(self) -> AnnotatedQuestion:
        return AnnotatedQuestion(self.text, self.annotations, self.terminology)


@lru_cache(maxsize=2**16)
def fingerprint(text: str) -> str:
    """ASCII, so that it outlives a spreadsheet that cannot save every letter of the text."""
    words = " ".join(text.split()).lstrip("'")
    return hashlib.sha256(words.encode()).hexdigest()[:10] if words else ""


def bare_wording(text: str) -> str:
    """Without a capital at its start and a mark at its end. Other capitals may count, as in "ALL"."""
    return text[:1].lower() + text[1:].rstrip(" .:?")


def plain_wording(text: str) -> str:
    return " ".join(text.casefold().split()).strip(" .:?")


def is_other_release(release: str, earlier: str) -> bool:
    """Whether `release` has a file that `earlier` had not. Files go by their digests, so they may be renamed."""
    new, old = (set(re.findall(r"\(([0-9a-f]{12})\)", text)) or {text} for text in (release, earlier))
    return bool(release and earlier) and not new <= old


class Lookup:
    """An index of coded questions by field, form and wording.

    A question's id has its file's name in front only in runs whose files share ids, so both spellings count.
    """

    def __init__(self, questions: Iterable[CodedQuestion]) -> None:
        self._by_id: dict[str, list[CodedQuestion]] = defaultdict(list)
        for question in questions:
            for id_ in {question.field, f"{question.file}:{question.field}"}:
                self._by_id[id_].append(question)

    def find(self, field: str, file: str, form: str, asked: Asked) -> CodedQuestion | None:
        """What is said about this field of this form, as it is asked."""
        held = [own for own in self.of_field(field, file, fingerprint(form)) if own.is_about(asked)]
        return _best([own for own in held if asked.wordings or not own.is_outdated], field, file)

    def find_like(self, other: CodedQuestion) -> CodedQuestion | None:
        held = self.of_field(other.field, other.file, other.form_key)
        fitting = (own for own in held if _agrees(own.wording_key, {other.wording_key}))
        return _best((own for own in fitting if other.wording_key or not own.is_outdated), other.field, other.file)

    def of_field(self, field: str, file: str, form_key: str) -> list[CodedQuestion]:
        """In any wording. An empty `form_key` fits any form."""
        held = dict.fromkeys([*self._by_id.get(f"{file}:{field}", []), *self._by_id.get(field, [])])
        return [own for own in held if _agrees(own.form_key, {form_key})]


def _best(fitting: Iterable[CodedQuestion], field: str, file: str) -> CodedQuestion | None:
    """Several fit where a form was reviewed in two of its languages, or two files hold the same form."""
    valid = (own for own in fitting if not own.is_superseded)
    return min(valid, key=lambda q: (q.file != file, q.is_outdated, q.id != field, not q.confirmed), default=None)


def _agrees(key: str, keys: set[str]) -> bool:
    return not key or key in keys or not any(keys)


def _is_among(cell: str | None, texts: Collection[str] | None) -> bool:
    if cell is None or texts is None:
        return True
    return any(cell == t or plain_wording(cell) == plain_wording(t) or _is_damaged(cell, t) for t in texts or [""])


def _is_damaged(cell: str, text: str) -> bool:
    """Whether the cell is the text as Windows-1252 saves it, with `?` or `=` for a character that it lacks."""
    saved = text.encode("cp1252", "replace").decode("cp1252")
    if saved == text or len(cell) != len(text):
        return False
    return all(held == own or (kept != own and held in "?=") for held, own, kept in zip(cell, text, saved, strict=True))
