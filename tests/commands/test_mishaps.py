"""Runs that diverge, lose a file, fail while they replace another, or meet a second job."""

import math
import shutil
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Trainer

from medanno.config import settings
from medanno.formats import run_folder
from medanno.models.concepts.tagger import Tagger
from medanno.runs import trainers


@pytest.fixture
def train(data, encoder, tmp_path):
    return f"train --config concepts/tagger --model.encoder {encoder} --data.root {data} --out {tmp_path}/run"


def test_a_run_that_diverges_says_which_epoch_it_keeps(cli, train, monkeypatch):
    def overflow(module, optimizer):
        for weight in module.parameters() if module.current_epoch == 1 else ():
            weight.grad.fill_(math.nan)

    monkeypatch.setattr(Tagger, "on_before_optimizer_step", overflow)
    said = cli(f"{train} --trainer.max_epochs 4 --data.batch_size 16 --trainer.accumulate_grad_batches 2").err
    assert "Training diverged: after epoch 2," in said
    assert "Epoch 1 is kept" in said
    assert "The global batch size is 32 " in said


def test_a_failed_overwrite_keeps_the_earlier_model(cli, train, tagger, tmp_path):
    out, line = shutil.copytree(tagger, tmp_path / "run"), f"{train} --trainer.max_epochs 2"
    for flag in ("--overwrite", "--resume", "--overwrite"):
        assert "diverged" in cli(f"{line} --model.lr 1e38 {flag}", code=2).err
        assert (out / "model.ckpt").read_bytes() == (tagger / "model.ckpt").read_bytes()
        assert (out / "earlier_config.yaml").read_text() == (tagger / "config.yaml").read_text()
    cli(f"{line} --overwrite")
    assert (out / "model.ckpt").read_bytes() != (tagger / "model.ckpt").read_bytes()
    assert "is finished" in cli(f"{line} --resume").err


def test_a_run_is_not_resumed_without_its_best_epoch(cli, tagger, tmp_path):
    out = shutil.copytree(tagger, tmp_path / "run", ignore=shutil.ignore_patterns("model.ckpt", "best.ckpt"))
    assert "best.ckpt: is missing" in cli(f"train --resume --out {out}", code=2).err


@pytest.mark.parametrize(("command", "name"), [("predict", "out.csv"), ("embed", "out.npz")])
def test_two_jobs_do_not_write_one_file(cli, tagger, data, command, name, tmp_path):
    line = f"{command} --ckpt {tagger} {data}/images/test000a.jpg --out {tmp_path / name}"
    with run_folder.new_file(tmp_path / name, overwrite=False):
        assert "another job is writing" in cli(line, code=2).err
    cli(line)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("given", "launched", "devices"), [({}, "1", 1), ({"devices": -1}, "1", -1), ({}, "4", "auto")]
)
def test_without_a_flag_or_a_launcher_one_gpu_is_used(given, launched, devices, monkeypatch, capsys):
    options, made = settings.complete(Trainer, "trainer", given, {}), {}

    def trainer(**arguments):
        made.update(arguments)
        count, strategy = 1 if arguments["devices"] == 1 else 4, SimpleNamespace(root_device=torch.device("cuda"))
        return SimpleNamespace(num_devices=count, num_nodes=1, world_size=count, strategy=strategy)

    monkeypatch.setenv("WORLD_SIZE", launched)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(trainers, "Trainer", trainer)
    monkeypatch.setattr(trainers.settings, "with_objects", lambda cls, section, own: dict(own))
    monkeypatch.setattr(trainers.collectives, "start", lambda _: None)
    trainers.start_processes(options)
    assert made["devices"] == devices
    assert ("Using one of 4 GPUs" in capsys.readouterr().err) == (devices == 1)
