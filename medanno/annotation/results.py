"""A question's ranked concepts, and how many of them to choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from medanno.annotation.confidence import Candidates
from medanno.annotation.wordings import Wordings
from medanno.formats.forms.annotations import Annotation

WHOLE_LEAD = 0.2  # A concept for the whole question may be this much less confident than those of its parts.


@dataclass(frozen=True)
class Result:
    """The first `size` of `ranked` are confident. `reading` is the English text that found the first.

    With `is_plain`, the first lacks the question's negation or family history.
    """

    ranked: list[Annotation]
    size: int
    reading: str
    may_have_concept: bool
    is_plain: bool

    def or_parts(self, parts: Sequence[Self]) -> Self:
        """The concepts of the terms that the question joins, if several have one and no concept names the whole."""
        sure = [part for part in parts if part.size]
        chosen = {own.concept_id: own for part in sure for own in part.ranked[: part.size]}
        best = self.ranked[0]
        is_whole = (
            self.size
            and best.concept_id not in chosen
            and _score(best) >= min(map(_score, chosen.values()), default=0) - WHOLE_LEAD
        )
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
    assert shortlist.queries is not None
    query = shortlist.queries[order[0]]
    reading = query.english if query.words else ""
    return Result(ranked, size, reading, candidates.may_have_concept(weights), bool(candidates.is_plain[order[0]]))


def _score(annotation: Annotation) -> float:
    return annotation.score or 0.0
