"""Each query's nearest concepts, by the mean cosine of one or more encoders, their spelling and its section."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from medanno.annotation.reading import Query, Reading
from medanno.annotation.structure import Qualifier, has_qualifier
from medanno.annotation.wordings import Wordings
from medanno.retrieval.topk import DECIMALS, top_k

DEPTH, BY_SPELLING = 120, 30
PLAIN_PENALTY = 0.1
RIVALS = 5  # A section's fit counts against its fit with this many best wordings, so it shifts no score as a whole.
Weights = Sequence[float] | None
"""Of the encoders, in their mean."""


@dataclass(frozen=True)
class Shortlist:
    """An entry for each concept, with its nearest wording. `searched` are all the wordings that were found."""

    concepts: np.ndarray
    wordings: np.ndarray
    cosines: np.ndarray
    """With what spelling and the section add."""
    searched: np.ndarray
    spellings: np.ndarray | None = None
    lowest: np.ndarray | None = None
    """The cosine of the encoder that likes the wording least."""
    asked: np.ndarray | None = None
    """The share of the query's words that the wording has."""
    named: np.ndarray | None = None
    """The share of the wording's words that the query or its section has."""
    queries: np.ndarray | None = None
    """The Query that found it."""
    is_plain: np.ndarray | None = None
    """Whether the wording lacks the question's negation or family history."""

    def without(self, concepts: Collection[int]) -> Self:
        kept = ~np.isin(self.concepts, list(concepts))
        return replace(self, **{name: value[kept] for name, value in self._columns().items()})

    def qualified(self, qualifier: Qualifier, wordings: Wordings) -> Self:
        """For a question with that qualifier, the wordings that lack it score less."""
        if not qualifier:
            return self
        is_plain = np.array([not has_qualifier(wordings.texts[row], qualifier) for row in self.wordings.tolist()])
        return replace(self, cosines=self.cosines - PLAIN_PENALTY * is_plain, is_plain=is_plain)

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "searched" and value is not None}

    @classmethod
    def best_of(cls, some: Sequence[Self]) -> Self:
        """Each concept with its entry from the list in which it scores highest."""
        columns = {name: np.concatenate([getattr(one, name) for one in some]) for name in some[0]._columns()}
        best = _best_of_each(columns["concepts"], columns["cosines"])
        searched = np.unique(np.concatenate([one.searched for one in some]))
        return cls(searched=searched, **{name: column[best] for name, column in columns.items()})


class Cues(NamedTuple):
    """What counts beside the queries' vectors, and how much. `section_vectors` has each encoder's, 0 for none.

    `own_weights` has the encoders' weights for each query, where they differ.
    """

    queries: Sequence[Query] = ()
    spelling: float = 0.0
    sections: Sequence[Query] = ()
    section_vectors: Sequence[Tensor] = ()
    section: float = 0.0
    own_weights: Sequence[Weights] = ()


NO_CUES = Cues()


def question_shortlists(
    readings: Sequence[Reading],
    vectors: Sequence[Mapping[Query, np.ndarray]],
    indexes: Sequence[Any],
    wordings: Wordings,
    fewest: int,
    weights: Sequence[Weights],
    cues: Cues,
    device: torch.device,
) -> list[Shortlist]:
    """One list for each question, from all its queries. `vectors` go by encoder, and `weights` by question."""

    def stacked(some: Sequence[Query]) -> list[Tensor]:
        return [torch.from_numpy(np.array([own[query] for query in some])).to(device) for own in vectors]

    searches = [
        [(query, reading.section, own and tuple(own)) for query in reading.queries]
        for reading, own in zip(readings, weights, strict=True)
    ]
    distinct = dict.fromkeys(chain.from_iterable(searches))  # Forms repeat their options and follow-up questions.
    queries, sections, each = zip(*distinct, strict=True)
    cues = cues._replace(queries=queries, sections=sections, section_vectors=stacked(sections), own_weights=each)
    found = dict(zip(distinct, shortlists(stacked(queries), indexes, wordings, fewest, cues=cues), strict=True))
    return [
        Shortlist.best_of([found[search] for search in own]).qualified(reading.qualifier, wordings)
        for own, reading in zip(searches, readings, strict=True)
    ]


def shortlists(
    queries: Sequence[Tensor],
    indexes: Sequence[Any],
    wordings: Wordings,
    fewest: int = 1,
    weights: Weights = None,
    cues: Cues = NO_CUES,
) -> list[Shortlist]:
    """`queries` and `indexes` have an entry for each encoder. A list has `fewest` concepts, if the terminology has."""
    found: dict[int, Shortlist] = {}
    vectors, sections = ([one.cpu().numpy() for one in held] for held in (queries, cues.section_vectors))

    def scored(number: int, rows: np.ndarray) -> Shortlist:
        query = cues.queries[number] if cues.queries else Query("", "")
        spellings = None
        if cues.spelling:
            alike, spellings = wordings.spelling.nearest(query.text, BY_SPELLING)
            rows = np.concatenate([rows, np.intersect1d(alike, getattr(indexes[0], "rows", alike))])
        rows = np.unique(rows)
        names = [_unit(index[rows]) for index in indexes]
        each = np.array([own @ _unit(vector[number]) for own, vector in zip(names, vectors, strict=True)])
        spellings = np.zeros(len(rows)) if spellings is None else spellings[rows]
        asked, named = np.zeros((2, len(rows)))
        if query.words:
            heading = cues.sections[number].words if cues.sections else ()
            asked, named = wordings.vocabulary.overlaps(
                query.words, [wordings.texts[r] for r in rows.tolist()], heading
            )
        mix = cues.own_weights[number] if cues.own_weights else weights
        cosines = np.average(each, 0, mix) + cues.spelling * spellings
        if cues.section:
            fit = np.average([own @ _unit(v[number]) for own, v in zip(names, sections, strict=True)], 0, mix)
            cosines += cues.section * (fit - fit[np.argsort(-cosines.round(DECIMALS), kind="stable")[:RIVALS]].mean())
        cosines = (cosines - query.handicap).round(DECIMALS)
        positions, concepts = wordings.concepts_of(rows)
        best = positions[chosen := _best_of_each(concepts, cosines[positions])]
        more = spellings[best], each.min(0)[best], asked[best], named[best]
        return Shortlist(concepts[chosen], rows[best], cosines[best], rows, *more, queries=np.full(len(best), query))

    pending, depth = list(range(len(queries[0]))), DEPTH
    while pending:
        nearest = [top_k(query[pending], index, depth).rows for query, index in zip(queries, indexes, strict=True)]
        for number, rows in zip(pending, np.hstack([rows.cpu().numpy() for rows in nearest]), strict=True):
            found[number] = scored(number, rows)
        pending = [q for q in pending if len(found[q].concepts) < fewest and depth < len(indexes[0])]
        depth *= 4
    return list(found.values())


def mean_cosines(
    vectors: Sequence[np.ndarray], indexes: Sequence[np.ndarray], rows: np.ndarray, weights: Weights = None
) -> np.ndarray:
    """Of each encoder's vector with those rows of its index."""
    cosines = [_unit(index[rows]) @ _unit(vector) for vector, index in zip(vectors, indexes, strict=True)]
    return np.average(cosines, 0, weights).round(DECIMALS)


def _best_of_each(concepts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The position of each concept's highest score, the first of equals, in the concepts' order."""
    order = np.argsort(-scores, kind="stable")
    return order[np.unique(concepts[order], return_index=True)[1]]


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
