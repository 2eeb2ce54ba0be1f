"""AUROC and average precision, with 95% intervals by case.

The values equal scikit-learn's, which has no intervals. Those come from each case's influence on the value: DeLong's
method, as Obuchowski (1997) extends it to cases with several images. A bootstrap would be too slow for large
vocabularies.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from medanno.formats.images.folder import ImageSample

DECIMALS = 6  # Scores that differ only by a batch's rounding are ties.


class Estimate(NamedTuple):
    """A value, how far each case moves it, and on how many cases with the rarer label it rests."""

    value: float
    influence: np.ndarray
    cases: int
    further_variance: float = 0.0

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence) + self.further_variance

    def interval(self) -> tuple[float, float]:
        """Wilson's, for a share with this variance. It stays within 0 and 1, and has a width even at a perfect 1."""
        spread, is_measured = self.value * (1 - self.value), self.cases > 1 and self.variance > 1e-20
        pull = self._quantile() ** 2 / (spread / self.variance if is_measured else self.cases)
        centre, reach = self.value + pull / 2, math.sqrt(pull * spread + pull**2 / 4)
        return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))

    def difference_interval(self) -> tuple[float, float]:
        """For what `minus` gives."""
        reach = self._quantile() * math.sqrt(self.variance) if self.cases > 1 else 2
        return max(-1.0, self.value - reach), min(1.0, self.value + reach)

    def minus(self, other: Self) -> "Estimate":
        """The paired difference from another system's, on the same cases."""
        return Estimate(self.value - other.value, self.influence - other.influence, self.cases)

    def _quantile(self) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(max(self.cases - 1, 1), 0.975))


def mean_of(estimates: Iterable[Estimate]) -> Estimate | None:
    """The mean over concepts. One with a single case has no spread, so its distance from the mean counts."""
    values, single, cases, influence = [], [], 0, np.zeros(1)
    for own in estimates:
        values.append(own.value)
        single += [own.value] * (own.cases == 1)
        cases, influence = cases + own.cases, influence + own.influence
    if not values:
        return None
    mean, count = fmean(values), len(values)
    return Estimate(mean, influence / count, cases, sum((value - mean) ** 2 for value in single) / count**2)


def auroc(scores: np.ndarray, is_positive: np.ndarray, cases: np.ndarray) -> Estimate:
    """`cases` numbers each image's case. There must be a positive and a negative image."""
    sides = scores[is_positive], scores[~is_positive]
    placements = _share_below(sides[0], sides[1]), 1 - _share_below(sides[1], sides[0])
    value, influence, counts = float(placements[0].mean()), np.zeros(cases.max() + 1), []
    for own, placed in zip((cases[is_positive], cases[~is_positive]), placements, strict=True):
        counts.append(count := int(np.count_nonzero(np.bincount(own))))
        influence += np.bincount(own, placed - value, len(influence)) * (_unbiased(count) / len(own))
    return Estimate(value, influence, min(counts))


def average_precision(scores: np.ndarray, is_positive: np.ndarray, cases: np.ndarray) -> Estimate:
    """The mean, over the positive images, of the precision at that image's score."""
    own = np.sort(scores[is_positive])
    reached = own.searchsorted(scores, "right")  # For each image, at how many of those scores it is flagged.
    flagged = np.bincount(reached, minlength=len(own) + 1)[:0:-1].cumsum()[::-1]
    precision = (len(own) - own.searchsorted(own)) / flagged
    value, count = float(precision.mean()), len(set(cases[is_positive]))
    as_hit, as_flagged = (np.append(0, (part / flagged).cumsum())[reached] for part in (1, precision))
    moves = np.where(is_positive, precision[reached - 1] - value + as_hit, 0) - as_flagged
    return Estimate(value, np.bincount(cases, moves) * (_unbiased(count) / len(own)), count)


def mean_auroc(samples: Sequence[ImageSample], scores: np.ndarray, vocabulary: Sequence[str]) -> float | None:
    """`macro_auroc` without its interval, from (images, vocabulary). None if no concept has both kinds of image."""
    rows = [row for row, sample in enumerate(samples) if sample.concepts is not None]
    concepts, marks = mark_matrix([samples[row] for row in rows])
    values = [
        float(_share_below(own[mark > 0], own[mark == 0]).mean())
        for own, mark in zip(scores_by_concept(concepts, scores[rows], vocabulary), marks, strict=True)
        if is_ranked(mark)
    ]
    return fmean(values) if values else None


def is_ranked(marks: np.ndarray) -> bool:
    """Whether a concept has a positive and a negative image."""
    return bool((marks > 0).any() and (marks == 0).any())


def mark_matrix(samples: Sequence[ImageSample], others: Iterable[str] = ()) -> tuple[list[str], np.ndarray]:
    """The labels' concepts and the `others`; and (concepts, images) of 1, 0 and -1: present, absent and uncertain."""
    columns = (concept for marked in dict.fromkeys(sample.marked for sample in samples) for concept in marked)
    spellings = {c.upper(): c for c in (*columns, *(c for sample in samples for c in sample.concepts or ()), *others)}
    rows = {key: row for row, key in enumerate(sorted(spellings))}
    marks = np.zeros((len(rows), len(samples)), np.int8)
    for image, sample in enumerate(samples):
        for concept in (*sample.uncertain, *(sample.concepts or ())):
            marks[rows[concept.upper()], image] = -1 if concept in sample.uncertain else 1
    return [spellings[key] for key in rows], marks


def scores_by_concept(concepts: Sequence[str], scores: np.ndarray, vocabulary: Sequence[str]) -> np.ndarray:
    """(concepts, images) from (images, vocabulary). A concept outside the vocabulary scores 0 in every image."""
    columns = {concept.upper(): column for column, concept in enumerate(vocabulary)}
    rows = np.zeros((len(concepts), len(scores)), np.float32)
    for row, concept in zip(rows, concepts, strict=True):
        if concept.upper() in columns:
            row[:] = scores[:, columns[concept.upper()]]
    return rows.round(DECIMALS)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, the share of the others that it exceeds. A tie counts half."""
    ranked = np.sort(others)
    return (ranked.searchsorted(scores) + ranked.searchsorted(scores, "right")) / (2 * len(ranked))


def _unbiased(cases: int) -> float:
    return math.sqrt(cases / max(cases - 1, 1))
