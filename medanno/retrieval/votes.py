"""Union, intersection and everything between, as one count of votes."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, TypeVar

from medanno.formats.forms.annotations import Annotation

Item = TypeVar("Item", bound=Hashable)
Rule = Literal["union", "intersection", "majority"]


def votes_needed(rule: Rule | int, voters: int) -> int:
    """The votes that a rule asks for. A majority is more than half: 11 of 20, 3 of 4, 2 of 3."""
    if isinstance(rule, int):
        return rule
    return {"union": 1, "intersection": voters, "majority": voters // 2 + 1}[rule]


def vote(ballots: Sequence[Iterable[Item]], rule: Rule | int) -> dict[Item, float]:
    """The items with enough votes and each one's share of the voters: most votes first, then as first seen."""
    counts = Counter(item for ballot in ballots for item in dict.fromkeys(ballot))
    needed = votes_needed(rule, len(ballots))
    return {item: count / len(ballots) for item, count in counts.most_common() if count >= needed}


def vote_on_annotations(ballots: Sequence[Sequence[Annotation]], rule: Rule | int) -> list[Annotation]:
    """The concepts with enough votes. Each keeps its first voter's name, and scores its share of the voters."""
    firsts = {annotation.concept_id: annotation for ballot in reversed(ballots) for annotation in ballot}
    shares = vote([[annotation.concept_id for annotation in ballot] for ballot in ballots], rule)
    return [firsts[concept]._replace(score=share) for concept, share in shares.items()]
