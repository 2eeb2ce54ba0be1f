"""What the systems that write captions token by token share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from medanno.batches import Batch
from medanno.distributed import collectives
from medanno.errors import require
from medanno.metrics.caption_text import tokens_2021
from medanno.metrics.captions import gold_captions, image_score
from medanno.models.captions.base import CaptionSystem
from medanno.models.training import Training
from medanno.progress import note

IGNORED = -100
SHOWN_CAPTIONS = 3


@dataclass(eq=False, repr=False)
class Generator(Training, CaptionSystem):
    """A system that writes its captions token by token."""

    text: Literal["plain", "preprocessed"] = "plain"
    """Train on captions as written, or as the 2021 scorer sees them: stems, without stop words or punctuation."""
    lr: float = 1e-3
    """The learning rate."""
    patience: int | None = 3
    """Stop after this many epochs without a better `monitor`. With null, `train` keeps the last epoch."""
    beams: int = 3
    """The width of the beam search. 1 is greedy."""
    max_length: int = 52
    """The most tokens of a caption, in training and in prediction."""
    length_penalty: float = 1.0
    """Finished beams are compared by log-probability / length to this power."""
    valid_samples: int = field(default=32, kw_only=True)
    """How many validation images each epoch writes a caption for, to log valid_rouge1 and show a few."""

    adjustable: ClassVar[tuple[str, ...]] = ("beams", "max_length", "length_penalty")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.lr, self.beams, self.max_length) > 0, "--model.lr, beams and max_length must be positive.")
        require(self.patience is None or self.patience > 0, "--model.patience must be positive, or null.")
        require(self.valid_samples >= 0, "--model.valid_samples must not be negative.")
        self.sample_captions: list[tuple[str, str, str]] = []  # The last validation's ids, captions and gold.
        self._written: dict[str, tuple[str, list[str]]] = {}

    @property
    def tunes(self) -> bool:
        return self.patience is not None or self.monitor != "valid_loss" or self.schedule == "plateau"

    def losses(self, batch: Batch[Any]) -> Tensor:
        """Each sample's mean loss for a token. Samples weigh the same, so that ranks' gradients add up as one's."""
        raise NotImplementedError

    def require_image_data(self) -> None:
        require(
            hasattr(self.source, "data"),
            "Hints in the prompt are found once for each training image, by its id and its case. That needs ImageData.",
        )

    def training_text(self, caption: str | None) -> str:
        return " ".join(tokens_2021(caption or "")) if self.text == "preprocessed" else caption or ""

    def padded(self, rows: Sequence[Sequence[int]], padding: int, left: bool = False) -> Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return pad_sequence(tensors, True, padding, "left" if left else "right").to(self.device, non_blocking=True)

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        batch = self.batch_of(batch, batch_index)
        loss = self.losses(batch).mean()
        self.log_training("train_loss", loss, batch)
        return loss

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        batch = self.batch_of(batch, batch_index, dataloader_idx)
        self.record_validation(batch, loss=self.losses(batch))
        if not self.is_training or not self.valid_samples:
            return
        samples = self.source.valid_samples
        chosen = {sample.id for sample in samples[:: math.ceil(len(samples) / self.valid_samples)]}
        if rows := [row for row, id_ in enumerate(batch.ids) if id_ in chosen]:
            some = Batch([batch.samples[row] for row in rows], {key: held[rows] for key, held in batch.inputs.items()})
            for sample, prediction in zip(some.samples, self.predictions(some), strict=True):
                self._written[sample.id] = prediction.caption, list(gold_captions(sample))

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        scores = {"loss": self.validation_means()["loss"].item()}
        written, self._written = collectives.gather_by_id(self._written), {}
        if written:
            scores["rouge1"] = fmean(image_score("rouge1", gold, caption) for caption, gold in written.values())
            self.sample_captions = [(id_, caption, gold[0]) for id_, (caption, gold) in written.items()]
            shown = " | ".join(repr(caption) for _, caption, _ in self.sample_captions[:SHOWN_CAPTIONS])
            note(f"Epoch {self.current_epoch + 1}: valid_rouge1 {scores['rouge1']:.3f}, {shown}")
        self.log_validation(**scores)

    def configure_optimizers(self) -> Any:
        return self.optimise((self.parameters(), self.lr))


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """(samples,) from (samples, tokens, vocabulary), and targets that are `IGNORED` where they do not count."""
    losses = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="none").view_as(targets)
    return losses.sum(1) / (targets != IGNORED).sum(1).clamp(min=1)
