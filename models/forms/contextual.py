"""The recommended annotator: an English reading, the form as context, and a result size of its own."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import accumulate, compress, islice, pairwise
from typing import Any, ClassVar

import numpy as np

from medanno.annotation.calibrations import CALIBRATIONS, CURRENT
from medanno.annotation.cleanup import wording_key
from medanno.annotation.confidence import (
    FEATURES,
    NEEDED_FEATURES,
    NONE_FEATURES,
    Candidates,
    Example,
    describe,
    fit_confidence,
)
from medanno.annotation.context import context_bonuses, rivalries
from medanno.annotation.memory import ConfidenceMemory, Embed, Memory
from medanno.annotation.reading import Reading, glossary_files
from medanno.annotation.results import Result, result_of
from medanno.annotation.shortlist import Cues, Shortlist, Weights, question_shortlists
from medanno.batches import Batch, FormBatch, Split
from medanno.encoders.questions import QuestionEncoder
from medanno.encoders.sentence import Pooling
from medanno.errors import require
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.precedents import Precedents
from medanno.formats.text import STATED_ENCODING, stated_encoding
from medanno.lists import as_list
from medanno.metrics.forms import RESULT_SIZES
from medanno.models.forms.base import Annotator
from medanno.models.forms.sbert import PAPER_MODELS
from medanno.predictions import FormPrediction
from medanno.progress import warn_once
from medanno.translators import translator_name
from medanno.translators.glossary import table_entries

FOLDS = 4


@dataclass(eq=False, repr=False)
class ContextualAnnotator(Annotator):
    """The recommended annotator, which goes by a question, its English reading, its spelling and the rest of the form.

    A score is a confidence: the estimated probability that the concept is right.
    """

    top_k: int | None = None  # type: ignore[assignment]
    """Exactly this many concepts for each question. By default as many as are likely right, perhaps none."""
    encoder: list[str] | str = field(default_factory=CURRENT["encoder"].copy)
    """A sentence-transformers model or a checkpoint of forms/finetune; or a list of them, for their mean cosine."""
    encoder_weights: list[float] = field(default_factory=CURRENT["encoder_weights"].copy)
    """Their weights in that mean. Any other number of encoders count equally."""
    translator: str | None = None
    """As in forms/eng, in place of the word-for-word reading. chat gives each question's search term too."""
    context: float = 0.1
    """How strongly the other questions of a form favour their groups. With 0, each question stands alone."""
    threshold: float = 0.35
    """The confidence that a concept needs. A question without such a concept is unsure, or has no match."""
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
    pooling: list[Pooling] | Pooling = "default"
    """The encoders' own, or another, such as cls for SapBERT; or a list with one for each encoder."""
    glossary: list[str] | str = field(default_factory=lambda: ["ding"])
    """Dictionaries beside the built-in one: ding, and tables of text and translation. none switches all off."""
    reading_weights: list[float] = field(default_factory=CURRENT["reading_weights"].copy)
    """The English reading's share in each encoder's vector, beside the question's. For any other number, 0.5."""
    structure: bool = True
    """Find a question's term, joined terms, negation and heading; and the short names of a classification's codes."""
    chat_model: str | None = None
    """The model that the translator chat asks, at OPENAI_BASE_URL."""

    earlier_settings: ClassVar[dict[str, Any]] = {
        "spelling": 0.0,
        "section": 0.0,
        "drop_tags": False,
        "glossary": "none",
        "structure": False,
    }
    adjustable = (*Annotator.adjustable, "translator", "chat_model", "glossary", "context", "threshold")
    remembered = ("fitted_weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.encoder), "--model.encoder must name at least one encoder.")
        require(all(weight > 0 for weight in self.encoder_weights), "--model.encoder_weights must be positive.")
        require(0 <= self.context <= 0.5, "--model.context must be from 0 to 0.5.")
        require(0 <= self.threshold <= 1, "--model.threshold is a confidence, from 0 to 1.")
        require(
            self.calibrate or set(NEEDED_FEATURES) <= set(self.confidence_weights) <= {*FEATURES, *NONE_FEATURES},
            f"--model.confidence_weights needs {', '.join(FEATURES)}. Leave it out, or add --model.calibrate true.",
        )
        require(min(self.spelling, self.section) >= 0, "--model.spelling and section must not be negative.")
        require(all(0 <= share <= 1 for share in self.reading_weights), "--model.reading_weights must be from 0 to 1.")
        require(
            not isinstance(self.pooling, list) or len(self.pooling) == len(as_list(self.encoder)),
            f"--model.pooling takes one value, or one for each of the {len(as_list(self.encoder))} encoders.",
        )
        self.fitted_weights: dict[str, float] = {}

    @property
    def tunes(self) -> bool:
        return self.calibrate

    @property
    def clean_up(self) -> int:
        """The version of `Wordings` that it reads."""
        return 2 + self.structure if self.drop_tags else 1

    @property
    def is_calibrated(self) -> bool:
        has_settings = any({name: getattr(self, name) for name in own} == own for own in CALIBRATIONS)
        return self.calibrate or (has_settings and set(as_list(self.pooling)) == {"default"})

    def create_memory(self, precedents: Precedents, embed: Embed) -> Memory:
        return ConfidenceMemory(precedents, self.top_k, self.threshold, embed, self._weights)

    def tuned_hparams(self) -> dict[str, Any]:
        return {"confidence_weights": self.fitted_weights} if self.calibrate else {}

    def load_pretrained(self) -> None:
        names = [PAPER_MODELS.get(name, name) for name in as_list(self.encoder)]
        poolings = self.pooling if isinstance(self.pooling, list) else [self.pooling] * len(names)
        reading: dict[str, Any] = {"cleans": self.clean_up, "prompts": (self.query_prompt, self.name_prompt)}
        # A faulty table fails before a model is downloaded. Its encoding is judged later, with the data's at hand.
        with stated_encoding(STATED_ENCODING.get() or "latin-1"):
            table_entries(glossary_files(as_list(self.glossary)), "")
        translator = translator_name(self.translator, self.chat_model)
        self.encoders = [QuestionEncoder(translator, *own, **reading) for own in zip(names, poolings, strict=True)]

    def create_layers(self) -> None:
        """Flags may replace the checkpoint's translator and glossary."""
        shares = self.reading_weights if len(self.reading_weights) == len(self.encoders) else [0.5] * len(self.encoders)
        for encoder, share in zip(self.encoders, shares, strict=True):
            encoder.translator = translator_name(self.translator, self.chat_model)
            encoder.glossary, encoder.finds_structure, encoder.english_share = (
                as_list(self.glossary),
                self.structure,
                share,
            )

    def build(self, train: Split[Any], valid: Split[Any]) -> None:
        if self.calibrate:
            self.fitted_weights = fit_confidence(self.calibration_examples(valid), threshold=self.threshold)

    def calibration_examples(self, split: Split[Any], takes_out: bool = True) -> list[Example]:
        """The split's questions with context and without, and perhaps less each fold of their gold."""
        batch = split.inputs.whole_forms(split.samples).to(self.device)
        gold = [batch.wordings_of(self.encoders[0]).numbers_of(question.gold) for question in batch.samples]
        answers = sorted(set(map(tuple, gold)))
        random.Random(self.seed).shuffle(answers)
        learnt = {digest for encoder in self.encoders for digest in encoder.trained_on}
        is_new = [question.digest not in learnt for question in batch.samples]
        require(
            any(is_new),
            "The encoder was fine-tuned on all dev questions, so they cannot calibrate it. Fine-tune on "
            "questions.train.tsv and gold.train.tsv, or leave --model.calibrate out.",
        )
        found, examples = self._shortlists(batch, batch.readings, 1), []
        for fold in range(FOLDS if takes_out else 2):
            removed = {concept for concepts in answers[fold::FOLDS] for concept in concepts if takes_out}
            left = [rest if len((rest := whole.without(removed)).concepts) else whole for whole in found]
            candidates = self._candidates(batch, left, self.context * (fold % 2))
            pairs = compress(zip(candidates, gold, strict=True), is_new)
            examples += [(own, np.isin(own.shortlist.concepts, right), removed >= set(right)) for own, right in pairs]
        return examples

    def rank(self, batch: FormBatch, k: int) -> list[list[Annotation]]:
        return [result.ranked[:k] for result in self._results(batch, k)]

    def predict_batch(self, batch: Batch[Any]) -> list[FormPrediction]:
        assert isinstance(batch, FormBatch)
        if not self.is_calibrated:
            warn_once(
                "The confidence, and with it the result size, is fitted for the default encoders. With others, "
                "add --model.calibrate true, or set --model.top_k."
            )
        sizes = sorted({self.top_k or 1, *RESULT_SIZES})
        predictions = []
        for question, result in zip(batch.samples, self._results(batch, sizes[-1]), strict=True):
            is_unsure = result.is_plain if self.top_k else not result.size and result.may_have_concept
            chosen = result.ranked[: self.top_k or result.size or is_unsure]
            prediction = self.prediction(batch, question, chosen, {k: result.ranked[:k] for k in sizes})
            reading = result.reading if wording_key(result.reading) != wording_key(question.text) else ""
            predictions.append(
                replace(prediction, is_calibrated=self.is_calibrated, reading=reading, is_unsure=is_unsure)
            )
        return predictions

    def _results(self, batch: FormBatch, k: int) -> list[Result]:
        """With at least k ranked concepts each."""
        forms = batch.with_whole_forms().to(self.device)
        wordings, weights = forms.wordings_of(self.encoders[0]), self.fitted_weights or self.confidence_weights
        found = self._candidates(forms, self._shortlists(forms, forms.readings, k), self.context)
        candidates = dict(zip(forms.ids, found, strict=True))
        parts = [replace(reading, queries=[part]) for reading in batch.readings for part in reading.parts]
        of_parts = self._candidates(forms, self._shortlists(forms, parts, 1) if parts else [], 0)
        return [
            result_of(candidates[id_], wordings, weights, self.threshold, k).or_parts(
                [result_of(own, wordings, weights, self.threshold, 1) for own in islice(of_parts, len(reading.parts))]
            )
            for id_, reading in zip(batch.ids, batch.readings, strict=True)
        ]

    @property
    def _weights(self) -> Weights:
        return self.encoder_weights if len(self.encoder_weights) == len(self.encoders) else None

    def _shortlists(self, forms: FormBatch, readings: Sequence[Reading], k: int) -> list[Shortlist]:
        vectors, indexes = ([held[own.key] for own in self.encoders] for held in (forms.query_vectors, forms.indexes))
        wordings, cues = forms.wordings_of(self.encoders[0]), Cues(spelling=self.spelling, section=self.section)
        reads_only_english = np.array([encoder.english_share == 1 for encoder in self.encoders])
        factors = (np.where(reads_only_english, reading.english_weight, 1) for reading in readings)
        weights = [np.multiply(self._weights or 1, own).tolist() for own in factors]
        return question_shortlists(readings, vectors, indexes, wordings, k, weights, cues, self.device)

    def _candidates(self, forms: FormBatch, found: Sequence[Shortlist], context: float) -> Iterator[Candidates]:
        """With `context`, `found` has a list for each question of the forms."""
        wordings, indexes = forms.wordings_of(self.encoders[0]), [forms.indexes[own.key] for own in self.encoders]
        if not context:
            yield from (describe(own, np.zeros(len(own.concepts)), indexes, wordings, self._weights) for own in found)
            return
        texts = forms.texts[self.encoders[0].key]
        for start, end in pairwise([0, *accumulate(forms.form_sizes)]):
            bonuses = context_bonuses(texts[start:end], found[start:end], wordings, context)
            rivals = rivalries(texts[start:end], found[start:end], bonuses)
            for shortlist, bonus, rivalry in zip(found[start:end], bonuses, rivals, strict=True):
                yield describe(shortlist, bonus, indexes, wordings, self._weights, rivalry)
