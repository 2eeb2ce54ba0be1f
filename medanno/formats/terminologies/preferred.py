"""The preferred names that UMLS and SNOMED CT mark among a concept's many."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from medanno.formats.languages import base_language
from medanno.formats.terminologies.files import terminology_format
from medanno.formats.terminologies.lines import numbered_lines, table_rows
from medanno.formats.terminologies.names import Name

SYNONYM, PREFERRED, US_ENGLISH = "900000000000013009", "900000000000548007", "900000000000509007"
Ranked = Iterator[tuple[tuple[bool, ...], Name]]
"""Names, each with its shortcomings, the worst first."""


def preferred_names(paths: Sequence[Path], wanted: Collection[str], languages: Sequence[str] = ()) -> list[Name]:
    """One for each wanted concept that has such a mark. The first of `languages` is best, and else English."""
    readers, language = {"umls": _in_umls, "rf2": _in_rf2}, base_language([*languages, "en"][0])
    found = (readers[kind](path, wanted, language) for path in paths if (kind := terminology_format(path)) in readers)
    ranked = sorted((pair for own in found for pair in own), key=lambda pair: pair[0])
    return list({name.concept_id: name for _, name in reversed(ranked)}.values())


def refset_members(descriptions: Path, kind: str, columns: Sequence[str], wanted: Collection[str]) -> list[list[str]]:
    """Those columns of the active members that refer to a wanted component, in RF2's reference sets of that kind.

    The files lie beside the descriptions, or under Refset as in a release. Of a member's versions, the latest counts.
    """
    folder = descriptions.absolute().parent
    files = [*folder.iterdir(), *(folder.parent / "Refset").rglob("*")]
    headings = {name: (name,) for name in ("id", "effectiveTime", "active", "referencedComponentId", *columns)}
    latest: dict[str, list[str]] = {}
    for file in sorted(path for path in files if re.match(rf"(?i)x?der2_cRefset_{kind}", path.name)):
        for _, (member, *cells) in table_rows(file, headings, headings):
            if cells[2] in wanted:
                latest[member] = max(cells, latest.get(member, []))
    return [cells[2:] for cells in latest.values() if cells[1] == "1"]


def _in_umls(path: Path, wanted: Collection[str], language: str) -> Ranked:
    for _, line in numbered_lines(path):
        if (cui := line.partition("|")[0].lstrip()) in wanted:
            _, lat, ts, _, stt, _, ispref, *_, source, _, code, name, _, suppress, _ = line.split("|")[:18]
            faults = base_language(lat) != language, suppress in ("O", "E", "Y"), ts != "P", stt != "PF", ispref != "Y"
            yield faults, Name(cui, name, source, code)


def _in_rf2(path: Path, wanted: Collection[str], language: str) -> Ranked:
    headings = {
        name: (name,) for name in ("id", "effectiveTime", "active", "conceptId", "languageCode", "typeId", "term")
    }
    synonyms: dict[str, list[str]] = {}
    for _, (description, *cells) in table_rows(path, headings, ["active", "conceptId", "typeId", "term"]):
        if cells[4] == SYNONYM and f"SNOMED:{cells[2]}" in wanted:
            synonyms[description] = max(cells, synonyms.get(description, []))
    for description, refset, acceptability in refset_members(
        path, "Language", ["refsetId", "acceptabilityId"], synonyms
    ):
        _, active, code, own_language, _, term = synonyms[description]
        if acceptability == PREFERRED and active == "1":
            faults = base_language(own_language) != language, refset != US_ENGLISH
            yield faults, Name(f"SNOMED:{code}", " ".join(term.split()), "SNOMED:synonym", code)
