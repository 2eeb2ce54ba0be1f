"""The forms task: result sizes, and the scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar

from medanno.batches import Batch, FormBatch
from medanno.cache.terminologies import Terminology
from medanno.errors import require
from medanno.formats.forms import Question
from medanno.formats.forms.annotations import Annotation
from medanno.metrics.forms import RESULT_SIZES, concepts_per_question, pair_scores, resampling_groups
from medanno.models.base import System
from medanno.models.scoring import Outcome
from medanno.predictions import FormPrediction


@dataclass(eq=False, repr=False)
class Annotator(System):
    """A system that gives each question concepts.

    A subclass writes `rank`. One run gives the results for `top_k` and for each of the paper's sizes.
    """

    top_k: int = 2
    """How many concepts a question gets. The paper recommends at least 2."""

    task = "forms"
    baseline_system = "forms/exact"
    adjustable: ClassVar[tuple[str, ...]] = ("top_k",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.top_k is None or self.top_k > 0, "--model.top_k must be at least 1.")
        self._terminology: Terminology

    def rank(self, batch: FormBatch, k: int) -> list[list[Annotation]]:
        """Each question's best k different concepts, or fewer."""
        raise NotImplementedError

    def annotate(self, batch: FormBatch, sizes: Sequence[int]) -> list[dict[int, list[Annotation]]]:
        return [{k: ranked[:k] for k in sizes} for ranked in self.rank(batch, max(sizes))]

    def predict_batch(self, batch: Batch[Any]) -> list[FormPrediction]:
        assert isinstance(batch, FormBatch)
        results = self.annotate(batch, sorted({self.top_k, *RESULT_SIZES}))
        return [
            self.prediction(batch, question, by_size[self.top_k], by_size)
            for question, by_size in zip(batch.samples, results, strict=True)
        ]

    def prediction(
        self, batch: FormBatch, question: Question, chosen: list[Annotation], by_size: dict[int, list[Annotation]]
    ) -> FormPrediction:
        self._terminology = batch.terminology
        return FormPrediction(question.id, question.text, chosen, by_size, batch.terminology.release)

    def predictions(self, batch: Batch[Any]) -> list[FormPrediction]:
        """What another sheet has decided comes first. A baseline, which has none of its own, goes without."""
        pairs = zip(batch.samples, super().predictions(batch), strict=True)
        return [_with_known(own, q.known) if q.known and self.baseline is not None else own for q, own in pairs]

    def create_baseline(self, cls: Any) -> System:
        return cls(top_k=self.top_k or max(RESULT_SIZES))

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        if outcomes[0].sample.gold is None:
            return {}
        questions, predictions, baselines = zip(*outcomes, strict=True)
        gold, known = [question.gold for question in questions], self._terminology.concept_ids()
        groups = resampling_groups([question.id for question in questions], [question.form for question in questions])
        scores = pair_scores(gold, [prediction.concepts for prediction in predictions], groups)
        size = self.top_k or max(RESULT_SIZES)
        baseline = pair_scores(gold, [prediction.concepts_at(size) for prediction in baselines], groups)
        for name, seen in {"training_overlap": {*self.trained_on}, "tuning_overlap": {*self.tuned_on}}.items():
            scores |= {name: fmean(question.digest in seen for question in questions)} if seen else {}
        for k in RESULT_SIZES:
            scores |= {f"{name}_at_{k}": value for name, value in _scores_at(outcomes, k).items()}
        return {
            **scores,
            **{f"baseline_{name}": value for name, value in baseline.items()},
            "terminology_coverage": fmean([concept in known for concepts in gold for concept in concepts] or [1]),
        }

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        if not self.metrics:
            return {}
        parts = defaultdict(list)
        for outcome in self.outcomes:
            for part in [("all", ""), ("form", outcome.sample.form), ("language", outcome.sample.language)]:
                parts[part].append(outcome)
        gold = concepts_per_question([outcome.sample.gold for outcome in self.outcomes])
        given = concepts_per_question([outcome.prediction.concepts for outcome in self.outcomes])
        return {
            "breakdown.csv": [
                {"by": by, "name": name, "questions": len(outcomes), "k": k, **_scores_at(outcomes, k)}
                for (by, name), outcomes in sorted(parts.items())
                for k in RESULT_SIZES
            ],
            "concepts_per_question.csv": [
                {"concepts": size, "gold_questions": gold.get(size, 0), "predicted_questions": given.get(size, 0)}
                for size in sorted({*gold, *given})
            ],
        }


def _with_known(prediction: FormPrediction, known: Sequence[Annotation]) -> FormPrediction:
    found = {held.concept_id: held for held in prediction.by_size[max(prediction.by_size)]}
    first = {held.concept_id: found.get(held.concept_id, held) for held in known if held.concept_id}
    by_size = {
        k: list((first | {a.concept_id: a for a in own}).values())[: max(k, len(own))]
        for k, own in prediction.by_size.items()
    }
    return replace(prediction, annotations=list(first.values()), by_size=by_size)


def _scores_at(outcomes: Sequence[Outcome], k: int) -> dict[str, float]:
    return pair_scores([o.sample.gold for o in outcomes], [o.prediction.concepts_at(k) for o in outcomes])
