"""Nothing stale is reused, and no run ends well with a wrong result."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import timedelta
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from medanno.datamodules.loaders import worker_count
from medanno.distributed import collectives, stopping
from medanno.formats import run_folder
from medanno.formats.images.labels import read_captions
from medanno.formats.images.run_files import write_run
from medanno.models.storage import tensors_in
from tests.run_commands import Trap, launch
from tests.stored.make import HERE
from tests.support import rows_of

pytestmark = pytest.mark.slow

PAIR = "system: concepts/ensemble\nmembers: [{base: concepts/tagger}, {base: concepts/nn}]\n"


@pytest.fixture
def pair(cli, own_data, encoder, tmp_path):
    """A command line for an ensemble on BMP files with a copy of the encoder, after its first run."""
    for path in list(own_data.rglob("*.jpg")):
        Image.open(path).resize((32, 32)).save(path.with_suffix(".bmp"))
        path.unlink()
    (tmp_path / "pair.yaml").write_text(PAIR)
    shutil.copytree(encoder, tmp_path / "net")
    line = f"train --config {tmp_path}/pair.yaml --model.encoder {tmp_path}/net --data.root {own_data} --trainer.max_epochs 1 --out {tmp_path}/run"
    assert cli(line).err.count("Fitting") == 2
    return line


def change_weights(folder, factor):
    weights = load_file(folder / "model.safetensors")
    save_file({k: v * factor if v.dim() > 1 else v.clone() for k, v in weights.items()}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")


def test_members_and_resume_go_by_the_images_content(cli, pair, own_data):
    assert "Fitting" not in cli(f"{pair} --overwrite --trainer.log_every_n_steps 5").err
    first, second = sorted(own_data.rglob("train*.bmp"))[:2]
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert "other labels or images" in cli(f"{pair} --resume", code=2).err
    assert cli(f"{pair} --overwrite").err.count("Fitting") == 2


def test_resume_refuses_other_members_and_encoders(cli, pair, encoder, tmp_path):
    assert "is finished" in cli(f"{pair} --resume").err
    assert "part 1's --model.encoder" in cli(f"{pair} --resume --model.encoder {encoder}", code=2).err
    (tmp_path / "pair.yaml").write_text(PAIR.replace("concepts/nn", "concepts/knn"))
    assert "started with members" in cli(f"{pair} --resume", code=2).err
    (tmp_path / "pair.yaml").write_text(PAIR)
    change_weights(tmp_path / "net", 2)
    assert "net: has changed" in cli(f"{pair} --resume", code=2).err


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_stored_run_resumes_with_its_finished_member(cli, tmp_path, monkeypatch, is_changed):
    """Release 0.1.0 was stopped in the second member's second epoch."""
    monkeypatch.chdir(shutil.copytree(HERE / "run-v1", tmp_path / "work"))
    line = "train --config pair.yaml --data.root data --out run"
    if is_changed:
        Image.new("L", (8, 8), 255).save("data/train0.bmp")
        assert cli(f"{line} --overwrite").err.count("Fitting") == 2
        return
    err = cli(f"{line} --resume").err
    assert err.count("Fitting") == 1
    assert "Resuming in epoch 2" in err
    members = torch.load("run/model.ckpt")["system"]["members"]
    torch.testing.assert_close([member["weights"] for member in members], torch.load("unbroken.pt"), atol=1e-4, rtol=0)


def test_a_stored_run_with_checkpoints_of_version_2_resumes(cli, tmp_path, monkeypatch):
    """Release 0.2.0 was stopped in the second epoch. It read the data and the encoder of run-v1."""
    shutil.copytree(HERE / "run-v1", tmp_path, ignore=shutil.ignore_patterns("run"), dirs_exist_ok=True)
    monkeypatch.chdir(shutil.copytree(HERE / "run-v2", tmp_path, dirs_exist_ok=True))
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("WORK", str(tmp_path)))
    model = "--model.encoder vit --model.image_size 8 --model.weight_averaging 0.9 --model.dropout 0.2"
    flags = "--data.root data --data.batch_size 2 --trainer.max_epochs 3 --trainer.logger false --resume --out run"
    assert "Resuming in epoch 2, after batch 2." in cli(f"train --config concepts/strong {model} {flags}").err
    resumed = tensors_in(torch.load("run/model.ckpt")["state_dict"])
    torch.testing.assert_close(resumed, torch.load("unbroken.pt"), atol=1e-4, rtol=0)  # Other CPUs round otherwise.


def test_a_second_job_in_a_folder_is_refused_and_a_dead_one_blocks_nothing(cli, data, tmp_path):
    line = f"evaluate --config concepts/frequent --data.root {data} --out {tmp_path}/out"
    with run_folder.locked(tmp_path / "out"):
        assert "another job" in cli(f"{line} --overwrite", code=2).err
    assert not (tmp_path / "out").exists()
    trap = Trap("medanno.formats.run_folder.clear", 1, partial(signal.raise_signal, signal.SIGKILL))
    assert launch(1, [line], trap)[0].code == -signal.SIGKILL
    cli(line)


def test_an_encoder_that_gives_nan_is_named_and_never_cached(cli, data, encoder, cold_cache, tmp_path):
    change_weights(broken := shutil.copytree(encoder, tmp_path / "net"), float("nan"))
    line = f"evaluate --config captions/nn --model.encoder {broken} --data.root {data} --out {tmp_path}/out"
    assert f"{broken} gives NaN" in cli(line, code=2).err
    assert not list(cold_cache.glob("embeddings*/*/*.npy"))


def test_a_signal_before_the_command_starts_is_a_stop(cli, monkeypatch):
    start = stopping.threading.Thread.start
    monkeypatch.setattr(stopping.threading.Thread, "start", lambda t: (signal.raise_signal(signal.SIGTERM), start(t)))
    err = cli("predict --help", code=143).err
    assert "Run the same command" in err
    assert "--resume" not in err


def test_a_closed_pipe_is_no_traceback(data):
    closed, writer = os.pipe()
    os.close(closed)
    line = [sys.executable, "-m", "medanno", "check", data / "train_concepts.csv"]
    ended = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, check=False)
    assert (ended.returncode, ended.stderr) == (141, b"")


def work_past_the_groups_timeout():
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
    torch.distributed.group.WORLD.set_timeout(timedelta(seconds=1))
    assert collectives.on_rank_zero(lambda: time.sleep(2) or socket.gethostname())


def test_long_work_on_rank_zero_does_not_end_the_job():
    assert [ended.code for ended in launch(2, work_past_the_groups_timeout)] == [0, 0]


def test_slurms_cores_are_not_divided_twice(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8"), monkeypatch.setenv("SLURM_NTASKS", "4")
    assert worker_count(4) == 7


def test_a_run_files_text_is_no_formula(tmp_path):
    captions = {"=a": "=1+1", "-1": "- mass"}
    write_run(tmp_path / "run.csv", "captions", captions)
    assert [list(row.values()) for row in rows_of(tmp_path / "run.csv")] == [["'=a", "'=1+1"], ["-1", "'- mass"]]
    assert read_captions(tmp_path / "run.csv") == captions
