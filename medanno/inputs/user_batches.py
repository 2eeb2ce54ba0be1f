"""The batches of a user's own loaders: tuples, dicts, bare images or bare strings."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from medanno.batches import Batch
from medanno.cache.folder import mark_in_use
from medanno.cache.vectors import EmbeddingCache
from medanno.distributed import collectives
from medanno.encoders.embedding import finite
from medanno.encoders.image import ImageEncoder
from medanno.errors import InputError, require
from medanno.formats.images.folder import ImageSample

Pixels = Tensor | Sequence[Tensor]
"""A batch's images: stacked, or a list if their sizes differ."""
SHAPES = (
    "A dataset must give (image, target), or a dict with `image`, `label` or `caption`, and perhaps `id` and `case`."
)


@dataclass
class UserBatch:
    """A user's batch, taken apart."""

    image: Any = None
    label: Any = None
    caption: Any = None
    id: Any = None
    case: Any = None
    samples: Any = None
    """Only `ImageData` gives these."""

    @classmethod
    def of(cls, batch: Any) -> "UserBatch":
        if isinstance(batch, Mapping):
            require("image" in batch or "caption" in batch, f"A batch has the keys {list(batch)}. {SHAPES}")
            return cls(**{name: batch.get(name) for name in cls.__annotations__})
        if _is_text(batch):
            return cls(caption=batch)
        if isinstance(batch, Tensor):
            return cls(batch)
        require(isinstance(batch, Sequence) and len(batch) in (1, 2), f"This batch cannot be read. {SHAPES}")
        target = batch[1] if len(batch) == 2 else None
        return cls(batch[0], caption=target) if _is_text(target) else cls(batch[0], label=target)

    def __len__(self) -> int:
        return len(self.caption if self.image is None else self.image)

    @property
    def pixels(self) -> Pixels:
        is_tensor = self.image is not None and all(isinstance(image, Tensor) for image in self.image)
        require(is_tensor, f"This system looks at images, and the batch has none as tensors. {SHAPES}")
        return self.image

    def as_samples(self, ids: Sequence[str], vocabulary: Sequence[str]) -> list[ImageSample]:
        """`ids` are for a batch that has none."""
        if self.samples is not None:
            return list(self.samples)
        require(self.caption is None or _is_text(self.caption), "A caption must be a string.")
        unknown, marked = [None] * len(self), () if self.label is None else tuple(vocabulary)
        return [
            ImageSample(id_, None, case or "", concepts, caption, marked=marked)
            for id_, case, concepts, caption in zip(
                _texts(self.id) or ids,
                _texts(self.case) or unknown,
                self._concepts(vocabulary) if marked else unknown,
                self.caption or unknown,
                strict=True,
            )
        ]

    def multi_hot(self) -> Tensor:
        """(images, concepts), on the CPU."""
        require(isinstance(self.label, Tensor), "An image's concepts must be a multi-hot tensor.")
        label = self.label.cpu().reshape(len(self), -1)
        require(
            bool(((label == 0) | (label == 1)).all()),
            "A target has other values than 0 and 1, and must be a multi-hot tensor. Use `one_hot` on a class's "
            "number, and smooth labels in your own `loss`.",
        )
        return label

    def _concepts(self, vocabulary: Sequence[str]) -> list[tuple[str, ...]]:
        label = self.multi_hot()
        require(
            label.shape[1] == len(vocabulary),
            f"A target has {label.shape[1]} column(s), and the module's `vocabulary` has {len(vocabulary)} concepts. "
            "It must be a multi-hot tensor in that order.",
        )
        return [tuple(vocabulary[column] for column in row.nonzero()[:, 0].tolist()) for row in label]


class PixelEmbedder:
    """Embeds the images that a user's code has made. Their vectors are cached by the pixels' digests.

    Only `store` writes. A random transform's later draws are embedded as they come.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.caches: dict[str, EmbeddingCache] = {}
        self._stored: dict[str, set[str]] = {}

    def batch(self, samples: list[ImageSample], given: UserBatch, encoders: Sequence[ImageEncoder]) -> Batch[Any]:
        digests = pixel_digests(given.pixels) if any(encoder.key in self._stored for encoder in encoders) else None
        inputs = {}
        for encoder in encoders:
            if digests and self._stored.get(encoder.key, set()).issuperset(digests):
                inputs[encoder.key] = torch.from_numpy(self.caches[encoder.key].read(digests))
            else:
                pixels = encoder.preprocessing.stacked(given.pixels, self.device)
                inputs[encoder.key] = encoder.embed(pixels) if encoder.frozen else pixels
        return Batch(samples, inputs).to(self.device)

    def store(
        self, batches: Iterator[tuple[list[ImageSample], UserBatch]], encoders: Sequence[ImageEncoder]
    ) -> list[ImageSample]:
        """Caches the frozen encoders' vectors for this rank's batches. Returns all ranks' samples, with digests."""
        for encoder in encoders:
            encoder.update_key()
            mark_in_use(self.caches.setdefault(encoder.key, EmbeddingCache(encoder.key)).folder, encoder.name)
        own: list[ImageSample] = []
        with collectives.barrier():
            for group in _in_groups(batches):
                own += self._store_group(group, encoders)
        samples = [sample for shard in collectives.gather(own) for sample in shard]
        for encoder in encoders:
            self._share(self.caches[encoder.key], {sample.digest for sample in own}, [s.digest for s in samples])
            self._stored.setdefault(encoder.key, set()).update(sample.digest for sample in samples)
        return samples

    def _store_group(
        self, group: list[tuple[list[ImageSample], UserBatch]], encoders: Sequence[ImageEncoder]
    ) -> list[ImageSample]:
        samples = [sample for own, _ in group for sample in own]
        if not encoders:
            return samples
        images = [image for _, given in group for image in given.pixels]
        digests, size = pixel_digests(images), len(group[0][0])
        image_of = dict(zip(digests, images, strict=True))
        for encoder in encoders:
            missing = self.caches[encoder.key].missing(image_of)
            self.caches[encoder.key].write(
                (some, finite(encoder.embed(pixels), encoder.name))
                for some in (missing[start : start + size] for start in range(0, len(missing), size))
                for pixels in [encoder.preprocessing.stacked([image_of[digest] for digest in some], self.device)]
            )
        return [replace(sample, digest=digest) for sample, digest in zip(samples, digests, strict=True)]

    @staticmethod
    def _share(cache: EmbeddingCache, made: set[str], digests: Sequence[str]) -> None:
        """Nodes with caches of their own get the vectors that the others have made."""
        wanted = sorted({digest for missing in collectives.gather(cache.missing(digests)) for digest in missing})
        for start in range(0, len(wanted), 256):
            held = [digest for digest in wanted[start : start + 256] if digest in made]
            cache.write(own for own in collectives.gather((held, cache.read(held))) if own[0])


def pixel_digests(pixels: Pixels) -> list[str]:
    def digest(image: Tensor) -> str:
        content = hashlib.sha256(f"{image.shape} {image.dtype}".encode())
        content.update(image.detach().contiguous().view(torch.uint8).cpu().numpy().data)
        return f"px{content.hexdigest()[:30]}"

    return list(map(digest, pixels))


def _in_groups(batches: Iterator[tuple[list[ImageSample], UserBatch]], size: int = 512) -> Iterator[list[Any]]:
    """Each group becomes a file of the cache, so it should not be small."""
    group, count = [], 0
    for batch in batches:
        group.append(batch)
        if (count := count + len(batch[0])) >= size:
            yield group
            group, count = [], 0
    if group:
        yield group


def _is_text(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def _texts(values: Any) -> list[str]:
    if values is None:
        return []
    if isinstance(values, Tensor) and values.is_floating_point():
        raise InputError("An `id` or a `case` must be a string or a whole number.")
    return list(map(str, values.tolist() if isinstance(values, Tensor) else values))
