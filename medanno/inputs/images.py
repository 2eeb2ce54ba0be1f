"""Image samples as batches of cached vectors or pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from medanno.batches import Batch
from medanno.cache.vectors import EmbeddingCache
from medanno.encoders.embedding import embed_images, store_pixels
from medanno.encoders.image import ImageEncoder
from medanno.formats.images.folder import ImageSample


@dataclass
class ImageInputs:
    """The callable from image samples to their batch. It holds no encoder, so a loader's workers can run it.

    By an encoder's key, `caches` hold its vectors, or its pixels if it trains.
    """

    caches: Mapping[str, EmbeddingCache]

    def __call__(self, samples: Sequence[ImageSample]) -> Batch[ImageSample]:
        return Batch(list(samples), {key: self.vectors(key, samples) for key in self.caches})

    def vectors(self, key: str, samples: Sequence[ImageSample]) -> Tensor:
        return torch.from_numpy(self.caches[key].read([sample.digest for sample in samples]))


def image_inputs(
    encoders: Sequence[ImageEncoder],
    samples: Sequence[ImageSample],
    device: torch.device,
    workers: int = 0,
    fast: bool = False,
    stores: bool = True,
) -> ImageInputs:
    """Fills the caches for those samples. Without `stores`, new vectors stay in memory."""
    images: dict[str, Any] = {sample.digest: sample.image for sample in samples}
    caches = {}
    for encoder in encoders if images else ():
        if encoder.frozen:
            cache = embed_images(encoder, images, device, workers, fast, stores)
        else:
            cache = store_pixels(encoder.preprocessing, images, max(workers, torch.get_num_threads()))
        caches[encoder.key] = cache  # Embedding has brought the key up to date.
    return ImageInputs(caches)
