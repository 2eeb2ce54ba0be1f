"""Finds each of a run's questions in a review sheet, although it may have moved or been renamed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

from medanno.formats.forms import Question
from medanno.formats.forms.coded import CodedQuestion, Lookup, bare_wording, fingerprint
from medanno.formats.review.decisions import Review
from medanno.formats.review.sheet import NOT_IN_RUN, REMOVED, REWORDED

T = TypeVar("T")
K = TypeVar("K")
Meaning = tuple[str, str, str]
"""A question's wording, section and parent."""


class Pairing:
    """A run's questions, each with what the sheet holds on it.

    `earlier` has that entry by the question's id. `statuses` has the entries that stay apart from the run, each with
    the reason. `homes` gives a question of the file that an entry now belongs to, if the run has that file.
    """

    def __init__(self, review: Review, questions: Sequence[Question]) -> None:
        self.review = review
        self.earlier: dict[str, CodedQuestion] = {}
        self.statuses = {
            entry: self._cell(entry, "status") if entry.is_outdated else NOT_IN_RUN for entry in review.questions
        }
        self.homes: dict[CodedQuestion, Question] = {}
        files = {file: _File(own) for file, own in _grouped(questions, lambda question: question.file).items()}
        worked_on = {entry.file for entry in review.questions if self.holds_work(entry)}
        claimed: dict[str, list[CodedQuestion]] = defaultdict(list)
        for entries in _grouped(review.questions, self._origin).values():
            claims = {name: self._claim(file, entries, name in worked_on) for name, file in files.items()}
            if any(claims.values()):
                claimed[max(claims, key=claims.__getitem__)] += entries
        for name, entries in claimed.items():
            self._follow(files[name], entries)
        for name, file in files.items():
            self._borrow(file, set(claimed[name]))

    def holds_work(self, entry: CodedQuestion) -> bool:
        return any(row.holds_work for row in self.review.rows_of(entry))

    def _cell(self, entry: CodedQuestion, heading: str) -> str:
        return next((row[heading] for row in self.review.rows_of(entry) if row[heading]), "")

    def _origin(self, entry: CodedQuestion) -> Hashable:
        is_set_aside = self._cell(entry, "status") == NOT_IN_RUN
        return self._cell(entry, "file_path") or entry.file or entry.form_key, is_set_aside

    def _path(self, entry: CodedQuestion, file: "_File") -> Path | None:
        """Where the entry's file was. If the sheet does not say, beside the run's."""
        if stored := self._cell(entry, "file_path"):
            return (self.review.sheet.path.resolve().parent / stored).resolve()
        return file.path and file.path.with_name(Path(entry.file).name or file.path.name)

    def _is_replaced(self, entry: CodedQuestion, file: "_File") -> bool:
        """Whether the entry's file is this one, or is no longer there."""
        path = self._path(entry, file)
        return path is None or path == file.path or not path.exists()

    def _claim(self, file: "_File", entries: Sequence[CodedQuestion], has_own_work: bool) -> int:
        """How strongly the file is the present version of the one that these entries came from; 0 if it is not."""
        current = [entry for entry in entries if not entry.is_outdated] or entries
        shared = sum(file.meaning_of(entry) is not None for entry in current)
        has_name = any(entry.form_key in file.form_keys for entry in entries)
        is_replaced = self._is_replaced(entries[0], file)
        is_same_path = bool(self._cell(entries[0], "file_path")) and self._path(entries[0], file) == file.path
        if is_same_path or (is_replaced and entries[0].file in (file.name, "")):
            reworded = sum(entry.field in file.by_field for entry in current)
            if shared or (has_name and (is_same_path or reworded < 2)):
                return len(entries) + 1 + shared
        is_renamed = is_replaced and not has_own_work and shared > len(file.questions) / 2
        return shared if shared > len(current) / 2 and (has_name or is_renamed) else 0

    def _follow(self, file: "_File", entries: Sequence[CodedQuestion]) -> None:
        pairs = file.pairs(entries, self._counts_again)
        self.earlier |= {question.id: entry for question, entry in pairs.items()}
        self.homes |= dict.fromkeys(entries, file.questions[0])
        for entry in pairs.values():
            del self.statuses[entry]
        for entry in entries:
            if entry in self.statuses and not entry.is_outdated:
                heir = file.by_field.get(entry.field)
                if heir and heir not in pairs:
                    self.statuses[entry] = REWORDED
                elif self._is_replaced(entry, file) and file.would_have(entry, self._cell(entry, "language")):
                    self.statuses[entry] = REMOVED
                else:
                    del self.homes[entry]

    def _counts_again(self, entry: CodedQuestion) -> bool:
        """Whether the run is back at the release that a superseded decision was made under."""
        concepts = self.review.concepts
        return entry.is_superseded and concepts is not None and concepts.is_as_for(entry)

    def _borrow(self, file: "_File", own: set[CodedQuestion]) -> None:
        """Another file may hold the same form. Its entries stay with it too."""
        lookup = Lookup(e for e in self.review.questions if e.form_key in file.form_keys and e not in own)
        for question in file.questions:
            if question.id not in self.earlier and (
                found := lookup.find(question.field, file.name, question.form, question.asked)
            ):
                self.earlier[question.id] = found


class _File:
    """The run's questions that are of one file."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions, self.name = questions, questions[0].file
        self.path = questions[0].path and questions[0].path.resolve()
        self.by_field = {question.field: question for question in questions}
        self.form_keys = {fingerprint(question.form) for question in questions}
        self._languages = {"", *(question.language for question in questions)}
        self._has_options = any(question.is_option for question in questions)
        self._by_wording: dict[str, dict[Meaning, Question]] = defaultdict(dict)
        for question in questions:
            for text in question.wordings:
                for key in (fingerprint(text), bare_wording(text)):
                    self._by_wording[key][_meaning(question)] = question
        self.meaning_of = cache(self._meaning_of)

    def would_have(self, entry: CodedQuestion, language: str) -> bool:
        """False for what the run has not read: another language's questions, and options unless it has any."""
        is_option = entry.field.partition("#")[0] != entry.field and bool(entry.parent)
        is_read = self._has_options or not is_option or entry.field.partition("#")[0] not in self.by_field
        return is_read and (language in self._languages or self._languages == {""})

    def pairs(
        self, entries: Sequence[CodedQuestion], counts_again: Callable[[CodedQuestion], bool]
    ) -> dict[Question, CodedQuestion]:
        """Each entry goes to at most one question, which means the same.

        Questions that mean the same go by their ids. If those have shifted, they go by the question before them.
        """
        current = sorted((entry for entry in entries if not entry.is_outdated), key=lambda entry: not entry.confirmed)
        outdated = sorted((entry for entry in entries if entry.is_outdated), key=lambda entry: entry.is_superseded)
        sizes = Counter(map(_meaning, self.questions)) | Counter(map(self.meaning_of, current))
        twins = {meaning for meaning, size in sizes.items() if size > 1}
        shifted = twins if self._is_renumbered(current) else set()
        pairs: dict[Question, CodedQuestion] = {}

        def join(
            held: Iterable[CodedQuestion],
            old: Callable[[CodedQuestion], Hashable],
            new: Callable[[Question], Hashable],
            most: int = 1,
        ) -> None:
            used = set(pairs.values())
            free = _grouped((question for question in self.questions if question not in pairs), new)
            for key, own in _grouped((entry for entry in held if entry not in used), old).items():
                if len(own) == len(free.get(key, ())) <= most:
                    pairs.update(zip(free[key], own, strict=True))

        def join_by_id(held: Iterable[CodedQuestion]) -> None:
            for entry in held:
                if self._is_in_place(entry) and self.meaning_of(entry) not in shifted:
                    pairs.setdefault(self.by_field[entry.field], entry)

        join_by_id(current)
        steady = [entry for entry in current if self.meaning_of(entry) not in shifted]
        join(steady, lambda e: (e.form_key, self.meaning_of(e)), lambda q: (fingerprint(q.form), _meaning(q)))
        join(steady, self.meaning_of, _meaning)
        if shifted:
            ordered = sorted(current, key=lambda entry: _natural(entry.field))
            old, new = _with_previous(ordered, self.meaning_of), _with_previous(self.questions, _meaning)
            join(ordered, old.__getitem__, new.__getitem__, len(ordered))
        join_by_id(outdated)
        join((entry for entry in outdated if self.meaning_of(entry) not in twins), self.meaning_of, _meaning)
        for entry in filter(counts_again, outdated):
            question = self.by_field[entry.field] if self._is_in_place(entry) else None
            if question in pairs and not pairs[question].confirmed and _meaning(question) not in shifted:
                pairs[question] = entry
        return pairs

    def _meaning_of(self, entry: CodedQuestion) -> Meaning | None:
        """That of a question of this file which is asked as the entry was."""
        keys = entry.wording_key, bare_wording(entry.text)
        alike = [
            *filter(None, [self.by_field.get(entry.field)]),
            *(q for key in keys for q in self._by_wording[key].values()),
        ]
        return next((_meaning(question) for question in alike if entry.is_about(question.asked)), None)

    def _is_in_place(self, entry: CodedQuestion) -> bool:
        return entry.field in self.by_field and _meaning(self.by_field[entry.field]) == self.meaning_of(entry)

    def _is_renumbered(self, entries: Sequence[CodedQuestion]) -> bool:
        """Whether the ids count the questions off, and one has passed from one question to another."""
        fields = [question.field for question in self.questions if not question.is_option]
        if not all(re.search(r"\d", field) for field in fields) or fields != sorted(fields, key=_natural):
            return False
        displaced = [entry for entry in entries if not self._is_in_place(entry)]
        moved = {self.meaning_of(entry) for entry in displaced} - {None}
        heirs = [(entry, self.by_field[entry.field]) for entry in displaced if entry.field in self.by_field]
        return any(self.meaning_of(entry) in moved or _meaning(heir) in moved for entry, heir in heirs)


def _meaning(question: Question) -> Meaning:
    return question.text, question.full_section, question.parent


def _natural(field: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", field)]


def _with_previous(items: Sequence[T], meaning: Callable[[T], Hashable]) -> Mapping[T, Hashable]:
    meanings = list(map(meaning, items))
    return dict(zip(items, zip(meanings, ["start", *meanings], strict=False), strict=True))


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
