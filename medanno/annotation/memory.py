"""Earlier decisions as names of their concepts: for questions with the same wording, and for near variants."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from medanno.annotation.cleanup import clean_question
from medanno.annotation.shortlist import Weights
from medanno.annotation.spelling import folded
from medanno.annotation.structure import qualifier_of, qualifier_of_name
from medanno.errors import some_of
from medanno.formats.forms import Question
from medanno.formats.forms.coded import Annotation
from medanno.formats.review.precedents import Precedent, Precedents, applicable, verdict
from medanno.predictions import FormPrediction
from medanno.progress import warn
from medanno.retrieval.strings import StringIndex, plain
from medanno.retrieval.topk import DECIMALS

Embed = Callable[[Sequence[str]], Sequence[np.ndarray]]
"""From texts to each encoder's vectors."""
Answer = tuple[str, ...]
"""The concepts of one decision."""
NEIGHBOURS = 30
CONTEXT_MARGIN, SAME_SPELLING = 0.1, 0.999
SPELLING = 0.35  # Its weight beside the cosine, in the neighbours' likeness.
SHARPNESS, RIDGE = 2.0, 0.3
WEIGHTS = {
    "bias": -8.33,
    "cosine": 2.16,
    "spelling": 2.04,
    "centre": 4.34,
    "regression": 7.1,
    "decisions": 0.3,
    "confidence": 2.47,
    "best_confidence": -3.38,
    "best_spelling": -0.47,
}
"""Of `ConfidenceMemory.features`, by the method of `benchmarks/variant_weights.py`."""


class Variant(NamedTuple):
    """The decision that is nearest to a question among those with one answer, and the row of its wording."""

    precedent: Precedent
    row: int


class Memory:
    """Amends predictions by the decisions on the same wording. A subclass finds near variants too."""

    def __init__(self, precedents: Precedents) -> None:
        self.precedents = precedents
        self.by_row = [held for own in precedents.by_wording.values() if (held := list(filter(answer_of, own)))]
        self.texts = [own[0].decision.text for own in self.by_row]

    def meet(self, questions: Sequence[Question], embed: Embed) -> None:
        """Prepares for `amended` on those questions. Every rank runs it."""
        if ids := [q.id for q in questions if verdict(applicable(self.precedents.alike(q), q)).is_disputed]:
            warn(f"Earlier decisions disagree on {len(ids)} question(s), which get the majority's: {some_of(ids)}.")

    def amended(self, question: Question, prediction: FormPrediction) -> FormPrediction:
        """A decided concept has no score, because the system's own says nothing about it."""
        found = verdict(applicable(self.precedents.alike(question), question))
        if not found.chosen and self.texts:
            prediction = self.with_variants(question, prediction)
        ids = [*found.chosen, *(id_ for id_, _ in found.votes.most_common())]
        decided = [self.precedents.named(id_) for id_ in ids if id_]
        chosen = decided[: len(list(filter(None, found.chosen)))] if found.chosen else prediction.annotations
        by_size = {
            k: _joined([*decided, *own], found.rejected)[: max(k, len(own))] for k, own in prediction.by_size.items()
        }
        return replace(
            prediction,
            annotations=_joined(chosen, found.rejected),
            by_size=by_size,
            is_unsure=prediction.is_unsure and not found.chosen,
            precedents=prediction.precedents | found.remarks,
        )

    def with_variants(self, question: Question, prediction: FormPrediction) -> FormPrediction:
        return prediction

    def variants(self, question: Question, rows: Iterable[int]) -> dict[Answer, list[Variant]]:
        """The decisions on the wordings in those rows that may apply to the question, in the rows' order."""
        found, marks = defaultdict(list), _marks(question.text)
        for row in (row for row in rows if _marks(self.texts[row]) == marks):
            for precedent in applicable(self.by_row[row], question):
                found[answer_of(precedent)].append(Variant(precedent, row))
        return found

    def rescored(
        self, prediction: FormPrediction, scores: Mapping[str, float], nearest: Mapping[str, Precedent]
    ) -> tuple[list[Annotation], FormPrediction]:
        """All concepts by their new `scores`; and the prediction with that order, and the decisions behind it."""
        own = {held.concept_id: held for held in prediction.by_size[max(prediction.by_size)]}
        ids = sorted(scores, key=lambda id_: (-round(scores[id_], DECIMALS), id_ not in own))
        ranked = [(own.get(id_) or self.precedents.named(id_))._replace(score=scores[id_]) for id_ in ids]
        by_size = {k: ranked[:k] for k in prediction.by_size}
        remarks = {id_: f"like what was {nearest[id_].remark(id_)}" for id_ in ids[: max(by_size)] if id_ in nearest}
        return ranked, replace(prediction, by_size=by_size, precedents=remarks)


class SimilarityMemory(Memory):
    """For a system whose score is the similarity to a concept's nearest name."""

    def __init__(self, precedents: Precedents, top_k: int) -> None:
        super().__init__(precedents)
        self.top_k = top_k

    def matches(self, question: Question) -> Sequence[tuple[int, float]]:
        """The best rows of `texts`, with their similarities."""
        raise NotImplementedError

    def with_variants(self, question: Question, prediction: FormPrediction) -> FormPrediction:
        scores, nearest = _scores_of(prediction), {}
        similarities = dict(self.matches(question))
        for answer, (best, *_) in self.variants(question, similarities).items():
            for id_ in answer:
                if similarities[best.row] > scores.get(id_, -1):
                    scores[id_], nearest[id_] = similarities[best.row], best.precedent
        ranked, prediction = self.rescored(prediction, scores, nearest)
        return replace(prediction, annotations=ranked[: self.top_k])


class SpellingMemory(SimilarityMemory):
    """By forms/annomap's string matching."""

    def __init__(self, precedents: Precedents, top_k: int, threshold: float) -> None:
        super().__init__(precedents, top_k)
        self.index, self.threshold = StringIndex(self.texts or [""]), threshold

    def matches(self, question: Question) -> Sequence[tuple[int, float]]:
        return self.index.matches(question.text, self.threshold)[:NEIGHBOURS]


class CosineMemory(SimilarityMemory):
    """By the cosine of sentence vectors."""

    def __init__(self, precedents: Precedents, top_k: int, embed: Embed) -> None:
        super().__init__(precedents, top_k)
        self.encoded = _Encoded(precedents, self.texts, embed)

    def meet(self, questions: Sequence[Question], embed: Embed) -> None:
        super().meet(questions, embed)
        self.encoded.meet(questions, embed)

    def matches(self, question: Question) -> Sequence[tuple[int, float]]:
        cosines = _cosines(self.encoded.vectors, self.encoded.queries[question.text])
        return [(row, float(cosines[row])) for row in _best_rows(cosines)]


class ConfidenceMemory(Memory):
    """For a system whose score is a confidence.

    A softmax over the nearest decisions' answers and "none of them" gives each answer the probability that the
    question is a variant of it. What is left is shared out as the system would have.
    """

    def __init__(
        self, precedents: Precedents, top_k: int | None, threshold: float, embed: Embed, weights: Weights = None
    ) -> None:
        super().__init__(precedents)
        self.top_k, self.threshold = top_k, threshold
        self.encoded = encoded = _Encoded(precedents, self.texts, embed, weights, clean_question)
        rows = defaultdict(set)
        for row, own in enumerate(self.by_row):
            for precedent in own:
                rows[answer_of(precedent)].add(row)
        names = [precedents.named(answer[0]).name or answer[0] for answer in rows]
        # The answers' names follow the decided wordings.
        self.name_rows = {answer: row for row, answer in enumerate(rows, len(self.texts))}
        named = encoded.by_text(names, embed)
        self.vectors = np.array([*encoded.vectors, *(named[name] for name in names)])
        self.centres = {
            answer: _unit(self.vectors[[*sorted(own), self.name_rows[answer]]].sum(0)) for answer, own in rows.items()
        }
        self.grams = _gram_vectorizer().fit(self.texts or [""])
        self.spellings = self.grams.transform([*self.texts, *names] or [""])

    def meet(self, questions: Sequence[Question], embed: Embed) -> None:
        super().meet(questions, embed)
        self.encoded.meet(questions, embed)

    def features(self, question: Question, prediction: FormPrediction) -> tuple[dict[Answer, Precedent], np.ndarray]:
        """The answers near the question, each with its nearest decision; and (answers, WEIGHTS)."""
        query, scores = self.encoded.queries[question.text], _scores_of(prediction)
        best = [*prediction.by_size[1], Annotation("")][0]
        grams = self.grams.transform([question.text, best.name])
        cosines, spellings = _cosines(self.vectors, query), (self.spellings @ grams[0].T).toarray()[:, 0]
        likeness = cosines + SPELLING * spellings
        found = self.variants(question, _best_rows(likeness[: len(self.texts)]))
        of_system = [best.score or 0, (grams[0] @ grams[1].T).sum()]
        rows = [
            [
                1,
                max(cosines[variant.row] for variant in own),
                max(spellings[variant.row] for variant in own),
                _cosines(self.centres[answer], query),
                regressed,
                np.log(len(own)),
                max(scores.get(id_, 0) for id_ in answer),
                *of_system,
            ]
            for (answer, own), regressed in zip(found.items(), self._regressed(found, likeness), strict=True)
        ]
        return {answer: own[0].precedent for answer, own in found.items()}, np.array(rows).reshape(-1, len(WEIGHTS))

    def _regressed(self, found: Mapping[Answer, Sequence[Variant]], likeness: np.ndarray) -> np.ndarray:
        """Each answer's score by kernel ridge regression on the answers' wordings and names."""
        votes = [Counter([self.name_rows[answer], *(variant.row for variant in own)]) for answer, own in found.items()]
        if not (rows := sorted(set().union(*votes))):
            return np.zeros(0)
        targets = np.array([[own[row] for own in votes] for row in rows])
        vectors, spellings = self.vectors[rows].astype(np.float64), self.spellings[rows]
        among = vectors @ vectors.T + SPELLING * (spellings @ spellings.T).toarray()
        kernel, own = (np.exp(SHARPNESS * (held / (1 + SPELLING) - 1)) for held in (among, likeness[rows]))
        return np.linalg.solve(kernel + RIDGE * np.eye(len(rows)), own) @ (targets / targets.sum(1, keepdims=True))

    def with_variants(self, question: Question, prediction: FormPrediction) -> FormPrediction:
        answers, features = self.features(question, prediction)
        if not answers or features[0, -1] > SAME_SPELLING:  # A name that is the question itself beats any variant.
            return prediction
        *shares, rest = softmax([*features @ list(WEIGHTS.values()), 0]).tolist()
        own = _scores_of(prediction)
        scores, nearest = defaultdict(float, {id_: rest * score for id_, score in own.items()}), {}
        for share, (answer, precedent) in sorted(zip(shares, answers.items(), strict=True), key=lambda pair: pair[0]):
            for id_ in answer:
                scores[id_] += share
                nearest[id_] = precedent
        nearest = {id_: precedent for id_, precedent in nearest.items() if scores[id_] > own.get(id_, 0)}
        ranked, amended = self.rescored(prediction, scores, nearest)
        if self.top_k:
            return replace(amended, annotations=ranked[: self.top_k])
        if not ranked or ranked[0].concept_id not in nearest:  # The system's own choice stands.
            chosen = [held._replace(score=scores.get(held.concept_id, held.score)) for held in prediction.annotations]
            return replace(amended, annotations=chosen)
        likely = [held for held in ranked if scores[held.concept_id] >= self.threshold]
        is_unsure = not likely and bool(prediction.annotations)
        return replace(amended, annotations=likely or ranked[:is_unsure], is_unsure=is_unsure)


class _Encoded:
    """Unit vectors of the decided wordings and of the questions. Their products are the encoders' mean cosine."""

    def __init__(
        self,
        precedents: Precedents,
        texts: Sequence[str],
        embed: Embed,
        weights: Weights = None,
        clean: Callable[[str], str] = str,
    ) -> None:
        self.weights, self.clean = weights, clean
        bound = [own for own in precedents.by_decision.values() if own.context and answer_of(own)]
        triples = [(own.decision.text, own.context, precedents.named(answer_of(own)[0]).name) for own in bound]
        vectors = self.by_text([*texts, *(text for triple in triples for text in triple)], embed)
        self.vectors = np.array([vectors[text] for text in texts])
        # A decision holds in any section if its wording is clearly nearer to the concept than its section is,
        # and the concept has no relative or negation that only the section can have given.
        for own, (wording, context, name) in zip(bound, triples, strict=True):
            is_nearer = (vectors[wording] - vectors[context]) @ vectors[name] >= CONTEXT_MARGIN
            own.needs_context = not is_nearer or qualifier_of_name(name) not in qualifier_of(wording)

    def meet(self, questions: Sequence[Question], embed: Embed) -> None:
        self.queries = self.by_text((question.text for question in questions), embed)

    def by_text(self, texts: Iterable[str], embed: Embed) -> dict[str, np.ndarray]:
        if not (distinct := sorted(set(texts))):
            return {}
        parts = embed(list(map(self.clean, distinct)))
        scaled = [_unit(part) * weight**0.5 for part, weight in zip(parts, self.weights or repeat(1), strict=False)]
        return dict(zip(distinct, _unit(np.hstack(scaled)), strict=True))


def answer_of(precedent: Precedent) -> Answer:
    return tuple(filter(None, precedent.concepts))


@lru_cache(maxsize=2**16)
def _marks(text: str) -> Hashable:
    """What a near variant must share: "HER2+" is no variant of "HER2-", nor "No fever" of "Fever"."""
    return qualifier_of(text), *re.findall(r"[<>≤≥≠+↑↓]|-(?= |$)", plain(text))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _cosines(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    return (vectors @ query).astype(np.float64).round(DECIMALS)


def _best_rows(scores: np.ndarray) -> list[int]:
    return np.argsort(-scores, kind="stable")[:NEIGHBOURS].tolist()


def _scores_of(prediction: FormPrediction) -> dict[str, float]:
    held = [*prediction.by_size[max(prediction.by_size)], *prediction.annotations]
    return {annotation.concept_id: annotation.score or 0 for annotation in held}


def _joined(annotations: Iterable[Annotation], without: Collection[str]) -> list[Annotation]:
    firsts: dict[str, Annotation] = {}
    for annotation in annotations:
        firsts.setdefault(annotation.concept_id, annotation)
    return [annotation for id_, annotation in firsts.items() if id_ not in without]


def _gram_vectorizer() -> Any:
    """Hashed, so that a gram which no decided wording has still counts in a question's length."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.pipeline import make_pipeline

    options = {"analyzer": "char_wb", "ngram_range": (3, 4), "alternate_sign": False, "norm": None, "binary": True}
    return make_pipeline(HashingVectorizer(preprocessor=folded, n_features=2**18, **options), TfidfTransformer())
