"""Trains a tagger on a plain Dataset, with its own transform, loss and encoder.

python examples/own_data.py DATA OUT [TIMM_MODEL]

DATA has images/ID.jpg, and {train,valid,test}_concepts.csv with the columns ID and CUIs. `medanno demo` makes one.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from pytorch_lightning import Trainer, seed_everything
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import medanno
from medanno.models import Tagger

SIZE = 32
PLAIN = v2.Compose(
    [v2.Resize((SIZE, SIZE)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.3] * 3, [0.3] * 3)]
)
AUGMENTED = v2.Compose([v2.RandomRotation(10), PLAIN])


class Scans(Dataset[tuple[Tensor, Tensor]]):
    """Gives (image, multi-hot target)."""

    def __init__(self, root: Path, split: str, transform: Any, vocabulary: list[str] | None = None) -> None:
        with (root / f"{split}_concepts.csv").open(encoding="utf-8", newline="") as file:
            self.rows = [(root / "images" / f"{row['ID']}.jpg", row["CUIs"].split(";")) for row in csv.DictReader(file)]
        self.vocabulary = vocabulary or sorted({concept for _, concepts in self.rows for concept in concepts})
        self.transform = transform
        self.targets = torch.tensor([[float(c in own) for c in self.vocabulary] for _, own in self.rows])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.transform(Image.open(self.rows[row][0]).convert("RGB")), self.targets[row]


def main(data: str, out: str, name: str = "resnet18.a1_in1k") -> None:
    seed_everything(0)
    train = Scans(Path(data), "train", AUGMENTED)
    valid, test = (Scans(Path(data), split, PLAIN, train.vocabulary) for split in ("valid", "test"))
    net = timm.create_model(name, pretrained=True, num_classes=0)  # Any nn.Module from pixels to (images, width).
    loss = nn.BCEWithLogitsLoss(pos_weight=(1 - train.targets).sum(0) / train.targets.sum(0))
    model = Tagger(encoder=net, image_size=SIZE, vocabulary=train.vocabulary, finetune=1.0, encoder_lr=1e-3, loss=loss)

    trainer = Trainer(max_epochs=10, default_root_dir=out)
    trainer.fit(model, DataLoader(train, 16, shuffle=True, drop_last=True), DataLoader(valid, 16))
    trainer.test(model, DataLoader(test, 16))
    trainer.save_checkpoint(Path(out, "tagger.ckpt"))

    # A checkpoint holds no code, so the network and the transform are given again.
    predictor = medanno.load(Path(out, "tagger.ckpt"), model={"encoder": net}, data={"eval_transform": PLAIN})
    print(predictor.predict(test.rows[0][0])[0].scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
