"""Retrieval where a close neighbour exists, else a classifier: the paper's System 3 (section 3.1.3)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from medanno.errors import require
from medanno.metrics.concepts import image_f1
from medanno.metrics.multilabel import THRESHOLDS
from medanno.models.base import Ensemble
from medanno.models.concepts.base import ConceptSystem, f1_of
from medanno.models.images import ImageBatch, Images
from medanno.predictions import ConceptPrediction

SIMILARITIES = [hundredths / 100 for hundredths in range(65, 101)]


@dataclass(eq=False, repr=False)
class RetrievalOrTagger(Ensemble, ConceptSystem):
    """The first member's concepts if every neighbour behind them is similar enough, else the second member's."""

    similarity: float | None = None
    """The paper's s, the cosine to exceed. By default it is tuned on the validation split, from 0.65 to 1."""

    adjustable = ("similarity",)
    threshold_name = "similarity for retrieval"
    remembered = (*ConceptSystem.remembered, "tuned_similarity")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(-1 <= (self.similarity or 0) <= 1, "--model.similarity is a cosine, from -1 to 1.")
        self.tuned_similarity = 1.0

    @property
    def threshold_in_use(self) -> float:
        return self.tuned_similarity if self.similarity is None else self.similarity

    @property
    def tunes(self) -> bool:
        return self.similarity is None

    def tuned_hparams(self) -> dict[str, Any]:
        return {"similarity": self.tuned_similarity} if self.tunes else {}

    def check_members(self, tasks: Sequence[str]) -> None:
        require(list(tasks) == [self.task] * 2, "This system needs two members: one that retrieves, then a tagger.")

    def build(self, train: Images, valid: Images) -> None:
        if self.tunes:
            retrieved, tagged = (member.predict_split(valid) for member in self.members)
            self.tuned_similarity = max(SIMILARITIES, key=lambda s: f1_of(choose(retrieved, tagged, s), valid))

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        retrieved, tagged = (member.predict_batch(batch) for member in self.members)
        # The two members' scores are on different scales, so they rank no concept's images.
        return [replace(own, all_scores=None) for own in choose(retrieved, tagged, self.threshold_in_use)]

    def f1_curves(self, batch: ImageBatch, predictions: Sequence[ConceptPrediction]) -> Tensor:
        candidates = [member.predictions(batch) for member in self.members]
        retrieved, tagged = (
            THRESHOLDS.new_tensor(list(map(image_f1, batch.samples, (held.concepts for held in member))))[:, None]
            for member in candidates
        )
        least = [[min(neighbour.similarity for neighbour in near.neighbours)] for near in candidates[0]]
        return retrieved.where(THRESHOLDS.new_tensor(least) > THRESHOLDS, tagged)


def choose(
    retrieved: Sequence[ConceptPrediction], tagged: Sequence[ConceptPrediction], similarity: float
) -> list[ConceptPrediction]:
    require(all(near.neighbours for near in retrieved), "The first member must retrieve, as concepts/nn does.")
    return [
        near if all(neighbour.similarity > similarity for neighbour in near.neighbours) else other
        for near, other in zip(retrieved, tagged, strict=True)
    ]
