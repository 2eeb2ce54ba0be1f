"""A lab's own datasets, DataModule and network, which know nothing of medanno. Other processes can import them."""

import json
from pathlib import Path

import torch
from pytorch_lightning import LightningDataModule, Trainer, seed_everything
from torch import nn
from torch.utils.data import DataLoader, Dataset

from medanno import models
from tests.scripts import QUIET

FINDINGS = ["Mass", "Edema", "Cyst"]  # Not sorted, so that a module which reordered them would fail.
CAPTIONS = ["CT of the head", "MR of the knee", "Ultrasound of the chest"]
SIZES = {"train": 48, "valid": 13, "test": 11}  # Two ranks divide neither of the last two.


class Scans(Dataset):
    """Noise, in which the channel of each finding is bright. `form` makes an item from a dict of all that is known."""

    def __init__(self, split, form=lambda item: (item["image"], item["label"])):
        generator = torch.Generator().manual_seed(SIZES[split])
        self.split, self.form = split, form
        self.kinds = torch.arange(SIZES[split]) % 3
        self.labels = nn.functional.one_hot(self.kinds, 3).float()
        self.images = 0.3 * torch.rand(SIZES[split], 3, 8, 8, generator=generator) + 0.7 * self.labels[..., None, None]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        names = {"id": f"{self.split}{row}", "case": row // 2, "caption": CAPTIONS[self.kinds[row]]}
        return self.form({"image": self.images[row], "label": self.labels[row], **names})


def captioned(item):
    return item["image"], item["caption"]


def loader(split, *form, batch_size=8, **options):
    return DataLoader(Scans(split, *form), batch_size, **options)


class LabData(LightningDataModule):
    """As most are, it makes only the datasets of the stage that it is set up for."""

    def __init__(self, *form, batch_size=8):
        super().__init__()
        self.form, self.batch_size = form, batch_size

    def setup(self, stage):
        self.sets = {split: Scans(split, *self.form) for split in (["train", "valid"] if stage == "fit" else ["test"])}

    def train_dataloader(self):
        return DataLoader(self.sets["train"], batch_size=self.batch_size)

    def val_dataloader(self):
        return DataLoader(self.sets["valid"], batch_size=self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.sets["test"], batch_size=self.batch_size)

    predict_dataloader = test_dataloader


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.conv = nn.Conv2d(3, 8, 3, 2)
        self.images_seen = 0

    def forward(self, pixels):
        self.images_seen += len(pixels) * (pixels.shape[-1] == 8)  # medanno's own probes are larger.
        return self.conv(pixels).tanh().mean((2, 3))


def trainer_with(**options):
    return Trainer(**{**QUIET, "max_epochs": 6, "num_sanity_val_steps": 0, **options})


def makers(gpt):
    """For each system that trains, a new module and its datasets' form."""
    lstm = {"embedding": 8, "hidden": 16, "dropout": 0.0, "max_length": 6, "valid_samples": 2}
    return {
        "tagger": (
            lambda: models.Tagger(encoder=Net(), vocabulary=FINDINGS, finetune=1.0, lr=0.1, encoder_lr=0.03),
            (),
        ),
        "frozen": (lambda: models.Tagger(encoder=Net(), vocabulary=FINDINGS, lr=0.1), ()),
        "supcon": (lambda: models.SupCon(encoder=Net(), projection=4, temperature=0.5, lr=0.02, blur=0.1), ()),
        "attention": (lambda: models.AttentionCaptioner(encoder=Net(), lr=0.03, **lstm), (captioned,)),
        "gpt2": (lambda: models.LanguageModel(language_model=gpt, lr=0.03, max_length=6), (lambda i: i["caption"],)),
    }


def run_on_own_data(out, gpt, devices):
    """Each of `makers` on plain loaders and on a DataModule, with one global batch whatever the devices."""
    results, size = {}, 8 // devices
    for kind in ("loaders", "datamodule"):
        for name, (make, form) in makers(gpt).items():
            seed_everything(0, verbose=False)
            model, data, losses = make(), LabData(*form, batch_size=size), []
            train, valid, test = (loader(split, *form, batch_size=size) for split in SIZES)
            trainer = trainer_with(devices=devices, callbacks=[_loss_keeper(losses)])
            trainer.fit(model, *([train, valid] if kind == "loaders" else [data]))
            tested = test if kind == "loaders" and model.predicts else data
            (scores,) = trainer.test(model, tested, verbose=False)
            ids = [prediction.id for batch in trainer.predict(model, tested) for prediction in batch]
            results[f"{name} on {kind}"] = {"losses": losses, "scores": scores, "ids": ids}
    for name, model in {
        "knn": models.NeighbourConcepts(encoder=Net(), vocabulary=FINDINGS),
        "kernel": models.KernelTagger(encoder=Net(), vocabulary=FINDINGS),
        "captions": models.NeighbourCaptions(encoder=Net()),
    }.items():
        trainer = trainer_with(devices=devices)
        (scores,) = trainer.test(model, LabData(dict, batch_size=size), verbose=False)
        results[name] = {"scores": scores, "bank": getattr(model, "bank_ids", None)}
    # Every third target is wrong, so that a padded sample which counted twice would move the score.
    noisy = DataLoader([(image, label.roll(int(n % 3 == 0))) for n, (image, label) in enumerate(Scans("test"))], size)
    trainer.test(knn := models.NeighbourConcepts(encoder=Net(), k=1), LabData(batch_size=size), verbose=False)
    results["noisy"] = {"scores": trainer.test(knn, noisy, verbose=False)[0]}
    Path(out, f"{trainer.global_rank}.json").write_text(json.dumps(results))


def _loss_keeper(losses):
    from pytorch_lightning.callbacks import LambdaCallback

    return LambdaCallback(
        on_train_epoch_end=lambda trainer, _: losses.append(trainer.callback_metrics["train_loss"].item())
    )
