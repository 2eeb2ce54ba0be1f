"""`compare`, `evaluate` on several checkpoints, and the same numbers from a script."""

import csv
import hashlib
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import bootstrap

import medanno
from medanno.cli.main import main
from medanno.demo.forms import write_form_data
from medanno.formats.tables.table import write_table
from medanno.metrics.sample_scores import SampleScores, read_sample_scores, write_sample_scores
from medanno.runs import several_checkpoints
from tests.run_commands import launch
from tests.support import metrics_in, rows_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(data, encoder, tmp_path_factory):
    """Evaluations, each with its model.ckpt."""
    out = tmp_path_factory.mktemp("runs")
    write_form_data(out / "form")
    sources = {
        "frequent": f"concepts/frequent --data.root {data}",
        "nn": f"concepts/nn --model.encoder {encoder} --data.root {data}",
        "valid": f"concepts/frequent --data.root {data} --split valid",
        "captions": f"captions/nn --model.encoder {encoder} --data.root {data}",
        "exact": f"forms/exact --data.root {out}/form",
        "annomap": f"forms/annomap --model.translator {out}/form/translations.csv --data.root {out}/form",
    }
    for name, source in sources.items():
        assert main(f"evaluate --config {source} --out {out / name}".split()) == 0
    return out


def scores_of(values, ids=None, groups=None):
    ids = ids or [f"{number:03}" for number in range(len(values))]
    return SampleScores("concepts", ids, groups or ids, ["1e5"] * len(ids), [""] * len(ids), np.tile(values, (3, 1)).T)


def test_a_difference_is_resampled_in_pairs_and_by_case():
    random = np.random.default_rng(0)
    first = random.uniform(0.2, 0.8, 100)
    second = first + random.normal(0.02, 0.03, 100)
    expected = bootstrap([second - first], np.mean, method="percentile", random_state=0).confidence_interval
    assert scores_of(second).difference_interval(scores_of(first), "f1") == pytest.approx(expected, abs=1e-3)
    # Four equal images of each case are worth no more than one.
    cases = [str(number // 4) for number in range(400)]
    fourfold = scores_of(second.repeat(4), groups=cases).difference_interval(scores_of(first.repeat(4)), "f1")
    assert fourfold == pytest.approx(expected, abs=1e-3)


def test_the_sample_table_keeps_ids_as_text(tmp_path):
    scores = scores_of([0.1, 1 / 3, 1], ["-1", "=A1", 'a,"b"'])
    write_sample_scores(tmp_path / "samples.csv", scores)
    assert rows_of(tmp_path / "samples.csv")[1]["id"] == "'=A1"
    read = read_sample_scores(tmp_path / "samples.csv", "concepts")
    assert (read.ids, read.gold_digests, read.values.tolist()) == (
        scores.ids,
        scores.gold_digests,
        scores.values.tolist(),
    )


@pytest.mark.parametrize(("first", "second"), [("frequent", "nn"), ("exact", "annomap")])
def test_all_formats_give_the_difference(cli, runs, first, second):
    line = f"compare {runs / first} {runs / second}"
    reference, row = cli(line, "--json").json
    assert reference["f1_difference"] is None and row["compared_with"] == str(runs / first)
    for name in ("f1", "precision", "recall"):
        assert row[f"{name}_difference"] == pytest.approx(
            metrics_in(runs / second)[name] - metrics_in(runs / first)[name]
        )
    assert 0 < row["f1_difference_low"] < row["f1_difference"] < row["f1_difference_high"]
    assert (
        float(list(csv.DictReader(io.StringIO(cli(line, "--format", "csv").out)))[1]["f1_difference"])
        == row["f1_difference"]
    )
    assert f"{row['f1_difference']:+.3f} *" in cli(line).out


def test_other_samples_tasks_and_gold_get_no_difference(cli, runs, own_data, tmp_path):
    gold = own_data / "test_concepts.csv"
    gold.write_text(gold.read_text().replace("region:knee", "region:leg"))
    cli(f"evaluate --ckpt {runs}/nn --data.root {own_data} --out {tmp_path}/changed")
    result = cli(f"compare {runs}/nn {runs}/valid {runs}/captions {tmp_path}/changed --json")
    for row, cause in zip(result.json[1:], ["other samples", "another task", "other gold"], strict=True):
        assert cause in row["note"] and cause in result.err and row["compared_with"] is None
    assert "no finished evaluation" in cli(f"compare {runs}/nn {own_data}", code=2).err


@pytest.mark.parametrize("names", [("frequent", "nn"), ("exact", "annomap"), ("captions", "captions")])
def test_evaluations_without_a_sample_table_are_scored_again(cli, runs, tmp_path, names):
    folders = [shutil.copytree(runs / name, tmp_path / str(number)) for number, name in enumerate(names)]
    expected = cli(f"compare {tmp_path} --json").json
    for folder in folders:
        (folder / "samples.csv").unlink()
    assert cli(f"compare {tmp_path} --json").json == expected
    config = folders[1] / "config.yaml"
    config.write_text(re.sub("root: .*", f"root: {tmp_path}/gone", config.read_text()))
    row = cli(f"compare {tmp_path} --json").json[1]
    assert "No paired difference" in row["note"] and row["recall" if "recall" in row else "rouge1"] > 0


def test_folders_get_distinct_names():
    paths = [
        "a/run/model.ckpt",
        "b/run/model.ckpt",
        "c/best",
        "c/best/model.ckpt",
        "d/epoch3.ckpt",
        "e/Best",
        "wandb://t/p/m:v1",
    ]
    names = list(several_checkpoints.folder_names(list(map(Path, paths))))
    assert names[:4] == ["a-run", "b-run", "best", "epoch3"] and names[4].startswith("Best-") and names[5:] == ["m-v1"]


def test_several_checkpoints_survive_a_bad_one_and_skip_finished_ones(cli, runs, own_data, tmp_path):
    out, moving = tmp_path / "out", tmp_path / "moving.ckpt"
    moving.write_bytes(b"cut short")
    line = f"evaluate --ckpt {moving} {runs}/nn/model.ckpt --data.root {own_data} --out {out}"
    assert "1 of 2 checkpoints" in cli(line, code=2).err
    assert metrics_in(out / "nn") == metrics_in(runs / "nn")
    assert [(row["evaluation"], "damaged" in row["note"]) for row in rows_of(out / "comparison.csv")] == [
        ("nn", False),
        ("moving", True),
    ]

    written = (out / "nn/metrics.json").stat().st_mtime_ns
    shutil.copy(runs / "frequent/model.ckpt", moving)
    cli(line)
    assert float(rows_of(out / "comparison.csv")[1]["f1_difference"]) > 0
    (out / "moving/metrics.json").unlink()  # As if it had been killed.
    cli(line)
    assert metrics_in(out / "moving") == metrics_in(runs / "frequent")

    assert "differs in its split and data" in cli(line, "--split", "valid", code=2).err
    shutil.copy(runs / "nn/model.ckpt", moving)
    assert "differs in its checkpoint" in cli(line, code=2).err
    shutil.copy(own_data / "images/test000a.jpg", own_data / "images/test001a.jpg")
    assert "nn: holds an evaluation that differs in its data" in cli(line, code=2).err
    assert (out / "nn/metrics.json").stat().st_mtime_ns == written
    cli(line, "--overwrite")
    assert metrics_in(out / "moving") == metrics_in(out / "nn")
    assert cli(line).err.count("is finished") == 2


def test_a_crash_in_one_checkpoint_spares_the_rest(cli, runs, data, tmp_path, monkeypatch):
    def run_out_of_memory(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr("medanno.models.concepts.neighbours.NeighbourConcepts.predict_batch", run_out_of_memory)
    assert (
        "out of memory"
        in cli(f"evaluate --ckpt {runs}/nn {runs}/frequent --data.root {data} --out {tmp_path}", code=2).err
    )
    assert metrics_in(tmp_path / "frequent") == metrics_in(runs / "frequent")


def test_two_processes_evaluate_several_checkpoints_as_one_does(runs, data, tmp_path):
    line = f"evaluate --ckpt {tmp_path}/missing {runs}/nn --data.root {data} --out {tmp_path}/out"
    first, second = launch(2, [line], MEDANNO_CACHE=tmp_path / "cache")
    assert (first.code, second.code, (first.err + second.err).count("1 of 2 checkpoints")) == (2, 2, 1)
    assert rows_of(tmp_path / "out/nn/samples.csv") == rows_of(runs / "nn/samples.csv")
    assert len(rows_of(tmp_path / "out/comparison.csv")) == 2
    curves = [re.findall("<polyline.*", (f / "nn/report.html").read_text("utf-8")) for f in (tmp_path / "out", runs)]
    assert curves[0] == curves[1] != []


@pytest.mark.parametrize("name", ["nn", "captions", "annomap"])
def test_evaluate_in_python_gets_the_command_lines_numbers(runs, data, name):
    metrics = medanno.evaluate(runs / name / "model.ckpt", runs / "form" if name == "annomap" else data, split="test")
    assert json.loads(json.dumps(metrics)) == metrics_in(runs / name)


def test_the_f1_of_lists_leaves_normal_images_out(cli, own_data, encoder, tmp_path):
    rows = [list(row.values()) for row in rows_of(own_data / "test_concepts.csv")]
    write_table(own_data / "test_concepts.csv", ["ID", "CUIs"], rows[:5] + [[id_, ""] for id_, _ in rows[5:]])
    write_table(tmp_path / "test.csv", ["ID", "CUIs"], rows[:5])
    flags = f"evaluate --config concepts/nn --model.encoder {encoder} --data.root {own_data}"
    cli(f"{flags} --out {tmp_path}/all")
    cli(f"{flags} --data.test_concepts {tmp_path}/test.csv --out {tmp_path}/few")
    few = metrics_in(tmp_path / "few")
    by_image = {name: value for name, value in few.items() if not name.startswith("macro")}
    assert {name: metrics_in(tmp_path / "all")[name] for name in by_image} == pytest.approx(by_image)
    assert metrics_in(tmp_path / "all")["images_with_empty_gold"] == len(rows) - 5
    assert metrics_in(tmp_path / "all")["normal_flagged"] == 1
    assert cli(f"score concepts --gold {own_data}/test_concepts.csv --run {tmp_path}/all/predictions.csv").json[
        "f1"
    ] == pytest.approx(few["f1"])

    # An earlier release gave such an image a row, and counted it.
    old = shutil.copytree(tmp_path / "few", tmp_path / "old")
    with (old / "samples.csv").open("a") as file:
        file.write(f"empty,image empty,x{hashlib.sha256(b'[]').hexdigest()[:12]},,0,0,0\n")
    (old / "metrics.json").write_text(json.dumps(few | {"f1": few["f1"] * 5 / 6}))
    rows = cli(f"compare {tmp_path}/few {tmp_path}/all {old} --format json").json
    assert [(row["samples"], row["f1"], row.get("f1_difference") or 0) for row in rows] == [
        (5, pytest.approx(few["f1"]), 0)
    ] * 3
