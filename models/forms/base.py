"""The forms task: result sizes, and the scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch

from medanno.annotation.memory import Embed, Memory
from medanno.batches import Batch, FormBatch
from medanno.cache.terminologies import Terminology
from medanno.errors import require
from medanno.formats.forms import Question
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.precedents import Precedents
from medanno.formats.text import stated_encoding
from medanno.inputs.questions import QuestionInputs
from medanno.inputs.services import require_named_services
from medanno.metrics.forms import RESULT_SIZES, accuracies, concepts_per_question, pair_scores, resampling_groups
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
        self._memory: Memory | None = None
        self._last_memory: tuple[Any, Any] = None, None  # With what it was made from.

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
        predictions = super().predictions(batch)
        return list(map(self._memory.amended, batch.samples, predictions)) if self._memory else predictions

    def create_memory(self, precedents: Precedents, embed: Embed) -> Memory:
        """What applies `--data.known`. This one knows the same wording only; a subclass's may know near variants."""
        return Memory(precedents)

    def setup(self, stage: str) -> None:
        self._memory = None  # Fitting and validation see no earlier decisions.
        super().setup(stage)

    def question_inputs(
        self, questions: Sequence[Question], data: Any, device: torch.device, stores: bool = True
    ) -> QuestionInputs:
        """The callable from those questions to their batch. It prepares `--data.known` for them, on every rank."""
        require_named_services(self)
        self._memory = None
        if data.known:
            precedents = data.precedents()
            key = precedents, self.settings(), [encoder.key for encoder in self.encoders]
            if self._last_memory[0] != key:
                self._last_memory = (
                    key,
                    self.create_memory(precedents, partial(self.embedded, device, data.fast, True)),
                )
            self._memory = self._last_memory[1]
            self._memory.meet(questions, partial(self.embedded, device, data.fast, stores))
        with stated_encoding(data.encoding):
            return QuestionInputs(self.all_encoders(), questions, data, device, stores)

    def embedded(self, device: torch.device, fast: bool, stores: bool, texts: Sequence[str]) -> list[np.ndarray]:
        """Each of its encoders' vectors of those texts, as of questions."""
        return [encoder.embed_questions(texts, device, fast, stores) for encoder in self.encoders]

    def create_baseline(self, cls: Any) -> System:
        return cls(top_k=self.top_k or max(RESULT_SIZES))

    def score(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        if outcomes[0].sample.gold is None:
            return {}
        questions, predictions, baselines = zip(*outcomes, strict=True)
        gold, known = [question.gold for question in questions], self._terminology.concept_ids()
        ids = [question.id for question in questions]
        groups = resampling_groups(ids, [question.form for question in questions])
        scores = pair_scores(gold, [prediction.concepts for prediction in predictions], groups)
        size = self.top_k or max(RESULT_SIZES)
        baseline = pair_scores(gold, [prediction.concepts_at(size) for prediction in baselines], groups)
        for name, seen in {"training_overlap": {*self.trained_on}, "tuning_overlap": {*self.tuned_on}}.items():
            scores |= {name: fmean(question.digest in seen for question in questions)} if seen else {}
        if self._memory:
            scores["known_overlap"] = fmean(bool(self._memory.precedents.alike(question)) for question in questions)
        for k in RESULT_SIZES:
            scores |= {f"{name}_at_{k}": value for name, value in _scores_at(outcomes, k).items()}
            scores |= accuracies(ids, gold, [prediction.concepts_at(k) for prediction in predictions], groups, k)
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


def _scores_at(outcomes: Sequence[Outcome], k: int) -> dict[str, float]:
    return pair_scores([o.sample.gold for o in outcomes], [o.prediction.concepts_at(k) for o in outcomes])
