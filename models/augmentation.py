"""Fine-tuning an image encoder, on images that torchvision's transforms change at random."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from medanno.batches import Batch
from medanno.errors import require
from medanno.lists import as_list
from medanno.models.images import ImageBatch
from medanno.models.training import Finetuning

Augmentation = Literal["crop", "flip", "rotate", "jitter"] | Callable[..., Any]


@dataclass(eq=False, repr=False, kw_only=True)
class EncoderFinetuning(Finetuning):
    """The flags of a system whose image encoder trains. It comes before the base class that loads the encoder."""

    augment: list[Augmentation] | Callable[..., Any] = field(default_factory=list)
    """Any of crop, flip, rotate and jitter, drawn for each image. A flip swaps left and right. In Python, also
    callables on an image's tensor."""

    def load_pretrained(self) -> None:
        super().load_pretrained()
        if self.lora:
            self.encoders[0].add_adapters(self.lora)

    def trained_network(self) -> nn.Module:
        return self.encoders[0]

    def pretrained_network(self) -> Any:
        return self.encoders[0].backbone.network

    def require_trained_encoder(self) -> None:
        flags = {"augment": self.augment != [], "gradient_checkpointing": self.gradient_checkpointing}
        for name, is_given in (flags | {"layer_decay": self.layer_decay != 1}).items():
            require(not is_given, f"--model.{name} needs an encoder that trains. Add --model.finetune 1.")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if isinstance(batch, Batch):  # In place, so that a subclass's own step gets it too.
            batch.inputs = self._augmented_inputs(batch)

    def batch_of(self, batch: Any, batch_index: int, dataloader_idx: int = 0) -> ImageBatch:
        own = super().batch_of(batch, batch_index, dataloader_idx)
        return replace(own, inputs=self._augmented_inputs(own)) if self.training and own is not batch else own

    def _augmented_inputs(self, batch: ImageBatch) -> dict[str, Tensor]:
        key, steps = self.encoders[0].key, as_list(self.augment)
        return batch.inputs | ({key: augmented(batch.inputs[key], steps, self.seeds(batch))} if steps else {})

    def seeds(self, batch: ImageBatch) -> list[str]:
        return [f"{self.seed} {self.current_epoch} {id_}" for id_ in batch.ids]


def augmented(pixels: Tensor, steps: Sequence[Augmentation], seeds: Sequence[str]) -> Tensor:
    """(images, 3, size, size). Each image's draw depends on its seed alone, and not on its batch or rank."""
    from torchvision.transforms import InterpolationMode, v2

    known = {
        "crop": v2.RandomResizedCrop(pixels.shape[-2:], scale=(0.6, 1), antialias=False),  # It only enlarges.
        "flip": v2.RandomHorizontalFlip(),
        "rotate": v2.RandomRotation(10, InterpolationMode.BILINEAR),
        "jitter": v2.ColorJitter(brightness=0.2, contrast=0.2),
    }
    require(
        "jitter" not in steps or not pixels.is_floating_point(),
        "--model.augment jitter needs images of uint8, and these are floats. Put it into your own transform.",
    )
    transform = v2.Compose([*(step for name, step in known.items() if name in steps), *filter(callable, steps)])
    changed = []
    with torch.random.fork_rng(devices=[]):
        for image, seed in zip(pixels, seeds, strict=True):
            torch.default_generator.manual_seed(zlib.crc32(seed.encode()))
            changed.append(transform(image))
    return torch.stack(changed)
