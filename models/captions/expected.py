"""Consensus retrieval, by the words and concepts that the image suggests. Not in the paper."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import Any, ClassVar

import torch
from torch import Tensor

from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.metrics.factuality import content_words, evidence
from medanno.models.captions.base import CaptionSystem, captions_of
from medanno.models.captions.terms import common_terms, term_matrix, word_uses
from medanno.models.captions.word_support import WordSupport
from medanno.models.concepts.calibration import MAX_SCORES
from medanno.models.images import ImageBatch, Images
from medanno.models.kernel_ridge import KernelSystem
from medanno.predictions import CaptionPrediction
from medanno.retrieval.captions import openings, subject

WORD_WORTH = 0.175  # With caution, what a word that is certainly supported is worth, in expected ROUGE-1.


@dataclass(eq=False, repr=False)
class ExpectedCaption(KernelSystem, CaptionSystem):
    """The training caption, or the opening of one, with the best expected ROUGE-1 among those that the image does
    not contradict. Captions are never mixed."""

    image_weight: float = 2.5
    """How far the words that this image suggests outweigh those that suit any. 1 is the best guess of ROUGE-1; more
    gives more distinct captions."""
    concept_weight: float = 0.15
    """The weight, beside ROUGE-1, of how well the caption's own image's concepts fit this one. They come from
    train_concepts.csv, where the data has one."""
    _: KW_ONLY
    doubt_weight: float = 0.03
    """What a word costs, in expected ROUGE-1, if the image speaks against it."""
    caution: float | None = None
    """Say only what there is evidence for: a word is worth its chance of being supported, less this. Higher gives
    shorter captions with fewer errors; lower gives more detail."""

    fits_in_build = True
    earlier_settings: ClassVar[dict[str, Any]] = {"doubt_weight": 0.0}
    adjustable = ("image_weight", "concept_weight", "doubt_weight", "caution")
    remembered = ("words", "concept_ids", "mean_length", "bank_ids", "bank_captions", "bank_concepts", "claims")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.image_weight, self.concept_weight, self.doubt_weight) >= 0,
            "--model.image_weight, concept_weight and doubt_weight must not be negative.",
        )
        require(0 <= (self.caution or 0) < 1, "--model.caution is a chance: at least 0, and below 1.")
        self.claims: list[str] = []  # The content words that have a chance. A checkpoint of release 0.1 has none.
        self.words: list[str] = []
        self.concept_ids: list[str] = []
        self.mean_length = 1.0
        self.bank_ids: list[str] = []
        self.bank_captions: list[str] = []
        self.bank_concepts: list[list[str]] = []
        self._candidates: list[tuple[str, int]] = []

    @property
    def needs_other_labels(self) -> bool:
        return True

    def prepare(self, train: Images) -> None:
        self.bank_ids, self.bank_captions = [sample.id for sample in train.samples], captions_of(train)
        self.bank_concepts = [list(sample.concepts or ()) for sample in train.samples]
        groups, uses = [sample.group for sample in train.samples], list(map(word_uses, self.bank_captions))
        self.words, self.concept_ids = common_terms(groups, uses), common_terms(groups, self.bank_concepts)
        require(bool(self.words), "No word occurs in the captions of three cases. More data is needed.")
        self.mean_length = fmean(map(len, uses))
        self.claims = common_terms(groups, map(_evidence, train.samples))

    def create_layers(self) -> None:
        super().create_layers()
        require(
            bool(self.claims) or self.caution is None,
            "This system has no estimate of which words an image supports, as --model.caution needs. Build it again.",
        )
        self._candidates = []
        if self.claims:
            self.support = WordSupport()
        self.usual: Tensor
        self.trust: Tensor
        for name in ("usual", "trust"):
            self.register_buffer(name, torch.zeros(len(self.words), dtype=torch.float64))

    def build(self, train: Images, valid: Images) -> None:
        """Most words cannot be told from the image, so each is trusted only as far as it could be for unseen cases."""
        self.usual = self._word_targets(train.samples).sum(0).to_dense().to(self.device) / len(train.samples)
        products, squares = torch.zeros_like(self.usual), torch.zeros_like(self.usual)
        step, kept, claims = math.ceil(len(train.samples) * len(self.claims) / MAX_SCORES) or 1, [], []
        for rows, left_out in self.fit_regression(train, self._targets):
            guessed = left_out[:, : len(self.words)]
            products += (guessed * self._targets([train.samples[row] for row in rows])[:, : len(self.words)]).sum(0)
            squares += guessed.square().sum(0)
            kept += rows[::step]
            claims.append(left_out[::step, len(self.words) + len(self.concept_ids) :].clone())
        if self.claims:
            self.support.fit(self._claimed(train.samples), [s.group for s in train.samples], kept, torch.cat(claims))
        # A word's regression slope, drawn towards that of all words together.
        self.trust = ((products + products.sum() / squares.sum().clamp(min=1e-12)) / (squares + 1)).clamp(0, 1.5)

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        if not self._candidates:
            self._list_candidates()
        words, concepts, claims = self.regress(batch).split(
            [len(self.words), len(self.concept_ids), len(self.claims)], 1
        )
        chances, doubts = (part.cpu() for part in (self.support(claims) if self.claims else (claims, claims)))
        worth = self._candidate_words @ (self.usual + self.image_weight * self.trust * words).cpu().T
        worth += self.concept_weight * (self._candidate_concepts @ concepts.cpu().clamp(0, 1).T)
        worth -= self.doubt_weight * (self._candidate_claims @ doubts.square().T)
        if self.caution is not None:
            margins = self._candidate_claims @ chances.T - self.caution * self._claim_counts[:, None]
            worth += WORD_WORTH * margins / (1 - self.caution)
        predictions = []
        for id_, index, own in zip(
            batch.ids, worth.round(decimals=9).argmax(0).tolist(), chances.tolist(), strict=True
        ):
            (text, row), known = self._candidates[index], dict(zip(self.claims, own, strict=True))
            support = {word: known.get(word, 0.0) for word in content_words(text) if known}
            predictions.append(CaptionPrediction(id_, text, source=self.bank_ids[row], word_support=support))
        return predictions

    def _claimed(self, samples: Sequence[ImageSample]) -> Tensor:
        return term_matrix(list(map(_evidence, samples)), self.claims, [1] * len(samples))

    def _word_targets(self, samples: Sequence[ImageSample]) -> Tensor:
        """A word of a long caption weighs less, as it does in ROUGE's F."""
        uses = [word_uses(sample.caption or "") for sample in samples]
        return term_matrix(uses, self.words, [2 * self.mean_length / (len(held) + self.mean_length) for held in uses])

    def _targets(self, samples: Sequence[ImageSample]) -> Tensor:
        concepts = term_matrix([sample.concepts or () for sample in samples], self.concept_ids, [1] * len(samples))
        words = self._word_targets(samples).to_dense().to(self.device) - self.usual
        return torch.cat([words, *(part.to_dense().to(self.device) for part in (concepts, self._claimed(samples)))], 1)

    def _list_candidates(self) -> None:
        """Each distinct text, with the first training image that it comes from."""
        rows: dict[str, int] = {}
        for row, caption in enumerate(self.bank_captions):
            for text in filter(None, [*openings(caption), subject(caption) if self.claims else ""]):
                rows.setdefault(text, row)
        self._candidates = list(rows.items())
        uses, concepts = list(map(word_uses, rows)), [self.bank_concepts[row] for row in rows.values()]
        self._candidate_words = term_matrix(uses, self.words, [2 / (len(held) + self.mean_length) for held in uses])
        self._candidate_concepts = term_matrix(concepts, self.concept_ids, [1 / max(len(held), 1) for held in concepts])
        said = list(map(content_words, rows))
        self._candidate_claims = term_matrix(list(map(set, said)), self.claims, [1] * len(said))
        self._claim_counts = torch.tensor(list(map(len, said)))


def _evidence(sample: ImageSample) -> set[str]:
    return evidence(sample.references or sample.caption or "", sample.concept_names)
