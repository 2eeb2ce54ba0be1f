"""A hospital's table: a column of 0 and 1 for each finding, and most images normal."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer
from sklearn.metrics import f1_score, roc_auc_score
from torch.utils.data import DataLoader

import medanno
from medanno.batches import Batch
from medanno.callbacks.breakdown import ranges_of
from medanno.datamodules import ImageData
from medanno.errors import InputError
from medanno.formats.images.label_table import LabelColumns, read_label_table
from medanno.formats.images.labels import read_labelled
from medanno.formats.tables.table import write_table
from medanno.models import Tagger
from medanno.models.concepts.supcon import same_class
from medanno.report.ranks import aurocs, read_ranks
from tests.support import ROOT, metrics_in, on_ranks, rows_of

IMAGES = 240
MARKS = np.array([[n % 4 == 0, n % 5 == 0] for n in range(IMAGES)], int)
SPLITS = np.repeat(["train", "valid", "test"], [120, 60, 60])
NOISY = MARKS ^ (np.random.default_rng(0).random(MARKS.shape) < 0.15)
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Edema is red, and a mass is blue."""
    folder, random = tmp_path_factory.mktemp("findings"), np.random.default_rng(0)
    for number, (edema, mass) in enumerate(MARKS):
        pixels = random.integers(0, 90, (32, 32, 3)) + np.array([150 * edema, 0, 150 * mass])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:03}.png")
    return folder


@pytest.fixture
def table(images, tmp_path):
    """Writes the labels, and returns the flags that name them."""

    def write(marks=MARKS, headings=("Edema", "Mass")):
        rows = ([f"{n:03}", *own, SPLITS[n], f"S{n // 2}", 20 + n % 60, "FM"[n % 2]] for n, own in enumerate(marks))
        write_table(tmp_path / "labels.csv", ["ID", *headings, "split", "study_id", "Age", "Sex"], rows)
        return f"--data.labels {tmp_path}/labels.csv --data.images {images}"

    return write


@pytest.fixture
def evaluate(cli, encoder, tmp_path):
    """Makes a system and evaluates it into tmp_path/eval."""

    def run(recipe, data, model="", more=""):
        tagger = "{base: concepts/tagger, model: {lr: 0.05}, trainer: {max_epochs: 6}}"
        recipes = {
            "tagger": tagger,
            "mean": "{system: concepts/ensemble, model: {rule: mean}, members: [concepts/knn, concepts/best]}",
            "votes": "{system: concepts/ensemble, members: [concepts/nn, concepts/knn, concepts/best]}",
            "fallback": "{system: concepts/fallback, members: [concepts/nn, concepts/best]}",
        }
        (tmp_path / "recipe.yaml").write_text(recipes.get(recipe, f"base: concepts/{recipe}"))
        line = f"--config {tmp_path}/recipe.yaml {data} {model}" + f" --model.encoder {encoder}" * (
            recipe != "frequent"
        )
        if recipe != "tagger":
            return cli(f"evaluate {line} --out {tmp_path}/eval {more}")
        trained = cli(f"train {line} --out {tmp_path}/run")
        cli(f"evaluate --ckpt {tmp_path}/run {data} --out {tmp_path}/eval {more}")
        return trained

    return run


def predicted_in(folder):
    return {row["ID"]: set(filter(None, row["CUIs"].split(";"))) for row in rows_of(folder / "predictions.csv")}


@pytest.mark.parametrize("recipe", ["tagger", "best", "knn", "nn", "mean", "votes", "fallback"])
def test_every_system_leaves_normal_images_empty(cli, table, evaluate, tmp_path, recipe):
    evaluate(recipe, table())
    metrics, predicted = metrics_in(tmp_path / "eval"), predicted_in(tmp_path / "eval")
    flagged = [bool(own) for id_, own in predicted.items() if not MARKS[int(id_)].any()]
    assert metrics["normal_flagged"] == np.mean(flagged) < 0.1
    assert metrics["f1"] > 0.9 > metrics["baseline_f1"] == len(flagged) / 60
    scored = cli(f"score concepts --gold {tmp_path}/labels.csv --run {tmp_path}/eval/predictions.csv").json
    assert scored == pytest.approx({name: metrics[name] for name in scored})
    (compared,) = cli(f"compare {tmp_path}/eval --json").json
    assert (compared["samples"], compared["f1"]) == (60, metrics["f1"])


def test_normal_images_in_lists_count_in_tuning_and_beside_the_f1(table, evaluate, tmp_path):
    evaluate("best", table([[";".join(np.array(["Edema", "Mass"])[own > 0])] for own in MARKS], ["labels"]))
    metrics = metrics_in(tmp_path / "eval")
    assert (metrics["images_with_empty_gold"], len(rows_of(tmp_path / "eval/samples.csv"))) == (36, 24)
    assert metrics["normal_flagged"] < 0.1


def test_an_unlabelled_image_is_no_normal_one(cli, table, evaluate, images, tmp_path):
    data = table([["", ""] if n % 3 == 0 else own for n, own in enumerate(MARKS)])
    assert "80 row(s) have neither 0 nor 1" in evaluate("nn", data).err
    assert (len(predicted_in(tmp_path / "eval")), len(rows_of(tmp_path / "eval/samples.csv"))) == (60, 40)
    assert len(medanno.load(tmp_path / "eval").system.bank_ids) == 80
    scored = cli(f"score concepts --gold {tmp_path}/labels.csv --run {tmp_path}/eval/predictions.csv").json
    assert scored["f1"] == pytest.approx(metrics_in(tmp_path / "eval")["f1"])
    (own := ImageData(labels=str(tmp_path / "labels.csv"), images=str(images))).setup("test")
    assert next(iter(own.test_dataloader()))["label"][:2].tolist() == [[-1, -1], [0, 0]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,1,0,0\nb,,,\nc,0,,", [("Edema",), None, ()]),
        ("a,1,0,0\nb,,,1", [("Edema",), ()]),  # As CheXpert writes a normal image.
        ("a,x,,\nb,,,", [("Edema",), ()]),
        ("a,,,\nb,NA,,", [None, None]),
        ("a,-1,-1,0\nb,-1,0,0", [None, ()]),
    ],
)
def test_which_rows_are_normal_and_which_are_unlabelled(tmp_path, rows, expected):
    (tmp_path / "labels.csv").write_text(f"ID,Edema,Mass,No Finding\n{rows}\n")
    named = LabelColumns(label_column=["Edema", "Mass"], uncertain="ignore")
    images = read_labelled(read_label_table(tmp_path / "labels.csv", named), "concepts", named)
    assert [image.labels for image in images] == expected


@pytest.mark.parametrize("recipe", ["tagger", "best", "frequent"])
def test_no_finding_never_comes_with_a_finding(table, evaluate, tmp_path, recipe):
    marks = [[*own, int(not own.any())] for own in MARKS]
    evaluate(recipe, table(marks, ["Edema", "Mass", "No Finding"]), "--model.threshold 0" * (recipe == "tagger"))
    predicted = predicted_in(tmp_path / "eval").values()
    assert all(own == {"No Finding"} or "No Finding" not in own for own in predicted)
    assert metrics_in(tmp_path / "eval")["normal_flagged"] == (recipe == "tagger")


@pytest.mark.parametrize("recipe", ["tagger", "best", "knn"])
def test_an_ignored_cell_is_neither_learnt_nor_scored(cli, table, evaluate, tmp_path, recipe):
    marks = MARKS.copy()
    marks[(np.arange(IMAGES) % 12 > 0) & (MARKS[:, 0] > 0), 0] = -1  # Two thirds of the edemas.
    evaluate(recipe, table(marks) + " --data.uncertain ignore")
    predicted = predicted_in(tmp_path / "eval")
    assert np.mean(["Edema" in own for id_, own in predicted.items() if MARKS[int(id_), 0]]) > 0.8
    (edema,) = (row for row in rows_of(tmp_path / "eval/per_concept.csv") if row["concept"] == "Edema")
    assert (int(edema["gold"]), float(edema["specificity"])) == (5, pytest.approx(1, abs=0.05))
    line = f"score concepts --gold {tmp_path}/labels.csv --run {tmp_path}/eval/predictions.csv --uncertain ignore"
    assert cli(line).json["f1"] == pytest.approx(metrics_in(tmp_path / "eval")["f1"])


def test_an_ignored_cell_has_no_gradient(table, images, encoder, tmp_path):
    table([[own[0], -1 if n else 1] for n, own in enumerate(MARKS)])
    data = ImageData(labels=str(tmp_path / "labels.csv"), images=str(images), uncertain="ignore")
    model = Tagger(str(encoder), loss=torch.nn.BCEWithLogitsLoss())
    Trainer(max_epochs=1, **QUIET).fit(model, data)
    model.zero_grad()
    model.log_training = lambda *_: None
    batch = Batch(data.given_splits()["train"][1:9], {model.encoders[0].key: torch.randn(8, model.encoders[0].width)})
    model.training_step(batch, 0).backward()
    assert (model.head[-1].bias.grad != 0).tolist() == [True, False]


@pytest.mark.parametrize("positives", ["same", "any", "overlap"])
def test_for_supcon_normal_images_are_one_class_and_uncertain_cells_do_not_count(positives):
    is_same = same_class(torch.tensor([[0.0, 0], [0, 0], [1, 1], [1, -1]]), positives, 0.6)
    assert is_same.tolist() == [[True, True, False, False]] * 2 + [[False, False, True, True]] * 2


def test_an_all_zero_target_of_a_users_loader_is_a_normal_image(encoder):
    pixels = torch.randint(255, (20, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    loader = DataLoader(list(zip(pixels, torch.tensor(MARKS[:20]), strict=True)), batch_size=8)
    model, trainer = Tagger(str(encoder), threshold=0.0, monitor="valid_auroc"), Trainer(max_epochs=2, **QUIET)
    trainer.fit(model, loader, loader)
    watched = trainer.callback_metrics["valid_auroc"].item()
    assert trainer.early_stopping_callback.mode == "max"
    (scores,) = trainer.test(model, loader, verbose=False)
    assert (scores["test_f1"], scores["test_normal_flagged"]) == pytest.approx(((1 + 7 * 2 / 3) / 20, 1))
    assert scores["test_macro_auroc"] == pytest.approx(watched)


@pytest.mark.parametrize("recipe", ["tagger", "best", "knn", "votes"])
def test_a_sensitivity_is_kept_on_validation_and_by_the_checkpoint(table, evaluate, images, tmp_path, recipe):
    noisy = np.column_stack([NOISY, np.arange(IMAGES) % 20 == 0])
    said = evaluate(recipe, table(noisy, ["Edema", "Mass", "Rare"]), "--model.sensitivity 0.8", "--split valid").err
    assert "needs 6 positive cases in validation, and 1 concept(s) have too few: Rare (3)" in said
    rows = {row["concept"]: row for row in rows_of(tmp_path / "eval/per_concept.csv")}
    assert all(float(rows[c]["sensitivity"]) >= 0.8 and float(rows[c]["specificity"]) > 0 for c in ("Edema", "Mass"))
    assert float(rows["Rare"]["sensitivity"]) == 1
    folder = tmp_path / ("run" if recipe == "tagger" else "eval")
    for own in medanno.load(folder).predict(sorted(images.iterdir())[-20:]):
        assert set(own.concepts) == {c for c, score in own.probabilities.items() if score > float(rows[c]["threshold"])}
    if recipe == "tagger":
        assert medanno.load(folder / "best.ckpt").system.thresholds == pytest.approx(
            [float(rows[concept]["threshold"]) for concept in sorted(rows)], abs=1e-5
        )
        assert medanno.load(folder, model={"threshold": 0.4}).system.thresholds == [0.4] * 3
        with pytest.raises(InputError, match="not set for the sensitivity"):
            _ = Tagger.load_from_checkpoint(folder, sensitivity=0.95).thresholds


def test_a_study_is_pooled_into_one_prediction_and_one_score(cli, table, evaluate, images, tmp_path):
    data = table(NOISY)
    evaluate("best", data, "--model.abstain false", more="--pool study_id --by Age --by Sex")
    line = f"predict --ckpt {tmp_path}/eval --data.cases {tmp_path}/labels.csv"
    files = sorted(images.iterdir())[180:]
    cli(f"{line} --out {tmp_path}/each/predictions.csv --probabilities {tmp_path}/each.csv", *files)
    cli(f"{line} --out {tmp_path}/predictions.csv --pool study_id", *files)
    each, pooled = predicted_in(tmp_path / "each"), predicted_in(tmp_path / "eval")
    assert (
        pooled == predicted_in(tmp_path) == {f"S{n}": each[f"{2 * n}"] | each[f"{2 * n + 1}"] for n in range(90, 120)}
    )
    gold, metrics = NOISY[180:].reshape(30, 2, 2).max(1), metrics_in(tmp_path / "eval")
    chosen = [[concept in pooled[f"S{n}"] for concept in ("Edema", "Mass")] for n in range(90, 120)]
    scores = np.array([[float(row["Edema"]), float(row["Mass"])] for row in rows_of(tmp_path / "each.csv")])
    assert metrics["f1"] == pytest.approx(f1_score(gold, chosen, average="samples", zero_division=1))
    assert metrics["macro_auroc"] == pytest.approx(roc_auc_score(gold, scores.reshape(30, 2, 2).max(1)))
    line = f"score concepts --gold {tmp_path}/labels.csv --run {tmp_path}/predictions.csv --id_column study_id"
    assert cli(f"{line} --label_column Edema Mass").json["f1"] == pytest.approx(metrics["f1"])
    parts = [(row["by"], row[row["by"]], int(row["count"])) for row in rows_of(tmp_path / "eval/by_column.csv")]
    ages = [("20 to 34", 8), ("36 to 48", 7), ("50 to 62", 7), ("64 to 78", 8)]
    assert parts == [*(("Age", *own) for own in ages), ("Sex", "F", 30)]


def test_ages_are_binned_however_they_are_written_and_a_few_numbers_are_not():
    ranges = ranges_of([*map(str, range(10, 90, 5)), "006M", "058Y", "90+", "33,5", "unknown", ""])
    assert [ranges[cell][1] for cell in ("006M", "33,5", "058Y", "90+")] == [
        "0.5 to 25",
        "30 to 45",
        "50 to 65",
        "70 to 90",
    ]
    assert "unknown" not in ranges
    assert not ranges_of(list("12345") * 9)


def test_compare_pairs_the_aurocs(cli, table, evaluate, images, tmp_path):
    leaked = shutil.copytree(images, tmp_path / "images")
    shutil.copy(leaked / "001.png", leaked / "181.png")
    data = f"{table(NOISY)} --data.images {leaked}"
    for recipe in ("nn", "best"):
        evaluate(recipe, data)
        (tmp_path / "eval").rename(tmp_path / recipe)
    line, metrics = f"compare {tmp_path}/nn {tmp_path}/best", [metrics_in(tmp_path / name) for name in ("nn", "best")]
    _, row = cli(f"{line} --json").json
    assert {name: row[name] for name in metrics[1] if "auroc" in name} == pytest.approx(
        {name: value for name, value in metrics[1].items() if "auroc" in name}
    )
    assert row["macro_auroc_difference"] == pytest.approx(metrics[1]["macro_auroc"] - metrics[0]["macro_auroc"])
    assert row["macro_auroc_difference_low"] < row["macro_auroc_difference"] < row["macro_auroc_difference_high"]
    assert "auroc:Edema" in cli(line).out
    _, clean = cli(f"{line} --json --without_leaks").json
    (leaked / "181.png").unlink()
    rest = medanno.evaluate(
        tmp_path / "best", {"labels": tmp_path / "labels.csv", "images": leaked, "skip_missing": True}
    )
    assert row["macro_auroc"] != clean["macro_auroc"] == pytest.approx(rest["macro_auroc"])
    (tmp_path / "nn/ranks.npz").write_bytes(b"PK")
    assert "ranks.npz: is damaged" in cli(line, code=2).err
    (tmp_path / "nn/ranks.npz").unlink()
    assert "needs the ranks.npz of both" in cli(line).out


def test_stored_ranks_still_open():
    """Its marks are 1, 0, 1, 0, 0 and -1, and its scores fall from the first image to the last."""
    ranking, leaked = read_ranks(ROOT / "tests/stored/ranks-v1.npz")
    assert [aurocs(ranking, ids)["auroc:Edema"] for ids in ([], leaked)] == pytest.approx([5 / 6, 1])


@pytest.mark.slow
def test_two_ranks_give_the_figures_of_one(cli, table, encoder, tmp_path):
    marks = NOISY[:-1].copy()  # An odd number of test images, so that the sampler pads.
    marks[::7, 0] = -1
    data = f"{table(marks)} --data.uncertain ignore"

    def lines(out):
        train = f"--config concepts/tagger --model.encoder {encoder} --model.sensitivity 0.8 --trainer.max_epochs 1"
        return [
            f"train {train} {data} --data.batch_size 120 --model.monitor valid_auroc --out {out}/run",
            f"evaluate --ckpt {out}/run {data} --pool study_id --by Age --out {out}/eval",
        ]

    on_ranks(2, lines(tmp_path / "two"))
    for line in lines(tmp_path / "one"):
        cli(line)
    assert metrics_in(tmp_path / "two/eval") == pytest.approx(metrics_in(tmp_path / "one/eval"), abs=1e-5)
    one, two = (medanno.load(tmp_path / name / "run").system.thresholds for name in ("one", "two"))
    assert one == pytest.approx(two, abs=1e-5)
