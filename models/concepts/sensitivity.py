"""Operating points: a threshold for each concept that keeps a chosen sensitivity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from medanno.errors import require, some_of
from medanno.formats.images.folder import ImageSample
from medanno.models.concepts.base import ConceptSystem
from medanno.models.images import Images
from medanno.progress import warn_once

CONFIDENCE = 0.7  # That new cases reach the sensitivity. More would cost much specificity where cases are few.
ROUNDING = 1e-5  # By this share, an image's score may differ from one batch or device to another.
EVERY_IMAGE = -1.0


@dataclass(eq=False, repr=False)
class ThresholdSystem(ConceptSystem):
    """A system that scores every concept, and can give each a threshold of its own."""

    sensitivity: float | None = field(default=None, kw_only=True)
    """Give each concept the threshold that keeps this sensitivity, such as 0.9. It is set on the validation split."""

    remembered = (*ConceptSystem.remembered, "tuned_thresholds", "tuned_sensitivity")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sensitivity is None or 0 < self.sensitivity < 1, "--model.sensitivity must be between 0 and 1.")
        self.tuned_thresholds: list[float] = []
        self.tuned_sensitivity: float | None = None

    @property
    def thresholds(self) -> list[float] | None:
        if getattr(self, "threshold", None) is not None:
            return super().thresholds
        require(
            self.sensitivity == self.tuned_sensitivity or not self.is_built,
            f"This system's thresholds were not set for the sensitivity {self.sensitivity}. Fit it with that "
            "setting and with validation data.",
        )
        return self.tuned_thresholds or super().thresholds

    def check_labels(self, train: Images) -> None:
        super().check_labels(train)
        is_alone = self.sensitivity is None or getattr(self, "threshold", None) is None
        require(is_alone, "--model.sensitivity sets the thresholds. Leave it out, or --model.threshold.")

    def above_thresholds(self, scores: Tensor) -> list[dict[str, float]]:
        """Each image's concepts whose score, of (images, concepts), exceeds their threshold."""
        return self.chosen_scores(scores, scores > scores.new_tensor(self.thresholds))

    def tune_on(self, valid: Images) -> None:
        """Sets the thresholds for `sensitivity` from the system's own predictions, if one is asked for."""
        if self.sensitivity is not None:
            self.tune_sensitivity(valid.samples, np.stack([own.all_scores for own in self.predict_split(valid)]))

    def tune_sensitivity(self, samples: Sequence[ImageSample], scores: np.ndarray) -> None:
        """`scores` is (images, concepts), for images that the system has not learnt from."""
        assert self.sensitivity is not None
        gold, uncertain = self.multi_hot(samples).bool().cpu().numpy(), self.uncertain_cells(samples).cpu().numpy()
        groups, needed = np.array([sample.group for sample in samples]), cases_needed(self.sensitivity)
        thresholds, too_few = [], []
        for concept, own, is_gold, is_uncertain in zip(self.vocabulary, scores.T, gold.T, uncertain.T, strict=True):
            cases, threshold = len(set(groups[is_gold])), math.inf
            if cases:
                threshold = threshold_for(self.sensitivity, own[is_gold], own[~is_gold & ~is_uncertain], cases)
            if cases < needed:
                threshold = min(threshold, self.shared_threshold or 0.5)
                too_few.append(f"{concept} ({cases})")
            thresholds.append(threshold)
        self.tuned_thresholds, self.tuned_sensitivity = thresholds, self.sensitivity
        if too_few:
            warn_once(
                f"A sensitivity of {self.sensitivity} needs {needed} positive cases in validation, and "
                f"{len(too_few)} concept(s) have too few: {some_of(too_few, 10)}. Their thresholds keep all of those "
                "cases, but new images may fall short of it."
            )
        if always := [c for c, own in zip(self.vocabulary, thresholds, strict=True) if own == EVERY_IMAGE]:
            warn_once(f"Every image gets {some_of(always)}: too many of the positive images score 0.")


def cases_needed(sensitivity: float) -> int:
    """With fewer, even the lowest of their scores is too likely to miss more new cases than it may."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(sensitivity))


def threshold_for(sensitivity: float, positives: np.ndarray, negatives: np.ndarray, cases: int) -> float:
    """A threshold that keeps the sensitivity on new cases with `CONFIDENCE`. The plain quantile fails every other time.

    It is a distribution-free tolerance limit: the binomial distribution says how many of these cases may lie below it.
    From there it goes halfway down to the next negative, which flags no more of these images.
    """
    from scipy.special import bdtrik

    missed = bdtrik(1 - CONFIDENCE, cases, 1 - sensitivity) * len(positives) / cases
    limit = float(np.interp(missed, np.arange(len(positives)), np.sort(positives))) * (1 - ROUNDING)
    return (limit + float(negatives[negatives < limit].max(initial=0))) / 2 if limit > 0 else EVERY_IMAGE
