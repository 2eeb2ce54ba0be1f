"""Jobs as clusters start and end them. test_processes.py compares their numbers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

import medanno
from medanno.errors import InputError
from tests.run_commands import Trap, free_port, launch
from tests.support import ROOT

pytestmark = pytest.mark.slow

TAGGER = "medanno.models.concepts.tagger.Tagger"


def refuse():
    raise InputError("scan.png: is not on this node.")


def messages(text):
    return [line for line in text.splitlines() if line.strip() and "%|" not in line and "batch size" not in line]


@pytest.fixture
def train(data, encoder, tmp_path):
    return f"train --config concepts/tagger --model.encoder {encoder} --data.root {data} --out {tmp_path}/run"


@pytest.mark.parametrize(
    ("target", "rank"),
    [
        ("medanno.cli.request.resolve", 1),  # Before the ranks have met.
        ("medanno.config.jobs.Job.read_data", 0),
        ("medanno.inputs.images.ImageInputs.vectors", 1),
        (f"{TAGGER}.multi_hot", 1),  # The other rank waits for its gradients.
    ],
)
def test_an_input_error_on_one_rank_ends_both_with_one_message(train, target, rank):
    first, second = launch(2, [train], Trap(target, 1, refuse, rank))
    assert (first.code, second.code) == (2, 2)
    assert (messages(first.err), second.err) == (["medanno: scan.png: is not on this node."], "")


def test_a_mistyped_flag_is_reported_once(train):
    first, second = launch(2, [f"{train} --model.dropuot 0"])
    assert (first.code, second.code, first.err.count("Did you mean --model.dropout?"), second.err) == (2, 2, 1, "")


def test_an_image_that_breaks_under_a_loaders_worker(own_data, encoder, cold_cache, tmp_path):
    line = f"train --config concepts/finetune --model.encoder {encoder} --data.root {own_data} --data.num_workers 1 --out {tmp_path}/run"
    damage = partial(Path.write_text, own_data / "images/train000a.jpg", "no picture")
    first, second = launch(2, [line], Trap(f"{TAGGER}.create_layers", 1, damage))
    assert (first.code, second.code, len(messages(first.err)), second.err) == (2, 2, 1, "")
    assert messages(first.err)[0].startswith(f"medanno: {own_data}/images/train000a.jpg: is not a readable image")


def test_a_signal_to_one_rank_ends_an_evaluation_on_both(tagger, data, tmp_path):
    trap = Trap(f"{TAGGER}.predict_batch", 1, partial(signal.raise_signal, signal.SIGUSR1), rank=1)
    ended = launch(2, [f"evaluate --ckpt {tagger} --data.root {data} --out {tmp_path}"], trap)
    assert [rank.code for rank in ended] == [143, 143]


def started(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, words)], cwd=ROOT, **pipes, **options)


def test_lightnings_launcher_passes_a_signal_on(train, tmp_path):
    flags = "--trainer.devices 2 --trainer.accelerator cpu --trainer.max_epochs 9999 --model.patience 9999"
    job = started("-m", "medanno", *train.split(), *flags.split(), start_new_session=True)
    while not (tmp_path / "run/last.ckpt").exists():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.1)
    job.terminate()
    assert (job.communicate(timeout=120)[1].count("medanno: Stopped"), job.returncode) == (1, 143)
    with pytest.raises(ProcessLookupError):
        os.killpg(job.pid, 0)


def test_an_ensemble_trains_on_two_torchrun_nodes(data, encoder, tmp_path):
    """Each node has a cache and a copy of the data of its own."""
    (tmp_path / "pair.yaml").write_text(
        "base: concepts/cd7\nmembers: [{base: concepts/tagger, folds: 2, model: {lr: 0.03}}]"
    )
    torchrun = (
        f"-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    flags = f"--config {tmp_path}/pair.yaml --model.encoder {encoder} --trainer.max_epochs 8 --trainer.num_nodes 2 --trainer.devices 1"
    nodes = [
        started(
            *f"{torchrun} --node-rank {node} train.py {flags} --out {tmp_path}/run --data.root".split(),
            shutil.copytree(data, tmp_path / f"data{node}"),
            env={**os.environ, "MEDANNO_CACHE": str(tmp_path / f"cache{node}")},
        )
        for node in (0, 1)
    ]
    outputs = [node.communicate(timeout=900) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert [out.count("Checkpoint:") for out, _ in outputs] == [1, 0]
    metrics = medanno.evaluate(tmp_path / "run", data)
    assert metrics["f1"] > metrics["baseline_f1"] + 0.2
