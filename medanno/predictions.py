"""What systems predict."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from medanno.formats.forms.annotations import AnnotatedQuestion, Annotation
from medanno.formats.images.run_files import NO_ANSWER


class Embeddings(NamedTuple):
    """Inputs' vectors, with their ids. `vectors` has a float32 row for each of `ids`."""

    ids: list[str]
    vectors: np.ndarray


@dataclass(frozen=True)
class Neighbour:
    """A training image behind a prediction, and its cosine similarity to the image in question."""

    id: str
    similarity: float


@dataclass(frozen=True, eq=False)
class Attention:
    """Where a system looked: `maps` is (words, height, width) over the whole image, and each map sums to 1."""

    words: list[str]
    maps: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ImagePrediction:
    """What the predictions of both image tasks say of the image itself.

    `is_familiar` is False if it is unlike all that the system has learnt from, and None if the system cannot tell.
    With `is_withheld`, the prediction is empty for that reason, and does not mean that the image is normal.
    """

    is_familiar: bool | None = None
    is_withheld: bool = False

    @property
    def note(self) -> str:
        return NO_ANSWER if self.is_withheld else "unfamiliar image" * (self.is_familiar is False)


@dataclass(frozen=True)
class ConceptPrediction(ImagePrediction):
    """An image's concepts.

    `scores` maps each predicted concept to its score, best first. `names` has those whose name is known.
    """

    id: str
    scores: dict[str, float]
    neighbours: list[Neighbour] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    all_scores: np.ndarray | None = field(default=None, repr=False, compare=False)
    vocabulary: list[str] = field(default_factory=list, repr=False, compare=False)
    heat_maps: Attention | None = field(default=None, repr=False, compare=False)

    @property
    def probabilities(self) -> dict[str, float]:
        """Every concept's score, chosen or not: a tagger's probability, or a share of the votes."""
        if self.all_scores is None or self.is_withheld:
            return dict(self.scores)
        return dict(zip(self.vocabulary, self.all_scores.tolist(), strict=True))

    @property
    def concepts(self) -> list[str]:
        return list(self.scores)

    @property
    def scored_concepts(self) -> list[str]:
        """No answer counts as a wrong one, for a normal image too."""
        return [NO_ANSWER] if self.is_withheld else self.concepts

    @property
    def label(self) -> list[str]:
        """What a run file holds."""
        return self.concepts

    def withheld(self) -> Self:
        """It ranks last for every concept."""
        zeros = None if self.all_scores is None else np.zeros_like(self.all_scores)
        return type(self)(self.id, {}, [], {}, zeros, self.vocabulary, is_familiar=False, is_withheld=True)

    def details(self) -> list[dict[str, Any]]:
        """Rows of details.csv. An image with no concept has a row too."""
        neighbours = _listed(self.neighbours)
        scores: dict[str, Any] = {concept: round(score, 4) for concept, score in self.scores.items()} or {"": ""}
        return [
            {
                "ID": self.id,
                "CUI": concept,
                "Name": self.names.get(concept, ""),
                "Score": score,
                "Neighbours": neighbours,
                "Note": self.note,
            }
            for concept, score in scores.items()
        ]


@dataclass(frozen=True)
class CaptionPrediction(ImagePrediction):
    """An image's caption: a research draft, not a diagnosis.

    A retrieved caption is about another image: a neighbour, or `source`. Where the system estimates it,
    `word_support` maps each content word to the chance that it is true of this image. A composed caption has
    `phrases`, each with its probability.
    """

    id: str
    caption: str
    neighbours: list[Neighbour] = field(default_factory=list)
    attention: Attention | None = None
    source: str = ""
    word_support: dict[str, float] = field(default_factory=dict)
    phrases: dict[str, float] = field(default_factory=dict)

    @property
    def supported_words(self) -> list[str]:
        """The content words that the image supports: those more likely true than not."""
        return [word for word, chance in self.word_support.items() if chance >= 0.5]

    @property
    def label(self) -> str:
        return self.caption

    def withheld(self) -> Self:
        return type(self)(self.id, "", is_familiar=False, is_withheld=True)

    def details(self) -> list[dict[str, Any]]:
        row = {"ID": self.id, "Caption": self.caption, "Source": self.source, "Neighbours": _listed(self.neighbours)}
        others = [word for word in self.word_support if word not in self.supported_words]
        row |= {"Supported": " ".join(self.supported_words), "Unsupported": " ".join(others)}
        phrases = "; ".join(f"{phrase} ({probability:.2f})" for phrase, probability in self.phrases.items())
        return [row | {"Phrases": phrases, "Note": self.note}]


@dataclass(frozen=True)
class FormPrediction:
    """A question's concepts.

    `annotations` are best first; none means no match. `by_size` has them for each of the paper's result sizes.

    A score is a similarity, or with `is_calibrated` a confidence: the estimated chance that the concept is right.

    With `is_unsure`, a concept may fit but none reaches the threshold, and `annotations` holds the best candidate.
    `reading` is the English text that was searched for beside the question, if there is one.
    `precedents` says, by concept, which earlier decisions speak for or against it.
    """

    id: str
    question: str
    annotations: list[Annotation]
    by_size: dict[int, list[Annotation]] = field(repr=False)
    terminology: str
    is_calibrated: bool = False
    reading: str = ""
    is_unsure: bool = False
    precedents: dict[str, str] = field(default_factory=dict)

    @property
    def concepts(self) -> list[str]:
        return [annotation.concept_id for annotation in self.annotations]

    def concepts_at(self, k: int) -> list[str]:
        return [annotation.concept_id for annotation in self.by_size[k]]

    @property
    def label(self) -> AnnotatedQuestion:
        remarks = dict.fromkeys(self.concepts, "unsure") if self.is_unsure else self.precedents
        return AnnotatedQuestion(self.question, self.annotations, self.terminology, remarks)

    def details(self) -> list[dict[str, Any]]:
        """The candidates at the largest size, so also those that were not chosen."""
        candidates = self.by_size[max(self.by_size)] or [Annotation("")]
        question = {"question_id": self.id, "question": self.question}
        return [{**question, **held._asdict(), "chosen": held.concept_id in self.concepts} for held in candidates]


def _listed(neighbours: list[Neighbour]) -> str:
    return "; ".join(f"{neighbour.id} ({neighbour.similarity:.3f})" for neighbour in neighbours[:5])
