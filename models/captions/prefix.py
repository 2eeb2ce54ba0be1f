"""A language model that sees the image, as a prefix of learnt embeddings: the paper's future work."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from medanno.errors import require
from medanno.models.captions.base import captions_of
from medanno.models.captions.pretrained_generator import PretrainedGenerator
from medanno.models.images import ImageBank, ImageBatch, Images, Standardise
from medanno.predictions import CaptionPrediction, Neighbour
from medanno.retrieval.votes import vote

CONCEPT_VOTERS = 10
HINT_TOKENS = 32


@dataclass(eq=False, repr=False)
class PrefixCaptioner(PretrainedGenerator, ImageBank):
    """A language model that sees the image as a prefix of learnt embeddings.

    The prompt is the image's prefix, then any concepts and neighbours' captions, then the start of the caption.
    """

    prefix_length: int = 4
    """How many embeddings the image becomes."""
    prefix_lr: float = 1e-3
    """The learning rate of the layer that makes them."""
    neighbour_captions: int = 0
    """Put the captions of this many nearest training images into the prompt."""
    concepts: bool = False
    """Put the concepts that most of the ten nearest training images have into the prompt. Needs concept labels."""

    remembered = (*PretrainedGenerator.remembered, "bank_ids", "bank_captions", "bank_concepts")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.prefix_length > 0 and self.prefix_lr > 0, "--model.prefix_length and prefix_lr must be positive.")
        require(self.neighbour_captions >= 0, "--model.neighbour_captions must not be negative.")
        self.bank_captions: list[str] = []
        self.bank_concepts: list[list[str]] = []
        self._training_hints: dict[str, list[int]] = {}

    @property
    def needs_other_labels(self) -> bool:
        return self.concepts

    def longest_input(self) -> int:
        return self.prefix_length + HINT_TOKENS * (self.concepts + self.neighbour_captions) + super().longest_input()

    def create_layers(self) -> None:
        super().create_layers()
        width = self.text_model.network.get_input_embeddings().embedding_dim
        self.standardise = Standardise(self.encoders[0].width)
        self.project = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.encoders[0].width, self.prefix_length * width))

    def start_training(self, train: Images) -> None:
        self.standardise.fit(train.vectors(self.encoders[0]))
        if not self._voters():
            return
        self.fill_bank(train)
        self.bank_captions, names = captions_of(train), train.concept_names
        self.bank_concepts = [[names.get(c, c) for c in sample.concepts or ()] for sample in train.samples]
        require(not self.concepts or any(self.bank_concepts), "--model.concepts needs train_concepts.csv. Add it.")

    def training_items(self, train: Images) -> None:
        """The samples themselves, once each has its hints."""
        if self._voters():
            self.require_image_data()
            self._training_hints = self._hints_from_other_cases(train)

    def losses(self, batch: ImageBatch) -> Tensor:
        if self.training and self._voters():
            hints = [self._training_hints[id_] for id_ in batch.ids]
        else:
            hints = self._looked_up(batch)[0]
        return self.losses_after(self._prompts(batch, hints), batch)

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        hints, neighbours = self._looked_up(batch)
        return list(map(CaptionPrediction, batch.ids, self.generate(self._prompts(batch, hints)), neighbours))

    def configure_optimizers(self) -> Any:
        return self.optimise((self.text_model.parameters(), self.lr), (self.project.parameters(), self.prefix_lr))

    def _voters(self) -> int:
        return max(self.neighbour_captions, CONCEPT_VOTERS * self.concepts)

    def _prompts(self, batch: ImageBatch, hints: list[list[int]]) -> list[Tensor]:
        # Scaled down to about the size of a word's embedding.
        prefixes = 0.1 * self.project(self.standardise(self.vectors(batch))).unflatten(1, (self.prefix_length, -1))
        return [torch.cat(parts) for parts in zip(prefixes, self.embedded(hints), strict=True)]

    def _looked_up(self, batch: ImageBatch) -> tuple[list[list[int]], list[list[Neighbour]]]:
        """Each image's hints, and the neighbours that they come from."""
        if not self._voters():
            return [self._hints([]) for _ in batch.samples], [[] for _ in batch.samples]
        matches = self.search(self.vectors(batch), self._voters())
        return list(map(self._hints, matches.rows.tolist())), self.neighbours(matches)

    def _hints_from_other_cases(self, train: Images) -> dict[str, list[int]]:
        """With its own case, the model would learn to copy. They are found once, so that no step waits for a search."""
        rows_of_case = defaultdict(set)
        rows = {id_: row for row, id_ in enumerate(self.bank_ids)}
        for sample in train.samples:
            rows_of_case[sample.group].update([rows[sample.id]] if sample.id in rows else [])
        hints = {}
        for batch in train.batches():
            own = [rows_of_case[sample.group] for sample in batch.samples]
            nearest = self.search(self.vectors(batch), self._voters() + max(map(len, own))).rows.tolist()
            for id_, near, hidden in zip(batch.ids, nearest, own, strict=True):
                hints[id_] = self._hints([row for row in near if row not in hidden][: self._voters()])
        return hints

    def _hints(self, rows: list[int]) -> list[int]:
        lines = [self.training_text(self.bank_captions[row]) for row in rows[: self.neighbour_captions]]
        if self.concepts:
            lines.insert(0, ", ".join(vote([self.bank_concepts[row] for row in rows[:CONCEPT_VOTERS]], "majority")))
        hints = [token for line in lines for token in self.text_model.encode(f"\n{line}")[:HINT_TOKENS]]
        return [*hints, self.text_model.end]
