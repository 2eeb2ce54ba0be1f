"""Batches of pixels, for a module that is not ours or through a transform of the user's."""

import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import Dataset

from medanno.batches import NoTensors
from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import open_image

SIZE = 224


class PixelBatch(dict[str, Any]):
    """A dict with `image`, `id`, `case` and `samples`; and `label` and `caption` where the data has them."""

    @property
    def ids(self) -> list[str]:
        return self["id"]


class PixelDataset(Dataset[tuple[ImageSample, Tensor]]):
    """Samples with their pixels. With a `vocabulary`, batches have multi-hot labels and images of one size."""

    def __init__(
        self, samples: list[ImageSample], transform: Callable[..., Any] | None, vocabulary: Sequence[str] | None = None
    ) -> None:
        self.samples, self.transform, self.vocabulary = samples, transform, vocabulary
        self._columns = {concept.upper(): column for column, concept in enumerate(vocabulary or ())}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, row: int) -> tuple[ImageSample, Tensor]:
        sample = self.samples[row]
        require(sample.image is not None, f"The image {sample.id} is missing. Name its folder with --data.images.")
        image = open_image(sample.image)  # type: ignore[arg-type]
        if self.transform is None:
            return sample, as_tensor(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
        return sample, as_tensor(self.transform(image))

    def collate(self, items: Sequence[tuple[ImageSample, Tensor]]) -> PixelBatch:
        samples, images = map(list, zip(*items, strict=True))
        is_even = len({image.shape for image in images}) == 1
        require(is_even or self.vocabulary is None, "The transform gives images of several sizes. Add a resize to it.")
        batch = PixelBatch(image=torch.stack(images) if is_even else images, samples=NoTensors(samples))
        batch |= {"id": [sample.id for sample in samples], "case": [sample.case for sample in samples]}
        if self.vocabulary and any(sample.concepts is not None for sample in samples):
            batch["label"] = torch.zeros(len(samples), len(self.vocabulary))
            for row, sample in enumerate(samples):
                unknown = self.vocabulary if sample.concepts is None else sample.uncertain
                for mark, concepts in {1: sample.concepts or (), -1: unknown}.items():
                    keys = map(str.upper, concepts)
                    batch["label"][row, [self._columns[key] for key in keys if key in self._columns]] = mark
        if any(sample.caption is not None for sample in samples):
            batch["caption"] = [sample.caption or "" for sample in samples]
        return batch


def fixed_draw(transform: Callable[..., Any], image: Image.Image) -> Any:
    """A random transform's result, which is the same whenever the image is."""
    with isolate_rng(include_cuda=False):
        seed_generators(zlib.crc32(image.tobytes()))
        return transform(image)


def seed_generators(seed: int) -> None:
    """Those that transforms draw from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def as_tensor(image: Any) -> Tensor:
    """A transform's result, with its channels first."""
    require(
        isinstance(image, Tensor | np.ndarray | Image.Image),
        f"A transform must return a PIL image, an array or a tensor, not {type(image).__name__}.",
    )
    if isinstance(image, Tensor):
        return image.as_subclass(Tensor)
    pixels = torch.from_numpy(np.atleast_3d(np.array(image)))
    return pixels.permute(2, 0, 1) if pixels.shape[2] <= 4 else pixels
