"""SSSOM: a table of mappings from questions to concepts, with its metadata in comments above."""

import csv
import io
import uuid
from collections.abc import Sequence
from urllib.parse import quote

import yaml

from medanno import __version__
from medanno.formats.exports.changes import Change
from medanno.formats.forms.coded import NO_CONCEPT, PART, CodedQuestion
from medanno.formats.review.mappings import A_PART, PREDICATES, UNCONFIRMED
from medanno.formats.review.precedents import context_of
from medanno.formats.tables.table import spreadsheet_text

NAMES = "https://medanno.invalid"  # It never resolves. `sssom parse` would take a URN for a CURIE.
QUESTION_BASE = f"{NAMES}/question/"
NO_LICENSE = "https://w3id.org/sssom/license/unspecified"
BUILT_IN = {
    "semapv": "https://w3id.org/semapv/vocab/",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "sssom": "https://w3id.org/sssom/",
}
SLOTS = ("subject_id", "subject_label", "predicate_id", "object_id", "object_label", "mapping_justification")
SLOTS_IF_USED = (
    *("subject_category", "object_source", "object_source_version"),
    *("confidence", "similarity_score", "similarity_measure", "comment"),
)
MEASURE = "medanno's score for the question and the concept's nearest name"


def sssom_text(questions: Sequence[CodedQuestion], changes: Sequence[Change], base: str, licence: str) -> str:
    """The same annotations give the same bytes: the set's id comes from its content, and it has no date."""
    rows = [row for question, change in zip(questions, changes, strict=True) for row in _rows(question, change)]
    slots = [*SLOTS, *(slot for slot in SLOTS_IF_USED if any(row.get(slot) for row in rows))]
    writer = csv.writer(table := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows(
        [slots, *([spreadsheet_text(" ".join(row.get(slot, "").split())) for slot in slots] for row in rows)]
    )
    prefixes = {code.system.prefix: code.system.iri for change in changes for code in change.codes}
    prefixes |= {"terminology": f"{NAMES}/terminology/"} if "object_source" in slots else {}
    metadata = {
        "curie_map": dict(sorted({**BUILT_IN, **prefixes, "question": base}.items())),
        "mapping_set_id": f"{NAMES}/mappings/{uuid.uuid5(uuid.NAMESPACE_URL, base + table.getvalue())}",
        "license": licence,
        "mapping_tool": "medanno",
        "mapping_tool_version": __version__,
    }
    return "".join(f"#{line}\n" for line in yaml.safe_dump(metadata, sort_keys=False).splitlines()) + table.getvalue()


def _rows(question: CodedQuestion, change: Change) -> list[dict[str, str]]:
    rows = []
    if NO_CONCEPT in question.confirmed:
        rows.append(row := _row(question, NO_CONCEPT, "sssom:NoTermFound"))
        row["object_source"] = f"terminology:{quote(row['object_source_version'] or 'unspecified', safe='')}"
    scores = {annotation.concept_id: annotation.score for annotation in question.annotations}
    for code in change.codes:
        curie = f"{code.system.prefix}:{quote(code.system.local_id(code.concept_id))}"
        doubt = {} if code.is_confirmed else _doubt(scores[code.concept_id], question.is_calibrated)
        rows.append(_row(question, code.concept_id, curie) | {"object_label": code.name} | doubt)
    return rows


def _row(question: CodedQuestion, concept_id: str, curie: str) -> dict[str, str]:
    relation = question.relations.get(concept_id, "")
    return {
        "subject_id": f"question:{quote(question.id, safe='')}",
        "subject_label": question.text,
        "subject_category": context_of(question.section, question.parent),
        "predicate_id": PREDICATES[relation],
        "object_id": curie,
        "mapping_justification": "semapv:ManualMappingCuration",
        "object_source_version": question.releases.get(concept_id, question.terminology),
        "comment": A_PART if relation == PART else "confirmed by a person",
    }


def _doubt(score: float | None, is_calibrated: bool) -> dict[str, str]:
    """SSSOM reads an absent confidence as 1, and 0 as "entirely unsure". It has no similarity below 0."""
    cells = {"mapping_justification": "semapv:UnspecifiedMatching", "comment": UNCONFIRMED, "confidence": "0.000"}
    if score is None or not 0 <= score <= 1:
        return cells
    if is_calibrated:
        return cells | {"confidence": f"{min(score, 0.999):.3f}"}
    return cells | {"similarity_score": f"{score:.3f}", "similarity_measure": MEASURE}
