"""Fine-tuning and SupCon beside a tuned loop of Lightning, timm and torchvision; and the host's share of a step."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_metric_learning.losses import SupConLoss
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.speed.images import files_of
from benchmarks.speed.race import Setting, medanno, race, show, with_our_allocator
from medanno.config import settings
from medanno.datamodules import ImageData
from medanno.encoders.backbones import TimmBackbone
from medanno.encoders.image import ImageEncoder
from medanno.encoders.preprocessing import Preprocessing
from medanno.formats.tables.table import write_table
from medanno.models import Tagger
from medanno.models.concepts.supcon import VIEWS
from medanno.runs.trainers import make_trainer

CONCEPTS, BATCH = 20, 32


class Files(Dataset[Any]):
    def __init__(self, paths: list[Path], size: int, augment: list[Any], views: int = 1) -> None:
        self.paths, self.views, self.resize = paths, views, v2.Resize((size, size), v2.InterpolationMode.BICUBIC)
        tensors = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
        self.transform = v2.Compose([*augment, *tensors])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = v2.functional.to_image(self.resize(Image.open(self.paths[row]).convert("RGB")))
        return torch.stack([self.transform(image) for _ in range(self.views)]), row % CONCEPTS


class Loop(LightningModule):
    def __init__(self, encoder: str, is_contrastive: bool) -> None:
        super().__init__()
        network = timm.create_model(encoder, pretrained=True, num_classes=128 if is_contrastive else CONCEPTS)
        self.network, self.contrast = network.to(memory_format=torch.channels_last), is_contrastive and SupConLoss()

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        outputs = self.network(pixels.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        if self.contrast:
            return self.contrast(outputs, labels.repeat_interleave(pixels.shape[1]))
        return nn.functional.binary_cross_entropy_with_logits(outputs, nn.functional.one_hot(labels, CONCEPTS).float())

    def training_step(self, batch: Any) -> Tensor:
        self.log("train_loss", loss := self.loss(*batch), on_epoch=True)
        return loss

    def validation_step(self, batch: Any) -> None:
        self.log("valid_loss", self.loss(*batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)


def finetuning(setting: Setting) -> None:
    _race(setting, "concepts/strong", "resnet18.a1_in1k", 96, images=512, epochs=6)


def finetuning_large(setting: Setting) -> None:
    _race(setting, "concepts/strong", "resnet50.a1_in1k", 224, images=96, epochs=3)


def supcon(setting: Setting) -> None:
    _race(setting, "concepts/supcon", "resnet18.a1_in1k", 96, images=192, epochs=3)


def _race(setting: Setting, recipe: str, encoder: str, size: int, images: int, epochs: int) -> None:
    """Both sides start cold, load their weights, validate each epoch unless it is SupCon, and write checkpoints."""
    count, is_contrastive, root = setting.embedded(images), "supcon" in recipe, setting.scratch / recipe
    paths = files_of(setting, count + (0 if is_contrastive else count // 8 + 1))
    splits = {"train": paths[:count], "valid": paths[count:]}
    for split, own in filter(lambda pair: pair[1], splits.items()):
        write_table(root / f"{split}_concepts.csv", ["ID", "CUIs"], [(p.stem, n % CONCEPTS) for n, p in enumerate(own)])
    line = (
        f"train --config {recipe} --model.encoder {encoder} --model.image_size {size} --data.root {root} "
        f"--data.images {os.path.commonpath(paths)} --trainer.max_epochs {epochs} --out {setting.scratch}/run"
    )

    def peer() -> None:
        strong = [v2.RandomResizedCrop(size, (0.6, 1)), v2.ColorJitter(0.2, 0.2)]
        contrastive = [v2.RandomHorizontalFlip(), v2.RandomRotation(10), v2.GaussianBlur(5)]
        workers = min(8, len(os.sched_getaffinity(0)))
        loader = partial(DataLoader, batch_size=BATCH, num_workers=workers, persistent_workers=True)
        train = Files(splits["train"], size, *((contrastive, VIEWS) if is_contrastive else (strong, 1)))
        valid = None if is_contrastive else loader(Files(splits["valid"], size, []))
        trainer = Trainer(
            accelerator=setting.device.type,
            devices=[setting.device.index] if setting.device.index else 1,
            max_epochs=epochs,
            logger=CSVLogger(root),
            callbacks=ModelCheckpoint(monitor=valid and "valid_loss", save_last=True),
            num_sanity_val_steps=0,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            Loop(encoder, is_contrastive), loader(train, shuffle=True, pin_memory=setting.device.type == "cuda"), valid
        )

    sides: dict[str, Callable[[], Any]] = {"tuned loop": with_our_allocator(lambda: peer)}
    timings = race(sides | {"medanno": lambda: partial(medanno, line, setting)}, setting)
    show(f"{recipe}, {encoder} at {size} px, {count} images, {epochs} epochs", timings, ["tuned loop"], setting)


class FreeEncoder(ImageEncoder):
    """It reads one pixel, so that all of a step's time is the host's."""

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone.network(pixels[:, :, 0, 0].float())


@dataclass(eq=False, repr=False)
class FreeTagger(Tagger):
    def load_pretrained(self) -> None:
        backbone = TimmBackbone({"library": "timm", "name": "resnet18"}, nn.Linear(3, 1))
        self.encoders = [FreeEncoder("free", backbone, Preprocessing(224, [0] * 3, [1] * 3, "bicubic"), "pooled")]


class Stopwatch(Callback):
    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:
        self.seconds = time.perf_counter() - self.start


def host(setting: Setting) -> None:
    """The last of three epochs on one core, under the Trainer, callbacks and logger that `medanno train` makes."""
    root, count, rng = setting.scratch / "host", setting.size(6144), np.random.default_rng(0)
    labels = [(n, ";".join(f"C{c}" for c in [n % 2000, *rng.integers(2000, size=4)])) for n in range(count + 8)]
    for split, own in {"train": labels[8:], "valid": labels[:8]}.items():
        write_table(root / f"{split}_concepts.csv", ["ID", "CUIs"], own)
    for number, _ in labels:
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(root / f"{number}.png")

    def rate() -> float:
        torch.set_num_threads(1)
        model, watch = FreeTagger(finetune=1, patience=None), Stopwatch()
        options = settings.complete(Trainer, "trainer", {"max_epochs": 3, "accelerator": "cpu", "devices": 1}, {})
        trainer = make_trainer(options, root / "run", [CSVLogger(root)], [watch], training=model)
        trainer.fit(model, ImageData(root=str(root), batch_size=256, num_workers=0))
        return count / watch.seconds

    timing = race({"": with_our_allocator(lambda: rate)}, setting, 1)[""]
    print(f"\nthe host's share of a step, at 224 px with 2,000 concepts: {timing.result:,.0f} images a second")
