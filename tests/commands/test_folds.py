"""`medanno train --folds`."""

import random
import shutil
import signal
from collections import Counter
from functools import partial
from statistics import fmean, stdev

import numpy as np
import pytest
import yaml
from sklearn.metrics import f1_score, roc_auc_score

import medanno
from medanno.cli.main import main
from medanno.config.flags import Flags
from medanno.config.jobs import resolve
from medanno.config.recipes import load_recipe
from medanno.datamodules import ImageData
from medanno.errors import InputError
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import image_digest
from medanno.splits import stratified_folds
from tests.run_commands import Trap, launch
from tests.support import metrics_in, on_ranks, read_cases, rows_of
from tests.wandb_server import logged_runs

TAGGER = "--config concepts/tagger --model.lr 0.03 --trainer.max_epochs 3"


@pytest.fixture(scope="module")
def train(data, encoder, tmp_path_factory):
    """A command on data whose test images are all broken."""
    root = shutil.copytree(data, tmp_path_factory.mktemp("folds") / "data")
    for path in root.glob("images/test*"):
        path.write_text("no picture")
    return f"train {TAGGER} --model.encoder {encoder} --data.root {root} --folds 3"


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("folds") / "run"
    assert main([*train.split(), "--out", str(out)]) == 0
    return out


def gold_of(data, split="train"):
    return {row["ID"]: set(row["CUIs"].split(";")) for row in rows_of(data / f"{split}_concepts.csv")}


def probabilities_in(run):
    return np.array([list(map(float, list(row.values())[4:])) for row in rows_of(run / "out_of_fold.csv")])


def assert_out_of_fold(run, data):
    """Each training image stands once, as the fold that neither trained nor tuned on it predicts it."""
    rows, cases = rows_of(run / "out_of_fold.csv"), read_cases(data / "metadata.csv")
    assert [row["ID"] for row in rows] == sorted(gold_of(data))
    assert len({(cases[row["ID"]], row["Fold"]) for row in rows}) == len({cases[row["ID"]] for row in rows})
    for fold in range(3):
        (folder,) = run.glob(f"members/*-fold{fold}-*")
        predictor = medanno.load(folder, model={"abstain": False})
        own = [row for row in rows if row["Fold"] == str(fold)]
        paths = [data / f"images/{row['ID']}.jpg" for row in own]
        assert {*predictor.system.trained_on, *predictor.system.tuned_on}.isdisjoint(map(image_digest, paths))
        for row, prediction in zip(own, predictor.predict(paths), strict=True):
            assert row["CUIs"] == ";".join(prediction.concepts)
            assert {c: float(row[c]) for c in prediction.vocabulary} == pytest.approx(
                prediction.probabilities, abs=1e-4
            )


@pytest.mark.parametrize("seed", range(3))
def test_folds_keep_cases_whole_and_spread_rare_concepts(seed):
    rng, samples = random.Random(seed), []
    for case in range(300):
        concepts = ("rare",) * (case < 5) + ("scarce",) * (3 <= case < 13) + ("common",) * (rng.random() < 0.3)
        concepts += (f"unique{case}",) * (case % 2)
        samples += [ImageSample(f"{case}-{n}", case=str(case), concepts=concepts) for n in range(rng.randint(1, 4))]
    folds = stratified_folds(samples, 5, seed)
    assert folds == stratified_folds(samples[::-1], 5, seed) != stratified_folds(samples, 5, seed + 1)
    assert sum(len({sample.case for sample in fold}) for fold in folds) == 300
    assert sum(map(len, folds)) == len(samples)
    assert max(map(len, folds)) - min(map(len, folds)) <= 4
    cases = [Counter(c for _, c in {(s.case, c) for s in fold for c in s.concepts}) for fold in folds]
    assert [(own["rare"], own["scarce"]) for own in cases] == [(1, 2)] * 5
    assert np.ptp([own["common"] for own in cases]) <= 1


def test_a_held_out_case_is_not_tuned_on_where_the_given_splits_share_it(own_data):
    table = own_data / "metadata.csv"
    table.write_text(table.read_text().replace(",valid0", ",train0"))
    (data := ImageData(str(own_data), outer_folds=3)).load(["train", "valid", "held_out"])
    train, valid, held_out = ({sample.case for sample in split} for split in data.splits.values())
    assert (valid & held_out, train & held_out, 0 < len(valid) < 15) == (set(), set(), True)


def test_predictions_are_out_of_fold(run, data):
    assert_out_of_fold(run, data)


def test_scores_are_those_of_the_predictions(run, data, cli):
    rows, gold = rows_of(run / "out_of_fold.csv"), gold_of(data)

    def f1(row):
        predicted = set(filter(None, row["CUIs"].split(";")))
        return 2 * len(predicted & gold[row["ID"]]) / (len(predicted) + len(gold[row["ID"]]))

    by_fold = [fmean(f1(row) for row in rows if row["Fold"] == str(fold)) for fold in range(3)]
    assert [float(row["f1"]) for row in rows_of(run / "per_fold.csv")] == pytest.approx(by_fold)
    assert [metrics_in(run)[name] for name in ("f1_mean", "f1_std")] == pytest.approx([fmean(by_fold), stdev(by_fold)])
    for row in rows_of(run / "per_concept.csv"):
        truth, scores = zip(*((row["concept"] in gold[r["ID"]], float(r[row["concept"]])) for r in rows), strict=True)
        assert float(row["auroc"]) == pytest.approx(roc_auc_score(truth, scores), abs=1e-3)
    scored = cli(f"score concepts --gold {data}/train_concepts.csv --run {run}/out_of_fold.csv").json
    assert scored["f1"] == pytest.approx(fmean(map(f1, rows)))


def test_the_checkpoint_is_the_mean_of_the_folds(run, data):
    image = data / "images/test000a.jpg"
    folds = [medanno.load(folder).predict(image)[0].all_scores for folder in run.glob("members/*")]
    assert medanno.load(run).predict(image)[0].all_scores == pytest.approx(np.mean(folds, axis=0), abs=1e-6)
    scores = medanno.evaluate(run, data)
    assert scores["f1"] > scores["baseline_f1"]
    assert (scores["tuning_overlap"], medanno.evaluate(run, data, "valid")["tuning_overlap"]) == (0, 1)


@pytest.mark.parametrize("recipe", [f"{TAGGER} --model.sensitivity 0.8", "--config concepts/best"])
def test_without_a_validation_split_every_training_image_is_held_out_once(cli, recipe, own_data, encoder, tmp_path):
    (own_data / "valid_concepts.csv").unlink()
    cli(f"train {recipe} --model.encoder {encoder} --data.root {own_data} --folds 3 --out {tmp_path}/run")
    assert_out_of_fold(tmp_path / "run", own_data)
    ensemble, scores = medanno.load(tmp_path / "run").system, probabilities_in(tmp_path / "run")
    gold = np.array([[c in own for c in ensemble.vocabulary] for _, own in sorted(gold_of(own_data).items())])
    if ensemble.sensitivity:
        sensitivities = ((scores > ensemble.thresholds) & gold).sum(0) / gold.sum(0)
        assert 0.8 <= sensitivities.min() <= sensitivities.max() < 0.95
    else:
        f1 = partial(f1_score, gold, average="samples")
        assert f1(scores > ensemble.thresholds) == pytest.approx(max(f1(scores > n / 100) for n in range(1, 100)))


def test_every_flag_reaches_every_fold_and_what_it_is_made_of(data):
    recipe = load_recipe({"base": "concepts/tagger", "folds": 3, "model": {"encoder": {"base": "concepts/supcon"}}})
    flags = Flags({"dropout": "0.2", "threshold": "0.3"}, {"root": str(data), "batch_size": "7"}, {"max_epochs": "2"})
    job = resolve(recipe, flags, seed=5)
    assert resolve(load_recipe(job.as_recipe()), Flags()) == job
    assert job.model["threshold"] == 0.3
    for number, fold in enumerate(job.members):
        assert (fold.model["dropout"], fold.model["threshold"]) == (0.2, 0.3)
        parts = [(p.seed, p.data["batch_size"], p.trainer["max_epochs"], p.data["outer_fold"]) for p in fold.walk()]
        assert parts == [(5, 7, 2, number)] * 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--config captions/best", "predicts the concepts of images"),
        ("--config concepts/supcon", "predicts the concepts of images"),
        ("--config concepts/best --folds 1", "at least 2"),
        ("--config concepts/best --folds 61", "60 case(s) cannot be split into 61"),
        ("--config concepts/best --final", "leaves the test split alone"),
        ("--config concepts/best --data.folds 3", "cuts its own folds"),
        ("--config {tmp_path}/seen.yaml", "has learnt from these training images"),
    ],
)
def test_what_cannot_be_folded_says_so(cli, flags, cause, data, tagger, tmp_path):
    (tmp_path / "seen.yaml").write_text(f"system: concepts/ensemble\nmembers: [{tagger}/model.ckpt]")
    line = f"train --folds 2 {flags.format(tmp_path=tmp_path)} --data.root {data} --out {tmp_path}/run"
    assert cause in cli(line, code=2).err
    assert not (tmp_path / "run").exists()


def test_an_encoder_that_was_trained_on_these_images_is_refused(cli, data, encoder, tmp_path):
    cli(f"train --config concepts/finetune --model.encoder {encoder} --data.root {data} --trainer.max_steps 1 --out {tmp_path}/tuned")  # fmt: skip
    with pytest.raises(InputError, match="has learnt from these training images"):
        medanno.train("concepts/best", data, tmp_path / "run", {"encoder": tmp_path / "tuned"}, folds=2)


def test_resuming_needs_the_same_folds(cli, train, run):
    assert "nothing to resume" in cli(f"{train} --out {run} --resume").err
    assert "started with --folds 3, not 4" in cli(f"{train} --folds 4 --out {run} --resume", code=2).err
    assert "--folds 3, not None" in cli(f"{train.removesuffix('--folds 3')} --out {run} --resume", code=2).err
    assert "--model.lr 0.03, not 0.1" in cli(f"train --model.lr 0.1 --out {run} --resume", code=2).err
    assert yaml.safe_load((run / "config.yaml").read_text())["folds"] == 3


@pytest.mark.slow
def test_a_killed_run_resumes_in_one_group_of_wandb(train, run, tmp_path):
    offline = {
        "WANDB_MODE": "offline",
        **{f"WANDB_{name}_DIR": tmp_path / name for name in ("DATA", "CACHE", "CONFIG")},
    }
    kill = Trap("medanno.models.concepts.tagger.Tagger.validation_means", 6, partial(signal.raise_signal, signal.SIGKILL))  # fmt: skip
    assert launch(1, [f"{train} --out {tmp_path}/cv"], kill, **offline)[0].code == -signal.SIGKILL
    assert not (tmp_path / "cv/model.ckpt").exists()
    shutil.rmtree(next(tmp_path.glob("cv/members/*-fold1-*/wandb")))  # The kill has cut its file short.
    resumed = on_ranks(1, [f"train --out {tmp_path}/cv --resume"], **offline).err
    assert ("fold0" in resumed, "Resuming after epoch" in resumed) == (False, True)
    assert probabilities_in(tmp_path / "cv") == pytest.approx(probabilities_in(run), abs=1e-5)
    runs = [own for folder in (tmp_path / "cv", *tmp_path.glob("cv/members/*")) for own in logged_runs(folder)]
    assert ({own.group for own in runs}, len({own.id for own in runs})) == ({"cv"}, 4)
    logged = [f1 for own in runs for f1 in own.curve("held_out_f1")]
    assert sorted(logged) == pytest.approx(sorted(float(row["f1"]) for row in rows_of(run / "per_fold.csv")))


@pytest.mark.slow
def test_two_ranks_cut_the_folds_of_one_and_predict_each_image_once(train, run, data, tmp_path):
    on_ranks(2, [f"{train} --out {tmp_path}/two"])
    one, two = ([row["Fold"] for row in rows_of(folder / "out_of_fold.csv")] for folder in (run, tmp_path / "two"))
    assert one == two
    assert_out_of_fold(tmp_path / "two", data)
