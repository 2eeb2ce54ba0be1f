"""OMOP's own numbers for our concept ids, and the relationships between them."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from medanno.formats.terminologies.code_systems import bare_code, concept_id_in
from medanno.formats.terminologies.lines import beside, table_rows
from medanno.formats.terminologies.omop import OMOP_COLUMNS, OMOP_REQUIRED

RELATIONSHIP_COLUMNS = {name: (name,) for name in ("concept_id_1", "concept_id_2", "relationship_id", "invalid_reason")}


class OmopConcept(NamedTuple):
    concept_id: str  # Ours.
    number: str
    vocabulary: str
    is_standard: bool


def omop_concepts(path: Path, wanted: Collection[str]) -> dict[str, OmopConcept]:
    """By the wanted id, which is ours or has the form OMOP:NUMBER."""
    columns = {column: OMOP_COLUMNS[column] for column in (*OMOP_REQUIRED, "standard")}
    codes, found = {bare_code(id_) for id_ in wanted}, dict[str, OmopConcept]()
    for _, (number, _, vocabulary, code, standard) in table_rows(path, columns, OMOP_REQUIRED):
        if number in codes or code in codes or code in wanted:
            ours = concept_id_in(vocabulary, code) or f"OMOP:{number}"
            concept = OmopConcept(ours, number, vocabulary, standard.upper() in ("S", "STANDARD"))
            found |= {id_: concept for id_ in (ours, f"OMOP:{number}") if id_ in wanted}
    return found


def related(path: Path, wanted: Collection[str], kinds: Collection[str]) -> dict[str, list[tuple[str, OmopConcept]]]:
    """Each wanted concept's valid relationships of those kinds, from the CONCEPT_RELATIONSHIP.csv beside `path`."""
    if not wanted or not (file := relationships_file(path)):
        return {}
    ids = {concept.number: id_ for id_, concept in omop_concepts(path, wanted).items()}
    rows = table_rows(file, RELATIONSHIP_COLUMNS, list(RELATIONSHIP_COLUMNS)[:3])
    links = [
        (ids[a], kind, f"OMOP:{b}") for _, (a, b, kind, invalid) in rows if a in ids and kind in kinds and not invalid
    ]
    targets = omop_concepts(path, {target for _, _, target in links})
    found: dict[str, list[tuple[str, OmopConcept]]] = defaultdict(list)
    for id_, kind, target in links:
        found[id_] += [(kind, targets[target])] if target in targets else []
    return found


def relationships_file(concepts: Path) -> Path | None:
    return beside(concepts, "CONCEPT_RELATIONSHIP.csv")
