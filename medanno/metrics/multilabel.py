"""The per-image F1 on tensors: for many thresholds or set sizes at once."""

from typing import NamedTuple

import torch
from torch import Tensor

THRESHOLDS = torch.arange(1, 100, dtype=torch.float64) / 100
MIN_IMAGES = 5


class Gold(NamedTuple):
    """Some images' labels. `present` and `uncertain` are (images, concepts), and `no_finding` lists columns."""

    present: Tensor
    sizes: Tensor
    uncertain: Tensor | None
    no_finding: list[int]

    def certain(self, scores: Tensor) -> Tensor:
        return scores if self.uncertain is None else scores.masked_fill(self.uncertain, 0)

    def f1_by_threshold(self, scores: Tensor) -> Tensor:
        """Like the function, but uncertain cells do not count, and No Finding gives way to any finding."""
        curves = f1_by_threshold(self.certain(scores), self.present, self.sizes)
        if not self.no_finding:
            return curves
        findings = scores.double().index_fill(1, torch.tensor(self.no_finding, device=scores.device), 0)
        has_finding = findings.amax(1, keepdim=True) > THRESHOLDS.to(scores.device)
        return f1_by_threshold(self.certain(findings), self.present, self.sizes).where(has_finding, curves)


def f1_from_counts(hits: Tensor, predicted: Tensor, gold: Tensor) -> Tensor:
    """Each image's F1. It is 1 for a normal image that is left empty."""
    sizes = (predicted + gold).double()
    return (2 * hits / sizes).where(sizes > 0, 1)


def f1_by_threshold(scores: Tensor, gold: Tensor, gold_sizes: Tensor) -> Tensor:
    """(images, thresholds): each image's F1 if the concepts that exceed each of `THRESHOLDS` are predicted."""
    scores = scores.double()
    images, concepts = (scores > THRESHOLDS[0]).nonzero(as_tuple=True)  # Of thousands of concepts, few exceed any.
    cells = images * len(THRESHOLDS) + torch.bucketize(scores[images, concepts], THRESHOLDS.to(scores.device)) - 1

    def count_above(cells: Tensor) -> Tensor:
        by_highest = cells.bincount(minlength=len(scores) * len(THRESHOLDS)).view(len(scores), len(THRESHOLDS))
        return by_highest.flip(1).cumsum(1).flip(1)

    return f1_from_counts(count_above(cells[gold[images, concepts].bool()]), count_above(cells), gold_sizes[:, None])


def best_threshold(curve: Tensor) -> float:
    """The threshold with the highest mean F1. Of equals, the middle one is the safest."""
    best = (curve >= curve.max() - 1e-12).nonzero()[:, 0]
    return THRESHOLDS[int(best[(len(best) - 1) // 2])].item()


def thresholds_by_concept(scores: Tensor, gold: Tensor, gold_sizes: Tensor, shared: float) -> Tensor:
    """(concepts,): one pass of coordinate ascent on the mean F1, the commonest concept first.

    A concept with fewer than `MIN_IMAGES` keeps the shared threshold, and of equal thresholds the nearest to it wins.
    """
    scores, gold = scores.double(), gold.bool()
    thresholds, options = scores.new_full(scores.shape[1:], shared), THRESHOLDS[(THRESHOLDS - shared).abs().argsort()]
    hits, sizes, counts = ((scores > shared) & gold).sum(1), (scores > shared).sum(1), gold.sum(0)
    for column in counts.argsort(descending=True, stable=True)[: int((counts >= MIN_IMAGES).sum())].tolist():
        change = (scores[:, column, None] > options).long() - (scores[:, column, None] > shared).long()
        new_hits, new_sizes = hits[:, None] + change * gold[:, column, None], sizes[:, None] + change
        best = f1_from_counts(new_hits, new_sizes, gold_sizes[:, None]).sum(0).round(decimals=9).argmax()
        thresholds[column], hits, sizes = options[best], new_hits[:, best], new_sizes[:, best]
    return thresholds
