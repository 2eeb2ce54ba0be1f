"""Captions that are composed of the phrases which the image gives reason to believe. Not in the paper."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from medanno.errors import require
from medanno.metrics.factuality import content_words
from medanno.models.captions.base import CaptionSystem, captions_of
from medanno.models.captions.phrases import FINDING, NO, compose, is_english, kind_of, phrases_in, wording
from medanno.models.captions.terms import common_terms, term_matrix
from medanno.models.concepts.calibration import Calibrator
from medanno.models.images import ImageBatch, Images
from medanno.models.kernel_ridge import KernelSystem
from medanno.predictions import CaptionPrediction
from medanno.progress import warn

MAX_PHRASES = 500
OFTEN_UNSAID = ("modality", "part", "plane", "sequence")
"""Every image has one, so these kinds are calibrated only on the images whose text names one."""
GROUPS = (*OFTEN_UNSAID, "contrast", FINDING)  # Each has its calibrator.
SHRINKAGE = 0.3  # Keeps a share of little evidence small.
LEAST_SCORE = 0.15  # Where only "coronal" is ever spelt out, it is true wherever a plane is named, but not everywhere.
SPECIFICITY, SENSITIVITY, MIN_CONTRARY = 0.95, 1 / 3, 10
NEVER = 1e9  # A checkpoint holds no infinity.
RARE_PAIR = 0.05  # A phrase excludes a modality that under this share of its images have.


@dataclass(eq=False, repr=False)
class ComposedCaption(KernelSystem, CaptionSystem):
    """A plain sentence from those phrases of the training captions that are probably true of the image.

    It calibrates on leave-one-case-out predictions, so it needs no validation split. It reads and writes English.
    """

    threshold: float = 0.7
    """The probability that a phrase must exceed. Higher gives shorter captions with fewer errors."""
    abstain: bool | None = field(default=True, kw_only=True)
    """Give no caption for an image that is unlike those that it has learnt from."""

    fits_in_build = True
    adjustable = ("threshold",)
    remembered = ("wordings",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.threshold < 1, "--model.threshold must be at least 0, and below 1.")
        self.wordings: dict[str, str] = {}  # For each phrase, in the order of the regression's columns.

    @property
    def needs_other_labels(self) -> bool:
        return True

    def prepare(self, train: Images) -> None:
        if not (finds := is_english(" ".join(captions_of(train)))):  # Another language's negations would be missed.
            warn("The captions do not read as English sentences, so no finding is taken from them.")
        self._stated = {own.id: phrases_in(own.caption or "", own.concept_names, finds) for own in train.samples}
        phrases = common_terms([sample.group for sample in train.samples], self._stated.values())[:MAX_PHRASES]
        require(
            bool(phrases),
            "No phrase occurs in the captions of three cases. More data is needed, or --config captions/nn.",
        )
        names = (name for sample in train.samples for name in sample.concept_names)
        corpus = "\n".join([*captions_of(train), *names]).lower()
        self.wordings = {phrase: wording(phrase, corpus) for phrase in phrases}

    def create_layers(self) -> None:
        super().create_layers()
        self.calibrators: Any = nn.ModuleList(Calibrator() for _ in GROUPS)
        count = len(self.wordings)
        self.usual: Tensor
        self.uses: Tensor
        self.floors: Tensor
        self.excludes: Tensor
        for name, size in {"usual": count + len(OFTEN_UNSAID), "uses": count, "floors": count}.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("excludes", torch.zeros(count, count, dtype=torch.bool))

    def build(self, train: Images, valid: Images) -> None:
        stated = vars(self).pop("_stated")
        truth = term_matrix(list(stated.values()), list(self.wordings), [1] * len(stated)).to_dense().to(self.device)
        named = [truth[:, self._columns(kind)].sum(1) > 0 for kind in OFTEN_UNSAID]
        targets, row_of = torch.cat([truth, torch.stack(named, 1)], 1), {id_: row for row, id_ in enumerate(stated)}
        self.usual, self.uses, scores = targets.mean(0), truth.sum(0), torch.zeros_like(targets)
        for rows, left_out in self.fit_regression(
            train, lambda some: targets[[row_of[s.id] for s in some]] - self.usual
        ):
            scores[rows] = left_out + self.usual
        for place, group in enumerate(GROUPS):
            if columns := self._columns(group):
                known = named[place] if group in OFTEN_UNSAID else slice(None)
                evidence = self._evidence(scores[known], group)
                self.calibrators[place].fit(evidence, self.uses[columns].expand_as(evidence), truth[known][:, columns])
        self.floors = scores.new_tensor(list(self._floors(scores, truth.bool())))
        modalities = self._columns("modality")
        together = truth[:, modalities].T @ truth
        self.excludes[modalities] = together < RARE_PAIR * together.sum(0)

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        scores = (self.regress(batch) + self.usual).round(decimals=9)
        probabilities = torch.zeros_like(scores[:, : len(self.wordings)])
        for calibrator, group in zip(self.calibrators, GROUPS, strict=True):
            evidence, columns = self._evidence(scores, group), self._columns(group)
            probabilities[:, columns] = calibrator(evidence, self.uses[columns].expand_as(evidence))
        is_likely = (probabilities > self.threshold) & (scores[:, : len(self.wordings)] > self.floors)
        likely = (probabilities * is_likely).cpu()
        return [self._prediction(id_, own) for id_, own in zip(batch.ids, likely, strict=True)]

    def _prediction(self, id_: str, probabilities: Tensor) -> CaptionPrediction:
        """`probabilities` are 0 for the phrases that must not be said."""
        modalities = self._columns("modality")
        if modalities and probabilities[best := modalities[probabilities[modalities].argmax()]]:
            probabilities = probabilities * ~self.excludes[best].cpu()
        likely = {phrase: own for phrase, own in zip(self.wordings, probabilities.tolist(), strict=True) if own}
        said = one_of_each(sorted(likely, key=lambda phrase: -likely[phrase]))
        phrases = {self.wordings[phrase]: likely[phrase] for phrase in said}
        words = {word: own for text, own in reversed(phrases.items()) for word in content_words(text)}
        caption = compose({phrase: self.wordings[phrase] for phrase in said})
        return CaptionPrediction(id_, caption, word_support=words, phrases=phrases)

    def _columns(self, group: str) -> list[int]:
        return [column for column, phrase in enumerate(self.wordings) if kind_of(phrase) == group]

    def _evidence(self, scores: Tensor, group: str) -> Tensor:
        """The group's scores. For a kind that is often unsaid, as shares of the score for naming any of it."""
        own = scores[:, self._columns(group)]
        if group not in OFTEN_UNSAID:
            return own
        any_named = scores[:, len(self.wordings) + GROUPS.index(group), None].clamp(0, 1)
        return (own * (1 + SHRINKAGE) / (any_named + SHRINKAGE)).clamp(-0.2, 1.2)

    def _floors(self, scores: Tensor, truth: Tensor) -> Iterator[float]:
        """The score that each phrase must exceed, however probable it is.

        A finding must be told from the image, and not from how common it is, or how common in knees. So for each body
        part, its floor lies above nearly all images to the contrary, which for "no effusion" are those that have one.
        If that leaves few of its own images, it is never said.
        """
        parts = scores[:, self._columns("part") or [0]].argmax(1)
        for column, phrase in enumerate(self.wordings):
            own, has_it, floor = scores[:, column], truth[:, column], NEVER
            opposite = [place for place, other in enumerate(self.wordings) if NO + other == phrase]
            is_contrary = truth[:, opposite].any(1) if phrase.startswith(NO) else ~has_it
            if is_contrary.sum() >= MIN_CONTRARY:
                by_part = (own[is_contrary & (parts == part)] for part in parts[is_contrary].unique())
                floor = max(some.quantile(SPECIFICITY, interpolation="higher").item() for some in by_part)
            is_seen = (own[has_it] > floor).double().mean() >= SENSITIVITY
            yield LEAST_SCORE if kind_of(phrase) != FINDING else floor if is_seen else NEVER


def one_of_each(phrases: Sequence[str]) -> list[str]:
    """Of phrases in order of probability, one for each kind, and one for all findings that end in the same noun.

    That is the first, or a more specific one that ends in it: "cervical spine" for "spine".
    """
    rivals = defaultdict(list)
    for phrase in phrases:
        rivals[kind_of(phrase), phrase.split()[-1] if kind_of(phrase) == FINDING else ""].append(phrase)
    chosen = []
    for first, *others in rivals.values():
        ending = " " + first.rpartition(": ")[2]
        chosen.append(max([first, *(p for p in others if p.endswith(ending) and not p.startswith(NO))], key=len))
    return chosen
