"""What the decisions in a review sheet mean."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from medanno import migrations
from medanno.errors import InputError, did_you_mean, require, some_of
from medanno.formats.forms.coded import NO_CONCEPT, RELATIONS, Annotation, CodedQuestion
from medanno.formats.review.sheet import SUPERSEDED, Sheet, SheetRow, read_sheet
from medanno.formats.tables.table import plain_heading
from medanno.formats.terminologies.code_systems import SYSTEMS, has_wrong_check_digit, kind_of, system_of
from medanno.formats.terminologies.concepts import Concepts

ACCEPT, REJECT, NONE = "accept", "reject", "no concept"
DECISIONS = (ACCEPT, REJECT, NONE, *RELATIONS)
RELATED_ID = re.compile(rf"(?:({'|'.join(RELATIONS)}):?\s+)?(.*)", re.IGNORECASE | re.DOTALL)
SPELLINGS = {
    **dict.fromkeys(RELATIONS, ACCEPT),
    **dict.fromkeys(["accept", "accepted", "yes", "ja", "ok"], ACCEPT),
    **dict.fromkeys(["reject", "rejected", "no", "nein"], REJECT),
    **dict.fromkeys(["noconcept", "nomatch", "none"], NONE),
}
OWN_ROW = "If it is right as it stands, copy the row, fill in its concept_id and name, and accept that."


class Review:
    """A sheet's decisions, checked and resolved.

    `questions` has an entry for each of `sheet.questions`. With `concepts`, ids get their preferred names.
    """

    def __init__(self, sheet: Sheet, concepts: Concepts | None = None) -> None:
        self.sheet, self.concepts = sheet, concepts
        self._listed = {
            row["concept_id"]: Annotation(row["concept_id"], _name(row), row["source"], row["code"])
            for row in reversed(sheet.rows)
            if row["concept_id"] and not row.has_typed_id
        }
        self._vouched = {row["concept_id"] for row in sheet.rows if not (row.has_typed_id or row.is_outdated)}
        self._kinds, self._example = set(map(kind_of, self._listed)), min(self._listed, default="")
        _stop_at(fault for row in sheet.rows for id_ in typed_ids(row) if (fault := self._shape_fault(id_, row)))
        self.questions = [self._coded(rows) for rows in sheet.questions]
        self._rows = dict(zip(self.questions, sheet.questions, strict=True))

    def rows_of(self, question: CodedQuestion) -> list[SheetRow]:
        return self._rows[question]

    def unchecked_ids(self, questions: Iterable[CodedQuestion]) -> list[tuple[str, SheetRow]]:
        """The typed ids that neither a run nor the terminology has vouched for."""
        rows = [row for question in questions for row in self.rows_of(question)]
        return [(id_, row) for row in rows for id_ in typed_ids(row) if not self._is_known(id_)]

    def require_known_ids(self, questions: Iterable[CodedQuestion]) -> None:
        """A well-formed id of a code system that the terminology does not cover cannot be checked, and passes."""
        if concepts := self.concepts:
            _stop_at(
                f"{self.sheet.place(row)}: the terminology has no concept {id_}.{_nearest(id_, concepts.ids)} {OWN_ROW}"
                for question in questions
                for id_, row in self.unchecked_ids([question])
                if (concepts.covers(id_) or not system_of(id_)) and id_ not in concepts.retired(question)
            )

    def named(self, id_: str, row: SheetRow | None = None) -> Annotation:
        """With its preferred name: the terminology's, or else the sheet's."""
        held = self._listed.get(id_, Annotation(id_))
        if row and not row.has_typed_id:
            score = self._number(row, "confidence" if row["confidence"] else "similarity")
            held = Annotation(id_, _name(row), row["source"], row["code"], score)
        return self.concepts.named(held) if self.concepts else held

    def _is_known(self, id_: str) -> bool:
        return id_ in self._vouched or (self.concepts is not None and id_ in self.concepts.ids)

    def _shape_fault(self, id_: str, row: SheetRow) -> str:
        kind, place = kind_of(id_), self.sheet.place(row)
        prefixes = {system.prefix for system in SYSTEMS}
        if id_ in self._listed or self._is_known(id_):
            return ""
        if has_wrong_check_digit(id_):
            return f"{place}: {id_} fails LOINC's check digit. Look the code up again."
        near_word = did_you_mean(id_.lower(), DECISIONS)
        if re.search(r"[\s,]", id_) or (kind == "a word" and (near_word or kind not in self._kinds)):
            return f"{place}: {id_!r} is no decision. Write {', '.join(DECISIONS)}, or ids joined by ;.{near_word}"
        if ":" in id_ and not system_of(id_):
            is_near = bool(did_you_mean(kind, prefixes | self._kinds))
            is_wrong = kind in prefixes or id_.endswith(":") or (is_near and kind not in self._kinds)
        elif system_of(id_) and "NCIT" not in self._kinds:
            is_wrong = False
        else:  # Among NCIT's codes, a bare C1234567 may as well have a digit too many.
            is_wrong = ":" not in id_ and bool(self._kinds) and kind not in self._kinds
        if not is_wrong:
            return ""
        hint = f" If it is a CUI, write UMLS:{id_}." if kind == "UMLS" and ":" not in id_ else ""
        example = f" The sheet's look like {self._example}." if self._listed else ""
        return (
            f"{place}: {id_!r} is not a well-formed concept id.{_nearest(id_, self._listed) or example}{hint} {OWN_ROW}"
        )

    def _coded(self, unsorted: Sequence[SheetRow]) -> CodedQuestion:
        rows = sorted(unsorted, key=lambda row: (self._number(row, "rank") or math.inf, row["concept_id"]))
        own = {row["concept_id"]: row for row in reversed(rows)}
        accepted = self._accepted(rows)
        rejected = {row["concept_id"] for row in rows if decision_of(row) == REJECT}
        proposed = [row["concept_id"] for row in rows if row["proposed"] and row["concept_id"] not in rejected]
        chosen = [id_ for id_ in dict.fromkeys(accepted or proposed) if id_ != NO_CONCEPT]
        form_key, _, wording_key = rows[0]["key"][1:].partition("-")
        release, relations = _first(rows, "terminology"), {k: v for row in rows for k, v in accepted_by(row).items()}
        return CodedQuestion(
            id=rows[0]["question_id"],
            text=_first(rows, "question"),
            annotations=[self.named(id_, own.get(id_)) for id_ in chosen],
            terminology=release,
            is_calibrated=bool(_first(rows, "confidence")),
            confirmed=frozenset(accepted),
            withdrawn=frozenset(own.keys() - accepted if accepted else rejected) - {NO_CONCEPT},
            file=_first(rows, "file"),
            form_key=form_key,
            wording_key=wording_key.partition("_")[0],
            is_outdated=any(row.is_outdated for row in rows),
            is_superseded=any(row["status"] == SUPERSEDED for row in rows),
            form=_first(rows, "form"),
            section=_first(rows, "section") if any("section" in row.cells for row in rows) else None,
            parent=_first(rows, "parent") if any("parent" in row.cells for row in rows) else None,
            has_full_section=not migrations.has_inner_section_only(_first(rows, "review_format")),
            rejected=frozenset(rejected - {NO_CONCEPT}),
            relations={id_: relation for id_, relation in relations.items() if relation},
            releases={id_: row["decided_under"] or release for id_, row in accepted.items()},
            names={
                id_: {own[id_]["name"], _name(own[id_])} for id_ in accepted if id_ in own and not own[id_].has_typed_id
            },
            keyless_place=self.sheet.place(rows[0]) if all(row.is_keyless for row in rows) else "",
        )

    def _accepted(self, rows: Sequence[SheetRow]) -> dict[str, SheetRow]:
        accepted = {id_: row for row in rows for id_ in accepted_by(row)}
        for row in rows:
            if decision_of(row) == REJECT and row["concept_id"] and (other := accepted.get(row["concept_id"])):
                raise InputError(
                    f"{self.sheet.place(row)}: rejects {row['concept_id']}, which row {other.line} accepts for the "
                    "same question. Clear one of the two decisions."
                )
        said = {(id_, relation): row for row in rows for id_, relation in accepted_by(row).items() if relation}
        for (id_, relation), row in said.items():
            if others := [other for other in RELATIONS if other != relation and (id_, other) in said]:
                raise InputError(
                    f"{self.sheet.place(row)}: says that {id_} is {relation}, but row {said[id_, others[0]].line} "
                    f"says {others[0]}. Clear one of the two decisions."
                )
        if (empty := accepted.get(NO_CONCEPT)) and plain_heading(empty["decision"]) in RELATIONS:
            example = f'"{empty["decision"]} {self._example or "ID"}"'
            raise InputError(f"{self.sheet.place(empty)}: the row has no concept. Add its id, as in {example}.")
        if NO_CONCEPT in accepted and len(accepted) > 1:
            id_ = max(accepted)
            raise InputError(
                f"{self.sheet.place(accepted[NO_CONCEPT])}: says that {rows[0]['question_id']} has no concept, but "
                f"row {accepted[id_].line} accepts {id_}. Clear one of the two decisions."
            )
        return accepted

    def _number(self, row: SheetRow, heading: str) -> float | None:
        text = row[heading].replace(",", ".")
        try:
            return float(text.rstrip("% ")) / (100 if text.endswith("%") else 1) if text else None
        except ValueError:
            raise InputError(
                f"{self.sheet.place(row)}: the {heading} {row[heading]!r} is no number. Mend it, or empty it."
            ) from None


def read_review(path: Path) -> Review:
    return Review(read_sheet(path))


def decision_of(row: SheetRow) -> str:
    """ACCEPT, REJECT or NONE; empty for a blank cell, and for ids. "accept?" is none of them."""
    return SPELLINGS.get(plain_heading(row["decision"]), "") if re.fullmatch(r"[\w .()-]+", row["decision"]) else ""


def typed_ids(row: SheetRow) -> dict[str, str]:
    """Each with the relation that stands before it, as in "broader HP:0000002", or with an empty one."""
    if row["decision"] and not decision_of(row):
        parts = [part.strip() for part in row["decision"].split(";") if part.strip()] or [row["decision"]]
        found = [own.groups("") for part in parts if (own := RELATED_ID.fullmatch(part))]
        return {id_.upper() if ":" in id_ and system_of(id_.upper()) else id_: word.lower() for word, id_ in found}
    return {row["concept_id"]: _relation(row)} if row.has_typed_id and decision_of(row) in ("", ACCEPT) else {}


def ids_to_look_up(sheet: Sheet) -> set[str]:
    return {id_ for row in sheet.rows for id_ in accepted_by(row)} - {NO_CONCEPT}


def accepted_by(row: SheetRow) -> dict[str, str]:
    """The ids, with their relations. To accept the row that says "no match" is to confirm that there is no concept."""
    if not row["decision"]:
        return typed_ids(row)
    chosen = {ACCEPT: {row["concept_id"]: _relation(row)}, NONE: {NO_CONCEPT: ""}}
    return chosen.get(decision_of(row)) or typed_ids(row)


def _relation(row: SheetRow) -> str:
    word = plain_heading(row["decision"])
    return word if word in RELATIONS and row["concept_id"] else ""


def _name(row: SheetRow) -> str:
    return row["preferred_name"] or row["name"]


def _first(rows: Sequence[SheetRow], heading: str) -> str:
    return next((row[heading] for row in rows if row[heading]), "")


def _nearest(id_: str, ids: Collection[str]) -> str:
    """Only a slip of case or prefix: the id that is one digit away is another concept, and no good advice."""
    code = id_.rpartition(":")[2].casefold()
    found = [held for held in ids if held.rpartition(":")[2].casefold() == code]
    return f" Did you mean {min(found)}?" if found else ""


def _stop_at(faults: Iterable[str]) -> None:
    messages = list(faults)
    require(not messages, some_of(messages, 10, "\n"))
