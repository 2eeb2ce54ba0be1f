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
from medanno.formats.images.marks import is_no_finding, without_contradiction
from medanno.formats.run_folder import PER_CONCEPT
from medanno.metrics.concepts import concept_scores, coverage, left_out, mean_f1, secondary_scores
from medanno.metrics.multilabel import THRESHOLDS, Gold
from medanno.metrics.per_concept import ScoreMatrix, macro_scores, per_concept_scores, score_matrix
from medanno.models.familiarity import ImageSystem, unfamiliar_share
from medanno.models.images import ImageBatch, Images, overlap_scores
from medanno.models.scoring import Outcome
from medanno.predictions import ConceptPrediction, Neighbour


class ChosenScores(dict[str, float]):
    """An image's chosen concepts with their scores, best first. `all_scores` has every concept's."""

    all_scores: np.ndarray


@dataclass(eq=False, repr=False)
class ConceptSystem(ImageSystem):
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
        self._matrix: tuple[list[ConceptPrediction], Any] = [], None  # For those predictions.
        self._curves: dict[tuple[int, str], list[float]] = {}

    @property
    def shared_threshold(self) -> float | None:
        """The one for every concept that has none of its own."""
        given = getattr(self, "threshold", None)
        return getattr(self, "tuned_threshold", None) if given is None else given

    @property
    def thresholds(self) -> list[float] | None:
        """The score that each concept of the vocabulary must exceed. None if the system chooses by another rule."""
        return None if self.shared_threshold is None else [self.shared_threshold] * len(self.vocabulary)

    @property
    def threshold_in_use(self) -> float | None:
        """Where the system stands on its threshold curve, if all concepts have one threshold."""
        distinct = set(self.thresholds or ())
        return distinct.pop() if len(distinct) == 1 else None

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
        return self.columns_of(sample.concepts or ())

    def columns_of(self, concepts: Sequence[str]) -> list[int]:
        if self._columns[0] is not self.vocabulary:
            self._columns = self.vocabulary, {concept.upper(): column for column, concept in enumerate(self.vocabulary)}
        places = self._columns[1]
        return [places[key] for concept in concepts if (key := concept.upper()) in places]

    def _unknown(self, concepts: Sequence[str]) -> list[str]:
        known = set(map(str.upper, self.vocabulary))
        return [concept for concept in concepts if concept.upper() not in known]

    def multi_hot(self, samples: Sequence[ImageSample]) -> Tensor:
        return self._ones_at(list(map(self.columns, samples)))

    def uncertain_cells(self, samples: Sequence[ImageSample]) -> Tensor:
        """Where `multi_hot` says neither that a concept is present nor that it is absent."""
        return self._ones_at([self.columns_of(sample.uncertain) for sample in samples]).bool()

    def marks(self, samples: Sequence[ImageSample]) -> Tensor:
        """`multi_hot`, with -1 in the uncertain cells."""
        return self.multi_hot(samples).masked_fill(self.uncertain_cells(samples), -1)

    def _ones_at(self, rows: Sequence[Sequence[int]]) -> Tensor:
        width = len(self.vocabulary)
        cells = torch.zeros(len(rows), width)
        cells.view(-1)[[row * width + column for row, columns in enumerate(rows) for column in columns]] = 1
        return cells.to(self.device, non_blocking=True)

    def gold_sizes(self, samples: Sequence[ImageSample]) -> Tensor:
        """These count concepts outside the vocabulary too, which are certain misses."""
        return torch.tensor([len(sample.concepts or ()) for sample in samples], device=self.device)

    def prediction(
        self, id_: str, scores: Mapping[str, float], neighbours: Sequence[Neighbour] = ()
    ) -> ConceptPrediction:
        chosen = {concept: scores[concept] for concept in without_contradiction(scores)}
        names = {concept: self.concept_names[concept] for concept in chosen if concept in self.concept_names}
        every = getattr(scores, "all_scores", None)
        return ConceptPrediction(id_, chosen, list(neighbours), names, every, self.vocabulary)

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
        rows = per_concept_scores(self.score_matrix(self.outcomes), self.thresholds_by_name())
        names = {concept.upper(): name for concept, name in self.concept_names.items()}
        rows = [{"concept": row["concept"], "name": names.get(row["concept"].upper(), ""), **row} for row in rows]
        return {PER_CONCEPT: rows} if rows else {}

    def score_matrix(self, outcomes: Sequence[Outcome]) -> ScoreMatrix:
        """Of the labelled images. The last one is kept, since the scores, the tables and the report all need it."""
        samples, predictions = _labelled(outcomes)
        if not predictions or list(map(id, predictions)) != list(map(id, self._matrix[0])):
            self._matrix = predictions, score_matrix(samples, predictions)
        return self._matrix[1]

    def thresholds_by_name(self) -> dict[str, float]:
        """By the concept in capitals."""
        return dict(zip(map(str.upper, self.vocabulary), self.thresholds or (), strict=False))

    def f1_by_threshold(self, samples: Sequence[ImageSample], scores: Tensor) -> Tensor:
        """(images, THRESHOLDS): each image's F1 at each threshold on `scores`, which is (images, concepts)."""
        return self.gold(samples, scores.device).f1_by_threshold(scores)

    def gold(self, samples: Sequence[ImageSample], device: torch.device | str) -> Gold:
        parts = self.multi_hot(samples), self.gold_sizes(samples), self.uncertain_cells(samples)
        present, sizes, uncertain = (part.to(device) for part in parts)
        no_finding = [column for column, concept in enumerate(self.vocabulary) if is_no_finding(concept)]
        return Gold(present, sizes, uncertain if any(sample.uncertain for sample in samples) else None, no_finding)

    def f1_curves(self, batch: ImageBatch, predictions: Sequence[ConceptPrediction]) -> Tensor | None:
        """(images, THRESHOLDS). None if the system has no scores to cut."""
        rows = [prediction.all_scores for prediction in predictions if prediction.all_scores is not None]
        if len(rows) < len(predictions):
            return None
        # Rounded, or a share of 0.3 in float32 would exceed the threshold 0.3.
        scores = torch.from_numpy(np.stack(rows)).double().round(decimals=7).to(self.device)
        return self.f1_by_threshold(batch.samples, scores)

    @torch.compiler.disable
    def keep_outcomes(self, batch: ImageBatch) -> list[ConceptPrediction]:
        predictions, counts = super().keep_outcomes(batch), [sample.counts_in_f1 for sample in batch.samples]
        if any(counts) and (curves := self.f1_curves(batch, predictions)) is not None:
            self._curves.update(compress(zip(batch.keys, curves.tolist(), strict=True), counts))
        return predictions

    def log_scores(self) -> None:
        super().log_scores()
        curves, self._curves = collectives.gather_by_id(self._curves).values(), {}
        self.threshold_curve = dict(zip(THRESHOLDS.tolist(), map(fmean, zip(*curves, strict=True)), strict=False))

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        outcomes = [outcome for outcome in outcomes if outcome.sample.concepts is not None]
        samples, predictions = _labelled(outcomes)
        predicted = [prediction.scored_concepts for prediction in predictions]
        if not (scores := concept_scores(samples, predicted)):
            return {}
        baseline = concept_scores(samples, [o.baseline.concepts for o in outcomes]) if outcomes[0].baseline else {}
        return {
            **scores,
            **{f"baseline_{name}": value for name, value in baseline.items()},
            **secondary_scores([sample.manual_concepts or () for sample in samples], predicted),
            **macro_scores(self.score_matrix(outcomes)),
            **left_out(samples),
            "vocabulary_coverage": coverage([sample.concepts or () for sample in samples], self.vocabulary),
            **unfamiliar_share(predictions),
            **overlap_scores(self, samples),
        }


def _labelled(outcomes: Sequence[Outcome]) -> tuple[list[ImageSample], list[ConceptPrediction]]:
    labelled = [outcome for outcome in outcomes if outcome.sample.concepts is not None]
    return [outcome.sample for outcome in labelled], [outcome.prediction for outcome in labelled]


def f1_of(predictions: Sequence[ConceptPrediction], split: Images) -> float:
    return mean_f1(split.samples, (prediction.concepts for prediction in predictions))
