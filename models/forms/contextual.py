"""The recommended annotator: cleaned texts, the form as context, and a result size of its own."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import accumulate, compress, pairwise
from typing import Any, ClassVar

import numpy as np

from medanno.annotation.calibrations import CURRENT, RELEASE_0_1
from medanno.annotation.confidence import FEATURES, NEEDED_FEATURES, Candidates, describe, fit_weights
from medanno.annotation.context import context_bonuses, rivalries
from medanno.annotation.memory import ConfidenceMemory, Embed, Memory
from medanno.annotation.shortlist import Cues, shortlists
from medanno.batches import Batch, FormBatch, Split
from medanno.encoders.questions import QuestionEncoder
from medanno.errors import require
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.precedents import Precedents
from medanno.lists import as_list
from medanno.metrics.forms import RESULT_SIZES
from medanno.models.forms.base import Annotator
from medanno.models.forms.sbert import PAPER_MODELS
from medanno.predictions import FormPrediction
from medanno.progress import warn_once

UNMATCHED_SHARE = 0.2


@dataclass(eq=False, repr=False)
class ContextualAnnotator(Annotator):
    """The recommended annotator, which goes by meaning, spelling and the rest of the form.

    A score is a confidence: the estimated chance that the concept is right.
    """

    top_k: int | None = None  # type: ignore[assignment]
    """Exactly this many concepts for each question. By default as many as are likely right, perhaps none."""
    encoder: list[str] | str = field(default_factory=CURRENT["encoder"].copy)
    """A sentence-transformers model or a checkpoint of forms/finetune; or a list of them, for their mean cosine."""
    encoder_weights: list[float] = field(default_factory=CURRENT["encoder_weights"].copy)
    """Their weights in that mean. Any other number of encoders count equally."""
    translator: str | None = None
    """As in forms/eng. A multilingual encoder needs none."""
    context: float = 0.07
    """How strongly the other questions of a form favour their groups. With 0, each question stands alone."""
    threshold: float = 0.35
    """The confidence that a concept needs. Higher gives fewer concepts, and no match more often."""
    calibrate: bool = False
    """Fit the confidence on the dev questions and their gold, as other encoders than the default ones need."""
    confidence_weights: dict[str, float] = field(default_factory=CURRENT["confidence_weights"].copy)
    """The logistic regression that gives the confidence. The default is fitted for the default encoders."""
    _: KW_ONLY
    spelling: float = CURRENT["spelling"]
    """The weight, beside the mean cosine, of the likeness in spelling. It finds cognates and abbreviations."""
    section: float = CURRENT["section"]
    """The weight of how well a name fits the question's section."""
    drop_tags: bool = True
    """Read SNOMED CT's names without tags such as "(disorder)"."""
    query_prompt: str = ""
    """What goes before each question, such as "query: " for e5."""
    name_prompt: str = ""
    """What goes before each name, such as "passage: "."""

    earlier_settings: ClassVar[dict[str, Any]] = {"spelling": 0.0, "section": 0.0, "drop_tags": False}
    adjustable = (*Annotator.adjustable, "translator", "context", "threshold")
    remembered = ("fitted_weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.encoder), "--model.encoder must name at least one encoder.")
        require(all(weight > 0 for weight in self.encoder_weights), "--model.encoder_weights must be positive.")
        require(0 <= self.context <= 0.5, "--model.context must be from 0 to 0.5.")
        require(0 <= self.threshold <= 1, "--model.threshold is a confidence, from 0 to 1.")
        require(
            self.calibrate or set(NEEDED_FEATURES) <= set(self.confidence_weights) <= set(FEATURES),
            f"--model.confidence_weights needs {', '.join(FEATURES)}. Leave it out, or add --model.calibrate true.",
        )
        require(min(self.spelling, self.section) >= 0, "--model.spelling and section must not be negative.")
        self.fitted_weights: dict[str, float] = {}

    @property
    def tunes(self) -> bool:
        return self.calibrate

    @property
    def is_calibrated(self) -> bool:
        return self.calibrate or any(
            {name: getattr(self, name) for name in own} == own for own in (CURRENT, RELEASE_0_1)
        )

    def create_memory(self, precedents: Precedents, embed: Embed) -> Memory:
        weights = self.encoder_weights if len(self.encoder_weights) == len(self.encoders) else None
        return ConfidenceMemory(precedents, self.top_k, self.threshold, embed, weights)

    def tuned_hparams(self) -> dict[str, Any]:
        return {"confidence_weights": self.fitted_weights} if self.calibrate else {}

    def load_pretrained(self) -> None:
        names = [PAPER_MODELS.get(name, name) for name in as_list(self.encoder)]
        reading: dict[str, Any] = {"cleans": 1 + self.drop_tags, "prompts": (self.query_prompt, self.name_prompt)}
        self.encoders = [QuestionEncoder(self.translator, name, **reading) for name in names]

    def create_layers(self) -> None:
        for encoder in self.encoders:
            encoder.translator = self.translator  # A flag may replace the checkpoint's.

    def build(self, train: Split[Any], valid: Split[Any]) -> None:
        if self.calibrate:
            self.fitted_weights = fit_weights(*self.calibration_rows(valid))

    def calibration_rows(self, split: Split[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's features, and whether it is gold: with context and without, and with some gold taken out."""
        batch = split.inputs.whole_forms(split.samples).to(self.device)
        gold = [batch.wordings_of(self.encoders[0]).numbers_of(question.gold) for question in batch.samples]
        answers = sorted(set(map(tuple, gold)))
        unmatched = random.Random(self.seed).sample(answers, int(UNMATCHED_SHARE * len(answers)))
        removed = {concept for concepts in unmatched for concept in concepts}
        learnt = {digest for encoder in self.encoders for digest in encoder.trained_on}
        is_new = [question.digest not in learnt for question in batch.samples]
        require(
            any(is_new),
            "The encoder was fine-tuned on all dev questions, so they cannot calibrate it. Fine-tune on "
            "questions.train.tsv and gold.train.tsv, or leave --model.calibrate out.",
        )
        rows = [
            (candidates.features, np.isin(candidates.shortlist.concepts, right))
            for context in {self.context, 0}
            for candidates, right in compress(
                zip(self._candidates(batch, 1, context, removed), gold, strict=True), is_new
            )
        ]
        return np.vstack([features for features, _ in rows]), np.hstack([is_right for _, is_right in rows])

    def rank(self, batch: FormBatch, k: int) -> list[list[Annotation]]:
        return [ranked[:k] for ranked, _ in self._results(batch, k)]

    def predict_batch(self, batch: Batch[Any]) -> list[FormPrediction]:
        assert isinstance(batch, FormBatch)
        if not self.is_calibrated:
            warn_once(
                "The confidence, and with it the result size, is fitted for the default encoders. With others, "
                "add --model.calibrate true, or set --model.top_k."
            )
        sizes = sorted({self.top_k or 1, *RESULT_SIZES})
        predictions = []
        for question, (ranked, size) in zip(batch.samples, self._results(batch, sizes[-1]), strict=True):
            prediction = self.prediction(batch, question, ranked[: self.top_k or size], {k: ranked[:k] for k in sizes})
            predictions.append(replace(prediction, is_calibrated=self.is_calibrated))
        return predictions

    def _results(self, batch: FormBatch, k: int) -> list[tuple[list[Annotation], int]]:
        """Each question's ranked concepts, at least k, and how many of them to choose."""
        forms, results = batch.with_whole_forms().to(self.device), {}
        wordings = forms.wordings_of(self.encoders[0])
        for id_, candidates in zip(forms.ids, self._candidates(forms, k, self.context), strict=True):
            order, confidences = candidates.ranked(self.fitted_weights or self.confidence_weights)
            size, shortlist = candidates.result_size(confidences, self.threshold), candidates.shortlist
            names = [wordings.name(shortlist.wordings[at], shortlist.concepts[at]) for at in order[: max(k, size)]]
            pairs = zip(names, confidences.tolist(), strict=False)
            results[id_] = [Annotation(n.concept_id, n.name, n.source, n.code, score) for n, score in pairs], size
        return [results[id_] for id_ in batch.ids]

    def _candidates(
        self, forms: FormBatch, k: int, context: float, removed: Collection[int] = ()
    ) -> Iterator[Candidates]:
        keys: Sequence[str] = [encoder.key for encoder in self.encoders]
        indexes, texts = [forms.indexes[key] for key in keys], forms.texts[keys[0]]
        weights = self.encoder_weights if len(self.encoder_weights) == len(keys) else None
        wordings, sections = forms.wordings_of(self.encoders[0]), [forms.inputs.get(f"{key} section") for key in keys]
        cues = Cues(texts, self.spelling, *((sections, self.section) if sections[0] is not None else ()))
        found = shortlists([forms.inputs[key] for key in keys], indexes, wordings, k, weights, cues)
        found = [rest if len((rest := whole.without(removed)).concepts) else whole for whole in found]
        for start, end in pairwise([0, *accumulate(forms.form_sizes)]):
            bonuses = context_bonuses(texts[start:end], found[start:end], wordings, context)
            rivals = rivalries(texts[start:end], found[start:end], bonuses)
            for shortlist, bonus, rivalry in zip(found[start:end], bonuses, rivals, strict=True):
                yield describe(shortlist, bonus, indexes, wordings, weights, rivalry if context else None)
