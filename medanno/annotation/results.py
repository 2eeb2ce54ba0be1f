"""A question's ranked concepts, and how many of them to choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from medanno.annotation.confidence import Candidates
from medanno.annotation.wordings import Wordings
from medanno.formats.forms.annotations import Annotation

WHOLE_SHARE = 0.7  # A concept names all of a question if it has this share of its words.


@dataclass(frozen=True)
class Result:
    """The first `size` of `ranked` are confident. `reading` is the English text that found the first.

    With `is_plain`, the first lacks the question's negation or family history. It has `asked` of its words.
    """

    ranked: list[Annotation]
    size: int
    reading: str
    may_have_concept: bool
    is_plain: bool
    asked: float

    def or_parts(self, parts: Sequence[Self]) -> Self:
        """The concepts of the terms that the question joins, if several have one and no concept names the whole."""
        sure = [part for part in parts if part.size]
        chosen = {own.concept_id: own for part in sure for own in part.ranked[: part.size]}
        is_whole = self.size and self.ranked[0].concept_id not in chosen and self.asked >= WHOLE_SHARE
        if is_whole or len({part.ranked[0].concept_id for part in sure}) < 2:
            return self
        first = sorted(chosen.values(), key=_score, reverse=True)
        rest = [
            own._replace(score=min(_score(own), _score(first[-1])))
            for own in self.ranked
            if own.concept_id not in chosen
        ]
        reading = "; ".join(part.reading for part in parts)
        return replace(self, ranked=first + rest, size=len(first), reading=reading, is_plain=False)


def result_of(
    candidates: Candidates, wordings: Wordings, weights: Mapping[str, float], threshold: float, fewest: int
) -> Result:
    order, confidences = candidates.ranked(weights)
    size, shortlist = candidates.result_size(confidences, threshold), candidates.shortlist
    names = [wordings.name(shortlist.wordings[at], shortlist.concepts[at]) for at in order[: max(fewest, size)]]
    pairs = zip(names, confidences.tolist(), strict=False)
    ranked = [Annotation(name.concept_id, name.name, name.source, name.code, score) for name, score in pairs]
    assert shortlist.queries is not None and shortlist.asked is not None
    query = shortlist.queries[order[0]]
    reading = query.english if query.words else ""
    is_plain, asked = bool(candidates.is_plain[order[0]]), float(shortlist.asked[order[0]])
    return Result(ranked, size, reading, candidates.may_have_concept(weights), is_plain, asked)


def _score(annotation: Annotation) -> float:
    return annotation.score or 0.0
