"""The concepts task: the vocabulary, and the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from medanno.arguments import PYTHON_ONLY
from medanno.batches import vocabulary_of
from medanno.distributed import collectives
from medanno.errors import require, some_of
from medanno.formats.images.folder import ImageSample
from medanno.formats.run_folder import PER_CONCEPT
from medanno.metrics.concepts import concept_scores, coverage, left_out, mean_f1, secondary_scores
from medanno.metrics.multilabel import THRESHOLDS, f1_by_threshold
from medanno.metrics.per_concept import macro_scores, per_concept_scores
from medanno.models.base import System
from medanno.models.images import ImageBatch, Images, overlap_scores
from medanno.models.scoring import Outcome
from medanno.predictions import ConceptPrediction, Neighbour


class ChosenScores(dict[str, float]):
    """An image's chosen concepts with their scores, best first. `all_scores` has every concept's."""

    all_scores: np.ndarray


@dataclass(eq=False, repr=False)
class ConceptSystem(System):
    """A system that gives each image a set of concepts."""

    vocabulary: list[str] = field(default_factory=list, kw_only=True, metadata=PYTHON_ONLY)
    """The concepts, in the order of your own multi-hot targets. By default those of the training data."""

    task = "concepts"
    baseline_system = "concepts/frequent"
    remembered: ClassVar[tuple[str, ...]] = ("vocabulary", "has_given_vocabulary", "concept_names")
    threshold_name: ClassVar[str] = "score"
    """What the threshold curve's threshold applies to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_distinct = len(vocabulary_of(self.vocabulary)) == len(self.vocabulary)
        require(is_distinct, "`vocabulary` has a concept twice. Letter case does not tell them apart.")
        self.has_given_vocabulary = bool(self.vocabulary)
        self.concept_names: dict[str, str] = {}
        self.threshold_curve: dict[float, float] = {}  # The last evaluation's mean F1 at each threshold.
        self._columns: tuple[Any, dict[str, int]] = None, {}  # For that vocabulary.
        self._curves: dict[tuple[int, str], list[float]] = {}

    @property
    def threshold_in_use(self) -> float | None:
        """Where the system stands on its threshold curve. None if it chooses by another rule."""
        given = getattr(self, "threshold", None)
        return getattr(self, "tuned_threshold", None) if given is None else given

    def prepare(self, train: Images) -> None:
        known = [concept for member in self.members for concept in member.vocabulary]
        if not self.has_given_vocabulary:
            self.vocabulary = vocabulary_of([*(c for sample in train.samples for c in sample.concepts or ()), *known])
        lacking = self._unknown(known)
        require(not lacking, f"`vocabulary` lacks {some_of(lacking)}, which a member can predict.")
        self.check_labels(train)

    def check_labels(self, train: Images) -> None:
        used = {concept for sample in train.samples for concept in sample.concepts or ()}
        unknown = self._unknown(sorted(used))
        require(
            not unknown or (self.has_given_vocabulary and len(unknown) < len(used)),
            f"The training data has concepts that are not in this module's vocabulary: {some_of(unknown)}. For a new "
            'head on its encoder, make a new module with encoder="its.ckpt". To leave them out, give '
            "`load_from_checkpoint` its own `vocabulary`.",
        )
        names = {concept.upper(): name for concept, name in (self.concept_names | dict(train.concept_names)).items()}
        self.concept_names = {concept: name for concept in self.vocabulary if (name := names.get(concept.upper()))}

    def label_columns(self, count: int) -> list[str]:
        """The concepts that the columns of a user's multi-hot targets stand for. Without names, their numbers."""
        if not self.vocabulary:
            known = {tuple(own) for part in self.walk() if (own := getattr(part, "vocabulary", None))}
            require(len(known) < 2, "The members' concepts differ. Give the ensemble your targets' `vocabulary`.")
            self.vocabulary, self.has_given_vocabulary = list(next(iter(known), map(str, range(count)))), True
        return self.vocabulary

    def columns(self, sample: ImageSample) -> list[int]:
        """Where the sample's concepts stand in the vocabulary. Those outside it are left out."""
        if self._columns[0] is not self.vocabulary:
            self._columns = self.vocabulary, {concept.upper(): column for column, concept in enumerate(self.vocabulary)}
        places = self._columns[1]
        return [places[key] for concept in sample.concepts or () if (key := concept.upper()) in places]

    def _unknown(self, concepts: Sequence[str]) -> list[str]:
        known = set(map(str.upper, self.vocabulary))
        return [concept for concept in concepts if concept.upper() not in known]

    def multi_hot(self, samples: Sequence[ImageSample]) -> Tensor:
        width = len(self.vocabulary)
        targets = torch.zeros(len(samples), width)
        targets.view(-1)[[row * width + column for row, s in enumerate(samples) for column in self.columns(s)]] = 1
        return targets.to(self.device, non_blocking=True)

    def gold_sizes(self, samples: Sequence[ImageSample]) -> Tensor:
        """These count concepts outside the vocabulary too, which are certain misses."""
        return torch.tensor([len(sample.concepts or ()) for sample in samples], device=self.device)

    def prediction(
        self, id_: str, scores: Mapping[str, float], neighbours: Sequence[Neighbour] = ()
    ) -> ConceptPrediction:
        names = {concept: self.concept_names[concept] for concept in scores if concept in self.concept_names}
        every = getattr(scores, "all_scores", None)
        return ConceptPrediction(id_, dict(scores), list(neighbours), names, every, self.vocabulary)

    def chosen_scores(self, scores: Tensor, chosen: Tensor) -> list[dict[str, float]]:
        """For each row of `scores` (images, concepts), the concepts where `chosen` is true, best first."""
        rows: list[list[tuple[float, str]]] = [[] for _ in scores]
        for (row, column), score in zip(chosen.nonzero().tolist(), scores[chosen].tolist(), strict=True):
            rows[row].append((score, self.vocabulary[column]))
        # Rounded, so that equal scores stay in the vocabulary's order whatever batch the image was in.
        found = [
            ChosenScores((c, score) for score, c in sorted(row, key=lambda pair: -round(pair[0], 4))) for row in rows
        ]
        for own, every in zip(found, scores.detach().float().cpu().numpy(), strict=True):
            own.all_scores = every
        return list(found)

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        rows = per_concept_scores(*_labelled(self.outcomes))
        names = {concept.upper(): name for concept, name in self.concept_names.items()}
        rows = [{"concept": row["concept"], "name": names.get(row["concept"].upper(), ""), **row} for row in rows]
        return {PER_CONCEPT: rows} if rows else {}

    def f1_curves(self, batch: ImageBatch, predictions: Sequence[ConceptPrediction]) -> Tensor | None:
        """(images, THRESHOLDS). None if the system has no scores to cut."""
        rows = [prediction.all_scores for prediction in predictions if prediction.all_scores is not None]
        if len(rows) < len(predictions):
            return None
        # Rounded, or a share of 0.3 in float32 would exceed the threshold 0.3.
        scores = torch.from_numpy(np.stack(rows)).double().round(decimals=7).to(self.device)
        return f1_by_threshold(scores, self.multi_hot(batch.samples), self.gold_sizes(batch.samples))

    @torch.compiler.disable
    def keep_outcomes(self, batch: ImageBatch) -> list[ConceptPrediction]:
        predictions, has_gold = super().keep_outcomes(batch), [bool(sample.concepts) for sample in batch.samples]
        if any(has_gold) and (curves := self.f1_curves(batch, predictions)) is not None:
            self._curves.update(compress(zip(batch.keys, curves.tolist(), strict=True), has_gold))
        return predictions

    def log_scores(self) -> None:
        super().log_scores()
        curves, self._curves = collectives.gather_by_id(self._curves).values(), {}
        self.threshold_curve = dict(zip(THRESHOLDS.tolist(), map(fmean, zip(*curves, strict=True)), strict=False))

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        outcomes = [outcome for outcome in outcomes if outcome.sample.concepts is not None]
        if not any(outcome.sample.concepts for outcome in outcomes):
            return {}
        samples = [outcome.sample for outcome in outcomes]
        gold, groups = [sample.concepts for sample in samples], [sample.group for sample in samples]
        predicted = [outcome.prediction.concepts for outcome in outcomes]
        baseline = concept_scores(gold, [o.baseline.concepts for o in outcomes], groups) if outcomes[0].baseline else {}
        return {
            **concept_scores(gold, predicted, groups),
            **{f"baseline_{name}": value for name, value in baseline.items()},
            **secondary_scores([sample.manual_concepts or () for sample in samples], predicted),
            **macro_scores(per_concept_scores(*_labelled(outcomes))),
            **left_out(gold),
            "vocabulary_coverage": coverage(gold, self.vocabulary),
            **overlap_scores(self, samples),
        }


def _labelled(outcomes: Sequence[Outcome]) -> tuple[list[Sequence[str]], list[ConceptPrediction]]:
    labelled = [outcome for outcome in outcomes if outcome.sample.concepts is not None]
    return [outcome.sample.concepts for outcome in labelled], [outcome.prediction for outcome in labelled]


def f1_of(predictions: Sequence[ConceptPrediction], split: Images) -> float:
    return mean_f1((sample.concepts or () for sample in split.samples), (p.concepts for p in predictions))
