"""A run's candidates, joined with all that people have written in the sheet so far."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from medanno.errors import some_of
from medanno.formats.forms import Question
from medanno.formats.forms.coded import NO_CONCEPT, Annotation, CodedQuestion, is_other_release
from medanno.formats.review.decisions import Review, accepted_by
from medanno.formats.review.pairing import Pairing
from medanno.formats.review.precedents import Precedent, Precedents, applicable, verdict
from medanno.formats.review.sheet import (
    HEADINGS,
    NO_MATCH,
    NOT_IN_RUN,
    PERSONS_HEADINGS,
    REMOVED,
    REVIEW_FORMAT,
    REWORDED,
    SUPERSEDED,
    SheetRow,
    free_key,
    question_key,
)

NOT_A_CANDIDATE, IN_FORM = "not a candidate of the last run", "the form has this code"
KEPT, REPLACED, GONE, NEW_CANDIDATES = "kept", "replaced", "gone", "new candidates"
MOST_SUGGESTIONS = 20  # Of the decisions on one wording in other contexts.
Cells = dict[str, str]


class Proposal(NamedTuple):
    question: Question
    chosen: Sequence[Annotation]
    candidates: Sequence[Annotation]
    terminology: str = ""
    is_calibrated: bool = False
    reading: str = ""
    is_unsure: bool = False
    remarks: Mapping[str, str] = {}  # By concept: the earlier decisions that it rests on.


class Merge:
    """The next version of a sheet: the proposals' questions first and in order, then its other questions.

    `fates` has the ids of the decided questions that this run has met with a change: by REWORDED or REMOVED, and under
    a new release by KEPT, REPLACED, GONE or NEW_CANDIDATES. `proposals` are as the sheet's own decisions amend them.
    """

    def __init__(self, review: Review, proposals: Sequence[Proposal]) -> None:
        self.review, self.pairing = review, Pairing(review, [proposal.question for proposal in proposals])
        self.precedents = Precedents(((entry, f"{entry.form}/") for entry in review.questions), review.concepts)
        self.fates: dict[str, list[str]] = defaultdict(list)
        self.proposals: list[Proposal] = []
        self._superseded: list[list[SheetRow]] = []
        self._reworded = defaultdict(list)
        for entry, home in self.pairing.homes.items():
            if self.pairing.statuses.get(entry) == REWORDED and entry in self.precedents.by_decision:
                self._reworded[home.file, entry.field].append(self.precedents.by_decision[entry])
        blocks = [self._block(proposal) for proposal in proposals]
        self.sheet = replace(review.sheet, questions=_with_free_keys([*blocks, *self._superseded, *self._rest()]))

    def _block(self, proposal: Proposal) -> list[SheetRow]:
        question, own = proposal.question, self.pairing.earlier.get(proposal.question.id)
        work = [row for row in self.review.rows_of(own) if row.holds_work] if own else []
        is_decided = bool(own and own.confirmed)
        if own and is_decided and self._reopens(own, proposal):
            self._superseded.append(self._moved([row for row in work if accepted_by(row)], question, question.id))
            work, is_decided = [row for row in work if not accepted_by(row)], False
        if not is_decided:
            proposal = self._with_precedents(proposal, None if own and own.confirmed else own)
        self.proposals.append(proposal)
        rows = _proposed_rows(proposal)
        self._add_work(rows, work, own if is_decided else None)
        for id_, remark in [*proposal.remarks.items(), *((code.concept_id, IN_FORM) for code in question.codes)]:
            named = next((code for code in question.codes if code.concept_id == id_), self.precedents.named(id_))
            _suggest(rows, named, remark)
        names = self.review.concepts.names if self.review.concepts else {}
        for row in (row for row in rows if row["concept_id"] in names):
            row["preferred_name"] = names[row["concept_id"]][0].name
        cells = _question_cells(proposal) | self._file_cells(question)
        return [SheetRow(row | cells) for row in rows]

    def _reopens(self, own: CodedQuestion, proposal: Proposal) -> bool:
        """A new release reopens a decision whose concept it lacks, and a "no concept" if it has new candidates."""
        concepts, fate = self.review.concepts, KEPT
        if concepts is None or concepts.is_as_for(own):
            return False
        seen = {row["concept_id"] for row in self.review.rows_of(own)}
        if retired := concepts.retired(own):
            fate = REPLACED if all(id_ in concepts.successors for id_ in retired) else GONE
        elif NO_CONCEPT in own.confirmed and any(held.concept_id not in seen for held in proposal.candidates):
            fate = NEW_CANDIDATES
        if fate != KEPT or is_other_release(concepts.release, own.terminology):
            self.fates[fate].append(proposal.question.id)
        return fate != KEPT

    def _with_precedents(self, proposal: Proposal, own: CodedQuestion | None) -> Proposal:
        """Proposes what the sheet has on the same wording and context. What it has on others is only pointed out."""
        question = proposal.question
        alike = [held for held in self.precedents.alike(question) if held.decision is not own]
        found = verdict(same := applicable(alike, question))
        others = dict.fromkeys([*self._reworded[question.file, question.field], *alike[-MOST_SUGGESTIONS:]])
        remarks = _remarks([held for held in others if held not in same]) | dict(proposal.remarks) | found.remarks
        if found.chosen:
            chosen = [self.precedents.named(id_) for id_ in found.chosen if id_]
            candidates = [*proposal.chosen, *proposal.candidates]
            return proposal._replace(chosen=chosen, candidates=candidates, is_unsure=False, remarks=remarks)
        chosen = [held for held in proposal.chosen if held.concept_id not in found.rejected]
        return proposal._replace(chosen=chosen, remarks=remarks)

    def _add_work(self, rows: list[Cells], work: Sequence[SheetRow], decided: CodedQuestion | None) -> None:
        """Each cell that a person wrote stays beside the concept that it was written beside."""
        free = {row["concept_id"]: row for row in rows}
        for old in work:
            id_ = old["concept_id"]
            if (row := free.pop(id_, None)) is None:
                rows.append(row := _concept_cells(self.review.named(id_, old)) | {"status": NOT_A_CANDIDATE})
            row |= {name: text for name, text in old.cells.items() if name in PERSONS_HEADINGS or name not in HEADINGS}
            row["preferred_name"] = old["preferred_name"]
            if old.has_typed_id and not old["decision"]:
                row["decision"] = "accept"
            if row.get("decision"):
                row["decided_under"] = (
                    old["decided_under"] or old["terminology"] or (decided.terminology if decided else "")
                )
        listed = {row["concept_id"] for row in rows}
        for annotation in decided.annotations if decided else ():  # A typed id gets a row, which shows its name.
            if annotation.concept_id not in listed and annotation.name:
                rows.append(_concept_cells(annotation) | {"status": "entered in a decision"})

    def _rest(self) -> list[list[SheetRow]]:
        """Other forms' questions stay whole. One that has gone from this run's forms stays if it holds work."""
        taken, blocks = Counter(proposal.question.id for proposal in self.proposals), []
        for entry, status in self.pairing.statuses.items():
            rows, home = self.review.rows_of(entry), self.pairing.homes.get(entry)
            if home and not self.pairing.holds_work(entry):
                continue
            if status in (REWORDED, REMOVED) and entry.confirmed and not entry.is_outdated:
                self.fates[status].append(entry.field)
            if home:
                blocks.append(self._moved(rows, home, entry.field, status))
            else:
                cells = {"status": status} | (_free_id(entry, taken) if status == NOT_IN_RUN else {})
                blocks.append([SheetRow(row.cells | cells) for row in rows])
        return blocks

    def _moved(self, rows: Sequence[SheetRow], home: Question, id_: str, status: str = SUPERSEDED) -> list[SheetRow]:
        """Outdated rows follow their file, so that they are found when they count again."""
        cells = {"question_id": id_, "status": status} | self._file_cells(home)
        return [SheetRow(row.cells | cells) for row in rows]

    def _file_cells(self, question: Question) -> Cells:
        return {"file": question.file, "file_path": _relative(question.path, self.review.sheet.path.resolve().parent)}


def _relative(path: Path | None, folder: Path) -> str:
    if path is None:
        return ""
    whole = path.resolve()
    return Path(os.path.relpath(whole, folder) if whole.drive == folder.drive else whole).as_posix()


def _question_cells(proposal: Proposal) -> Cells:
    question = proposal.question
    return {
        "form": question.form,
        "question_id": question.id,
        "section": question.full_section,
        "parent": question.parent,
        "question": question.text,
        "reading": proposal.reading,
        "options": " | ".join(question.options),
        "language": question.language,
        "terminology": proposal.terminology,
        "key": question_key(question.form, question.text),
        "review_format": str(REVIEW_FORMAT),
    }


def _concept_cells(annotation: Annotation) -> Cells:
    id_, name, source, code, _ = annotation
    return {"concept_id": id_, "name": name if id_ else NO_MATCH, "source": source, "code": code}


def _proposed_rows(proposal: Proposal) -> list[Cells]:
    chosen = {annotation.concept_id: annotation for annotation in proposal.chosen}
    ranked = chosen | {held.concept_id: held for held in proposal.candidates if held.concept_id not in chosen}
    rows = [] if chosen else [_concept_cells(Annotation(NO_CONCEPT)) | {"proposed": "yes"}]
    for rank, annotation in enumerate(ranked.values(), start=1):
        proposed = "" if rank > len(chosen) else "unsure" if proposal.is_unsure else "yes"
        row = _concept_cells(annotation) | {"rank": str(rank), "proposed": proposed}
        if annotation.score is not None:
            row["confidence" if proposal.is_calibrated else "similarity"] = f"{annotation.score:.3f}"
        rows.append(row)
    return rows


def _remarks(precedents: Sequence[Precedent]) -> dict[str, str]:
    remarks = defaultdict(list)
    for precedent in precedents:
        for id_ in precedent.concepts:
            remarks[id_].append(precedent.remark(id_))
    return {id_: some_of(sorted(held), 3, "; ") for id_, held in remarks.items()}


def _suggest(rows: list[Cells], annotation: Annotation, remark: str) -> None:
    """Puts the remark beside the concept, which gets a row if it has none. That on "no concept" goes in the first."""
    id_ = annotation.concept_id
    row = next((row for row in rows if row["concept_id"] == id_), None if id_ else rows[0])
    if row is None and (annotation.name or remark == IN_FORM):
        # Without a name, it would pass for an id that a person has typed.
        rows.append(row := _concept_cells(annotation._replace(name=annotation.name or "(unnamed)")))
    elif row is None:
        row, remark = rows[0], f"{id_}: {remark}"
    row["suggestion"] = "; ".join(filter(None, [row.get("suggestion"), remark]))


def _free_id(entry: CodedQuestion, taken: Counter[str]) -> Cells:
    """As in a run on several files, an id that two forms share gets a name in front."""
    id_, file = entry.id, entry.file or entry.form
    while taken[id_]:
        file = f"{entry.form}/{file}" if id_ == f"{file}:{entry.field}" else file
        id_ = f"{file}:{entry.field}"
    taken[id_] += 1
    return {"question_id": id_, "file": file}


def _with_free_keys(blocks: list[list[SheetRow]]) -> list[list[SheetRow]]:
    taken: dict[str, set[str]] = defaultdict(set)
    for rows in blocks:
        keys = taken[rows[0]["question_id"]]
        keys.add(key := free_key(rows[0]["key"], keys))
        for row in rows:
            row.cells["key"] = key
    return blocks
