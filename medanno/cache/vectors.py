"""Vectors and pixels on disk, keyed by the digest of their input, in one folder for each encoder's fingerprint.

A shard is two NumPy files that never change. The digests appear after the vectors, so a shard that a reader can see
is whole, and writers need no lock.
"""

import hashlib
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from medanno import migrations
from medanno.cache.arrays import DAMAGE, mapped, mapped_rows, save_array
from medanno.cache.folder import cache_root
from medanno.errors import InputError

CACHE_FORMAT = 1
SHARD_BYTES = 64 * 2**20
SHARD_SECONDS = 30  # The most work that a kill can lose.
PIXELS_FORMAT = 1


class EmbeddingCache:
    """The shards of one fingerprint."""

    dtype: type = np.float32

    def __init__(self, fingerprint: str) -> None:
        self.folder = cache_root() / f"embeddings-v{CACHE_FORMAT}" / fingerprint
        self._sought: set[str] = set()  # Digests that none of the `_searched` shards has.
        self._searched: set[str] = set()
        self._places: dict[str, tuple[str, int]] = {}

    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.digests.npy"))

    def missing(self, digests: Iterable[str]) -> list[str]:
        """The digests that no writer has stored yet."""
        absent = [digest for digest in digests if digest not in self._places]
        if not self._sought.issuperset(absent):
            self._sought, self._searched = set(absent), set()
        if absent:
            self._search_shards()
        return [digest for digest in absent if digest not in self._places]

    def read(self, digests: Sequence[str]) -> np.ndarray:
        """(digests, …) float32, for at least one digest. Only the rows asked for are read from disk."""
        wanted = defaultdict(list)
        for position, (shard, row) in enumerate(self._places_of(digests)):
            wanted[shard].append((position, row))
        vectors = np.empty(0, np.float32)
        for shard, pairs in wanted.items():
            stored = self._vectors(shard)
            if not len(vectors):
                vectors = np.empty((len(digests), *stored.shape[1:]), np.float32)
            positions, rows = np.array(pairs).T
            vectors[positions] = stored[rows]
        return vectors

    def write(self, batches: Iterable[tuple[Sequence[str], np.ndarray]]) -> None:
        """Stores (digests, vectors) as they come. What came before an error is kept."""
        pending: list[tuple[Sequence[str], np.ndarray]] = []
        since = time.monotonic()
        try:
            for batch in batches:
                pending.append(batch)
                if len(pending) * batch[1].nbytes >= SHARD_BYTES or time.monotonic() - since >= SHARD_SECONDS:
                    full, pending, since = pending, [], time.monotonic()
                    self._write_shard(full)
        finally:
            if pending:
                self._write_shard(pending)

    def _write_shard(self, batches: Sequence[tuple[Sequence[str], np.ndarray]]) -> None:
        shard = uuid.uuid4().hex
        arrays = {
            "vectors": np.concatenate([vectors for _, vectors in batches], dtype=self.dtype),
            "digests": np.array([digest for digests, _ in batches for digest in digests], dtype=np.bytes_),
        }
        for part, array in arrays.items():
            try:
                save_array(self.folder / f"{shard}.{part}.npy", array)
            except InputError as error:
                raise InputError(f"{error} MEDANNO_CACHE sets the folder of the cache.") from error

    def _vectors(self, shard: str) -> np.ndarray:
        """A shard that `_search_shards` has checked."""
        return np.load(self.folder / f"{shard}.vectors.npy", mmap_mode="r")

    def _places_of(self, digests: Sequence[str]) -> list[tuple[str, int]]:
        self.missing(digests)
        return [self._places[digest] for digest in digests]

    def _search_shards(self) -> None:
        """Finds the sought digests' rows. It keeps no others, since millions of names may share a form's cache."""
        sought = np.sort(np.array(list(self._sought), np.bytes_))
        for path in sorted(self.folder.glob("*.digests.npy")):
            if not self._sought or (shard := path.name.partition(".")[0]) in self._searched:
                continue
            self._searched.add(shard)
            try:
                stored = mapped(path)
                rows = np.flatnonzero(sought.take(sought.searchsorted(stored), mode="clip") == stored)
                if len(rows):
                    rows = migrations.finite_rows(mapped_rows(self.folder / f"{shard}.vectors.npy"), rows)
            except DAMAGE:
                continue  # Its inputs are embedded again.
            for row, digest in zip(rows.tolist(), stored[rows].astype(str).tolist(), strict=True):
                self._places.setdefault(digest, (shard, row))
                self._sought.discard(digest)


class PixelStore(EmbeddingCache):
    """Decoded and resized images, so that an encoder in training never waits for a decoder.

    Encoders of one size and interpolation share them, because the device normalises.
    """

    dtype = np.uint8

    def __init__(self, size: int, interpolation: str) -> None:
        self.size, self.name = size, f"{size} px, {interpolation.lower()}"
        fingerprint = hashlib.sha256(self.name.encode()).hexdigest()[:32]
        super().__init__(fingerprint)
        self.folder = cache_root() / f"pixels-v{PIXELS_FORMAT}" / fingerprint

    def read(self, digests: Sequence[str]) -> np.ndarray:
        """(digests, 3, size, size) bytes, copied once."""
        pixels = np.empty((len(digests), 3, self.size, self.size), np.uint8)
        for position, (shard, row) in enumerate(self._places_of(digests)):
            pixels[position] = _mapped_shard(self.folder, shard)[row]
        return pixels


@lru_cache(maxsize=512)  # Mapping a shard costs more than reading an image, but each map holds a file open.
def _mapped_shard(folder: Path, shard: str) -> np.ndarray:
    return np.asarray(np.load(folder / f"{shard}.vectors.npy", mmap_mode="r"))
