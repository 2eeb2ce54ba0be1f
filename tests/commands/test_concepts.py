"""The concept recipes, through the real commands."""

import shutil
import zipfile

import pytest
import torch
import yaml
from PIL import Image

import medanno
from medanno.demo.encoder import save_tiny_encoder
from medanno.encoders.image import ImageEncoder, load_image_encoder
from medanno.formats.images.labels import read_concepts
from medanno.models.storage import tensors_in
from tests.support import metrics_in, python, rows_of, shared

pytestmark = pytest.mark.slow


@pytest.fixture
def embedded(monkeypatch):
    """The number of real images that have gone through any encoder."""
    counts, forward = [], ImageEncoder.forward

    def counting(self, pixels):
        counts.append(len(pixels) if pixels.any() else 0)
        return forward(self, pixels)

    monkeypatch.setattr(ImageEncoder, "forward", counting)
    return counts


def test_a_run_folder_is_complete_and_reruns_to_the_same_weights(cli, tagger, tmp_path):
    config = yaml.safe_load((tagger / "config.yaml").read_text())
    assert (config["seed"], config["model"]["lr"], config["versions"]["torch"][:4]) == (0, 0.03, torch.__version__[:4])
    assert torch.load(tagger / "last.ckpt")["optimizer_states"]
    log = rows_of(tagger / "logs/version_0/metrics.csv")
    losses = [float(row["train_loss"]) for row in log if row["train_loss"]]
    assert losses[-1] < losses[0] / 2
    cli(f"train --config {tagger}/config.yaml --out {tmp_path}/again")
    first, again = (torch.load(run / "model.ckpt")["system"]["weights"] for run in (tagger, tmp_path / "again"))
    torch.testing.assert_close(again, first, rtol=0, atol=0)


def test_evaluate_score_predict_and_python_agree(cli, tagger, data, tmp_path):
    shown = cli(f"evaluate --ckpt {tagger}/model.ckpt --data.root {data} --out {tmp_path}/eval")
    metrics = metrics_in(tmp_path / "eval")
    assert metrics["f1"] > metrics["baseline_f1"] + 0.2
    assert f"{metrics['f1']:.3f}" in shown.out
    assert shown.err == ""
    assert medanno.evaluate(tagger / "model.ckpt", data) == metrics
    scores = cli(f"score concepts --gold {data}/test_concepts.csv --run {tmp_path}/eval/predictions.csv").json
    assert scores == {key: metrics[key] for key in ("f1", "f1_low", "f1_high", *scores)}

    images = sorted(data.glob("images/test*"))
    cli(f"predict --ckpt {tagger} --out {tmp_path}/run.csv", *images)
    assert (tmp_path / "run.csv").read_text() == (tmp_path / "eval/predictions.csv").read_text()
    from_path, from_picture = medanno.load(tagger).predict([images[0], Image.open(images[0])])
    assert from_path.concepts == from_picture.concepts == list(read_concepts(tmp_path / "run.csv")[images[0].stem])
    assert from_path.names.keys() == from_path.scores.keys()


@pytest.mark.parametrize("recipe", ["nn", "knn", "best"])
def test_evaluation_only_recipes_beat_the_baseline_and_their_checkpoints_repeat_it(
    cli, recipe, data, encoder, tmp_path
):
    cli(f"evaluate --config concepts/{recipe} --model.encoder {encoder} --data.root {data} --out {tmp_path}/eval")
    metrics = metrics_in(tmp_path / "eval")
    assert metrics["f1"] > metrics["baseline_f1"] + 0.2
    assert medanno.evaluate(tmp_path / "eval/model.ckpt", data) == metrics


def test_best_trains_on_several_encoders(cli, data, encoder, tmp_path):
    save_tiny_encoder(tmp_path / "second", size=48, seed=1)
    cli(
        f"train --config concepts/best --model.encoder [{encoder},{tmp_path}/second] --data.root {data} --out {tmp_path}/run"
    )
    assert len(cli(f"check {tmp_path}/run/model.ckpt --json").json["encoders"]) == 2
    assert medanno.evaluate(tmp_path / "run", data)["f1"] > 0.7


def test_the_baseline_on_real_data(cli, tmp_path):
    cli(f"evaluate --config concepts/frequent --data.root {shared('data/images/vqamed2019')} --out {tmp_path}/eval")
    assert metrics_in(tmp_path / "eval")["f1"] == pytest.approx(0.342, abs=5e-4)


def test_a_model_with_no_encoder_needs_no_image(cli, own_data, tmp_path):
    shutil.rmtree(own_data / "images")
    cli(f"evaluate --config concepts/frequent --data.root {own_data} --out {tmp_path}/eval")
    assert metrics_in(tmp_path / "eval")["f1"] == metrics_in(tmp_path / "eval")["baseline_f1"] > 0


@pytest.mark.network
def test_a_copied_checkpoint_is_enough(cli, own_data, tmp_path):
    flags = f"--model.encoder resnet18.a1_in1k --model.image_size 32 --data.root {own_data} --trainer.max_epochs 2"
    cli(f"train --config concepts/tagger {flags} --out {tmp_path}/run")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for path in (tmp_path / "run/model.ckpt", own_data / "images/test000a.jpg"):
        shutil.copy(path, elsewhere)
    expected = medanno.load(tmp_path / "run").predict([elsewhere / "test000a.jpg"])[0].scores
    shutil.rmtree(own_data)
    shutil.rmtree(tmp_path / "run")
    script = "import medanno; print(medanno.load('model.ckpt').predict(['test000a.jpg'])[0].scores)"
    offline = {"HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path / "no-models", "MEDANNO_CACHE": tmp_path / "no-vectors"}
    assert yaml.safe_load(python("-c", script, cwd=elsewhere, **offline).stdout) == pytest.approx(expected, abs=1e-5)
    assert expected


@pytest.mark.usefixtures("cold_cache")
def test_only_what_changed_is_embedded_again(cli, own_data, encoder, embedded, tmp_path):
    def evaluate(folder):
        embedded.clear()
        cli(
            f"evaluate --config concepts/knn --model.encoder {folder} --data.root {own_data} --out {tmp_path}/e --overwrite"
        )
        return sum(embedded)

    folder, total = shutil.copytree(encoder, tmp_path / "encoder"), len(rows_of(own_data / "metadata.csv"))
    assert evaluate(folder) == total
    assert evaluate(folder) == evaluate(encoder) == 0
    Image.new("L", (40, 40), 90).save(own_data / "images/test000a.jpg")
    assert evaluate(folder) == 1
    save_tiny_encoder(folder, size=32, seed=1)
    assert evaluate(folder) == total


@pytest.mark.usefixtures("cold_cache")
def test_a_frozen_encoder_sees_each_image_once_and_does_not_change(cli, data, encoder, embedded, tmp_path):
    flags = f"--model.encoder {encoder} --model.hidden [16] --data.root {data} --trainer.max_epochs 3"
    cli(f"train --config concepts/tagger {flags} --out {tmp_path}/run")
    assert sum(embedded) == len(rows_of(data / "train_concepts.csv") + rows_of(data / "valid_concepts.csv"))
    (stored,) = torch.load(tmp_path / "run/model.ckpt")["encoders"].values()
    published = load_image_encoder(str(encoder)).backbone.state_dict()
    assert any("running_var" in name for name in published)
    torch.testing.assert_close(stored["weights"], published, rtol=0, atol=0)


def test_a_plateau_lowers_the_rate_then_stops_and_keeps_the_best_epoch(cli, data, encoder, tmp_path):
    cli(
        f"train --config concepts/tagger --model.encoder {encoder} --model.lr 0.3 --data.root {data} --out {tmp_path}/run"
    )
    log = rows_of(tmp_path / "run/logs/version_0/metrics.csv")
    losses, rates = ([float(row[name]) for row in log if row[name]] for name in ("valid_loss", "lr-Adam"))
    best_epoch = losses.index(min(losses))
    assert len(losses) == best_epoch + 4
    assert rates[-1] == pytest.approx(rates[best_epoch + 1] / 100)
    best, kept = (torch.load(tmp_path / "run" / name) for name in ("best.ckpt", "model.ckpt"))
    assert best["epoch"] == best_epoch
    torch.testing.assert_close(kept["system"]["weights"], tensors_in(best["state_dict"]))


def test_resume_reaches_the_weights_of_an_unbroken_run(cli, data, encoder, tmp_path):
    train = f"train --config concepts/finetune --model.encoder {encoder} --data.root {data} --trainer.max_epochs"
    cli(f"{train} 2 --out {tmp_path}/whole")
    cli(f"{train} 1 --out {tmp_path}/broken")
    (tmp_path / "broken/model.ckpt").unlink()
    assert "--model.lr 0.001, not 0.5" in cli(f"{train} 2 --out {tmp_path}/broken --resume --model.lr 0.5", code=2).err
    assert "after epoch 1" in cli(f"{train} 2 --out {tmp_path}/broken --resume").err
    whole, resumed = (torch.load(tmp_path / run / "model.ckpt") for run in ("whole", "broken"))
    assert resumed["encoders"].keys() == whole["encoders"].keys() != {load_image_encoder(str(encoder)).key}
    assert "nothing to resume" in cli(f"train --out {tmp_path}/broken --resume").err


def test_someone_elses_labels_never_score_zero_in_silence(cli, tagger, data, tmp_path):
    (tmp_path / "theirs.txt").write_text("test000a\tC0040405;C0024485;C1;modality:ct\n")
    flags = f"--data.test_concepts {tmp_path}/theirs.txt --data.images {data}/images"
    assert "covers only 25%" in cli(f"evaluate --ckpt {tagger} {flags} --out {tmp_path}/eval").err
    assert metrics_in(tmp_path / "eval")["vocabulary_coverage"] == 0.25


def test_training_images_are_recognised_under_other_names(cli, tagger, data, tmp_path):
    (root := tmp_path / "theirs").mkdir()
    shutil.copy(data / "images/train000a.jpg", root / "x.jpg")
    shutil.copy(data / "images/test000a.jpg", root / "y.jpg")
    (root / "valid_concepts.csv").write_text("ID,CUIs\nx,modality:ct\ny,modality:ct\n")
    assert (
        "50.0% of the valid split was trained on"
        in cli(f"evaluate --ckpt {tagger} --data.root {root} --out {tmp_path}/e").err
    )


def test_a_checkpoint_remembers_its_split(cli, data, encoder, tmp_path):
    flags = f"--model.encoder {encoder} --data.root {data} --data.resplit true --data.split_seed 3"
    cli(f"evaluate --config concepts/nn {flags} --out {tmp_path}/eval")
    metrics = medanno.evaluate(tmp_path / "eval", data)
    assert metrics == metrics_in(tmp_path / "eval")
    assert (
        metrics["training_overlap"]
        == 0
        < medanno.evaluate(tmp_path / "eval", {"root": data, "resplit": False})["training_overlap"]
    )


def test_unlabelled_test_images_get_predictions(cli, tagger, own_data, tmp_path):
    (own_data / "test_concepts.csv").write_text("ID\ntest000a\ntest001a\n")
    assert "no labels" in cli(f"evaluate --ckpt {tagger} --data.root {own_data} --out {tmp_path}/eval").err
    assert [row["ID"] for row in rows_of(tmp_path / "eval/predictions.csv")] == ["test000a", "test001a"]


def test_a_threshold_may_change_but_an_encoder_may_not(cli, tagger, data, tmp_path):
    evaluate = f"evaluate --ckpt {tagger} --data.root {data} --out {tmp_path}/eval"
    assert "would invalidate" in cli(f"{evaluate} --model.encoder resnet18", code=2).err
    cli(f"{evaluate} --model.threshold 0")
    assert metrics_in(tmp_path / "eval")["recall"] == 1


def test_a_submission_is_checked_against_the_test_ids(cli, tagger, data, tmp_path):
    predict = f"predict --ckpt {tagger} --format imageclef-2025 --ids {data}/test_concepts.csv --out {tmp_path}/run.zip"
    images = sorted(data.glob("images/test*"))
    assert "lacks 1 id(s)" in cli(predict, *images[1:], code=2).err
    cli(predict, *images)
    assert zipfile.ZipFile(tmp_path / "run.zip").namelist() == ["submission.csv"]
    assert cli(f"check {tmp_path}/run.zip --ids {data}/test_concepts.csv --json").json["images"] == len(images)


def test_names_stay_text_in_the_details(cli, own_data, tmp_path):
    (own_data / "cui_mapping.csv").write_text("CUI,Name\nmodality:ct,=1+1\n")
    cli(f"evaluate --config concepts/frequent --model.count 9 --data.root {own_data} --out {tmp_path}/eval")
    assert {row["Name"] for row in rows_of(tmp_path / "eval/details.csv") if row["CUI"] == "modality:ct"} == {"'=1+1"}


def test_wandb_goes_offline_without_a_login(data, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    flags = f"evaluate --config concepts/frequent --data.root {data} --out {tmp_path}/eval".split()
    python("evaluate.py", *flags[1:], HOME=tmp_path, NETRC=tmp_path / "none")
    (log,) = tmp_path.glob("eval/wandb/offline-run-*/*.wandb")
    assert b"test_baseline_f1" in log.read_bytes()
    assert b"concepts/frequent" in log.read_bytes()
