"""What users' scripts do, as functions that other processes can import."""

import json
from pathlib import Path

import torch
from pytorch_lightning import Trainer, seed_everything

import medanno
from medanno import models
from medanno.callbacks import HeatMaps
from medanno.datamodules import FormData, ImageData
from medanno.metrics import ImageF1, PairF1, Rouge1

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
SEES, READS = {"encoder": "vit"}, {"encoder": "inputs/sentences"}
LSTM = {**SEES, "lr": 0.02, "embedding": 4, "hidden": 8, "max_length": 6}
GPT = {"language_model": "gpt", "lr": 0.02, "max_length": 6}
SETTINGS = {
    "concepts/frequent": {},
    "concepts/knn": SEES,
    "concepts/kernel": SEES,
    "concepts/tagger": {**SEES, "lr": 0.02},
    "concepts/supcon": {**SEES, "projection": 4},
    "concepts/ensemble": {"rule": "union"},
    "concepts/fallback": {},
    "concepts/folds": {},
    "captions/constant": {},
    "captions/knn": SEES,
    "captions/expected": SEES,
    "captions/composed": SEES,
    "captions/ensemble": {},
    "captions/attention": LSTM,
    "captions/merge": LSTM,
    "captions/language-model": GPT,
    "captions/prefix": {**SEES, **GPT},
    "captions/vlm": {"language_model": "vlm", "lora": 2, "lr": 0.02, "max_length": 6, "concepts": True},
    "forms/exact": {},
    "forms/sbert": READS,
    "forms/annomap": {},
    "forms/combination": {},
    "forms/contextual": READS,
    "forms/finetune": {**READS, "lr": 0.02},
}
"""Every system, with the tiny models of tests/stored/make.py. Members come before their ensembles."""
MEMBERS = {
    "concepts/ensemble": ["concepts/knn", "concepts/tagger"],
    "concepts/fallback": ["concepts/knn", "concepts/tagger"],
    "concepts/folds": ["concepts/kernel", "concepts/tagger"],
    "captions/ensemble": ["captions/knn", "captions/expected"],
    "forms/combination": ["forms/sbert", "forms/annomap"],
}


def root_of(name):
    return "inputs/form" if name.startswith("forms") else "data"


def run_every_system(out, devices=1, strategy=lambda: "auto"):
    """Under a bare Trainer, with one DataModule for each kind of data. Writes each checkpoint and what came of it."""
    images, forms, made = ImageData(root="data"), FormData(root="inputs/form"), {}
    for name, settings in SETTINGS.items():
        seed_everything(0, verbose=False)
        members = {"members": [made[member] for member in MEMBERS[name]]} if name in MEMBERS else {}
        made[name] = model = models.systems.SYSTEMS[name](**settings, **members)
        data = forms if model.task == "forms" else images
        trainer = Trainer(max_epochs=1, devices=devices, strategy=strategy(), **QUIET)
        if model.trains:
            trainer.fit(model, data)
        (valid,), (test,) = trainer.validate(model, data, verbose=False), trainer.test(model, data, verbose=False)
        ids = [prediction.id for batch in trainer.predict(model, data) for prediction in batch]
        trainer.save_checkpoint(Path(out, f"{name}.ckpt"))
        Path(out, f"{name}.{trainer.global_rank}.json").write_text(
            json.dumps({"valid": valid, "test": test, "ids": ids})
        )


def score_padded_shards(out):
    """Five samples on two ranks, where the sampler repeats the first; and then a rank that has none."""
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    rows = [[0, 2, 4], [1, 3, 0]][rank]
    metrics = [ImageF1(), PairF1(), Rouge1(), PairF1()]
    for metric in metrics[: 4 - rank]:
        for row in rows:
            given, gold = ("left" if row else "right"), "right"
            metric.update(
                *(([given], [gold]) if isinstance(metric, Rouge1) else ([[given]], [[gold]])), ids=[f"id{row}"]
            )
    Path(out, f"{rank}.json").write_text(json.dumps([metric.compute().item() for metric in metrics]))


def run_on_a_second_device(out):
    from tests.second_device import install

    strategy = install()
    run_every_system(out, strategy=strategy)
    extras = {"finetune": 1, "augment": ["crop", "jitter"], "per_concept_thresholds": True, "weight_averaging": 0.9}
    model, data = models.Tagger(**SEES, **extras, pooling="gem", loss="asymmetric"), ImageData(root="data")
    trainer = Trainer(max_epochs=1, strategy=strategy(), callbacks=[HeatMaps(count=1)], **QUIET)
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    trainer.test(models.ConceptEnsemble(rule="mean", members=[model]), data, verbose=False)
    for name in (
        "concepts/ensemble",
        "concepts/fallback",
        "captions/ensemble",
    ):  # Their members' banks must come along.
        stored = models.System.load_from_checkpoint(Path(out, f"{name}.ckpt"))
        Trainer(strategy=strategy(), **QUIET).test(stored, data, verbose=False)
        assert medanno.load(Path(out, f"{name}.ckpt"), strategy().root_device).predict("inputs/a.jpg")[0].id == "a"
    run_own_data_on(strategy)
    trainer = Trainer(strategy=strategy(), **QUIET)
    trainer.test(models.ContextualAnnotator(**READS), FormData(root="inputs/form", lazy=True), verbose=False)


def run_own_data_on(strategy):
    from tests.labs import LabData, Net, loader, makers, trainer_with

    loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.ones(3))
    for make, form in [*makers("gpt").values(), (lambda: models.Tagger(encoder=Net(), loss=loss), ())]:
        trainer = trainer_with(max_epochs=1, strategy=strategy())
        trainer.fit(model := make(), loader("train", *form), loader("valid", *form))
        assert trainer.test(model, LabData(*form), verbose=False)[0]


def forget_the_device():
    """A planted fault, which no CPU would notice."""
    from tests.second_device import install

    class Faulty(models.Tagger):
        def multi_hot(self, samples):
            return super().multi_hot(samples).cpu()

    Trainer(max_epochs=1, strategy=install()(), **QUIET).fit(Faulty(**SEES), ImageData(root="data"))
