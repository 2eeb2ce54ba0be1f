"""The scores as torchmetrics `Metric`s. Given `ids`, each sample counts once, however a distributed sampler padded."""

import hashlib
from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from medanno.metrics.caption_text import Gold
from medanno.metrics.captions import image_score
from medanno.metrics.forms import fractions, pair_counts
from medanno.metrics.multilabel import f1_from_counts

Concepts = Sequence[Collection[str]]
Ids = Sequence[str | int] | Tensor | None
NO_ID = -1


class _RatioOfSums(Metric):
    """A metric that divides two sums, in which each id counts once.

    Its state has a row for each sample: a hash of its id, its numerator and its denominator.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], dist_reduce_fx="cat")
        self.set_dtype(torch.float64)  # A rank without samples sends an empty state of this type.

    def compute(self) -> Tensor:
        parts = [self.rows] if isinstance(self.rows, Tensor) else self.rows
        rows = torch.cat([torch.empty(0, dtype=torch.float64), *(part.cpu() for part in parts)]).view(-1, 3).numpy()
        is_counted = rows[:, 0] == NO_ID
        is_counted[np.unique(rows[:, 0], return_index=True)[1]] = True
        _, numerator, denominator = rows[is_counted].sum(0)
        return torch.tensor(numerator / denominator if denominator else 0.0, dtype=torch.float32, device=self.device)

    def _add(self, ids: Ids, numerators: Tensor, denominators: Tensor) -> None:
        names = ids.tolist() if isinstance(ids, Tensor) else ids
        hashes = torch.tensor([NO_ID] * len(numerators) if names is None else [*map(_hash, names)], dtype=torch.float64)
        columns = [column.to(self.device, torch.float64, True) for column in (hashes, numerators, denominators)]
        self.rows.append(torch.stack(columns, dim=1).flatten())


class ImageF1(_RatioOfSums):
    """ImageCLEF's concept score: the mean F1 of the images with gold. torchmetrics' multilabel F1 is another number."""

    def update(
        self,
        predicted: Tensor | Concepts,
        gold: Tensor | Concepts,
        gold_sizes: Tensor | None = None,
        ids: Ids = None,
        counts_normal: bool = False,
    ) -> None:
        """Takes multi-hot (images, concepts), in which gold of -1 is left out, or each image's concepts.

        `gold_sizes` counts unlisted gold too. With `counts_normal`, an image without gold scores 1 if it is left empty.
        """
        if isinstance(predicted, Tensor) and isinstance(gold, Tensor):
            given, right = predicted.bool() & (gold >= 0), gold > 0
            hits, sizes, own_sizes = (given & right).sum(1), given.sum(1), right.sum(1)
            counts = (gold >= 0).any(1) & counts_normal
        else:
            upper = [[{concept.upper() for concept in concepts} for concepts in side] for side in (gold, predicted)]
            hits, sizes, own_sizes = torch.from_numpy(pair_counts(*upper)).T
            counts = torch.tensor(counts_normal)
        gold_sizes = own_sizes if gold_sizes is None else gold_sizes
        counts = counts | (gold_sizes > 0)
        self._add(ids, f1_from_counts(hits, sizes, gold_sizes) * counts, counts)


class _CaptionScore(_RatioOfSums):
    score: ClassVar[str]

    def update(self, predicted: Sequence[str], gold: Sequence[Gold], ids: Ids = None) -> None:
        """An image's gold is one caption, or a list of them."""
        scores = [image_score(self.score, *pair) for pair in zip(gold, predicted, strict=True)]
        self._add(ids, torch.tensor(scores, dtype=torch.float64), torch.ones(len(scores)))


class Rouge1(_CaptionScore):
    """The mean ROUGE-1 F, after ImageCLEF's clean-up of 2023."""

    score = "rouge1"


class Bleu(_CaptionScore):
    """The mean smoothed sentence BLEU-4."""

    score = "bleu"


class Bleu2021(_CaptionScore):
    """The mean sentence BLEU-4, as ImageCLEF computed it in 2021."""

    score = "bleu_2021"


class _PairScore(_RatioOfSums):
    score: ClassVar[str]

    def update(self, predicted: Concepts, gold: Concepts, ids: Ids = None) -> None:
        """Takes each question's concepts."""
        numerators, denominators = torch.from_numpy(fractions(pair_counts(gold, predicted), self.score)).T
        self._add(ids, numerators, denominators)


class PairPrecision(_PairScore):
    """The share of the predicted question–concept pairs that are gold."""

    score = "precision"


class PairRecall(_PairScore):
    """The share of the gold question–concept pairs that are predicted."""

    score = "recall"


class PairF1(_PairScore):
    """The F measure over all question–concept pairs."""

    score = "f1"


def _hash(id_: str | int) -> int:
    """53 bits, which float64 holds exactly. torchmetrics gathers tensors only."""
    return int.from_bytes(hashlib.sha256(str(id_).encode()).digest()[:7]) >> 3
