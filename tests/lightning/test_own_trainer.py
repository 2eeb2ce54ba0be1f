"""Our modules, DataModules and callbacks in a user's script."""

import json
import logging
import signal
import sys
import warnings
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from pytorch_lightning.cli import LightningCLI

import medanno
from medanno.callbacks import PredictionWriter, ReportWriter, RunCheckpoints
from medanno.datamodules import ImageData
from medanno.models import ConceptEnsemble, NeighbourConcepts, Tagger
from medanno.models.storage import tensors_in
from tests.run_commands import launch
from tests.scripts import QUIET, score_padded_shards
from tests.support import ROOT, metrics_in, python, rows_of

pytestmark = pytest.mark.slow


def trainer_with(**options):
    return Trainer(**{**QUIET, "max_epochs": 3, **options})


def f1_of(trainer, model, data, **options):
    return trainer.test(model, data, verbose=False, **options)[0]["test_f1"]


def test_each_epochs_checkpoint_is_whole(data, encoder, cli, tmp_path):
    seed_everything(0)
    model, images = Tagger(encoder=encoder, lr=0.03, finetune=1.0, encoder_lr=0.01), ImageData(root=data)
    every = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    trainer = trainer_with(callbacks=[every], enable_checkpointing=True)
    trainer.fit(model, images)
    assert any(name.startswith("trained_encoder.") for name in model.state_dict())
    first = Tagger.load_from_checkpoint(tmp_path / "epoch=0.ckpt")
    seed_everything(0)
    short = Tagger(**model.hparams)
    trainer_with(max_epochs=1).fit(short, images)
    assert first.tuned_threshold == short.tuned_threshold != model.tuned_threshold
    cli(f"evaluate --ckpt {tmp_path}/epoch=0.ckpt --data.root {data} --out {tmp_path}/eval")
    expected = pytest.approx(f1_of(trainer, short, images), abs=1e-6)
    assert metrics_in(tmp_path / "eval")["f1"] == expected
    assert f1_of(trainer, Tagger(), images, ckpt_path=tmp_path / "epoch=0.ckpt") == expected


@pytest.mark.parametrize("name", ["model.ckpt", "best.ckpt", "last.ckpt"])
def test_every_file_of_a_run_predicts(name, tagger, data):
    """Each gives the F1 that the run logged for its own epoch."""
    rows = [row for row in rows_of(tagger / "logs/version_0/metrics.csv") if row["valid_f1"]]
    logged = rows[-1] if name == "last.ckpt" else min(rows, key=lambda row: float(row["valid_loss"]))
    assert medanno.evaluate(tagger / name, data, "valid")["f1"] == pytest.approx(float(logged["valid_f1"]), abs=1e-6)
    (scores,) = trainer_with().validate(Tagger.load_from_checkpoint(tagger / name), ImageData(root=data), verbose=False)
    assert scores["valid_loss"] == pytest.approx(float(logged["valid_loss"]), abs=1e-6)


def test_an_ensemble_of_a_module_and_a_checkpoint(tagger, data, encoder):
    ensemble = ConceptEnsemble(rule="union", members=[NeighbourConcepts(encoder=encoder), tagger / "model.ckpt"])
    joined, *parts = (
        [set(one.concepts) for batch in trainer_with().predict(model, ImageData(root=data)) for one in batch]
        for model in (ensemble, *ensemble.members)
    )
    assert joined == [one | other for one, other in zip(*parts, strict=True)]


def test_the_users_early_stopping_replaces_ours(data, encoder):
    own = EarlyStopping("valid_f1", mode="max", min_delta=9, patience=1)
    trainer = trainer_with(callbacks=[own], max_epochs=9)
    trainer.fit(Tagger(encoder=encoder), ImageData(root=data))
    assert (trainer.early_stopping_callbacks, trainer.current_epoch) == ([own], 2)


def test_our_callbacks_in_the_users_trainer(data, encoder, tmp_path):
    callbacks = [
        RunCheckpoints(tmp_path),
        PredictionWriter(tmp_path / "run.csv"),
        ReportWriter(tmp_path),
        EMAWeightAveraging(decay=0.5),
    ]
    trainer, model = trainer_with(callbacks=callbacks, enable_checkpointing=True), Tagger(encoder=encoder, lr=0.03)
    trainer.fit(model, ImageData(root=data))
    best = torch.load(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(tensors_in(model.state_dict()), tensors_in(best["state_dict"]))
    assert not torch.equal(model.head[-1].weight, best["current_model_state"]["head.1.weight"])
    f1 = f1_of(trainer, model, ImageData(root=data))
    assert (metrics_in(tmp_path)["f1"], (tmp_path / "report.html").exists()) == (pytest.approx(f1), True)
    tested = rows_of(tmp_path / "run.csv")
    (tmp_path / "run.csv").unlink()
    trainer.predict(model, ImageData(root=data))
    assert rows_of(tmp_path / "run.csv") == tested


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_notebook"])
def test_a_module_comes_back_from_spawned_and_forked_workers(strategy, data, encoder, tmp_path):
    (tmp_path / "script.py").write_text(f"""
from pytorch_lightning import Trainer
import medanno
from medanno.datamodules import ImageData
from medanno.models import NeighbourConcepts, Tagger

if __name__ == "__main__":
    model, data = Tagger(encoder="{encoder}", lr=0.03), ImageData(root="{data}", batch_size=8)
    trainer = Trainer(max_epochs=3, devices=2, accelerator="cpu", strategy="{strategy}", **{QUIET})
    trainer.fit(model, data)
    scores = trainer.test(model, data, verbose=False)[0]
    knn = NeighbourConcepts(encoder="{encoder}")
    assert trainer.test(knn, data, verbose=False)[0]["test_f1"] > scores["test_baseline_f1"]
    trainer.strategy.connect(model)
    trainer.save_checkpoint("tagger.ckpt")
    print(scores["test_f1"])
""")
    f1 = float(python("script.py", cwd=tmp_path).stdout.split()[-1])
    scores = medanno.evaluate(tmp_path / "tagger.ckpt", data)
    assert scores["baseline_f1"] < f1 == pytest.approx(scores["f1"], abs=1e-5)


def test_under_the_users_lightning_cli(data, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    settings = f"--model medanno.models.Tagger --model.encoder {encoder} --model.hidden [8] --data.root {data} --trainer.default_root_dir {tmp_path}"
    options = {"datamodule_class": ImageData, "trainer_defaults": {"enable_progress_bar": False}}
    LightningCLI(args=f"fit {settings} --trainer.max_epochs 1".split(), **options)
    (path,) = tmp_path.rglob("*.ckpt")
    tested = LightningCLI(args=f"test {settings} --ckpt_path {path}".split(), **options)
    assert tested.model.metrics == pytest.approx(medanno.evaluate(path, data))
    assert Tagger.load_from_checkpoint(path).hidden == [8]


def test_an_unregistered_subclass_saves_and_loads(data, encoder, tmp_path):
    @dataclass(eq=False, repr=False)
    class Mine(Tagger):
        extra: int = 1

    trainer, model = trainer_with(max_epochs=1), Mine(encoder=encoder, extra=2)
    trainer.fit(model, ImageData(root=data))
    trainer.save_checkpoint(tmp_path / "mine.ckpt")
    assert Mine.load_from_checkpoint(tmp_path / "mine.ckpt").extra == 2


def test_python_leaves_the_process_as_it_was(data, encoder, tagger, tmp_path):
    def state():
        levels = {name: logging.getLogger(name).level for name in ("pytorch_lightning", "transformers", "medanno")}
        return list(warnings.filters), levels, [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)]

    before, seen = state(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tagger, "start_training", lambda *_: seen.append(state()))
        medanno.train("concepts/tagger", data, tmp_path / "run", {"encoder": encoder}, {"max_epochs": 1})
    assert [*seen, state()] == [before, before]


def test_an_error_names_the_argument(cli, data, tmp_path):
    with pytest.raises(medanno.InputError, match="the module's argument `dropout`"):
        Tagger(dropout=2)
    line = f"train --config concepts/tagger --model.dropout 2 --data.root {data} --out {tmp_path}"
    assert "Python" not in cli(line, code=2).err


def test_metrics_count_each_id_once(tmp_path):
    ended = launch(2, partial(score_padded_shards, tmp_path))
    assert [rank.code for rank in ended] == [0, 0], ended
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == pytest.approx([1 / 5, 1 / 5, 1 / 5, 1 / 3])


@pytest.mark.slow
def test_the_example_script(data, encoder, tmp_path):
    python(ROOT / "examples/own_trainer.py", data, tmp_path, encoder)
    scores = metrics_in(tmp_path)
    assert scores["baseline_f1"] < scores["f1"] == pytest.approx(medanno.evaluate(tmp_path / "tagger.ckpt", data)["f1"])
