"""k-NN concept retrieval (section 3.1.2)."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from medanno.errors import require
from medanno.metrics.multilabel import THRESHOLDS, best_threshold
from medanno.models.concepts.sensitivity import ThresholdSystem
from medanno.models.images import ImageBank, ImageBatch, Images
from medanno.predictions import ConceptPrediction
from medanno.retrieval.topk import Matches


@dataclass(eq=False, repr=False)
class NeighbourConcepts(ImageBank, ThresholdSystem):
    """The nearest training images vote for their concepts, each with the weight exp(cosine / temperature)."""

    k: int | None = None
    """How many neighbours vote. By default it is tuned on the validation split, from 1 to max_k; with a sensitivity,
    it is max_k."""
    threshold: float | None = None
    """The share of the votes that a concept must exceed. By default it is tuned together with k."""
    temperature: float = 0.05
    """A neighbour whose cosine is lower by this much has 1/e of the weight."""
    max_k: int = 200
    """The largest k that tuning tries."""

    adjustable = ("k", "threshold")
    threshold_name = "share of the votes"
    remembered = (
        *ThresholdSystem.remembered,
        "bank_ids",
        "bank_columns",
        "bank_uncertain",
        "tuned_k",
        "tuned_threshold",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.max_k > 0 and (self.k is None or self.k > 0), "--model.k and --model.max_k must be at least 1.")
        require(0 <= (self.threshold or 0) < 1, "--model.threshold must be at least 0, and below 1.")
        require(self.temperature > 0, "--model.temperature must be positive.")
        self.bank_columns: list[list[int]] = []
        self.bank_uncertain: dict[int, list[int]] = {}  # By row.
        self.tuned_k, self.tuned_threshold = 1, 0.5

    @property
    def tunes(self) -> bool:
        return self.k is None or (self.threshold is None and self.k > 1) or self.sensitivity is not None

    def tuned_hparams(self) -> dict[str, Any]:
        return {"k": self.tuned_k, "threshold": self.tuned_threshold} if self.tunes and not self.sensitivity else {}

    def build(self, train: Images, valid: Images) -> None:
        self.fill_bank(train)
        self.bank_columns = [self.columns(sample) for sample in train.samples]
        self.bank_uncertain = {row: self.columns_of(s.uncertain) for row, s in enumerate(train.samples) if s.uncertain}
        if self.sensitivity:
            self.tuned_k = self.k or self.max_k  # With few neighbours, many positive images would get no vote.
            self.tune_on(valid)
        elif self.tunes:
            self._tune_for_f1(valid)

    def _tune_for_f1(self, valid: Images) -> None:
        curves = torch.stack([self._f1_sums(batch) for batch in valid.batches()]).sum(0)
        if self.threshold is None:
            best_of_each_k = curves.max(1).values
        else:
            best_of_each_k = curves[:, (THRESHOLDS - self.threshold).abs().argmin()]
        self.tuned_k = len(curves) if self.k else int(best_of_each_k.argmax()) + 1
        self.tuned_threshold = self.threshold or best_threshold(curves[self.tuned_k - 1])

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        matches = self.search(self.vectors(batch), self.k or self.tuned_k)
        (shares,) = deque(self._shares_for_each_k(matches), maxlen=1)
        return list(map(self.prediction, batch.ids, self.above_thresholds(shares), self.neighbours(matches)))

    def _shares_for_each_k(self, matches: Matches) -> Iterator[Tensor]:
        """Each concept's share of the votes, (images, concepts), of 1, 2, … neighbours. An uncertain one abstains."""
        cosines = matches.similarities.double().cpu()
        weights = ((cosines - cosines[:, :1]) / self.temperature).exp()
        votes = torch.zeros(len(weights), len(self.vocabulary), dtype=torch.float64)
        abstained = torch.zeros_like(votes)
        for rank, rows in enumerate(matches.rows.T.tolist()):
            _add_votes(votes, [self.bank_columns[row] for row in rows], weights[:, rank])
            voters = weights[:, : rank + 1].sum(1, keepdim=True)
            if self.bank_uncertain:
                _add_votes(abstained, [self.bank_uncertain.get(row, []) for row in rows], weights[:, rank])
                voters = (voters - abstained).maximum(votes).clamp(min=1e-30)
            yield votes / voters

    def _f1_sums(self, batch: ImageBatch) -> Tensor:
        """(k, thresholds), summed over the batch."""
        matches, gold = self.search(self.vectors(batch), self.k or self.max_k), self.gold(batch.samples, "cpu")
        return torch.stack([gold.f1_by_threshold(shares).sum(0) for shares in self._shares_for_each_k(matches)])


def _add_votes(votes: Tensor, ballots: Sequence[Sequence[int]], weights: Tensor) -> None:
    """Adds each image's weight to the columns on its ballot."""
    cells = [(image, column) for image, columns in enumerate(ballots) for column in columns]
    images, columns = torch.tensor(cells, dtype=torch.long).reshape(-1, 2).T
    votes[images, columns] += weights[images]
