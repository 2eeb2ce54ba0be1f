"""An encoder with a feed-forward classifier on top (section 3.1.1), frozen or fine-tuned."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from medanno.distributed import collectives
from medanno.encoders.image import Features
from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.lists import as_list
from medanno.metrics.modules import ImageF1
from medanno.metrics.multilabel import THRESHOLDS, best_threshold, thresholds_by_concept
from medanno.metrics.ranking import mean_auroc
from medanno.models.augmentation import EncoderFinetuning
from medanno.models.concepts.sensitivity import ThresholdSystem
from medanno.models.images import ImageBatch, Images, OneEncoder, Standardise
from medanno.models.training import Schedule
from medanno.predictions import ConceptPrediction

Loss = Literal["bce", "asymmetric", "focal"]
MAX_MAPS = 1024  # To standardise from: feature maps are large.
SURELY_ABSENT = -30.0  # A logit that adds nothing to the loss of a target of 0.


@dataclass(eq=False, repr=False)
class Tagger(EncoderFinetuning, OneEncoder, ThresholdSystem):
    """A multi-label classifier. By default the paper's: binary cross-entropy, Adam, and one threshold."""

    encoder: list[str | nn.Module] | str | nn.Module = "resnet50.a1_in1k"  # type: ignore[assignment]
    """A timm name, a Hugging Face name, a local folder or a medanno checkpoint; or a list, which stays frozen.
    In Python, also your own network."""
    hidden: list[int] = field(default_factory=list)
    """The widths of hidden layers, such as [512]. By default the head is one dense layer."""
    dropout: float = 0.0
    """Dropout before each dense layer."""
    lr: float = 1e-3
    """The head's learning rate."""
    patience: int | None = 3
    """Training stops after this many epochs without a better `monitor`. With null it never stops early."""
    finetune: float = 0.0
    """The share of the encoder's layers that train, counted from its output: 0 freezes it, 1 trains it all."""
    encoder_lr: float = 1e-4
    """The learning rate of those layers."""
    threshold: float | None = None
    """The probability that a concept must exceed. By default it is tuned for F1 on the validation split."""
    _: KW_ONLY
    schedule: Schedule = "plateau"
    """cosine falls to 0 at the last step. plateau divides the rate by 10 when `monitor` has stalled."""
    loss: Loss | nn.Module | Callable[..., Any] = "bce"
    """Binary cross-entropy, timm's asymmetric loss, or torchvision's focal loss. In Python, also your own, which takes
    logits and targets."""
    pooling: Literal["default", "gem"] = "default"
    """The encoder's own summary, or a generalised mean of its last feature map."""
    per_concept_thresholds: bool = False
    """Tune a threshold for each concept that five validation images have."""

    adjustable = ("threshold",)
    remembered = (*ThresholdSystem.remembered, "tuned_threshold")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(width > 0 for width in self.hidden), "--model.hidden must hold positive widths.")
        require(
            min(self.lr, self.encoder_lr, 1 if self.patience is None else self.patience) > 0,
            "--model.lr, encoder_lr and patience must be positive.",
        )
        require(0 <= self.finetune <= 1, "--model.finetune is a share of the layers, from 0 to 1.")
        require(0 <= self.dropout < 1, "--model.dropout must be at least 0, and below 1.")
        require(0 <= (self.threshold or 0) < 1, "--model.threshold must be at least 0, and below 1.")
        require(self.encoder not in ([], ""), "--model.encoder must name at least one encoder.")
        self.trained_share = self.finetune or float(self.lora > 0)
        if not self.trained_share:
            self.require_trained_encoder()
        require(
            not self.trained_share or len(as_list(self.encoder)) == 1,
            "A head on several encoders leaves them frozen. Fine-tune each alone, and list their checkpoints.",
        )
        is_learnt = isinstance(self.loss, nn.Module) and any(own.requires_grad for own in self.loss.parameters())
        require(
            not is_learnt, "This `loss` has weights to learn. Make it a layer of a subclass, and override `losses`."
        )
        require(
            self.sensitivity is None or not self.per_concept_thresholds,
            "--model.sensitivity sets the thresholds. Leave it out, or --model.per_concept_thresholds.",
        )
        self.tuned_threshold = 0.5
        self.train_f1 = ImageF1()
        self._validated: dict[tuple[int, str], tuple[ImageSample, np.ndarray]] = {}
        if self.vocabulary:
            self.make_layers()

    @property
    def tunes(self) -> bool:
        return True

    def tuned_hparams(self) -> dict[str, Any]:
        return {"threshold": self.tuned_threshold} if self.threshold is None and not self.sensitivity else {}

    def features(self) -> Features | None:
        return "map" if self.pooling == "gem" else None

    def trained_network(self) -> nn.Module:
        return self.encoders[0] if self.trained_share else self.head

    def create_layers(self) -> None:
        widths = [sum(encoder.width for encoder in self.encoders), *self.hidden, len(self.vocabulary)]
        self.pool = GeM() if self.pooling == "gem" else nn.Identity()
        self.standardise = Standardise(widths[0])
        layers = [
            layer for shape in pairwise(widths) for layer in (nn.Dropout(self.dropout), nn.Linear(*shape), nn.ReLU())
        ]
        self.head = nn.Sequential(*layers[:-1])

    def start_training(self, train: Images) -> None:
        if not self.trained_share:
            count = len(train.samples)
            rows = range(0, count, count // MAX_MAPS + 1) if self.pooling == "gem" else None
            self.standardise.fit(self._joined([train.vectors(e, rows).to(self.device) for e in self.encoders]))
        # Most concepts are rare. Starting from each one's frequency spares the epochs that would only learn that.
        columns = [column for sample in train.samples for column in self.columns(sample)]
        uses = torch.tensor(columns, dtype=torch.long).bincount(minlength=len(self.vocabulary))
        output: Any = self.head[-1]
        output.bias.copy_(((uses + 0.5) / (len(train.samples) + 1)).logit())

    def vectors(self, batch: ImageBatch | Tensor) -> Tensor:
        if isinstance(batch, Tensor):
            return self._joined([encoder.beside(batch)(batch) for encoder in self.encoders])
        return self._joined([encoder.vectors(batch) for encoder in self.encoders])

    def forward(self, batch: ImageBatch | Tensor) -> Tensor:
        """Logits, (images, concepts). Pixels of uint8 are resized and normalised, and floats are taken as they are."""
        require(self.has_layers, "This tagger has no layers yet. Give it a `vocabulary`, or fit it first.")
        return self.head(self.standardise(self.vectors(batch))).float()

    def probabilities(self, batch: ImageBatch | Tensor) -> Tensor:
        return self(batch).sigmoid()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Each image's loss, from (images, concepts)."""
        if isinstance(self.loss, str):
            return multilabel_losses(self.loss, logits, targets)
        loss = self.loss.to(logits.device) if isinstance(self.loss, nn.Module) else self.loss
        if not self.training:  # Image by image, so that the batches and the ranks do not change the mean.
            return torch.stack([loss(*pair).mean() for pair in zip(logits[:, None], targets[:, None], strict=True)])
        return loss(logits, targets).mean().expand(len(logits))

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        batch = self.batch_of(batch, batch_index)
        logits, targets = self._certain(self(batch), batch.samples), self.multi_hot(batch.samples)
        loss = self.losses(logits, targets).mean()
        self.train_f1.update(logits > 0, targets, ids=batch.ids, counts_normal=bool(batch.samples[0].marked))
        self.log_training("train_loss", loss, batch)
        self.log_training("train_f1", self.train_f1, batch)
        return loss

    def validation_step(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> None:
        batch = self.batch_of(batch, batch_index, dataloader_idx)
        logits, samples = self(batch), batch.samples
        losses, scores = self.losses(self._certain(logits, samples), self.multi_hot(samples)), logits.sigmoid()
        curves, counts = self.f1_by_threshold(samples, scores), scores.new_tensor([s.counts_in_f1 for s in samples])
        self.record_validation(batch, loss=losses, tuning=curves, f1=curves * counts[:, None], counts=counts)
        self._validated.update(zip(batch.keys, zip(samples, scores.cpu().numpy(), strict=True), strict=True))

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        means, validated, self._validated = self.validation_means(), collectives.gather_by_id(self._validated), {}
        samples, rows = zip(*validated.values(), strict=True)
        scores, threshold = np.stack(rows), best_threshold(means["tuning"])
        f1 = means["f1"][threshold == THRESHOLDS] / means["counts"].clamp(min=1e-9)
        logged = {"loss": means["loss"].item(), "auroc": mean_auroc(samples, scores, self.vocabulary)}
        logged |= {"f1": f1.item()} if self.is_training else {}
        self.log_validation(**{name: value for name, value in logged.items() if value is not None})
        if self.is_training and not self.trainer.sanity_checking:
            self._set_thresholds(threshold, samples, scores)

    def configure_optimizers(self) -> Any:
        encoder = self.encoders[0].parameters() if self.trained_share else []
        return self.optimise(([*self.head.parameters(), *self.pool.parameters()], self.lr), (encoder, self.encoder_lr))

    def tune(self, valid: Images) -> None:
        scores = torch.cat([self.probabilities(batch.to(self.device)) for batch in valid.batches()])
        threshold = best_threshold(self.f1_by_threshold(valid.samples, scores).mean(0).cpu())
        self._set_thresholds(threshold, valid.samples, scores.cpu().numpy())

    def predict_batch(self, batch: ImageBatch) -> list[ConceptPrediction]:
        return list(map(self.prediction, batch.ids, self.above_thresholds(self.probabilities(batch).double())))

    def _joined(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(map(self.pool, features)), dim=1)

    def _certain(self, logits: Tensor, samples: Sequence[ImageSample]) -> Tensor:
        """Takes the uncertain cells out of any loss, the user's too."""
        is_any = any(sample.uncertain for sample in samples)
        return logits.masked_fill(self.uncertain_cells(samples), SURELY_ABSENT) if is_any else logits

    def _set_thresholds(self, shared: float, samples: Sequence[ImageSample], scores: np.ndarray) -> None:
        self.tuned_threshold, self.tuned_thresholds, self.tuned_sensitivity = shared, [], None
        if self.sensitivity:
            self.tune_sensitivity(samples, scores)
        elif self.per_concept_thresholds:
            gold = self.gold(samples, "cpu")
            certain = gold.certain(torch.from_numpy(scores))
            self.tuned_thresholds = thresholds_by_concept(certain, gold.present, gold.sizes, shared).tolist()


class GeM(nn.Module):
    """Generalised-mean pooling (Radenović et al., 2018).

    From (images, positions, d) to (images, d): the mean of x^p, to the 1/p. It learns p, from 3.
    """

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, patches: Tensor) -> Tensor:
        return patches.float().clamp(min=1e-6).pow(self.power).mean(1).pow(1 / self.power)


def multilabel_losses(name: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    """(images,) from (images, concepts): the mean over the concepts. The last two discount easy negatives."""
    if name == "asymmetric":
        from timm.loss import AsymmetricLossMultiLabel

        return AsymmetricLossMultiLabel(reduction="none")(logits, targets).mean(1)
    if name == "focal":
        from torchvision.ops import sigmoid_focal_loss

        return sigmoid_focal_loss(logits, targets).mean(1)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
