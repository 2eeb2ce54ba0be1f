"""Earlier decisions as they apply to today's release, and what they say about a question with the same wording."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medanno.errors import some_of
from medanno.formats.forms import Question
from medanno.formats.forms.coded import LEVEL, NO_CONCEPT, Annotation, CodedQuestion, plain_wording
from medanno.formats.terminologies.concepts import Concepts


@dataclass(eq=False)
class Precedent:
    """A decision on one question. `concepts` has each that it speaks for today, with a remark on how it got there."""

    decision: CodedQuestion
    place: str
    concepts: dict[str, str]
    needs_context: bool  # It holds only under its own section and parent.

    @property
    def context(self) -> str:
        return context_of(self.decision.section, self.decision.parent)

    def remark(self, concept_id: str) -> str:
        return f"{self.concepts[concept_id]} for {self.place}"


class Verdict(NamedTuple):
    """`chosen` have the most votes, and may be [NO_CONCEPT]. `remarks` has each concept that was voted on."""

    chosen: list[str]
    rejected: set[str]
    remarks: dict[str, str]
    votes: Counter[str]
    is_disputed: bool


class Precedents:
    """Decisions, by their wording.

    A retired concept gives way to its successors, and "no concept" counts only under its own release.
    """

    def __init__(self, decisions: Iterable[tuple[CodedQuestion, str]], concepts: Concepts | None) -> None:
        """Each decision comes with the name of where it is from. Later ones win a tie."""
        self.concepts = concepts
        self.names: dict[str, Annotation] = {}
        self.by_wording: dict[str, list[Precedent]] = defaultdict(list)
        self.by_decision: dict[CodedQuestion, Precedent] = {}
        decisions = list(decisions)
        settled = {
            (own.text, own.section, own.parent) for own, _ in decisions if own.confirmed and not own.is_superseded
        }
        for decision, source in decisions:
            is_decided_again = decision.is_superseded and (decision.text, decision.section, decision.parent) in settled
            if (decision.confirmed or decision.rejected) and not is_decided_again:
                context = context_of(decision.section, decision.parent)
                wording = LEVEL.join(filter(None, [context, decision.text]))
                place = f'{source}{decision.field} ("{wording}")'
                self.by_decision[decision] = own = Precedent(decision, place, self._carried(decision), bool(context))
                self.by_wording[plain_wording(decision.text)].append(own)
                self.names |= {held.concept_id: held._replace(score=None) for held in decision.annotations}

    def named(self, concept_id: str) -> Annotation:
        held = self.names.get(concept_id, Annotation(concept_id))
        return self.concepts.named(held) if self.concepts else held

    def alike(self, question: Question) -> list[Precedent]:
        """Those with one of the question's wordings, in any context."""
        keys = dict.fromkeys(map(plain_wording, question.wordings))
        return [precedent for key in keys for precedent in self.by_wording.get(key, ())]

    def _carried(self, decision: CodedQuestion) -> dict[str, str]:
        concepts, carried = self.concepts, {}
        for id_ in (id_ for id_ in decision.concepts if id_ in decision.confirmed):
            if concepts is None or (id_ in concepts.ids and id_ not in concepts.retired(decision)):
                carried[id_] = f"accepted as {decision.relations[id_]}" if id_ in decision.relations else "accepted"
            else:
                carried |= dict.fromkeys(concepts.successors.get(id_, ()), f"succeeds {id_}, which was accepted")
        if NO_CONCEPT in decision.confirmed and (concepts is None or concepts.is_as_for(decision)):
            carried[NO_CONCEPT] = "no concept"
        return carried


def context_of(section: str | None, parent: str | None) -> str:
    return LEVEL.join(filter(None, [section, parent]))


def applicable(precedents: Sequence[Precedent], question: Question) -> list[Precedent]:
    """Those of the question's own section and parent; if there are none, those that need no context."""
    context = plain_wording(context_of(question.full_section, question.parent))
    same = [own for own in precedents if plain_wording(own.context) == context]
    return same or [own for own in precedents if not own.needs_context]


def verdict(precedents: Sequence[Precedent]) -> Verdict:
    """A rejection counts as a vote against."""
    votes = Counter(id_ for own in reversed(precedents) for id_ in own.concepts)
    against = Counter(id_ for own in precedents for id_ in own.decision.rejected)
    net = {id_: count - against[id_] for id_, count in votes.items() if count > against[id_]}
    best = [id_ for id_, count in net.items() if count == max(net.values())]
    answers = {frozenset(own.concepts) for own in precedents if own.concepts}
    is_disputed = len(answers) > 1 or not votes.keys().isdisjoint(against)
    remarks = defaultdict(list)
    for own in reversed(precedents):
        for id_ in own.concepts:
            remarks[id_].append(own.remark(id_))
        for id_ in own.decision.rejected:
            remarks[id_].insert(0, f"rejected for {own.place}")
    start = "decisions disagree: " if is_disputed else ""
    shown = {id_: start + some_of(held, 3, "; ") for id_, held in remarks.items()}
    return Verdict([id_ for id_ in best if id_] or best, against.keys() - net.keys(), shown, votes, is_disputed)
