"""What the images of one split share with those of another, and should not.

A near copy is the same picture saved again, rescaled, brightened or with a small label. Finding it needs no model.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from PIL import Image

from medanno.errors import InputError
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import ImageSource, open_image
from medanno.metrics.caption_text import plain_words
from medanno.progress import progress

LEAK_KINDS = IDENTICAL, NEAR_COPY, SHARED_CASE, REPEATED_CAPTION = (
    "identical_image",
    "near_copy",
    "shared_case",
    "repeated_caption",
)
COPIES = (IDENTICAL, NEAR_COPY)
FINGERPRINT_NAME = "fingerprints for the leak audit, version 1"  # The cache's key: change it with `fingerprint`.
SIDE = 32
MIN_SIMILARITY = 0.97
BLOCK = 2048


class Leak(NamedTuple):
    """The image `id` has something of `other`'s, which is empty where that image is known only by its digest."""

    id: str
    kind: str
    other: str = ""
    similarity: float | None = None


class Audit(NamedTuple):
    """An evaluation's leaks from training. `scope` says in words what there was to check them against."""

    leaks: list[Leak]
    could_check: dict[str, bool]  # By kind.
    scope: str
    training: dict[str, ImageSample]  # Those at hand, by id.

    def ids(self, kind: str | None = None) -> set[str]:
        return {leak.id for leak in self.leaks if kind in (None, leak.kind)}

    def kinds_of(self, ids: Sequence[str]) -> list[str]:
        by_kind = {kind: self.ids(kind) for kind in LEAK_KINDS}
        return [";".join(kind for kind, leaked in by_kind.items() if id_ in leaked) for id_ in ids]


def find_leaks(
    samples: Sequence[ImageSample],
    others: Sequence[ImageSample],
    fingerprints: Mapping[str, np.ndarray],
) -> list[Leak]:
    """At most one leak of each kind for each sample, by kind. `fingerprints` go by digest.

    Pictures are compared where samples have an image and a digest. An identical image is no near copy as well.
    """
    identical = _shared(IDENTICAL, samples, others, lambda sample: sample.digest)
    known = {leak.id for leak in identical}
    queries = [sample for sample in samples if has_picture(sample) and sample.id not in known]
    pictures = list(filter(has_picture, others))
    near = []
    if queries and pictures:
        found = near_copies(*(np.stack([fingerprints[s.digest] for s in part]) for part in (queries, pictures)))
        for row, (column, cosine) in sorted(found.items()):
            near.append(Leak(queries[row].id, NEAR_COPY, pictures[column].id, round(cosine, 3)))
    return [
        *identical,
        *near,
        *_shared(SHARED_CASE, samples, others, lambda sample: sample.case),
        *_shared(REPEATED_CAPTION, samples, others, lambda sample: " ".join(plain_words(sample.caption or ""))),
    ]


def has_picture(sample: ImageSample) -> bool:
    return bool(sample.digest) and sample.image is not None


def _shared(
    kind: str, samples: Sequence[ImageSample], others: Sequence[ImageSample], key: Callable[[ImageSample], str]
) -> list[Leak]:
    owners = {key(other): other.id for other in reversed(others)}
    return [Leak(sample.id, kind, owners[held]) for sample in samples if (held := key(sample)) and held in owners]


def fingerprint(source: ImageSource) -> np.ndarray:
    """The detail of a grey thumbnail, at length 1; zeros, which match nothing, for a blank or unreadable image.

    The blur is taken away because it is what all scans of one body part have in common.
    """
    from scipy.ndimage import gaussian_filter

    try:
        picture = open_image(source, keep_grey=True).convert("L")
    except InputError:
        return np.zeros(SIDE**2, np.float32)
    grey = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX), np.float32)
    detail = (grey - gaussian_filter(grey, 1.5)).ravel()
    return detail / np.linalg.norm(detail) if detail.std() > 0.5 else np.zeros_like(detail)


def fingerprints(images: Mapping[str, ImageSource]) -> dict[str, np.ndarray]:
    pool = ThreadPoolExecutor(max_workers=8)  # Pillow releases the GIL.
    try:
        made = progress(pool.map(fingerprint, images.values()), "Looking for copies", "image", len(images))
        return dict(zip(images, made, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)  # Or a signal would wait for all the rest.


def near_copies(queries: np.ndarray, others: np.ndarray) -> dict[int, tuple[int, float]]:
    """For each row of `queries` that has a near copy among `others`: the nearest one's row, and their cosine."""
    found: dict[int, tuple[int, float]] = {}
    for top in range(0, len(queries), BLOCK):
        for left in range(0, len(others), BLOCK):
            cosines = queries[top : top + BLOCK] @ others[left : left + BLOCK].T
            for row in np.flatnonzero(cosines.max(1) >= MIN_SIMILARITY).tolist():
                column = int(cosines[row].argmax())
                if cosines[row, column] > found.get(top + row, (0, 0))[1]:
                    found[top + row] = (left + column, float(cosines[row, column]))
    return found
