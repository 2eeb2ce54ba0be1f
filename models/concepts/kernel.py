"""Kernel ridge on frozen features, calibrated, with each image's set chosen by expected F1. Not in the paper."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from medanno.formats.images.folder import ImageSample
from medanno.metrics.multilabel import f1_from_counts
from medanno.models.concepts.calibration import (
    CANDIDATES,
    Calibrator,
    best_expected_sets,
    fit_normal,
    normal_probability,
)
from medanno.models.concepts.exclusions import compatible, exclusive_pairs
from medanno.models.concepts.sensitivity import ThresholdSystem
from medanno.models.images import ImageBatch, Images
from medanno.models.kernel_ridge import KernelSystem
from medanno.predictions import ConceptPrediction

GUESSES = 2  # Fits that only guess the uncertain cells.


@dataclass(eq=False, repr=False)
class KernelTagger(KernelSystem, ThresholdSystem):
    """A tagger by kernel ridge regression on frozen features.

    It calibrates on leave-one-case-out predictions, so only a sensitivity needs a validation split. Scores are
    probabilities.
    """

    exclusions: bool = field(default=True, kw_only=True)
    """Never give two common concepts that no training image has together, such as CT and MR. A sensitivity goes
    before this."""
    abstain: bool | None = field(default=True, kw_only=True)
    """Give no concepts for an image that is unlike those that it has learnt from."""

    fits_in_build = True
    earlier_settings: ClassVar[dict[str, Any]] = {"exclusions": False, "abstain": None}
    adjustable = ("exclusions",)
    threshold_name = "probability"
    remembered = (*ThresholdSystem.remembered, "unlisted", "left_out_f1", "exclusive", "normal_weights")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.unlisted = self.left_out_f1 = 0.0
        self.exclusive: list[list[int]] = []
        self.normal_weights: list[float] = []

    @property
    def tunes(self) -> bool:
        return self.sensitivity is not None

    def tuned_hparams(self) -> dict[str, Any]:
        return {"leave-one-case-out F1": round(self.left_out_f1, 4)} if self.sensitivity is None else {}

    def create_layers(self) -> None:
        super().create_layers()
        self.calibrator = Calibrator()
        self.cases_with: Tensor
        self.register_buffer("cases_with", torch.zeros(len(self.vocabulary), dtype=torch.float64))

    def build(self, train: Images, valid: Images) -> None:
        columns_of_case = defaultdict(set)
        for sample in train.samples:
            columns_of_case[sample.group].update(self.columns(sample))
        for column, count in Counter(column for columns in columns_of_case.values() for column in columns).items():
            self.cases_with[column] = count
        self.exclusive = exclusive_pairs(list(map(self.columns, train.samples)), [s.group for s in train.samples])
        parts = []
        for rows, all_scores in self._fit_certain(train):
            samples = [train.samples[row] for row in rows]
            scores, columns = _candidates(all_scores)
            # The image's own case is left out of the counts too, or a count of 1 would give the answer away.
            own = [
                [c in columns_of_case[s.group] for c in row] for s, row in zip(samples, columns.tolist(), strict=True)
            ]
            cases = self.cases_with[columns] - scores.new_tensor(own)
            parts.append((scores, columns, cases, self.marks(samples).gather(1, columns), self.gold_sizes(samples)))
        scores, columns, cases, truth, gold_sizes = map(torch.cat, zip(*parts, strict=True))
        self.calibrator.fit(scores, cases, truth)
        self.unlisted = (gold_sizes - truth.relu().sum(1)).mean().item()
        probabilities, is_settled = self.calibrator(scores, cases), (gold_sizes > 0) | (truth >= 0).all(1)
        self.normal_weights = fit_normal(probabilities[is_settled], gold_sizes[is_settled] == 0)
        chosen = self._best_sets(probabilities, columns) & (truth >= 0)
        self.left_out_f1 = f1_from_counts((chosen * truth).sum(1), chosen.sum(1), gold_sizes).mean().item()
        self.tune_on(valid)

    def probabilities(self, batch: ImageBatch) -> Tensor:
        return self._calibrated(self.regress(batch))

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        scores = self.regress(batch)
        probabilities, columns = self._calibrated(scores.round(decimals=9)), _candidates(scores)[1]
        if self.thresholds:
            return list(map(self.prediction, batch.ids, self.above_thresholds(probabilities)))
        chosen = torch.zeros_like(scores, dtype=torch.bool)
        chosen.scatter_(1, columns, self._best_sets(probabilities.gather(1, columns), columns))
        return list(map(self.prediction, batch.ids, self.chosen_scores(probabilities, chosen)))

    def _fit_certain(self, train: Images) -> Iterator[tuple[list[int], Tensor]]:
        """All concepts share one kernel, so no single cell can be left out of the regression.

        An uncertain cell gets the score that the other cases give it, which leaves it next to no residual.
        """
        guesses: dict[tuple[str, int], float] = {}

        def targets(samples: Sequence[ImageSample]) -> Tensor:
            cells = self.multi_hot(samples)
            for row, sample in enumerate(samples):
                for column in self.columns_of(sample.uncertain):
                    cells[row, column] = guesses.get((sample.id, column), 0.5)
            return cells

        for _ in range(GUESSES * any(sample.uncertain for sample in train.samples)):
            for rows, scores in self.fit_regression(train, targets):
                for sample, own in zip((train.samples[row] for row in rows), scores.clamp(0, 1).cpu(), strict=True):
                    guesses |= {(sample.id, column): float(own[column]) for column in self.columns_of(sample.uncertain)}
        return self.fit_regression(train, targets)

    def _calibrated(self, scores: Tensor) -> Tensor:
        return self.calibrator(scores, self.cases_with.expand_as(scores))

    def _best_sets(self, probabilities: Tensor, columns: Tensor) -> Tensor:
        allowed = compatible(probabilities, columns, self.exclusive if self.exclusions else [], len(self.vocabulary))
        normal = normal_probability(probabilities, self.normal_weights)
        return best_expected_sets(probabilities, self.unlisted, allowed, normal)


def _candidates(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's best scores and their columns. Concepts that always occur together tie, and keep their order."""
    ranked, columns = scores.round(decimals=9).sort(dim=1, descending=True, stable=True)
    return ranked[:, :CANDIDATES].clone(), columns[:, :CANDIDATES].clone()  # A view would keep the whole alive.
