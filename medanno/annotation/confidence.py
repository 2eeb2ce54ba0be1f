"""The probability that a candidate is right, and that no concept fits at all, by logistic regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from medanno.annotation.cleanup import wording_key
from medanno.annotation.context import ABSTENTION, TEMPERATURE
from medanno.annotation.reading import Query
from medanno.annotation.shortlist import Shortlist, Weights, mean_cosines
from medanno.annotation.vocabulary import stems
from medanno.annotation.wordings import Wordings
from medanno.errors import require

# The concepts that have the best wording, and the others, each have weights of their own.
BEST_FEATURES = ("bias", "cosine", "odds", "bonus", "is_twin", "twins")
OTHER_FEATURES = ("bias", "cosine", "odds", "gap", "likeness", "near_copy", "best_cosine", "best_odds")
NEEDED_FEATURES = (*(f"best_{name}" for name in BEST_FEATURES), *(f"other_{name}" for name in OTHER_FEATURES))
CUES = ("spelling", "lowest", "rivalry", "asked", "named", "lead")
FEATURES = (*NEEDED_FEATURES, *(f"{side}_{name}" for side in ("best", "other") for name in CUES))
WORD_FEATURES = ("most_asked", "words", "unused", "untranslated")
NONE_FEATURES = tuple(f"none_{name}" for name in ("bias", "cosine", "odds", "bonus", *CUES, *WORD_FEATURES))
NEAR_COPY = 0.8
MAX_TWINS, CROWD = 12, 10
NO_MATCH = 2 / 3  # The probability that no concept fits, from which a question has no match and is not just unsure.
PLAIN_CONFIDENCE = 0.2
FITTED_CANDIDATES = 40  # Of each question.


@dataclass(frozen=True)
class Candidates:
    """A question's shortlist, with each concept's score in context and its features, (concepts, FEATURES).

    `is_plain` marks the concepts that lack the question's negation or family history.
    """

    shortlist: Shortlist
    scores: np.ndarray
    has_best_wording: np.ndarray
    features: np.ndarray
    none_features: np.ndarray
    is_plain: np.ndarray

    def ranked(self, weights: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
        """Positions in the shortlist, best first, and their confidences. None is above the best score's."""
        confidences = expit(self.features @ [weights.get(name, 0) for name in FEATURES])
        confidences[self.is_plain] = confidences[self.is_plain].clip(max=PLAIN_CONFIDENCE)
        confidences = np.minimum(confidences, confidences[self.scores.argmax()])
        confidences[~self.has_best_wording] = confidences[~self.has_best_wording].clip(
            max=confidences[self.has_best_wording].min()
        )
        keys = [self.shortlist.concepts, -self.scores, -confidences.round(9), ~self.has_best_wording]
        order = np.lexsort(keys)
        return order, confidences[order]

    def result_size(self, confidences: np.ndarray, threshold: float) -> int:
        """None, or all that have the best wording and any others above the threshold. `confidences` are ranked."""
        above = int((confidences >= threshold).sum()) * (not self.is_plain[self.scores.argmax()])
        return above and max(above, int(self.has_best_wording.sum()))

    def may_have_concept(self, weights: Mapping[str, float]) -> bool:
        """Of a question whose result size is 0. Weights without NONE_FEATURES say that it has none."""
        if NONE_FEATURES[0] not in weights:
            return False
        return bool(expit(self.none_features @ [weights.get(name, 0) for name in NONE_FEATURES]) < NO_MATCH)


Example = tuple[Candidates, np.ndarray, bool]
"""A question's candidates, which of them are gold, and whether the whole terminology lacks its gold."""


def describe(
    shortlist: Shortlist,
    bonuses: np.ndarray,
    indexes: Sequence[np.ndarray],
    wordings: Wordings,
    weights: Weights = None,
    rivalry: np.ndarray | None = None,
) -> Candidates:
    scores = (shortlist.cosines + bonuses).round(9)
    best = scores.argmax()
    keys = {row: wording_key(wordings.texts[row]) for row in shortlist.searched.tolist()}
    same = np.array([row for row, key in keys.items() if key == keys[shortlist.wordings[best]]])
    has_best_wording = np.isin(shortlist.concepts, wordings.concepts_of(same)[1])
    if has_best_wording.sum() > MAX_TWINS and bonuses[best] > TEMPERATURE:
        has_best_wording &= bonuses > bonuses[best] / 2  # "Total score" is that of this form's instrument.
    # Concepts that share a wording are one answer, and do not compete.
    answers = np.unique([keys[row] for row in shortlist.wordings], return_inverse=True)[1]
    answers[has_best_wording] = answers.max() + 1
    tops = np.full(answers.max() + 1, -np.inf)
    np.maximum.at(tops, answers, scores)
    # "No match" competes too, or a poor match in a small terminology would have no rival.
    odds = logit(softmax(np.append(tops, ABSTENTION) / TEMPERATURE).clip(1e-4, 1 - 1e-3))[answers]
    likeness = mean_cosines(
        [index[shortlist.wordings[best]] for index in indexes], indexes, shortlist.wordings, weights
    )
    ones = np.ones(len(scores))
    of_best = [ones, shortlist.cosines[best] * ones, odds, bonuses[best] * ones, np.arange(len(scores)) != best]
    of_best += [np.log(has_best_wording.sum()) * ones]
    of_other = [ones, shortlist.cosines, odds, scores - scores[best], likeness, np.maximum(likeness - NEAR_COPY, 0)]
    of_other += [shortlist.cosines[best] * ones, odds[best] * ones]
    known = shortlist.spellings, shortlist.lowest, rivalry, shortlist.asked, shortlist.named
    cues = np.array([0 * ones if held is None else held for held in known])
    # Over the tenth answer: a concept that is there stands out from the crowd, whatever the terminology's size.
    ranked = np.sort(tops[np.isfinite(tops)])
    cues = np.vstack([cues, scores - ranked[max(len(ranked) - CROWD, 0)]])
    sides: list[Any] = [(of_best, has_best_wording), (of_other, ~has_best_wording)]
    sides += [(cues[:, best, None] * ones, has_best_wording), (cues, ~has_best_wording)]
    features = np.vstack([np.array(values) * is_side for values, is_side in sides]).T
    of_none = [1, shortlist.cosines[best], odds[best], bonuses[best], *cues[:, best], cues[CUES.index("asked")].max()]
    of_none += _word_features(None if shortlist.queries is None else shortlist.queries[best], wordings)
    is_plain = np.zeros(len(scores), bool) if shortlist.is_plain is None else shortlist.is_plain
    return Candidates(shortlist, scores, has_best_wording, features, np.array(of_none), is_plain)


def _word_features(query: Query | None, wordings: Wordings) -> list[float]:
    """The reading's length, and its shares of words that no name has: translated ones, and those left as they were.

    The first share speaks for a missing concept. The second may only mean that the reading has failed.
    """
    if not (query and query.words and (own := stems(query.english))):
        return [0, 0, 0]
    unused = wordings.vocabulary.unused(own)
    kept = len(unused & stems(query.text))
    return [np.log1p(len(own)), (len(unused) - kept) / len(own), kept / len(own)]


def fit_confidence(*data_sets: Sequence[Example], threshold: float) -> dict[str, float]:
    """The data sets count equally.

    Whether no concept fits is fitted on the questions that it is asked of: those with no candidate at the threshold.
    """
    rows = [(*example, 1000 / len(examples)) for examples in data_sets for example in examples]
    candidates, is_right, lacks_concept, counts = zip(*rows, strict=True)
    best = [np.argsort(-own.scores, kind="stable")[:FITTED_CANDIDATES] for own in candidates]
    features = np.vstack([own.features[at] for own, at in zip(candidates, best, strict=True)])
    labels = np.hstack([own[at] for own, at in zip(is_right, best, strict=True)])
    weights = fit_weights(features, labels, np.repeat(counts, list(map(len, best))))
    is_open = np.array([own.ranked(weights)[1][0] < threshold for own in candidates])
    has_none = np.array(lacks_concept)[is_open]
    if not 0 < has_none.sum() < len(has_none):
        return weights | dict.fromkeys(NONE_FEATURES, 0.0)
    features = np.array([own.none_features for own in candidates])[is_open]
    return weights | fit_weights(features, has_none, np.array(counts)[is_open], NONE_FEATURES)


def fit_weights(
    features: np.ndarray, is_right: np.ndarray, counts: np.ndarray | None = None, names: Sequence[str] = FEATURES
) -> dict[str, float]:
    """`counts` weigh the rows."""
    from sklearn.linear_model import LogisticRegression

    require(0 < is_right.sum() < len(is_right), "Calibration needs right and wrong candidates. Check the dev gold.")
    scale = np.sqrt((features**2).sum(0) / np.maximum((features != 0).sum(0), 1)) + 1e-9
    model = LogisticRegression(C=30, fit_intercept=False, solver="newton-cholesky")
    weights = model.fit(features / scale, is_right, counts).coef_[0] / scale
    return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}
