"""Plain functions that several test files use."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from medanno.formats.forms.annotations import read_current
from medanno.formats.images.cases import cases_of, listed_in
from medanno.formats.images.metadata import read_metadata
from tests.run_commands import launch

ROOT = Path(__file__).resolve().parent.parent


def shared(path):
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"the real data, ../shared/{path}, is not beside this checkout")
    return found


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def first_gradients(run):
    """After one step, Adam's first moment is a tenth of the gradient."""
    states = torch.load(run / "last.ckpt")["optimizer_states"][0]["state"].values()
    return torch.cat([10 * state["exp_avg"].flatten() for state in states])


def save_smooth_encoder(encoder, folder):
    """For comparing gradients: rounding can flip a ReLU near 0, and one flip moves them by a thousandth."""
    shutil.copytree(encoder, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config["model_args"]["act_layer"] = "silu"
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def python(*arguments, code=0, cwd=ROOT, **environment):
    """Runs Python in a process of its own, and insists on its exit code."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == code, done.stderr[-3000:]
    return done


def on_ranks(ranks, lines, cwd=ROOT, **environment):
    """Runs medanno command lines one after another on that many processes, and returns what the first printed."""
    ended = launch(ranks, lines, cwd=cwd, **environment)
    assert [rank.code for rank in ended] == [0] * ranks, "".join(rank.err[-3000:] for rank in ended)
    return ended[0]


def read_cases(path):
    return cases_of(listed_in(read_metadata(path, required=True)), [])


def read_run(path):
    return {id_: question.label for id_, question in read_current(path).items()}
