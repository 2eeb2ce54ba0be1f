"""The user's systems, callbacks and Trainer settings on the command line."""

import json
import shutil
import sys
import warnings

import pytest
import torch
import yaml

import medanno
from medanno import registry
from medanno.models import Tagger
from tests.support import ROOT, metrics_in, on_ranks, python

OWN_LOSS = ROOT / "examples/own_loss.py"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = dict(registry.registered_systems())
    yield
    sys.modules.pop("own_loss", None)
    registry.SYSTEMS.clear()
    registry.SYSTEMS.update(before)


@pytest.fixture
def train(cli, data, encoder, tmp_path):
    def run(flags="", *callbacks, code=0):
        line = f"train --config concepts/tagger --model.encoder {encoder} --model.lr 0.03 --data.root {data} --trainer.max_epochs 4"
        more = ["--trainer.callbacks", json.dumps(callbacks)] if callbacks else []
        return cli(f"{line} --out {tmp_path}/run {flags}", *more, code=code)

    return run


def stock(name, **arguments):
    return {"class_path": f"pytorch_lightning.callbacks.{name}", "init_args": arguments}


def head_of(path, section="state_dict"):
    return torch.load(path)[section]["head.1.weight"]


@pytest.mark.slow
def test_the_example_system_on_two_processes(cli, data, encoder, tmp_path):
    flags = f"--import {OWN_LOSS} --data.root {data}"
    on_ranks(
        2,
        [
            f"train {flags} --config concepts/dice --model.encoder {encoder} --model.smoothing 2 --model.lr 0.03 --trainer.max_epochs 9 --out {tmp_path}/run"
        ],
    )
    evaluate = f"evaluate --ckpt {tmp_path}/run --data.root {data} --out {tmp_path}/eval"
    assert "--import" in cli(evaluate, code=2).err
    cli(f"{evaluate} --import {OWN_LOSS}")
    assert metrics_in(tmp_path / "eval")["f1"] > metrics_in(tmp_path / "eval")["baseline_f1"]
    assert Tagger.load_from_checkpoint(tmp_path / "run").smoothing == 2
    assert "below the fraction" in cli(f"train --import {OWN_LOSS} --config concepts/dice --list_flags").out


@pytest.mark.slow
def test_an_entry_point_registers_a_system(tmp_path):
    shutil.copy(OWN_LOSS, tmp_path)
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[medanno.systems]\nmine = own_loss\nbroken = absent\n")
    done = python("-m", "medanno", "train", "--config", "concepts/dice", "--print_config", PYTHONPATH=tmp_path)
    assert (yaml.safe_load(done.stdout)["model"]["smoothing"], "broken = absent" in done.stderr) == (1, True)


@pytest.mark.slow
def test_a_file_that_imported_code_leaves_open_is_flushed_at_exit(tmp_path):
    (tmp_path / "own.py").write_text(f"log = open({str(tmp_path / 'log')!r}, 'w')\nlog.write('kept')\ndef use(): log\n")
    python("-m", "medanno", "train", "--import", tmp_path / "own.py", "--config", "concepts/tagger", "--print_config")
    assert (tmp_path / "log").read_text() == "kept"


def test_a_callback_from_an_imported_file(train, tmp_path):
    (tmp_path / "greeting.py").write_text(
        "from pytorch_lightning import Callback\nclass Greet(Callback):\n    def on_fit_end(self, *_):\n        print('Hello')\n"
    )
    greet = {"class_path": "greeting.Greet"}
    assert "the module greeting, which is missing" in train("", greet, code=2).err
    assert "Hello" in train(f"--import {tmp_path}/greeting.py", greet).out


def test_a_failed_import_names_the_missing_module(train, tmp_path):
    (tmp_path / "needy.py").write_text("import absent_library\n")
    assert "the module absent_library is missing" in train(f"--import {tmp_path}/needy.py", code=2).err
    (tmp_path / "json.py").touch()
    assert "Rename the file" in train(f"--import {tmp_path}/json.py", code=2).err


def test_model_ckpt_holds_the_moving_average(train, tmp_path):
    train("", stock("EMAWeightAveraging", decay=0.5))
    model, best = (tmp_path / "run" / name for name in ("model.ckpt", "best.ckpt"))
    assert torch.equal(head_of(model), head_of(best))
    assert not torch.equal(head_of(model), head_of(best, "current_model_state"))


def test_model_ckpt_holds_the_stochastic_average(train, tmp_path):
    every = stock("ModelCheckpoint", dirpath=str(tmp_path), filename="{epoch}", save_top_k=-1)
    train("", stock("StochasticWeightAveraging", swa_lrs=0.03, swa_epoch_start=3), every)
    assert "Unable" not in (tmp_path / "run/config.yaml").read_text()
    averaged = (head_of(tmp_path / "epoch=1.ckpt") + head_of(tmp_path / "epoch=2.ckpt")) / 2
    torch.testing.assert_close(head_of(tmp_path / "run/model.ckpt"), averaged)


def test_early_stopping_a_bar_and_a_profile(train, tmp_path):
    stop = stock("EarlyStopping", monitor="valid_f1", mode="max", min_delta=9, patience=1)
    assert "Epoch 1" in train("--trainer.profiler simple", stop, stock("TQDMProgressBar")).out
    assert torch.load(tmp_path / "run/last.ckpt")["epoch"] == 1
    assert "training_step" in (tmp_path / "run/fit-profile.txt").read_text()


def test_default_root_dir_takes_effect(train, tmp_path):
    train(f"--trainer.default_root_dir {tmp_path}/root --trainer.logger false", stock("ModelCheckpoint"))
    assert (len(list(tmp_path.glob("root/checkpoints/*.ckpt"))), (tmp_path / "run/logs").exists()) == (1, False)


@pytest.mark.parametrize("flags", ["--trainer.enable_checkpointing false", "--trainer.barebones true"])
def test_checkpointing_can_be_switched_off(flags, train, tmp_path):
    train(flags)
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["model.ckpt"]


def test_settings_that_contradict_each_other_are_refused(train):
    assert "--resume needs" in train("--trainer.enable_checkpointing false --resume", code=2).err
    assert "enable_progress_bar" in train("--trainer.enable_progress_bar false", stock("TQDMProgressBar"), code=2).err


@pytest.mark.slow
def test_batch_norm_over_ranks_can_be_switched_off(data, encoder, tmp_path):
    line = f"train --config concepts/finetune --model.encoder {encoder} --data.root {data} --trainer.max_steps 1 --data.batch_size 4"
    on_ranks(2, [f"{line} --out {tmp_path}/on", f"{line} --trainer.sync_batchnorm false --out {tmp_path}/off"])
    on, off = (torch.load(tmp_path / run / "last.ckpt")["state_dict"] for run in ("on", "off"))
    assert {torch.allclose(on[name], off[name]) for name in on if "running_mean" in name} == {False}


def test_only_named_warnings_are_hidden(train, monkeypatch):
    def advise(*_):
        warnings.warn_explicit("Mind this.", UserWarning, "trainer.py", 1, module="pytorch_lightning.trainer")

    monkeypatch.setattr(Tagger, "start_training", advise)
    with pytest.warns(UserWarning) as shown:
        train()
    assert [str(warning.message) for warning in shown] == ["Mind this."]


def test_train_from_python_is_the_command(train, data, encoder, tmp_path):
    train()
    path = medanno.train(
        "concepts/tagger", data, tmp_path / "twin", {"encoder": encoder, "lr": 0.03}, {"max_epochs": 4}
    )
    assert torch.equal(head_of(path), head_of(tmp_path / "run/model.ckpt"))
