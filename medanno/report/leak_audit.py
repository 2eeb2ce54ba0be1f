"""Finds which evaluated images a system has in some way seen in training, from whatever files are at hand."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from medanno.cache.folder import mark_in_use
from medanno.cache.vectors import EmbeddingCache
from medanno.datamodules.images import ImageData
from medanno.distributed import collectives
from medanno.errors import InputError
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import image_digest
from medanno.metrics.leaks import (
    FINGERPRINT_NAME,
    IDENTICAL,
    NEAR_COPY,
    REPEATED_CAPTION,
    SHARED_CASE,
    Audit,
    find_leaks,
    fingerprints,
    has_picture,
)
from medanno.models.base import System
from medanno.progress import progress
from medanno.splits import merged


def audit_leaks(system: System, data: ImageData, split: str) -> Audit:
    """The split's leaks from training. All ranks read images, but only rank zero's result has the leaks."""
    samples = data.splits[split]
    found, assumed = _training_samples(system, data, split)
    cache = EmbeddingCache(hashlib.sha256(FINGERPRINT_NAME.encode()).hexdigest()[:32])
    pictures = list(filter(has_picture, found))
    if pictures:
        pictures += filter(has_picture, samples)
        mark_in_use(cache.folder, FINGERPRINT_NAME)
    with collectives.barrier():  # Only what reaches the cache is shared. Rank zero makes the rest itself.
        made = _make_missing(cache, collectives.shard(pictures))
    # What the checkpoint itself knows: every training image's digest, and a bank's captions.
    captions = [caption for part in system.walk() for caption in getattr(part, "bank_captions", ())]
    remembered = [ImageSample("", digest=digest) for digest in system.trained_on]
    known = [*found, *assumed, *remembered, *(ImageSample("", caption=caption) for caption in captions)]
    leaks = []
    with collectives.barrier():
        if collectives.is_rank_zero():
            made |= _make_missing(cache, [sample for sample in pictures if sample.digest not in made])
            if stored := [sample.digest for sample in pictures if sample.digest not in made]:
                made.update(zip(stored, cache.read(stored), strict=True))
            leaks = find_leaks(samples, known, made)
    could_check = {
        IDENTICAL: bool(system.trained_on),
        NEAR_COPY: bool(pictures),
        SHARED_CASE: any(sample.case for sample in samples) and any(sample.case for sample in known),
    }
    if system.task == "captions":
        could_check[REPEATED_CAPTION] = any(sample.caption for sample in samples) and any(s.caption for s in known)
    training = {sample.id: sample for sample in [*assumed, *found]}
    return Audit(leaks, could_check, _scope(system, [*found, *samples], assumed), training)


def _training_samples(system: System, data: ImageData, split: str) -> tuple[list[ImageSample], list[ImageSample]]:
    """Those that are known to be the system's, and those that only a label file lists as training images.

    Below a checkpoint's --data.root may lie somebody else's training split, so an image counts by its digest.
    """
    trained_on = set(system.trained_on)
    if "train" in data.splits:
        train = data.splits["train"]
        if trained_on <= {sample.digest for sample in train}:
            return train, []
    given = data.given_splits()
    evaluated = {sample.id for sample in data.splits[split]}
    others = [sample for sample in merged(*given.values()) if sample.id not in evaluated or split == "train"]
    found = [sample for sample in _with_digests(others if trained_on else []) if sample.digest in trained_on]
    listed = [] if data.resplit else [sample for sample in given.get("train", []) if sample.id not in evaluated]
    is_complete = bool(trained_on) and trained_on <= {sample.digest for sample in found}
    return found, [] if is_complete else [sample for sample in listed if sample.image is None or not trained_on]


def _with_digests(samples: Sequence[ImageSample]) -> list[ImageSample]:
    mine = progress(collectives.shard(samples), "Looking for the training images", "image")
    digests = collectives.gather_by_id({sample.id: _digest(sample) for sample in mine})
    return [replace(sample, digest=digests[sample.id]) for sample in samples]


def _digest(sample: ImageSample) -> str:
    try:
        return "" if sample.image is None else image_digest(sample.image)
    except InputError:  # The evaluation does not need this image.
        return ""


def _make_missing(cache: EmbeddingCache, samples: Iterable[ImageSample]) -> dict[str, np.ndarray]:
    images = {sample.digest: sample.image for sample in samples if sample.image is not None}
    made = fingerprints({digest: images[digest] for digest in cache.missing(images)})
    with suppress(InputError):  # A read-only cache may hold all that the evaluation itself needs.
        cache.write(([digest], vector[np.newaxis]) for digest, vector in made.items())
    return made


def _scope(system: System, at_hand: Sequence[ImageSample], assumed: Sequence[ImageSample]) -> str:
    count, total = len({sample.digest for sample in at_hand} & set(system.trained_on)), len(system.trained_on)
    if not total:
        text = "This system reads no image, so no pictures were compared."
    elif count == total:
        text = f"All {total:,} different training images were at hand."
    else:
        text = (
            f"{count:,} of the {total:,} different training images were found in this data. Copies of the others are "
            "recognised only if they are identical. For a full audit, evaluate in a folder with the training files."
        )
    if assumed:
        text += f" {len(assumed):,} rows of the training label file were taken to be what the system learnt from."
    return text
