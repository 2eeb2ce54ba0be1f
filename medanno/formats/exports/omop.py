"""OMOP's table source_to_concept_map, from questions to standard concepts."""

from collections.abc import Sequence
from pathlib import Path

from medanno.errors import require, some_of
from medanno.formats.forms.coded import NARROWER, CodedQuestion
from medanno.formats.tables.table import spreadsheet_text, table_text
from medanno.formats.terminologies import terminology_format
from medanno.formats.terminologies.omop_ids import OmopConcept, omop_concepts, related, relationships_file
from medanno.progress import warn

HEADINGS = (
    *("source_code", "source_concept_id", "source_vocabulary_id", "source_code_description"),
    *("target_concept_id", "target_vocabulary_id", "valid_start_date", "valid_end_date", "invalid_reason"),
)
ALWAYS_VALID = "1970-01-01", "2099-12-31", ""
UNMAPPED = OmopConcept("", "0", "None", False)
LONGEST_CODE, LONGEST_VOCABULARY, LONGEST_DESCRIPTION = 50, 20, 255  # As the CDM's tables are defined.


def source_to_concept_map(questions: Sequence[CodedQuestion], terminology: Sequence[Path], vocabulary: str) -> str:
    """A row for each decided question and standard concept. OMOP never maps to a narrower concept."""
    decided = [question for question in questions if question.confirmed]
    too_long = [question.id for question in decided if len(question.id) > LONGEST_CODE]
    require(not too_long, f"A source_code has at most {LONGEST_CODE} characters. Shorten the id {some_of(too_long)}.")
    require(
        0 < len(vocabulary) <= LONGEST_VOCABULARY, f"--source_vocabulary takes 1 to {LONGEST_VOCABULARY} characters."
    )
    mapped = {q: [c for c in q.concepts if c in q.confirmed and q.relations.get(c) != NARROWER] for q in decided}
    targets = _standard_concepts(terminology, {id_ for ids in mapped.values() for id_ in ids})
    rows, unmapped = [], []
    for question, ids in mapped.items():
        own = dict.fromkeys(target for id_ in ids for target in targets[id_])
        unmapped += [question.id] if question.concepts and not own else []
        source = [spreadsheet_text(question.id), "0", vocabulary, spreadsheet_text(question.text)[:LONGEST_DESCRIPTION]]
        rows += [[*source, target.number, target.vocabulary, *ALWAYS_VALID] for target in own or [UNMAPPED]]
    if unmapped:
        warn(f"{some_of(unmapped)} map to 0: their concepts are narrower than the question, or have no standard one.")
    return table_text(HEADINGS, rows)


def _standard_concepts(terminology: Sequence[Path], ids: set[str]) -> dict[str, list[OmopConcept]]:
    """Each concept itself if it is standard, and else those that it maps to."""
    paths = [path for path in terminology if terminology_format(path) == "omop"]
    require(len(paths) == 1, "source_to_concept_map needs OMOP's own ids. Give one CONCEPT.csv as --terminology.")
    concepts = omop_concepts(paths[0], ids)
    require(not (missing := sorted(ids - concepts.keys())), f"{paths[0]}: has no concept {some_of(missing)}.")
    others = [id_ for id_, concept in concepts.items() if not concept.is_standard]
    require(
        not others or relationships_file(paths[0]) is not None,
        f"{paths[0]}: {some_of(others)} are not standard. Put CONCEPT_RELATIONSHIP.csv beside it, to map them.",
    )
    links = related(paths[0], others, ["Maps to"])
    return {
        id_: [concept] if concept.is_standard else [target for _, target in links.get(id_, ()) if target.is_standard]
        for id_, concept in concepts.items()
    }
