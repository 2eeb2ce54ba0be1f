"""The paper's most frequent baseline (section 4.1)."""

from collections import Counter
from dataclasses import dataclass

from medanno.errors import require
from medanno.formats.images.marks import is_no_finding
from medanno.metrics.concepts import mean_f1
from medanno.models.concepts.base import ConceptSystem
from medanno.models.images import ImageBatch, Images
from medanno.predictions import ConceptPrediction


@dataclass(eq=False, repr=False)
class FrequentConcepts(ConceptSystem):
    """Gives every image the commonest training concepts, or no finding if that has the higher F1 in training.

    A score is the share of training images with the concept.
    """

    count: int = 3
    """How many concepts."""

    remembered = (*ConceptSystem.remembered, "commonest")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.count > 0, "--model.count must be at least 1.")
        self.commonest: dict[str, float] = {}

    def build(self, train: Images, valid: Images) -> None:
        uses = Counter(sorted(column for sample in train.samples for column in self.columns(sample)))
        shares = {self.vocabulary[column]: n / len(train.samples) for column, n in uses.most_common()}
        findings = [concept for concept in shares if not is_no_finding(concept)][: self.count]
        answers = [findings, list(filter(is_no_finding, shares)), []]
        best = max(answers, key=lambda answer: mean_f1(train.samples, [answer] * len(train.samples)))
        self.commonest = {concept: shares[concept] for concept in best}

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        return [self.prediction(id_, self.commonest) for id_ in batch.ids]
