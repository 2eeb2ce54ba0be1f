"""Fine-tuning of a sentence encoder on a terminology's synonyms and on confirmed annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from medanno.annotation import pairs
from medanno.annotation.calibrations import LABSE
from medanno.annotation.cleanup import wording_key
from medanno.annotation.pairs import Triplet
from medanno.annotation.wordings import Wordings
from medanno.batches import Batch, Split
from medanno.distributed import collectives
from medanno.encoders.questions import QuestionEncoder
from medanno.errors import require
from medanno.models.encoder_system import EncoderSystem
from medanno.models.forms.contextual import ContextualAnnotator
from medanno.models.forms.sbert import PAPER_MODELS
from medanno.models.training import create_optimiser
from medanno.progress import note

MINING_BLOCK = 8192
WARM_UP = 0.1


@dataclass(eq=False, repr=False)
class SentenceFinetuning(EncoderSystem):
    """A fine-tuned sentence encoder, for an annotator's `encoder`. Its probe is a `ContextualAnnotator`."""

    encoder: str = LABSE
    """The sentence-transformers model to start from, or an earlier checkpoint of this recipe."""
    finetune: float = 1.0
    """The share of the encoder's layers that train, counted from its output. Its token embeddings never do."""
    lr: float = 2e-5
    """Adam's highest learning rate. It rises over the first tenth of the steps, and then falls to 0."""
    temperature: float = 0.05
    """The loss's τ."""
    synonyms: int = 100_000
    """At most this many pairs of synonyms, drawn by --seed. With 0, it learns from confirmed annotations alone."""
    repeats: int = 1
    """How often each confirmed annotation comes in an epoch."""

    task = "forms"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.lr, self.temperature, self.repeats) > 0, "--model.lr, temperature and repeats must be positive."
        )
        require(0 < self.finetune <= 1, "--model.finetune is a share of the layers, above 0 and at most 1.")
        require(self.synonyms >= 0, "--model.synonyms must be at least 0.")
        self.trained_share = self.finetune
        self.trained_weights: Any
        self._wordings: Wordings

    def load_pretrained(self) -> None:
        name = PAPER_MODELS.get(self.encoder, self.encoder)
        self.encoders = [QuestionEncoder(None, name, cleans=ContextualAnnotator().clean_up)]

    def create_probe(self) -> ContextualAnnotator:
        self.encoders[0].freeze()  # Renews the fingerprint, in case other weights were loaded.
        return ContextualAnnotator(encoder=self.encoder)

    def question_inputs(self, *arguments: Any) -> Any:
        """Its probe's, which reads the questions that are evaluated."""
        probe: Any = self._probes[0]
        return probe.question_inputs(*arguments)

    def training_items(self, train: Split[Any]) -> list[Triplet]:
        """Negatives are mined once, with the encoder as it starts."""
        batch, key = train.inputs.whole_forms(train.samples), self.encoders[0].key
        self._wordings, index = batch.wordings_of(self.encoders[0]), batch.indexes[key]
        by_concept = pairs.wordings_by_concept(self._wordings)
        examples: list[tuple[str, np.ndarray, int, list[int]]] = []
        for position, question in enumerate(batch.samples):
            concepts = self._wordings.numbers_of(question.gold)
            if right := sorted({row for concept in concepts for row in by_concept[concept]}):
                text, vector = batch.texts[key][position], batch.inputs[key][position].numpy()
                # A name that equals the question teaches nothing.
                others = [row for row in right if wording_key(self._wordings.texts[row]) != wording_key(text)]
                example = text, vector, pairs.nearest_of(vector, others or right, index), right
                examples += [example] * self.repeats
        confirmed = len(examples) // self.repeats
        for row, synonym in pairs.synonym_pairs(by_concept, self.synonyms, self.seed):
            concepts = self._wordings.concepts_of(np.array([row]))[1].tolist()
            right = sorted({row for concept in concepts for row in by_concept[concept]})
            examples.append((self._wordings.texts[row], index[row], synonym, right))
        require(
            len(examples) > 1,
            "There is nothing to learn from: the terminology has no synonyms, and no question has gold that it holds. "
            "Add --data.questions FORM and --data.gold FILE, which may be a review sheet.",
        )
        synonyms = len(examples) - confirmed * self.repeats
        note(f"Learning from {confirmed} confirmed annotations and {synonyms} pairs of synonyms.")
        negatives = self._mine(examples, index)
        return [
            Triplet(str(number), text, positive, negatives[number], tuple(right))
            for number, (text, _, positive, right) in enumerate(examples)
        ]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self.encoders[0].to(self.device)  # Its frozen weights lie outside this module and last.ckpt.

    def training_step(self, batch: Batch[Triplet], batch_index: int) -> Tensor:
        triplets, size = batch.samples, len(batch.samples)
        rows = [triplet.positive for triplet in triplets] + [triplet.negative for triplet in triplets]
        texts = [triplet.text for triplet in triplets] + [self._wordings.texts[row] for row in rows]
        vectors = self.encoders[0].sentences.forward(texts, self.device).float()
        right = pad_sequence([torch.tensor(triplet.right) for triplet in triplets], True, -1)
        with torch.autocast(self.device.type, enabled=False):
            loss = pairs.contrastive_loss(
                vectors[:size],
                collectives.gather_with_gradients(vectors[size:]),
                collectives.gather_with_gradients(torch.tensor(rows).to(self.device, non_blocking=True)),
                right.to(self.device, non_blocking=True),
                torch.arange(size, device=self.device) + 2 * size * collectives.rank(),
                self.temperature,
            )
        self.log_training("train_loss", loss, batch)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        is_bounded = self.trainer.max_steps > 0 or (self.trainer.max_epochs or 0) > 0
        require(is_bounded, "forms/finetune plans its learning rate: set --trainer.max_epochs or max_steps.")
        return create_optimiser(self.trainer, "adam", [{"params": list(self.trained_weights), "lr": self.lr}])

    def on_train_batch_start(self, batch: Batch[Triplet], batch_index: int) -> None:
        # By the share that is done. A scheduler counts steps, of which a run that resumes on more devices has fewer.
        trainer = self.trainer
        epochs = self.current_epoch + (batch_index + 0.5) / trainer.num_training_batches
        done = max(epochs / (trainer.max_epochs or -1), (self.global_step + 0.5) / trainer.max_steps)
        trainer.optimizers[0].param_groups[0]["lr"] = self.lr * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))

    def _mine(self, examples: Sequence[tuple[str, np.ndarray, int, list[int]]], index: np.ndarray) -> dict[int, int]:
        own = collectives.shard(range(len(examples)))
        negatives: dict[int, int] = {}
        for start in range(0, len(own), MINING_BLOCK):
            block = own[start : start + MINING_BLOCK]
            vectors = torch.tensor(np.stack([examples[number][1] for number in block]), device=self.device)
            found = pairs.hard_negatives(vectors, [examples[number][3] for number in block], index, self._wordings)
            negatives.update(zip(block, found, strict=True))
        return {number: row for share in collectives.gather(negatives) for number, row in share.items()}
