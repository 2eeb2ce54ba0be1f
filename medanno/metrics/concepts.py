"""Concept scores by image: ImageCLEF's F1, and the share of normal images that were flagged."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

from medanno.formats.images.folder import ImageSample
from medanno.formats.images.marks import is_no_finding
from medanno.metrics.bootstrap import mean_with_interval

Concepts = Collection[str]
# The modality and body-region concepts that the 2025 organisers checked by hand.
SECONDARY_CONCEPTS = frozenset(
    {"C0002978", "C0040405", "C0024485", "C0032743", "C0041618", "C1306645", "C1140618", "C0037949"}
    | {"C0030797", "C0023216", "C0037303", "C0817096", "C0006141", "C0000726", "C0920367"}
)


def image_f1(sample: ImageSample, predicted: Concepts) -> float:
    return image_scores(sample, predicted)[0]


def image_scores(sample: ImageSample, predicted: Concepts) -> tuple[float, float, float]:
    """One image's F1, precision and recall, whatever the letter case. A normal image that is left empty scores 1."""
    return _set_scores(_upper(sample.concepts or ()), _upper(predicted) - _upper(sample.uncertain))


def mean_f1(samples: Iterable[ImageSample], predicted: Iterable[Concepts]) -> float:
    """What tuning maximises. It counts every normal image."""
    return fmean([image_f1(*pair) for pair in zip(samples, predicted, strict=True)] or [0])


def secondary_scores(gold: Iterable[Concepts], predicted: Iterable[Concepts]) -> dict[str, float]:
    """The mean F1 on the 15 secondary concepts, over the images whose gold has any; empty if no image's has."""
    pairs = [
        (_upper(g) & SECONDARY_CONCEPTS, _upper(p) & SECONDARY_CONCEPTS) for g, p in zip(gold, predicted, strict=True)
    ]
    scores = [_set_scores(*pair)[0] for pair in pairs if pair[0]]
    return {"secondary_f1": fmean(scores)} if scores else {}


def concept_scores(samples: Sequence[ImageSample], predicted: Sequence[Concepts]) -> dict[str, float]:
    """F1, precision, recall and `normal_flagged`, with intervals by case. Empty if no image counts in F1."""
    pairs = list(zip(samples, predicted, strict=True))
    if not (rows := [(*image_scores(sample, own), sample.group) for sample, own in pairs if sample.counts_in_f1]):
        return {}
    f1, precision, recall, groups = zip(*rows, strict=True)
    scores = {**mean_with_interval("f1", f1, groups), "precision": fmean(precision), "recall": fmean(recall)}
    if normal := [(_has_finding(own), sample.group) for sample, own in pairs if _is_normal(sample)]:
        flagged, groups = zip(*normal, strict=True)
        scores |= mean_with_interval("normal_flagged", flagged, groups)
    return scores


def left_out(samples: Iterable[ImageSample]) -> dict[str, float]:
    """How many of these labelled images F1 leaves out, if any."""
    count = sum(not sample.counts_in_f1 for sample in samples)
    return {"images_with_empty_gold": count} if count else {}


def coverage(gold: Iterable[Concepts], vocabulary: Iterable[str]) -> float:
    """The share of the gold's uses of concepts that `vocabulary` has."""
    known = _upper(vocabulary)
    uses = [concept in known for concepts in gold for concept in _upper(concepts)]
    return fmean(uses) if uses else 1.0


def _set_scores(gold: set[str], predicted: set[str]) -> tuple[float, float, float]:
    if not (hits := len(gold & predicted)):
        return (0.0, 0.0, 0.0) if gold or predicted else (1.0, 1.0, 1.0)
    return 2 * hits / (len(gold) + len(predicted)), hits / len(predicted), hits / len(gold)


def _is_normal(sample: ImageSample) -> bool:
    return sample.concepts is not None and not _has_finding([*sample.concepts, *sample.uncertain])


def _has_finding(concepts: Concepts) -> bool:
    return not all(map(is_no_finding, concepts))


def _upper(concepts: Iterable[str]) -> set[str]:
    return {concept.upper() for concept in concepts}
