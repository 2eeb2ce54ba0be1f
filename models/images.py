"""What the systems of both image tasks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

import torch
from torch import Tensor, nn

from medanno.batches import Batch, Split, digests_of
from medanno.encoders.image import Features, load_image_encoder
from medanno.formats.images.folder import ImageSample
from medanno.lists import as_list
from medanno.models.base import System
from medanno.predictions import Neighbour
from medanno.retrieval.topk import Matches, top_k

ImageBatch = Batch[ImageSample]
Images = Split[ImageSample]


@dataclass(eq=False, repr=False)
class OneEncoder(System):
    """A system that reads images through its `encoder`."""

    encoder: str | nn.Module = "resnet50.a1_in1k"
    """A timm name, a Hugging Face name, a local folder or a medanno checkpoint. In Python, also your own network."""
    image_size: int | None = None
    """The side, in pixels, that images are rescaled to. By default the encoder's own."""

    def features(self) -> Features | None:
        """What to read from the encoder. By default its pooled vector, at length 1 if it was trained so."""
        return None

    def load_pretrained(self) -> None:
        super().load_pretrained()
        self.encoders = [load_image_encoder(name, self.image_size, self.features()) for name in as_list(self.encoder)]

    def vectors(self, batch: ImageBatch) -> Tensor:
        return self.encoders[0].vectors(batch)


@dataclass(eq=False, repr=False)
class ImageBank(OneEncoder):
    """The training images' vectors, to search."""

    bank: ClassVar[Tensor]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.register_buffer("bank", torch.empty(0))
        self.bank_ids: list[str] = []

    def fill_bank(self, train: Images) -> None:
        self.register_buffer("bank", train.vectors(self.encoders[0]).to(self.device))
        self.bank_ids = [sample.id for sample in train.samples]

    def search(self, vectors: Tensor, k: int) -> Matches:
        """Ties go to the lower id, because the bank is sorted by id."""
        return top_k(vectors.to(self.device), self.bank, k)

    def neighbours(self, matches: Matches) -> list[list[Neighbour]]:
        pairs = zip(matches.rows.tolist(), matches.similarities.tolist(), strict=True)
        return [[Neighbour(self.bank_ids[row], cosine) for row, cosine in zip(*pair, strict=True)] for pair in pairs]


class Standardise(nn.Module):
    """Features at mean 0 and variance 1, so that one learning rate or kernel width suits every encoder.

    It is the identity until it is fitted.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, vectors: Tensor) -> None:
        spread, mean = torch.std_mean(vectors, dim=0, correction=0)
        self.mean.copy_(mean)
        # A unit that is nearly dead in training must not explode on the one test image that wakes it.
        self.scale.copy_(spread.clamp(min=max(0.1 * spread.mean().item(), 1e-8)))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.scale


def overlap_scores(system: System, samples: Sequence[ImageSample]) -> dict[str, float]:
    """The shares of the images that the system was trained on, and tuned on, whatever they were called then."""
    if not (system.trained_on and digests_of(samples)):
        return {}
    trained, tuned = set(system.trained_on), set(system.tuned_on)
    return {
        "training_overlap": fmean(sample.digest in trained for sample in samples),
        "tuning_overlap": fmean(sample.digest in tuned for sample in samples),
    }
