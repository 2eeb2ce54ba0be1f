"""The one pass that fills the cache, spread over the ranks."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from medanno.cache.folder import mark_in_use
from medanno.cache.vectors import EmbeddingCache, PixelStore
from medanno.distributed import collectives, stopping
from medanno.encoders.fast_paths import FastPaths
from medanno.encoders.image import ImageEncoder
from medanno.encoders.preprocessing import Preprocessing
from medanno.errors import require
from medanno.formats.images.pictures import ImageSource
from medanno.progress import progress

CPU_BATCH, DEVICE_BATCH = 2, 64  # On a CPU, images of 224 px; more of smaller ones.
DECODED_AT_ONCE = 64
LONG_WORK = 200 * 224**2  # Pixels.

Batches = Generator[tuple[Sequence[str], np.ndarray], None, None]


class UnsavedCache(EmbeddingCache):
    """Reads the cache, and keeps new vectors in memory. A server's calls would otherwise leave a shard each."""

    def __init__(self, fingerprint: str) -> None:
        super().__init__(fingerprint)
        self._new: dict[str, np.ndarray] = {}

    def missing(self, digests: Iterable[str]) -> list[str]:
        return super().missing(digest for digest in digests if digest not in self._new)

    def read(self, digests: Sequence[str]) -> np.ndarray:
        stored = [digest for digest in digests if digest not in self._new]
        vectors = self._new | dict(zip(stored, super().read(stored), strict=True)) if stored else self._new
        return np.stack([vectors[digest] for digest in digests])

    def write(self, batches: Iterable[tuple[Sequence[str], np.ndarray]]) -> None:
        for digests, vectors in batches:
            self._new.update(zip(digests, vectors, strict=True))


def open_cache(key: str, name: str, stores: bool) -> EmbeddingCache:
    if not stores:
        return UnsavedCache(key)
    mark_in_use((cache := EmbeddingCache(key)).folder, name)
    return cache


def batch_size(device: torch.device, for_each_thread: int, on_accelerator: int) -> int:
    """On a CPU, small batches stay in its caches and run faster."""
    return min(for_each_thread * torch.get_num_threads(), on_accelerator) if device.type == "cpu" else on_accelerator


def finite(vectors: Tensor, encoder: str) -> np.ndarray:
    """The vectors, on the CPU, unless one holds NaN or infinity."""
    array = vectors.cpu().numpy()
    require(bool(np.isfinite(array).all()), f"The encoder {encoder} gives NaN or infinity. Check its weights.")
    return array


def fill_cache(cache: EmbeddingCache, digests: Sequence[str], embed: Callable[[Sequence[str]], Batches]) -> None:
    """Afterwards, `cache` has all `digests`, which every rank must give in the same order."""
    for some in (collectives.shard(digests), digests):  # The second finds none, unless nodes have their own caches.
        # Closed at once after an error, which takes the encoder off its quick path.
        with collectives.barrier(), closing(embed(cache.missing(some))) as batches:
            cache.write(batches)
    cache.missing(digests)  # Finds the new shards once, before workers and batches would each look for them.


def embed_images(
    encoder: ImageEncoder,
    images: dict[str, ImageSource],
    device: torch.device,
    workers: int = 0,
    fast: bool = False,
    stores: bool = True,
) -> EmbeddingCache:
    """The encoder's cache, with a vector for each of `images`, which are given by digest."""

    def embed(digests: Sequence[str]) -> Batches:
        if not digests:
            return
        loader: DataLoader[Tensor] = DataLoader(
            _Pictures([images[digest] for digest in digests], encoder),
            size,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=stopping.shield_worker,
            generator=torch.Generator(),  # Or a cold cache would shift the random numbers of the training that follows.
        )
        with (
            paths.quickest(mode, is_long=len(digests) * side**2 > LONG_WORK) as encode,
            progress(None, f"Embedding with {encoder.name}", "image", len(digests)) as bar,
        ):
            for index, pixels in enumerate(loader):
                yield digests[index * size : (index + 1) * size], finite(encode(pixels.to(device)), encoder.name)
                bar.update(len(pixels))

    encoder.update_key()
    side = encoder.preprocessing.size
    size = batch_size(device, max(CPU_BATCH, CPU_BATCH * 224**2 // side**2), DEVICE_BATCH)
    paths = FastPaths(
        encoder, encoder.key, encoder, _probe(side, size if device.type == "cpu" else 2).to(device), device
    )
    mode = paths.mode(fast)
    cache = open_cache(paths.cache_key(mode), encoder.name if mode == "exact" else f"{encoder.name}, {mode}", stores)
    fill_cache(cache, sorted(images), embed)
    return cache


def store_pixels(preprocessing: Preprocessing, images: Mapping[str, ImageSource], threads: int = 1) -> PixelStore:
    """The store, with each of `images`, which are given by digest. Each rank decodes its shard of the new ones."""

    def resized(digest: str) -> np.ndarray:
        return preprocessing.read(images[digest]).numpy()

    def decode(digests: Sequence[str]) -> Batches:
        # Threads will do: Pillow releases the GIL.
        with ThreadPoolExecutor(threads) as pool, progress(None, "Resizing", "image", len(digests)) as bar:
            for start in range(0, len(digests), DECODED_AT_ONCE):
                some = digests[start : start + DECODED_AT_ONCE]
                yield some, np.stack(list(pool.map(resized, some)))
                bar.update(len(some))

    store = PixelStore(preprocessing.size, preprocessing.interpolation)
    mark_in_use(store.folder, store.name)
    fill_cache(store, sorted(images), decode)
    return store


def _probe(side: int, count: int) -> Tensor:
    """Smooth grey pictures, always the same."""
    spots = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    return (255 * torch.nn.functional.interpolate(spots, side, mode="bilinear")).byte().repeat(1, 3, 1, 1)


class _Pictures(torch.utils.data.Dataset[Tensor]):
    def __init__(self, sources: list[ImageSource], encoder: ImageEncoder) -> None:
        self.sources, self.preprocessing = sources, encoder.preprocessing

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> Tensor:
        return self.preprocessing.read(self.sources[index])
