"""A terminology's index: for each encoder, one matrix with a row for each distinct text."""

import hashlib
import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from medanno.cache.arrays import DAMAGE, Strings, mapped_rows, save_blocks
from medanno.cache.vectors import EmbeddingCache
from medanno.distributed import collectives
from medanno.encoders.sentence import SentenceEncoder
from medanno.errors import require
from medanno.progress import note

BLOCK, SAMPLED_NAMES = 16_384, 200
LAZY_ADVICE = "--data.lazy true embeds only the names that these questions need."


class Texts(Protocol):
    """A terminology, or its cleaned wordings."""

    folder: Path
    file_prefix: str
    texts: Strings


def open_index(
    terminology: Texts,
    encoder: SentenceEncoder,
    device: torch.device,
    fast: bool = False,
    prompt: str = "",
    remaining: int = 1,
) -> np.ndarray:
    """Memory-mapped. It is built from the embedding cache, so a new release or a killed run embeds only what is new.

    `remaining` counts the indexes that the caller still needs, with this one, for the estimate of the wait.
    """
    path = index_path(terminology, encoder.vectors_key(device, fast), prompt)
    if not all(collectives.gather((index := _opened(path)) is not None)):
        require(
            os.access(terminology.folder, os.W_OK),
            f"{terminology.folder}: has no whole index for {encoder.name}, and is read-only. Use a copy.",
        )
        note(f"There is no index of this terminology for {encoder.name} yet. Building it.")
        texts = [prompt + text for text in terminology.texts]
        cache, digests = encoder.embed(texts, device, fast, LAZY_ADVICE, remaining)
        collectives.on_rank_zero(lambda: _write(path, cache, digests) if index is None else None)
        with collectives.barrier():
            if not collectives.is_rank_zero() and _opened(path) is None:  # Nodes may have caches of their own.
                _write(path, cache, digests)
        note(f"The index is in {terminology.folder}. A copy of that folder works as --data.terminology.")
    return mapped_rows(path) if index is None else index


def names_to_embed(terminology: Texts, encoder: SentenceEncoder, device: torch.device, fast: bool, prompt: str) -> int:
    """About how many new vectors `open_index` would need, judged by a sample of the names."""
    key, count = encoder.vectors_key(device, fast), len(terminology.texts)
    if index_path(terminology, key, prompt).is_file():
        return 0
    sample = [prompt + terminology.texts[row] for row in random.Random(0).choices(range(count), k=SAMPLED_NAMES)]
    return count * len(EmbeddingCache(key).missing(encoder.digests(sample))) // SAMPLED_NAMES


def index_path(terminology: Texts, key: str, prompt: str = "") -> Path:
    fingerprint = hashlib.sha256(f"{key} {prompt}".encode()).hexdigest()[:32] if prompt else key
    return terminology.folder / f"{terminology.file_prefix}vectors-{fingerprint}.npy"


def _opened(path: Path) -> np.ndarray | None:
    """None if the index is absent or damaged."""
    try:
        return mapped_rows(path)
    except DAMAGE:
        return None


def _write(path: Path, cache: EmbeddingCache, digests: Sequence[str]) -> None:
    blocks = (cache.read(digests[start : start + BLOCK]) for start in range(0, len(digests), BLOCK))
    save_blocks(path, np.float32, (len(digests), cache.read(digests[:1]).shape[1]), blocks)
