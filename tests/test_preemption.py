"""A run that is stopped anywhere goes on to the weights of one that never was."""

import os
import resource
import signal
import subprocess
from functools import partial

import numpy as np
import pytest
import torch

import medanno
from medanno.cache.vectors import EmbeddingCache
from medanno.cli.main import main
from medanno.errors import InputError
from medanno.models.storage import tensors_in
from tests.run_commands import Trap, launch

pytestmark = pytest.mark.slow

TAGGER = "medanno.models.concepts.tagger.Tagger"
STEP, VALIDATION = f"{TAGGER}.multi_hot", f"{TAGGER}.record_validation"
# So fast that the loss soon rises: the scheduler acts, training stops early, and the best epoch is not the last.
RESTLESS = "--config concepts/tagger --model.lr 0.6 --model.hidden [16] --model.dropout 0.3 --model.patience 2"
terminate, warn_of_the_end = (partial(signal.raise_signal, number) for number in (signal.SIGTERM, signal.SIGUSR1))


def signal_with_workers():
    """From outside, as SLURM does: a worker obeys its own parent."""
    subprocess.run(["bash", "-c", f"kill -TERM -- -{os.getpgrp()}"], start_new_session=True, check=True)


def assert_same_training(one, other):
    for name in ("last.ckpt", "best.ckpt"):
        if name == "last.ckpt" or (one / name).exists() or (other / name).exists():
            first, second = (torch.load(run / name) for run in (one, other))
            assert (first["epoch"], first["global_step"]) == (second["epoch"], second["global_step"])
            torch.testing.assert_close(
                tensors_in(first["state_dict"]), tensors_in(second["state_dict"]), rtol=0, atol=0
            )
            assert first.get("lr_schedulers") == second.get("lr_schedulers")
    first, second = (torch.load(run / "model.ckpt") for run in (one, other))
    torch.testing.assert_close(first["system"]["weights"], second["system"]["weights"], rtol=0, atol=0)
    assert first["encoders"].keys() == second["encoders"].keys()


@pytest.fixture
def stopped(cli, monkeypatch):
    def run(line, target, call, action=terminate):
        with monkeypatch.context() as patch:
            Trap(target, call, action).set(patch.setattr)
            return cli(line, code=143).err

    return run


@pytest.fixture(scope="module")
def restless(data, encoder, tmp_path_factory):
    """A command line with five batches an epoch and two of validation, and the folder of its unbroken run."""
    line = f"train {RESTLESS} --model.encoder {encoder} --data.root {data} --data.batch_size 20 --resume --out"
    whole = tmp_path_factory.mktemp("whole")
    assert main([*line.split(), str(whole)]) == 0
    last, best = torch.load(whole / "last.ckpt"), torch.load(whole / "best.ckpt")
    assert last["optimizer_states"][0]["param_groups"][0]["lr"] < 0.6
    assert best["epoch"] + 2 == last["epoch"] > 1
    return line, whole


def test_stops_in_and_between_epochs_change_nothing(cli, stopped, restless, tmp_path):
    line, whole = f"{restless[0]} {tmp_path}", restless[1]
    assert "--resume" in stopped(line, STEP, 2)
    assert "in epoch 1, after batch 2." in stopped(line, VALIDATION, 1, warn_of_the_end)
    assert "in epoch 1, after batch 5." in stopped(line, f"{TAGGER}.validation_means", 1)
    for epoch in range(1, torch.load(whole / "last.ckpt")["epoch"] + 1):
        assert f"after epoch {epoch}." in stopped(line, f"{TAGGER}.validation_means", 1)
    stopped(line, f"{TAGGER}.predict_batch", 1)  # Training has stopped early, and the final scores are under way.
    assert not (tmp_path / "model.ckpt").exists()
    assert "on valid" in cli(line).out
    assert_same_training(whole, tmp_path)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert "nothing to resume" in cli(line).err
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_accumulation_max_steps_and_frequent_validation(cli, stopped, restless, tmp_path):
    flags = (
        "--trainer.accumulate_grad_batches 2 --trainer.max_steps 8 --trainer.val_check_interval 2 --model.patience 9"
    )
    line = f"{restless[0]} {tmp_path}/{{}} {flags}"
    cli(line.format("whole"))
    stopped(line.format("broken"), STEP, 1)
    stopped(line.format("broken"), "medanno.callbacks.checkpoints.RunCheckpoints.on_train_epoch_end", 1)
    assert "after epoch 1." in cli(line.format("broken")).err
    assert_same_training(tmp_path / "whole", tmp_path / "broken")


def test_the_embedding_pass_and_finished_members_are_kept(cli, stopped, data, encoder, cold_cache, tmp_path):
    (tmp_path / "pair.yaml").write_text("base: concepts/cd7\nmembers: [{base: concepts/tagger, folds: 2}]")
    line = f"train --config {tmp_path}/pair.yaml --model.encoder {encoder} --data.root {data} --trainer.max_epochs 1 --resume --out {tmp_path}/run"
    stopped(line, "medanno.encoders.preprocessing.Preprocessing.pixels", 70)
    (shard,) = cold_cache.rglob("*.digests.npy")
    assert 0 < len(np.load(shard)) < 70
    assert stopped(line, "medanno.runs.members.Members.checkpoint_of", 2).count("Fitting") == 1
    assert cli(line).err.count("Fitting") == 1
    digests = [digest for path in cold_cache.rglob("*.digests.npy") for digest in np.load(path)]
    assert len(digests) == len(set(digests))


def test_a_stopped_evaluation_leaves_no_scores(stopped, tagger, data, tmp_path):
    stopped(f"evaluate --ckpt {tagger} --data.root {data} --out {tmp_path}", f"{TAGGER}.predict_batch", 1)
    assert not (tmp_path / "metrics.json").exists()


def test_a_signal_to_one_rank_and_its_workers_saves_on_both(data, encoder, tmp_path):
    """SupCon, for its augmentation, its BatchNorm and the collectives inside its step."""
    flags = "--data.batch_size 3 --data.num_workers 1 --trainer.limit_train_batches 3 --trainer.max_epochs 2"
    line = (
        f"train --config concepts/supcon --model.encoder {encoder} --data.root {data} {flags} --resume --out {tmp_path}"
    )
    trap = Trap("medanno.models.concepts.supcon.views", 4, signal_with_workers, rank=1)
    first, second = launch(2, [f"{line}/broken"], trap)
    assert (first.code, second.code, first.err.count("medanno:"), second.err) == (143, 143, 1, "")
    first, second = launch(2, [f"{line}/broken", f"{line}/whole"])
    assert (first.code, second.code) == (0, 0), first.err + second.err
    assert "in epoch 2, after batch 2." in first.err  # Ranks learn of it one batch later.
    assert_same_training(tmp_path / "whole", tmp_path / "broken")


@pytest.fixture
def full_disk():
    """Calling it makes every write beyond that size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=limits[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_spares_the_last_checkpoint(cli, restless, tmp_path):
    line, whole = f"{restless[0]} {tmp_path}", restless[1]
    fill = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, 4096))
    (ended,) = launch(1, [line], Trap(f"{TAGGER}.validation_means", 2, fill))
    assert (ended.code, "ckpt: cannot be written" in ended.err, "Traceback" in ended.err) == (2, True, False)
    assert "after epoch 1." in cli(line).err
    assert_same_training(whole, tmp_path)


def test_a_full_disk_leaves_no_short_shard(cold_cache, full_disk):
    full_disk(200)
    with pytest.raises(InputError, match="MEDANNO_CACHE"):
        EmbeddingCache("key").write([(["a", "b"], np.ones((2, 64), np.float32))])
    full_disk()
    assert not list(cold_cache.rglob("*.npy"))


def test_a_kill_in_mid_write_blocks_nothing(cli, restless, tmp_path):
    line, whole = f"{restless[0]} {tmp_path}", restless[1]
    (tmp_path / ".0123.partial").write_text("system: conc")  # All that a kill during the very first write leaves.
    (ended,) = launch(1, [line], Trap("os.fsync", 4, partial(signal.raise_signal, signal.SIGKILL)))
    assert (ended.code, len(list(tmp_path.glob(".*.partial")))) == (-9, 1)
    cli(line)
    assert not list(tmp_path.glob(".*.partial"))
    assert_same_training(whole, tmp_path)
    assert medanno.load(tmp_path).system.tuned_threshold == medanno.load(whole).system.tuned_threshold
