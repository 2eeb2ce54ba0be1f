"""Concepts by id, for the ids that a person has typed."""

from collections.abc import Collection

import numpy as np

from medanno.cache.terminologies import Terminology
from medanno.formats.forms.coded import Annotation
from medanno.formats.terminologies.code_systems import ID_LIKE, bare_code
from medanno.formats.terminologies.concepts import Concepts, look_up


def look_up_in_store(terminology: Terminology, wanted: Collection[str]) -> Concepts:
    """Reads the column of ids alone: asking each row for its names would take minutes on UMLS."""
    entries = [entry for entry, id_ in enumerate(terminology._fields["concept_id"]) if id_ in wanted]
    rows = np.unique(np.searchsorted(terminology._first_entries, entries, side="right") - 1)
    found = look_up((name for row in rows.tolist() for name in terminology.names(row)), wanted)
    return Concepts(terminology.concept_ids(), found.names)


def concepts_with_id(terminology: Terminology, text: str) -> list[Annotation]:
    """Those whose id is `text`, with or without its prefix, in any letter case. Each has its main name."""
    if not ID_LIKE.fullmatch(wanted := text.strip().casefold()):
        return []
    ids = {id_ for id_ in terminology.concept_ids() if wanted in (id_.casefold(), bare_code(id_).casefold())}
    found = look_up_in_store(terminology, ids).names if ids else {}
    return [Annotation(*found[id_][0][:4]) for id_ in sorted(found)]
