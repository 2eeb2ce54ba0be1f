"""What a release offers in place of the concepts that it has retired."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from medanno.formats.terminologies.files import terminology_format
from medanno.formats.terminologies.lines import beside, numbered_lines, table_rows
from medanno.formats.terminologies.omop_ids import related
from medanno.formats.terminologies.preferred import refset_members

Links = Iterator[tuple[str, str, bool]]
"""A retired id, a successor, and whether that replaces it rather than being worth considering."""
RF2_ASSOCIATIONS = {
    **dict.fromkeys(["900000000000527005", "900000000000526001"], True),  # SAME AS, REPLACED BY
    # POSSIBLY EQUIVALENT TO, ALTERNATIVE, WAS A, POSSIBLY REPLACED BY, PARTIALLY EQUIVALENT TO
    **dict.fromkeys(
        ["900000000000523009", "900000000000530003", "900000000000528000", "1186921001", "1186924009"], False
    ),
}
OMOP_RELATIONSHIPS = {
    **dict.fromkeys(["Concept replaced by", "Concept same_as to", "Maps to"], True),
    **dict.fromkeys(["Concept alt_to to", "Concept poss_eq to", "Concept was_a to"], False),
}


def successors(paths: Sequence[Path], retired: Collection[str], current: Collection[str]) -> dict[str, list[str]]:
    """For each retired id that has any, its successors among the current ids. A retired one leads on to its own."""
    links: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    pending, asked = set(retired), set(retired)
    while pending:
        for path in paths:
            if read := READERS.get(terminology_format(path) or ""):
                for old, new, replaces in read(path, pending):
                    links[old].append((new, replaces))
        pending = {new for old in pending for new, _ in links[old] if new not in current} - asked
        asked |= pending

    def reached(id_: str, passed: frozenset[str]) -> list[str]:
        if id_ in current:
            return [id_]
        ends = [(end, sure) for new, sure in links[id_] if new not in passed for end in reached(new, passed | {new})]
        return list(dict.fromkeys([end for end, sure in ends if sure] or [end for end, _ in ends]))

    return {id_: found for id_ in retired if (found := reached(id_, frozenset([id_])))}


def _in_obo(path: Path, retired: Collection[str]) -> Links:
    """A term that was merged into another is that one's alt_id."""
    term = ""
    for _, line in numbered_lines(path):
        if found := re.match(r"\s*(id|alt_id|replaced_by|consider)\s*:\s*(\S+)", line):
            tag, id_ = found.groups()
            term = id_ if tag == "id" else term
            old, new = (id_, term) if tag == "alt_id" else (term, id_)
            if tag != "id" and old in retired:
                yield old, new, tag != "consider"


def _in_loinc(path: Path, retired: Collection[str]) -> Links:
    columns, file = {"old": ("LOINC",), "new": ("MAP_TO",)}, beside(path, "MapTo.csv")
    for _, (old, new) in table_rows(file, columns, columns) if file else ():
        if f"LOINC:{old}" in retired:
            yield f"LOINC:{old}", f"LOINC:{new}", True


def _in_rf2(path: Path, retired: Collection[str]) -> Links:
    codes = {id_.removeprefix("SNOMED:") for id_ in retired}
    for old, refset, new in refset_members(path, "Association", ["refsetId", "targetComponentId"], codes):
        if refset in RF2_ASSOCIATIONS:
            yield f"SNOMED:{old}", f"SNOMED:{new}", RF2_ASSOCIATIONS[refset]


def _in_umls(path: Path, retired: Collection[str]) -> Links:
    """MRCUI.RRF has the columns CUI1, VER, REL, RELA, MAPREASON, CUI2 and MAPIN."""
    file = beside(path, "MRCUI.RRF")
    for _, line in numbered_lines(file) if file else ():
        if len(cells := line.split("|")) > 5 and cells[0] in retired and cells[5]:
            yield cells[0], cells[5], cells[2] == "SY"


def _in_omop(path: Path, retired: Collection[str]) -> Links:
    for old, links in related(path, retired, OMOP_RELATIONSHIPS).items():
        yield from ((old, new.concept_id, OMOP_RELATIONSHIPS[kind]) for kind, new in links)


READERS: dict[str, Callable[[Path, Collection[str]], Links]] = {
    "obo": _in_obo,
    "loinc": _in_loinc,
    "rf2": _in_rf2,
    "umls": _in_umls,
    "omop": _in_omop,
}
