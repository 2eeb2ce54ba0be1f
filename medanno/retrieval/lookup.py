"""Concepts by id, in a terminology's store and in the files that it was read from."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from medanno.cache.terminologies import Terminology
from medanno.errors import some_of
from medanno.formats.forms.coded import Annotation
from medanno.formats.review.known import read_known
from medanno.formats.review.precedents import Precedents
from medanno.formats.terminologies import TerminologyFilters, read_names, terminology_format
from medanno.formats.terminologies.code_systems import ID_LIKE, bare_code
from medanno.formats.terminologies.concepts import Concepts, look_up
from medanno.formats.terminologies.preferred import preferred_names
from medanno.formats.terminologies.successors import successors
from medanno.progress import warn_once


def look_up_in_store(terminology: Terminology, wanted: Collection[str]) -> Concepts:
    """Reads the column of ids alone: asking each row for its names would take minutes on UMLS."""
    entries = [entry for entry, id_ in enumerate(terminology.fields["concept_id"]) if id_ in wanted]
    rows = np.unique(np.searchsorted(terminology.first_entries, entries, side="right") - 1)
    found = look_up((name for row in rows.tolist() for name in terminology.names(row)), wanted)
    return Concepts(terminology.concept_ids(), found.names, terminology.release)


def look_up_decided(terminology: Terminology, wanted: Collection[str]) -> Concepts:
    """With the successors of the ids that the terminology lacks."""
    concepts = look_up_in_store(terminology, wanted)
    missing = [id_ for id_ in wanted if id_ not in concepts.ids and concepts.covers(id_)]
    concepts.successors = successors(terminology.paths, missing, concepts.ids)
    if new := {id_ for own in concepts.successors.values() for id_ in own} - concepts.names.keys():
        concepts.names |= look_up_in_store(terminology, new).names
    return concepts


def put_preferred_first(concepts: Concepts, terminology: Terminology) -> None:
    """A store keeps neither the marks of UMLS and RF2, nor the order of a table's rows."""
    filters = TerminologyFilters(**terminology.manifest["filters"])
    several = {id_ for id_, names in concepts.names.items() if len(names) > 1}
    if several and any(terminology_format(path) in ("table", None) for path in terminology.paths):
        concepts.names |= look_up(read_names(terminology.paths, filters), several).names
    concepts.prefer(preferred_names(terminology.paths, concepts.names.keys(), filters.languages))


def concepts_with_id(terminology: Terminology, text: str) -> list[Annotation]:
    """Those whose id is `text`, with or without its prefix, in any letter case. Each has its main name."""
    if not ID_LIKE.fullmatch(wanted := text.strip().casefold()):
        return []
    ids = {id_ for id_ in terminology.concept_ids() if wanted in (id_.casefold(), bare_code(id_).casefold())}
    found = look_up_in_store(terminology, ids).names if ids else {}
    return [Annotation(*found[id_][0][:4]) for id_ in sorted(found)]


def precedents_in(paths: Sequence[Path], terminology: Terminology) -> Precedents:
    """The decisions in those files, as they apply to this terminology."""
    decisions = read_known(paths, terminology.paths)
    concepts = look_up_decided(terminology, {id_ for own, _ in decisions for id_ in own.confirmed if id_})
    lacking = sorted({id_ for own, _ in decisions for id_ in own.confirmed if id_} - concepts.ids)
    if lacking:
        warn_once(
            f"{len(lacking)} concept(s) of --data.known are retired, or not in this terminology: {some_of(lacking)}. "
            f"{len(concepts.successors)} of them have a successor, which is proposed in their place."
        )
    return Precedents(decisions, concepts)
