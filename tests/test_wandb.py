"""What the real client writes offline, and what it sends to a stand-in for the server."""

import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from medanno.demo.forms import write_form_data
from medanno.runs import tracking
from tests.run_commands import Trap, launch
from tests.support import ROOT, metrics_in, on_ranks, python, rows_of
from tests.wandb_server import Server, logged_runs

pytestmark = pytest.mark.slow

EPOCH_END = "medanno.models.concepts.tagger.Tagger.validation_means"
terminate = partial(signal.raise_signal, signal.SIGTERM)


@pytest.fixture(autouse=True)
def own_account(tmp_path, monkeypatch):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


@pytest.fixture
def server(monkeypatch):
    server = Server()
    for name, value in {"WANDB_MODE": "online", "WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40}.items():
        monkeypatch.setenv(name, value)
    yield server
    server.shutdown()


@pytest.fixture
def train(data, encoder):
    return f"train --config concepts/tagger --model.encoder {encoder} --data.root {data} --trainer.max_epochs 3"


def table_in(folder):
    (path,) = folder.glob("wandb/offline-run-*/files/media/table/*.json")
    table = json.loads(path.read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def test_a_resumed_run_and_its_evaluation(train, data, tmp_path):
    line = f"{train} --resume --wandb.checkpoints true --out {tmp_path}/run"
    assert launch(1, [line], Trap(EPOCH_END, 2, terminate))[0].code == 143
    on_ranks(2, [line, f"evaluate --ckpt {tmp_path}/run --data.root {data} --out {tmp_path}/eval"])
    (before, after), (evaluation,) = logged_runs(tmp_path / "run"), logged_runs(tmp_path / "eval")
    assert (before.id, before.exit_code, after.exit_code) == (after.id, 143, 0)
    assert (before.is_preempting, after.is_preempting) == (True, False)
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert all(after.config[key] == config[key] for key in ("system", "seed", "model", "data", "trainer"))
    assert after.config["versions"]["torch"] == config["versions"]["torch"]
    rows = [row for path in sorted(tmp_path.glob("run/logs/*/metrics.csv")) for row in rows_of(path)]
    for name, points in {"train_loss": 3, "valid_loss": 3, "final_valid_f1": 1}.items():
        assert before.curve(name) + after.curve(name) == pytest.approx(
            [float(row[name]) for row in rows if row.get(name)]
        )
        assert len(before.curve(name) + after.curve(name)) == points
    (artifact,) = after.artifacts
    assert (artifact.name, artifact.type) == (f"model-{after.id}", "model")
    assert Path(artifact.manifest.contents[0].local_path).read_bytes() == (tmp_path / "run/model.ckpt").read_bytes()
    assert (evaluation.config["training_run"], evaluation.config["data_set"]) == (after.id, data.name)
    assert evaluation.curve("test_f1") == pytest.approx([metrics_in(tmp_path / "eval")["f1"]])
    assert not evaluation.artifacts
    assert not list(tmp_path.glob("*/wandb/*/files/media"))


def test_an_offline_runs_turns_join_when_they_are_synced(server, train, tmp_path):
    line = f"{train} --resume --wandb.mode offline --out {tmp_path}/run"
    assert launch(1, [line], Trap(EPOCH_END, 2, terminate))[0].code == 143
    on_ranks(1, [line])
    assert not server.calls
    python("-m", "wandb", "sync", *tmp_path.glob("run/wandb/offline-run-*"), cwd=tmp_path)
    before, after = logged_runs(tmp_path / "run")
    rows = list(map(json.loads, server.history()))
    assert [row["valid_loss"] for row in rows if "valid_loss" in row] == before.curve("valid_loss") + after.curve(
        "valid_loss"
    )
    assert sum("valid_loss" in row for row in rows) == 3
    assert [row["_step"] for row in rows] == list(range(len(before.history + after.history)))


@pytest.mark.parametrize("tag", ["x" * 65, "''"])
def test_a_tag_that_wandb_refuses_stops_the_command_at_once(cli, train, tag, tmp_path):
    assert "1 to 64 characters" in cli(f"{train} --wandb.tags [a,{tag}] --out {tmp_path}/run", code=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("has_member", [False, True])
def test_a_preempted_trial_is_queued_again_and_goes_on(server, train, has_member, tmp_path):
    (tmp_path / "one.yaml").write_text("base: concepts/cd7\nmembers: [concepts/tagger, concepts/frequent]")
    line = f"{train} {f'--config {tmp_path}/one.yaml' * has_member} --out {tmp_path}/sweep"
    trial = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": "trial1"}
    assert launch(1, [line], Trap(EPOCH_END, 2, terminate), **trial)[0].code == 143
    assert any(request.get("preempting") for request in server.streamed)
    assert "Resuming after epoch 2" in on_ranks(1, [line], **trial).err


def test_members_and_folds_form_groups(train, tmp_path):
    (tmp_path / "pair.yaml").write_text("base: concepts/cd7\nmembers: [{base: concepts/tagger, folds: 2}]")
    train += " --trainer.max_epochs 1"
    folds = [f"{train} --data.folds 2 --data.fold {fold} --out {tmp_path}/{fold}" for fold in (0, 1)]
    on_ranks(1, [f"{train} --config {tmp_path}/pair.yaml --out {tmp_path}/pair", *folds])
    ensemble = [run for folder in (tmp_path / "pair", *tmp_path.glob("pair/members/*")) for run in logged_runs(folder)]
    assert ({run.group for run in ensemble}, len({run.id for run in ensemble})) == ({"pair"}, 3)
    (first,), (second,) = logged_runs(tmp_path / "0"), logged_runs(tmp_path / "1")
    assert first.group == second.group
    assert first.group.startswith("concepts-tagger-folds")


def test_tables_on_request(data, encoder, tmp_path):
    write_form_data(tmp_path / "form")
    images = f"--model.encoder {encoder} --data.root {data} --wandb.predictions 3"
    ended = on_ranks(1, [
        f"evaluate --config captions/nn {images} --out {tmp_path}/nn",
        f"train --config captions/attention {images} --model.hidden 8 --model.embedding 8 --model.max_length 3 --trainer.max_steps 1 --out {tmp_path}/attention",
        f"evaluate --config concepts/frequent --data.root {data} --wandb.predictions 3 --out {tmp_path}/frequent",
        f"evaluate --config forms/annomap --data.root {tmp_path}/form --wandb.predictions 99 --out {tmp_path}/forms",
    ])  # fmt: skip
    assert "W&B failed" not in ended.err
    predicted = {row["ID"]: row["Caption"] for row in rows_of(tmp_path / "nn/predictions.csv")}
    trained = {row["ID"]: row["Caption"] for row in rows_of(data / "train_captions.csv")}
    rows = table_in(tmp_path / "nn")
    assert len(rows) == 3
    assert [row["prediction"] for row in rows] == [predicted[row["id"]] for row in rows]
    assert [row["prediction"] for row in rows] == [trained[row["neighbour 1"].split()[0]] for row in rows]
    for name, least, width in (("nn", 4, 96), ("attention", 1, 4 * 160)):
        files = [file for artifact in logged_runs(tmp_path / name)[0].artifacts for file in artifact.manifest.contents]
        assert [Image.open(f.local_path).width for f in files if f.path.endswith(".png")].count(width) >= least
    assert len(table_in(tmp_path / "frequent")) == 3
    assert [row["names"] for row in table_in(tmp_path / "forms") if row["question"] == "Asthma"] == ["Asthma"]


def test_a_checkpoint_from_an_artifact(server, tagger, data, cold_cache, tmp_path):
    content = torch.load(tagger / "model.ckpt")
    del content["system"]["run_id"]  # As in checkpoints from before they had it.
    torch.save(content, tmp_path / "old.ckpt")
    server.checkpoint = (tmp_path / "old.ckpt").read_bytes()
    line = f"evaluate --data.root {data} --out {tmp_path}/{{}} --ckpt wandb://team/medanno/model:best"
    on_ranks(
        1,
        [
            line.format("online"),
            f"{line.format('file')} --wandb.mode disabled".replace("wandb://team/medanno/model:best", str(tagger)),
        ],
    )
    assert server.variables_of("ArtifactMembershipByName")[0]["name"] == "model:best"
    assert server.variables_of("UseArtifact")
    assert logged_runs(tmp_path / "online")[0].config["checkpoint"] == "wandb://team/medanno/model:best"
    (ended,) = launch(1, [line.format("offline"), line.format("never").replace(":best", ":v7")], WANDB_MODE="offline")
    assert metrics_in(tmp_path / "online") == metrics_in(tmp_path / "offline") == metrics_in(tmp_path / "file")
    assert "last fetched" in ended.err
    (logged_out,) = launch(1, [line.format("stale")], WANDB_API_KEY="")
    assert (logged_out.code, "may mean another checkpoint" in logged_out.err) == (2, True)
    assert (ended.code, "medanno download --ckpt wandb://team/medanno/model:v7" in ended.err) == (2, True)


def lose_patience():
    tracking.INIT_SECONDS = tracking.FINISH_SECONDS = 2


def kill_own_service():
    for children in Path("/proc/self/task").glob("*/children"):
        for child in children.read_text().split():
            os.kill(int(child), signal.SIGKILL)


@pytest.mark.parametrize("outage", ["is_down", "fails_after_start"])
def test_an_outage_never_ends_training(server, train, outage, tmp_path):
    setattr(server, outage, True)
    (ended,) = launch(1, [f"{train} --out {tmp_path}/run"], Trap("medanno.config.jobs.Job.read_data", 1, lose_patience))
    assert (ended.code, server.is_down, (tmp_path / "run/model.ckpt").exists()) == (0, True, True), ended.err
    assert "wandb sync" in ended.err
    assert len(logged_runs(tmp_path / "run")[-1].curve("valid_loss")) == 3


@pytest.mark.skipif(not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs Linux's /proc")
def test_nor_does_the_death_of_the_clients_service(train, tmp_path):
    (ended,) = launch(1, [f"{train} --out {tmp_path}/run"], Trap(EPOCH_END, 1, kill_own_service))
    assert (ended.code, "W&B failed" in ended.err, (tmp_path / "run/model.ckpt").exists()) == (0, True, True), ended.err


def test_the_sweep_file_under_the_real_agent(server, data, encoder, tmp_path):
    """The agent starts a `medanno` that only records how it was started, which is then done in a process of ours."""
    sweep = yaml.safe_load((ROOT / "examples/sweep.yaml").read_text())
    values = {"model.lr": 0.02, "model.dropout": 0.2, "model.hidden": "[512]"}
    assert values.keys() == sweep["parameters"].keys()
    values |= {"model.encoder": str(encoder), "trainer.max_epochs": 1, "model.threshold": None, "data.resplit": False}
    server.sweep = json.dumps(sweep)
    server.trials = [
        {"type": "run", "run_id": "trial1", "program": "", "args": {k: {"value": v} for k, v in values.items()}}
    ]
    (tmp_path / "data").symlink_to(data)
    (tmp_path / "medanno").write_text(
        f"#!{sys.executable}\nimport json, os, sys\njson.dump([sys.argv[1:], dict(os.environ)], open('started.json', 'w'))"
    )
    (tmp_path / "medanno").chmod(0o755)
    python(
        "-m",
        "wandb",
        "agent",
        "--count",
        1,
        "team/medanno/sweep1",
        cwd=tmp_path,
        PATH=f"{tmp_path}:{os.environ['PATH']}",
    )
    argv, environment = json.loads((tmp_path / "started.json").read_text())
    environment.pop("WANDB_SERVICE", None)  # The agent's, which has ended with it.
    on_ranks(1, [" ".join(argv)], cwd=tmp_path, **environment)
    model = yaml.safe_load((tmp_path / "runs/sweep/trial1/config.yaml").read_text())["model"]
    assert (model["lr"], model["hidden"], model["threshold"]) == (0.02, [512], None)
    assert {name: server.variables_of("UpsertBucket")[0][name] for name in ("name", "sweep")} == {
        "name": "trial1",
        "sweep": "sweep1",
    }
    assert sweep["metric"]["name"] in json.dumps(server.streamed)
