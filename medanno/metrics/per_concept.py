"""Each concept's scores as a diagnostic test, and their means."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from medanno.formats.images.folder import ImageSample
from medanno.metrics import ranking
from medanno.predictions import ConceptPrediction

COLUMNS = (
    *("concept", "gold", "predicted", "precision", "recall", "f1", "auroc", "average_precision"),
    *("auroc_low", "auroc_high", "average_precision_low", "average_precision_high"),
    *("threshold", "sensitivity", "specificity", "ppv", "npv", "brier"),
)
MEANS = ("precision", "recall", "f1", "sensitivity", "specificity", "average_precision")
Row = dict[str, Any]


@dataclass(frozen=True)
class Ranking:
    """How a system ranks labelled images for each concept. The arrays are (concepts, images).

    `marks` has 1, 0 and -1 for present, absent and uncertain. `scores` is None if the system only chooses.
    """

    ids: list[str]
    groups: list[str]
    concepts: list[str]
    marks: np.ndarray
    scores: np.ndarray | None

    @cached_property
    def cases(self) -> np.ndarray:
        return np.unique(self.groups, return_inverse=True)[1]

    def known(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A concept's scores, and which of them are of positive images, less the uncertain ones."""
        assert self.scores is not None
        is_known = self.marks[row] >= 0
        return self.scores[row][is_known], self.marks[row][is_known] > 0

    def auroc(self, row: int) -> ranking.Estimate:
        return self._estimate(ranking.auroc, row)

    def average_precision(self, row: int) -> ranking.Estimate:
        return self._estimate(ranking.average_precision, row)

    def ranked_rows(self) -> list[int]:
        """The concepts that have an AUROC, the commonest first."""
        rows = [row for row, marks in enumerate(self.marks) if self.scores is not None and ranking.is_ranked(marks)]
        return sorted(rows, key=lambda row: -np.count_nonzero(self.marks[row] > 0))

    def _estimate(self, score: Any, row: int) -> ranking.Estimate:
        own, influence = score(*self.known(row), self.cases[self.marks[row] >= 0]), np.zeros(self.cases.max() + 1)
        influence[: len(own.influence)] = own.influence  # The last cases may be uncertain.
        return own._replace(influence=influence)


@dataclass(frozen=True)
class ScoreMatrix(Ranking):
    """A ranking, and which concepts the system gave each image."""

    chosen: np.ndarray

    @cached_property
    def figures(self) -> tuple[list[Row], ranking.Estimate | None]:
        """Each concept's row, and the mean AUROC."""
        rows: list[Row] = []

        def aurocs() -> Iterator[ranking.Estimate]:  # One at a time, since each has a number for every case.
            for place, concept in enumerate(self.concepts):
                marks, row = self.marks[place], dict.fromkeys(COLUMNS)
                row |= {"concept": concept, **_at_threshold(marks, self.chosen[place])}
                rows.append(row)
                if self.scores is None or (marks < 0).all():
                    continue
                scores, is_positive = self.known(place)
                row["brier"] = float(np.square(scores - is_positive, dtype=float).mean())
                if row["gold"]:
                    row |= with_interval("average_precision", self.average_precision(place))
                if ranking.is_ranked(marks):
                    row |= with_interval("auroc", auroc := self.auroc(place))
                    yield auroc

        return rows, ranking.mean_of(aurocs())


def score_matrix(samples: Sequence[ImageSample], predictions: Sequence[ConceptPrediction]) -> ScoreMatrix:
    """For the concepts that the labels name, or that are predicted."""
    concepts, marks = ranking.mark_matrix(samples, (concept for own in predictions for concept in own.concepts))
    rows, chosen, scores = {concept.upper(): row for row, concept in enumerate(concepts)}, np.zeros_like(marks), None
    for image, prediction in enumerate(predictions):
        chosen[[rows[concept.upper()] for concept in prediction.concepts], image] = 1
    every = [prediction.all_scores for prediction in predictions if prediction.all_scores is not None]
    if every and len(every) == len(predictions):
        scores = ranking.scores_by_concept(concepts, np.stack(every), predictions[0].vocabulary)
    return ScoreMatrix([s.id for s in samples], [s.group for s in samples], concepts, marks, scores, chosen > 0)


def per_concept_scores(matrix: ScoreMatrix, thresholds: Mapping[str, float]) -> list[Row]:
    """A row for each concept, the commonest first. A score that is undefined is None.

    `thresholds` go by the concept in capitals.
    """
    rows = [row | {"threshold": thresholds.get(row["concept"].upper())} for row in matrix.figures[0]]
    return sorted(rows, key=lambda row: -row["gold"])


def macro_scores(matrix: ScoreMatrix) -> dict[str, float]:
    """The means over the concepts that the gold has."""
    rows, auroc = matrix.figures
    values = {name: [row[name] for row in rows if row["gold"] and row[name] is not None] for name in MEANS}
    means = {name: fmean(own) for name, own in values.items() if own} | (with_interval("auroc", auroc) if auroc else {})
    return {f"macro_{name}": value for name, value in means.items()}


def with_interval(name: str, estimate: ranking.Estimate) -> dict[str, float]:
    low, high = estimate.interval()
    return {name: estimate.value, f"{name}_low": min(low, estimate.value), f"{name}_high": max(high, estimate.value)}


def _at_threshold(marks: np.ndarray, chosen: np.ndarray) -> Row:
    def share(part: int, rest: int) -> float | None:
        return part / (part + rest) if part + rest else None

    (tn, fp), (fn, tp) = (
        [int(np.count_nonzero(own & (marks == mark))) for own in (~chosen, chosen)] for mark in (0, 1)
    )
    row = {"gold": tp + fn, "predicted": tp + fp, "specificity": share(tn, fp), "npv": share(tn, fn)}
    if not tp + fn:
        return row
    recall, ppv = share(tp, fn), share(tp, fp)
    return row | {
        "precision": ppv or 0.0,
        "recall": recall,
        "f1": share(2 * tp, fp + fn),
        "sensitivity": recall,
        "ppv": ppv,
    }
