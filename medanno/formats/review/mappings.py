"""Decisions that other tools have written down: SSSOM tables and Usagi's mapping files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import yaml

from medanno.errors import InputError, first_line, require
from medanno.formats.archives import read_unpacked
from medanno.formats.forms.coded import (
    BROADER,
    EXACT,
    NARROWER,
    NO_CONCEPT,
    PART,
    Annotation,
    CodedQuestion,
    fingerprint,
)
from medanno.formats.preview import preview
from medanno.formats.tables.delimited import is_filled, text_rows
from medanno.formats.tables.table import Table, from_spreadsheet_text, read_table, sheets_table, split_delimiter
from medanno.formats.terminologies.code_systems import SYSTEMS, concept_id_in
from medanno.formats.text import decode

PREDICATES = {
    "": "skos:closeMatch",
    EXACT: "skos:exactMatch",
    BROADER: "skos:broadMatch",
    NARROWER: "skos:narrowMatch",
    PART: "skos:relatedMatch",
}
"""For what the concept is to its question. SKOS has none for a part, so a comment says that."""
A_PART, UNCONFIRMED = "confirmed by a person, as one of the question's parts", "not confirmed"
SSSOM_REQUIRED = ("subject_id", "predicate_id", "object_id")
SSSOM_SLOTS = ("subject_label", "subject_category", "object_label", "predicate_modifier", "mapping_justification")
SSSOM_COLUMNS = {
    slot: (slot,) for slot in (*SSSOM_REQUIRED, *SSSOM_SLOTS, "object_source_version", "reviewer_id", "comment")
}
USAGI_COLUMNS = {  # The second headings are those of its export for review.
    "id": ("sourceCode",),
    "text": ("sourceName",),
    "status": ("mappingStatus",),
    "concept": ("conceptId", "targetConceptId"),
    "name": ("conceptName", "targetConceptName"),
    "equivalence": ("equivalence",),
    "type": ("mappingType",),
}
USAGI_REQUIRED = ("id", "text", "status", "concept")
EQUIVALENCES = {"EQUAL": EXACT, "EQUIVALENT": EXACT, "WIDER": BROADER, "NARROWER": NARROWER}


class Mapped(NamedTuple):
    """A row that a person stands for."""

    question: tuple[str, str, str | None]  # Its id, wording and section.
    concept: Annotation
    relation: str = ""
    release: str = ""
    is_rejected: bool = False


def read_mappings(path: Path) -> list[CodedQuestion] | None:
    """What people have decided in an SSSOM or Usagi file. None for any other file."""
    if not path.is_file():  # A pipe can be read only once.
        return None
    start = preview(path)
    if start.has(USAGI_COLUMNS, USAGI_REQUIRED):
        rows = list(_usagi_rows(read_table(path, USAGI_COLUMNS, USAGI_REQUIRED)))
        require(bool(rows), f"{path}: has no approved mapping. Approve some in Usagi first.")
    elif start.has(SSSOM_COLUMNS, SSSOM_REQUIRED) or re.search(r'(?m)^"?#\s*(curie_map|mapping_set_id):', start.text):
        rows = list(_sssom_rows(*_sssom_table(path)))
        require(bool(rows), f"{path}: has no mapping that is semapv:ManualMappingCuration, or that has a reviewer.")
    else:
        return None
    by_question = defaultdict(list)
    for row in rows:
        by_question[row.question].append(row)
    return list(map(_coded, by_question.values()))


def _coded(rows: Sequence[Mapped]) -> CodedQuestion:
    id_, text, section = rows[0].question
    accepted = {row.concept.concept_id: row for row in rows if not row.is_rejected}
    accepted = {concept: row for concept, row in accepted.items() if concept or len(accepted) == 1}
    rejected = frozenset(row.concept.concept_id for row in rows if row.is_rejected).difference(accepted)
    return CodedQuestion(
        id_,
        text,
        [row.concept for concept, row in accepted.items() if concept],
        confirmed=frozenset(accepted),
        withdrawn=rejected,
        wording_key=fingerprint(text),
        section=section,
        rejected=rejected,
        relations={concept: row.relation for concept, row in accepted.items() if row.relation},
        releases={concept: row.release for concept, row in accepted.items()},
    )


def _usagi_rows(table: Table) -> Iterator[Mapped]:
    """A row that maps to a value, a unit or the like says nothing of the question's own concept."""
    for row in table.rows:
        id_, text, status, number, name, equivalence, type_ = (table.cell(row, column) for column in USAGI_COLUMNS)
        if not re.fullmatch("[A-Z_]*", status.upper()):
            raise InputError(f"{table.place(row)}: {status!r} is no mappingStatus, such as APPROVED. Mend it.")
        if status.upper() == "APPROVED" and type_.upper() in ("", "MAPS_TO", "EVENT"):
            if not (found := re.fullmatch(r"(\d+)(?:\.0)?", number or "0")):
                raise InputError(
                    f"{table.place(row)}: {number!r} is no OMOP concept id. Save the file from Usagi again."
                )
            concept = (
                Annotation(f"OMOP:{found[1]}", name)
                if int(found[1]) and equivalence.upper() != "UNMATCHED"
                else Annotation(NO_CONCEPT)
            )
            relation = EQUIVALENCES.get(equivalence.upper(), "") if concept.concept_id else ""
            yield Mapped((id_ or text, text, None), concept, relation)


def _sssom_table(path: Path) -> tuple[Table, Mapping[str, str]]:
    """The rows, and what their prefixes stand for."""
    lines = decode(read_unpacked(path), path).lstrip().split("\n")
    size = next((number for number, line in enumerate(lines) if not line.startswith(("#", '"#'))), len(lines))
    try:  # A spreadsheet pads these lines, and quotes some.
        metadata = yaml.safe_load("\n".join(line.rstrip("\t,;\r").strip('"')[1:] for line in lines[:size]))
    except yaml.YAMLError as error:
        raise InputError(f"{path}: the lines above its header are no YAML ({first_line(error)}). Mend them.") from error
    delimiter, text = split_delimiter("\n" * size + "\n".join(lines[size:]), SSSOM_COLUMNS, SSSOM_REQUIRED)
    rows = list(filter(is_filled, text_rows(text, delimiter, path)))
    table = sheets_table(path, {"": rows}, SSSOM_COLUMNS, [*SSSOM_REQUIRED, "subject_label"], False, delimiter)
    prefixes = metadata.get("curie_map") if isinstance(metadata, dict) else None
    return table, prefixes if isinstance(prefixes, dict) else {}


def _sssom_rows(table: Table, prefixes: Mapping[str, str]) -> Iterator[Mapped]:
    relations = {predicate: relation for relation, predicate in PREDICATES.items() if relation != PART}
    relations |= dict.fromkeys(["owl:equivalentClass", "owl:sameAs"], EXACT)
    for row in table.rows:
        cells = {slot: from_spreadsheet_text(table.cell(row, slot)) for slot in SSSOM_COLUMNS}
        relation = PART if cells["comment"] == A_PART else relations.get(cells["predicate_id"])
        is_decided = cells["reviewer_id"] or re.search(
            "ManualMappingCuration|MappingReview", cells["mapping_justification"]
        )
        is_negated = cells["predicate_modifier"].lower() == "not"
        if is_decided and relation is not None and cells["subject_label"]:
            id_ = unquote(cells["subject_id"].removeprefix("question:"))
            concept = Annotation(_concept_id(cells["object_id"], prefixes), cells["object_label"])
            question = id_, cells["subject_label"], cells["subject_category"] or None
            yield Mapped(question, concept, relation, cells["object_source_version"], is_negated)


def _concept_id(curie: str, prefixes: Mapping[str, str]) -> str:
    """Our id, by what the prefix stands for, and else by its name."""
    prefix, _, local = curie.partition(":")
    iri, code = str(prefixes.get(prefix, "")), unquote(local)
    if curie == "sssom:NoTermFound":
        return NO_CONCEPT
    if prefix == "local":
        return code
    if prefix == re.sub(r"[^A-Za-z0-9]+", "_", iri[:-1]) or prefix == re.sub(r"[^A-Za-z0-9]+", "_", iri):
        return f"{iri if prefix.endswith('_') else iri[:-1]}|{code}"  # Ours, for a code system that we do not know.
    name = next((system.prefix for system in SYSTEMS if system.iri == iri), prefix)
    return concept_id_in(name, code) or curie
