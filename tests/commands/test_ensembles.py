"""Recipes with members, and `reproduce`."""

import shutil

import pytest
import torch
import yaml

import medanno
from medanno.cli.main import main
from medanno.config.recipes import recipe_names
from medanno.formats.images.labels import read_concepts
from tests.support import metrics_in, rows_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reproduce(data, encoder, tmp_path_factory):
    """A finished quick reproduction: its command line and its folder."""
    out = tmp_path_factory.mktemp("reproduce")
    flags = f"--model.encoder {encoder} --model.image_size 32 --trainer.max_epochs 1 --data.root {data}"
    assert main(f"reproduce concepts --quick {flags} --out {out}".split()) == 0
    return f"reproduce concepts --quick {flags}", out


@pytest.mark.parametrize("recipe", recipe_names())
def test_a_printed_config_is_a_recipe_that_prints_the_same(cli, recipe, tmp_path):
    printed = cli(f"train --config {recipe} --print_config").out
    (tmp_path / "config.yaml").write_text(printed)
    assert cli(f"train --config {tmp_path}/config.yaml --print_config").out == printed


def test_flags_win_in_any_order_and_reach_every_member(cli):
    flags = "--data.batch_size 7 --trainer.max_epochs 2 --model.encoder resnet18 --model.keep 3"
    config = yaml.safe_load(cli(f"train {flags} --config concepts/cd7 --print_config").out)
    assert config["model"]["keep"] == 3
    assert [member["data"]["fold"] for member in config["members"]] == [0, 1, 2, 3, 4]
    tagger = config["members"][1]
    supcon = tagger["model"]["encoder"]
    assert (supcon["system"], supcon["model"]["encoder"], supcon["data"]["folds"]) == (
        "concepts/supcon",
        "resnet18",
        None,
    )
    assert [(job["data"]["batch_size"], job["trainer"]["max_epochs"]) for job in (tagger, supcon)] == [(7, 2)] * 2


def test_the_papers_settings(cli):
    members = yaml.safe_load(cli("train --config concepts/cd1 --print_config").out)["members"]
    assert [(member["group"], member["model"]["k"]) for member in members] == [(n // 5, 1) for n in range(20)]
    supcon = members[0]["model"]["encoder"]
    assert (supcon["model"]["projection"], supcon["model"]["temperature"], supcon["trainer"]["max_epochs"]) == (
        128,
        0.1,
        300,
    )


def test_the_table_has_every_row_and_members_are_shared(reproduce):
    _, out = reproduce
    rows = rows_of(out / "table8.csv")
    assert [row["ID"] for row in rows[:11]] == [f"cd{number}" for number in range(1, 12)]
    assert [float(row["f1"]) for row in rows] == [metrics_in(out / row["ID"])["f1"] for row in rows]
    assert (rows[0]["paper, test"], rows[0]["profile"]) == ("0.505", "quick")
    assert "quick profile" in (out / "table8.md").read_text()
    assert (
        len(list(out.glob("members/*/last.ckpt"))) == 4 * 3 + 1 + 3 + 3
    )  # Encoders' folds, SupCon, two sets of taggers.
    assert not list(out.glob("cd*/model.ckpt"))
    assert metrics_in(out / "cd4")["recall"] >= metrics_in(out / "cd1")["recall"]


def test_reproduce_resumes_and_runs_single_jobs(cli, reproduce, tmp_path):
    line, finished = reproduce
    out = shutil.copytree(finished, tmp_path / "out")
    for folder in (out / "cd7", next(out.glob("members/concepts-supcon-fold1-*"))):
        shutil.rmtree(folder)
    listing = cli(f"{line} --out {out} --list").out.splitlines()
    member, row, table = (
        entry.split()[0] for entry in listing if not entry.startswith("stage") and "finished" not in entry
    )
    assert listing[0].startswith("stage 1: --array=0-")
    assert f"must wait for the earlier stages: job {member}" in cli(f"{line} --out {out} --job {row}", code=2).err
    for job in (member, row, table):
        cli(f"{line} --out {out} --job {job}")
    assert (out / "table8.csv").read_text() == (finished / "table8.csv").read_text()
    assert "Fitting" not in cli(f"{line} --out {out}").err
    assert "other settings" in cli(f"{line} --out {out} --rows cd11 --data.resplit true", code=2).err


@pytest.mark.parametrize(("row", "encoders"), [("cd6", 3), ("cd8", 1), ("cd10", 5)])
def test_an_ensemble_is_a_checkpoint_with_each_encoder_once(cli, reproduce, data, row, encoders, tmp_path):
    line, finished = reproduce
    out = shutil.copytree(finished, tmp_path / "out")
    cli(f"{line} --out {out} --rows {row} --save_checkpoints")
    shutil.rmtree(out / "members")
    assert len(torch.load(out / row / "model.ckpt")["encoders"]) == encoders
    assert medanno.evaluate(out / row, data) == metrics_in(finished / row)


def test_supcon_is_an_encoder_only(cli, reproduce, data, tmp_path):
    supcon = next(reproduce[1].glob("members/concepts-supcon-fold0-*/model.ckpt"))
    for line in (f"evaluate --data.root {data}", f"predict {data}/images"):
        assert "--model.encoder" in cli(f"{line} --ckpt {supcon} --out {tmp_path}/out", code=2).err
    cli(f"evaluate --config concepts/knn --model.encoder {supcon} --data.root {data} --out {tmp_path}/out")
    assert torch.load(tmp_path / "out/model.ckpt")["encoders"].keys() == torch.load(supcon)["encoders"].keys()


def test_final_holds_out_what_the_ensemble_tunes_on(cli, data, encoder, tmp_path):
    flags = f"--model.encoder {encoder} --data.root {data} --trainer.max_epochs 1 --final"
    cli(f"train --config concepts/cd8 {flags} --out {tmp_path}/run")
    system, total = medanno.load(tmp_path / "run").system, len(rows_of(data / "metadata.csv"))
    assert len(system.trained_on) == pytest.approx(0.85 * total, abs=1)
    assert len({*system.trained_on, *system.tuned_on}) == total
    assert len(list(tmp_path.glob("run/members/*/last.ckpt"))) == 6


def test_checkpoints_as_members(cli, tagger, data, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"system: concepts/ensemble\nmodel: {{rule: union}}\nmembers: [{tagger}/model.ckpt, concepts/frequent]"
    )
    cli(f"evaluate --config {tmp_path}/mine.yaml --data.root {data} --out {tmp_path}/eval")
    cli(f"evaluate --config concepts/frequent --data.root {data} --out {tmp_path}/frequent")
    alone = {p.id: set(p.concepts) for p in medanno.load(tagger).predict(sorted(data.glob("images/test*")))}
    frequent, union = (read_concepts(tmp_path / name / "predictions.csv") for name in ("frequent", "eval"))
    assert (
        {id_: set(own) for id_, own in union.items()}
        == {id_: alone[id_].union(frequent[id_]) for id_ in alone}
        != alone
    )
