"""The ensemble that cross-validation makes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from medanno.batches import Split, digests_of
from medanno.errors import require
from medanno.models.concepts.ensemble import ConceptEnsemble
from medanno.models.images import Images
from medanno.predictions import ConceptPrediction
from medanno.retrieval.votes import Rule


@dataclass(eq=False, repr=False)
class FoldEnsemble(ConceptEnsemble):
    """The mean probability of models that each held a part of the training split out.

    Without a validation split, it tunes its thresholds on their predictions for those parts.
    """

    rule: Rule | Literal["mean"] | int = "mean"
    """By default mean. Also union, intersection, majority, or the number of votes that a concept needs."""

    fits_in_build = True

    @property
    def tunes(self) -> bool:
        return self._selects

    def build(self, train: Images, valid: Images) -> None:
        if valid.samples:
            super().build(train, valid)
        elif self._tunes_threshold:
            self._tune_out_of_fold(train)
        if self._tunes_threshold:
            self.tuned_on = digests_of(valid.samples or train.samples)

    def with_all_concepts(self, prediction: ConceptPrediction) -> ConceptPrediction:
        """A member's prediction, with a score for each concept of the ensemble. One that the member lacks gets 0."""
        scores, own = np.zeros(len(self.vocabulary), dtype=np.float32), prediction.probabilities
        scores[self.columns_of(list(own))] = list(own.values())
        return replace(prediction, all_scores=scores, vocabulary=self.vocabulary)

    def _tune_out_of_fold(self, train: Images) -> None:
        samples, scores = [], []
        for member in self.members:
            seen = {*member.trained_on, *member.tuned_on}
            unseen = [sample for sample in train.samples if sample.digest not in seen]
            require(
                0 < len(unseen) < len(train.samples) or not member.all_encoders(),
                "A member holds no known part of these training images out. Give the ensemble a validation split.",
            )
            samples += unseen
            predictions = member.predict_split(Split(unseen, lambda: train.inputs, train.batch_size))
            scores += [self.with_all_concepts(prediction).all_scores for prediction in predictions]
        self.tune_thresholds(samples, torch.tensor(np.array(scores)).double())
