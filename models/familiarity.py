"""Whether an image is like those that a system has learnt from, and no answer for one that is not."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from medanno.models.base import System
from medanno.models.images import ImageBatch, Images, Standardise
from medanno.predictions import ImagePrediction
from medanno.progress import warn_once

MAX_IMAGES, MIN_CASES = 1024, 10
COVERAGE = 0.995  # The share of unseen images that lie within the limit, before its margin.
MARGIN = 1.05  # A wider one lets photographs pass where the training images are varied.


@dataclass(eq=False, repr=False)
class ImageSystem(System):
    """The base class of both image tasks. If it or a member has an encoder, its predictions have `is_familiar`."""

    abstain: bool | None = field(default=None, kw_only=True)
    """Give no answer for an image that is unlike those that it has learnt from. By default, only if a member does."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.adjustable = tuple(dict.fromkeys([*cls.adjustable, "abstain"]))
        cls.remembered = tuple(dict.fromkeys([*cls.remembered, "familiar"]))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.familiar: dict[str, Any] = {}  # From `fit_familiar`. It stays on the CPU.

    @property
    def abstains(self) -> bool:
        if self.source and self.source.answers_all:
            return False
        return any(member.abstains for member in self.members) if self.abstain is None else self.abstain

    def learn_inputs(self, train: Images, valid: Images) -> None:
        self.familiar = {}
        if not (self.predicts and self.encoders and self.encoders[0].frozen):
            return
        # An encoder that has trained on images gives them other vectors than it gives to unseen ones.
        splits = [valid] if self.trained_share and _cases(valid) >= MIN_CASES else [train, valid]
        if _cases(splits[0]) >= MIN_CASES:
            (vectors, groups), *unseen = (self._drawn_from(split) for split in splits if split.samples)
            self.familiar = fit_familiar(vectors, groups, *(own for own, _ in unseen))

    def is_familiar(self, batch: ImageBatch) -> list[bool | None]:
        """None if it cannot tell. In an ensemble, an image is strange if half of the members that can tell say so."""
        if self.familiar:
            vectors = _joined([encoder.vectors(batch) for encoder in self.encoders])
            return (distances(self.familiar, vectors) <= self.familiar["limit"]).tolist()
        votes = [own for member in self.members if None not in (own := member.is_familiar(batch))]
        return [2 * sum(own) > len(own) for own in zip(*votes, strict=True)] or [None] * len(batch.samples)

    @torch.no_grad()
    def answers(self, batch: ImageBatch) -> list[Any]:
        predictions, verdicts = self.predictions(batch), self.is_familiar(batch)
        if self.abstains and None in verdicts:
            warn_once(
                "This system answers for every image, however strange. To tell, it needs an encoder and "
                f"{MIN_CASES} training cases, and its checkpoint must be from the end of its training."
            )
        return [
            own.withheld() if verdict is False and self.abstains else replace(own, is_familiar=verdict)
            for own, verdict in zip(predictions, verdicts, strict=True)
        ]

    def _drawn_from(self, split: Images) -> tuple[Tensor, list[str]]:
        """The vectors and the cases of at most `MAX_IMAGES`, read in blocks because feature maps are large."""
        rows = sorted(random.Random(0).sample(range(len(split.samples)), min(len(split.samples), MAX_IMAGES)))
        blocks = (rows[start : start + split.batch_size] for start in range(0, len(rows), split.batch_size))
        vectors = [_joined([split.vectors(encoder, block) for encoder in self.encoders]) for block in blocks]
        return torch.cat(vectors), [split.samples[row].group for row in rows]


def fit_familiar(vectors: Tensor, groups: Sequence[str], *unseen: Tensor) -> dict[str, Any]:
    """What `distances` needs, and their limit.

    The limit holds nearly all of the `unseen` vectors, and of these when each one's case is left out. Its margin is
    wider for fewer images, whose farthest says less about the next.
    """
    standardise = Standardise(vectors.shape[1])
    standardise.fit(normalize(vectors))
    points = standardise(normalize(vectors)).double()
    gram = points @ points.T
    ridge = gram.diagonal().mean().clamp(min=1e-6)
    root = torch.linalg.cholesky(gram + ridge * torch.eye(len(gram)))
    basis = torch.linalg.solve_triangular(root, points, upper=False)
    familiar = {"mean": standardise.mean, "scale": standardise.scale, "basis": basis.half().contiguous()}
    inverse, rows_of = torch.cholesky_inverse(root), defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    left_out = torch.cat([inverse[rows][:, rows].inverse().diagonal() - ridge for rows in rows_of.values()])
    seen = [left_out.clamp(min=0).sqrt(), *(distances(familiar, own) for own in unseen)]
    farthest = max(own.quantile(COVERAGE).item() for own in seen)
    return familiar | {"limit": farthest * (MARGIN + 2 / len(groups) ** 0.5)}


def distances(familiar: dict[str, Any], vectors: Tensor) -> Tensor:
    """A regularised Mahalanobis distance: the part of each vector's direction that the known ones cannot make up."""
    points = (normalize(vectors) - familiar["mean"].cpu()) / familiar["scale"].cpu()
    with torch.autocast("cpu", enabled=False):
        explained = points @ familiar["basis"].cpu().float().T
    return (points.square().sum(1) - explained.square().sum(1)).clamp(min=0).sqrt()


def unfamiliar_share(predictions: Sequence[ImagePrediction]) -> dict[str, float]:
    """Empty if the system cannot tell."""
    known = [own.is_familiar for own in predictions if own.is_familiar is not None]
    return {"unfamiliar": known.count(False) / len(known)} if known else {}


def _cases(split: Images) -> int:
    return len({sample.group for sample in split.samples})


def _joined(features: Sequence[Tensor]) -> Tensor:
    """The encoders' vectors side by side, on the CPU. A feature map is averaged."""
    return torch.cat([(own.float().mean(1) if own.dim() == 3 else own.float()).cpu() for own in features], dim=1)
