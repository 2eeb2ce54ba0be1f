"""forms/best and forms/finetune, through the real commands."""

import shutil
import signal

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback

import medanno
from medanno.annotation.confidence import NEEDED_FEATURES
from medanno.config.recipes import load_recipe
from medanno.datamodules import FormData
from medanno.demo.forms import ITEMS, write_form_data
from medanno.formats.tables.table import write_table
from medanno.models import ContextualAnnotator
from medanno.models.forms.finetune import SentenceFinetuning
from medanno.progress import warn_once
from medanno.runs.predicting import batches_of
from tests.support import first_gradients, metrics_in, on_ranks, rows_of
from tests.translators.test_chat import chat_server  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def form(tmp_path_factory):
    """The demo's form as dev and as test, with a group and two synonyms."""
    root = tmp_path_factory.mktemp("form")
    write_form_data(root)
    names = [(*row.values(), "scale" * (n < 8)) for n, row in enumerate(rows_of(root / "terminology.csv"))]
    names += [("DEMO:5", "Shortness of breath", "DEMO", ""), ("TWIN", "ASTHMA.", "OTHER", "")]
    write_table(root / "terminology.csv", ["concept_id", "name", "source", "group"], names)
    for kind in ("questions", "gold"):
        shutil.copy(root / f"{kind}.test.csv", root / f"{kind}.dev.csv")
    return root


@pytest.fixture
def best(form, sentence_model):
    return f"--config forms/best --model.encoder {sentence_model} --data.root {form}"


def test_best_cleans_and_gives_every_concept_of_the_best_wording(cli, best, tmp_path):
    assert "fitted for the default encoders" in cli(f"evaluate {best} --out {tmp_path}/eval").err
    (prediction,) = medanno.load(tmp_path / "eval", model={"threshold": 0}).predict(["7. <b>ASTHMA</b>:"])
    assert [(a.concept_id, a.name) for a in prediction.annotations[:2]] == [("DEMO:7", "Asthma"), ("TWIN", "ASTHMA.")]
    assert not prediction.is_calibrated
    assert len(medanno.load(tmp_path / "eval", model={"top_k": 11}).predict(["Asthma"])[0].concepts) == 11
    cli(f"evaluate --ckpt {tmp_path}/eval --model.threshold 1 --data.root {best.split()[-1]} --out {tmp_path}/none")
    assert len(rows_of(tmp_path / "none/predictions.csv")) == len(ITEMS)
    (unsure,) = medanno.load(tmp_path / "eval", model={"threshold": 1}).predict(["Asthma"])
    assert (unsure.concepts, unsure.is_unsure) == (["DEMO:7"], True)


def test_a_batch_sees_its_whole_form(cli, best, tmp_path):
    runs = {"whole": "", "small": "--data.batch_size 3", "alone": "--model.context 0"}
    for name, flags in runs.items():
        cli(f"evaluate {best} --model.top_k 3 {flags} --out {tmp_path}/{name}")
    whole, small, alone = (rows_of(tmp_path / name / "predictions.csv") for name in runs)
    assert whole == small != alone


def test_calibration_is_stored_and_its_overlap_reported(cli, best, form, tmp_path):
    cli(f"evaluate {best} --model.calibrate true --out {tmp_path}/eval")
    predictor = medanno.load(tmp_path / "eval")
    assert predictor.system.fitted_weights.keys() == predictor.system.confidence_weights.keys()
    assert predictor.system.fitted_weights != predictor.system.confidence_weights
    assert predictor.predict(["Asthma"])[0].is_calibrated
    assert medanno.evaluate(tmp_path / "eval", form) == metrics_in(tmp_path / "eval")
    assert metrics_in(tmp_path / "eval")["tuning_overlap"] == 1
    no_dev = f"--data.root null --data.terminology {form}/terminology.csv --data.questions {form}/questions.test.csv"
    assert "gold.dev.tsv" in cli(f"evaluate {best} --model.calibrate true {no_dev} --out {tmp_path}/bad", code=2).err


def test_finetuning_learns_and_its_checkpoint_is_an_encoder(cli, form, sentence_model, tmp_path):
    flags = f"--model.encoder {sentence_model} --data.root {form} --model.lr 0.01 --model.finetune 0.3"
    told = cli(f"train --config forms/finetune {flags} --trainer.max_epochs 25 --out {tmp_path}/run").err
    assert "8 confirmed annotations and 2 pairs of synonyms" in told
    (record,) = torch.load(tmp_path / "run/model.ckpt")["encoders"].values()
    assert {name.split(".layer.")[1][0] for name in record["learnt"]} == {"4", "5"}
    for name, encoder in {"before": sentence_model, "after": tmp_path / "run/model.ckpt"}.items():
        cli(f"evaluate --config forms/multi --model.encoder {encoder} --data.root {form} --out {tmp_path}/{name}")
    before, after = metrics_in(tmp_path / "before"), metrics_in(tmp_path / "after")
    assert after["precision_at_1"] >= before["precision_at_1"] + 0.25
    assert after["training_overlap"] == 1
    refusal = cli(f"evaluate --ckpt {tmp_path}/run --data.root {form} --out {tmp_path}/bad", code=2).err
    assert "--config forms/best --model.encoder" in refusal
    calibrated = f"--config forms/best --model.encoder {tmp_path}/run --model.calibrate true --data.root {form}"
    assert "cannot calibrate" in cli(f"evaluate {calibrated} --out {tmp_path}/bad", code=2).err
    shutil.rmtree(tmp_path / "run")
    assert medanno.evaluate(tmp_path / "after", form) == after


def test_finetuning_needs_something_to_learn(cli, sentence_model, tagger, tmp_path):
    write_form_data(tmp_path / "form")
    train = (
        f"train --config forms/finetune --data.root {tmp_path}/form --out {tmp_path}/run --overwrite --model.encoder"
    )
    assert "nothing to learn from" in cli(train, sentence_model, code=2).err
    assert "0 fine-tuned sentence encoders" in cli(train, tagger, code=2).err


def test_two_ranks_give_the_results_and_gradients_of_one(cli, best, form, sentence_model, tmp_path):
    train = f"train --config forms/finetune --model.encoder {sentence_model} --data.root {form} --trainer.max_steps 1"
    cli(f"{train} --data.batch_size 8 --out {tmp_path}/one")
    cli(f"evaluate {best} --model.top_k 3 --out {tmp_path}/eval-one")
    on_ranks(
        2,
        [
            f"{train} --data.batch_size 4 --out {tmp_path}/two",
            f"evaluate {best} --model.top_k 3 --out {tmp_path}/eval-two",
        ],
    )
    torch.testing.assert_close(
        first_gradients(tmp_path / "two"), first_gradients(tmp_path / "one"), atol=1e-5, rtol=1e-3
    )
    assert rows_of(tmp_path / "eval-two/predictions.csv") == rows_of(tmp_path / "eval-one/predictions.csv")


@pytest.fixture
def finetune(form, sentence_model):
    return f"train --config forms/finetune --model.encoder {sentence_model} --data.root {form} --data.batch_size 4"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_finetuning_in_mixed_precision(cli, finetune, device, tmp_path):
    for name, flags in {"exact": "cpu", "mixed": f"{device} --trainer.precision bf16-mixed"}.items():
        cli(
            f"{finetune} --trainer.max_steps 1 --trainer.devices 1 --trainer.accelerator {flags} --out {tmp_path}/{name}"
        )
    exact, mixed = first_gradients(tmp_path / "exact"), first_gradients(tmp_path / "mixed").cpu()
    assert 1e-4 < (exact - mixed).norm() / exact.norm() < 0.3


def test_stopped_finetuning_resumes_to_the_same_weights(cli, finetune, tmp_path, monkeypatch):
    cli(f"{finetune} --out {tmp_path}/whole")
    with monkeypatch.context() as patch:
        patch.setattr(
            SentenceFinetuning,
            "on_after_backward",
            lambda self: self.global_step == 3 and signal.raise_signal(signal.SIGTERM),
        )
        cli(f"{finetune} --out {tmp_path}/stopped", code=143)
    assert "in epoch 2" in cli(f"{finetune} --resume --out {tmp_path}/stopped").err
    (whole,), (resumed,) = (
        torch.load(tmp_path / name / "model.ckpt")["encoders"].values() for name in ("whole", "stopped")
    )
    torch.testing.assert_close(resumed["learnt"], whole["learnt"], atol=0, rtol=0)
    assert "Ready" in cli(f"download --ckpt {tmp_path}/stopped").out


@pytest.fixture(scope="module")
def annotate(sentence_model, tmp_path_factory):
    """The tiny encoder knows only equal texts, so it reads the English alone, and only a full match is confident."""
    names = ["Hypertension", "Sepsis", "Fever", "Nausea", "Vomiting", "Cough", "Diabetes", "Pain and swelling", "Pain"]
    names += ["Swelling", "No cough", "Family history of sepsis", "Dry cough"]
    write_table(
        path := tmp_path_factory.mktemp("names") / "t.csv", ["concept_id", "name"], zip(names, names, strict=True)
    )
    weights = dict.fromkeys(NEEDED_FEATURES, 0.0) | {"best_bias": -1995.0, "best_cosine": 2000.0, "other_bias": -9.0}
    weights |= {"none_bias": 9.0, "none_most_asked": -99.0}
    model = {"encoder": str(sentence_model), "reading_weights": [1.0], "spelling": 0, "section": 0}

    def run(*questions, **settings):
        system = ContextualAnnotator(**model | {"confidence_weights": weights} | settings)
        system.build_from(data := FormData(terminology=str(path), language="de"), torch.device("cpu"))
        return [own for batch in batches_of(system, data, questions) for own in system.predictions(batch)]

    return run


def test_best_reads_german_and_its_structure(annotate):
    expected = {
        "Bluthochdruck": (["Hypertension"], "hypertension"),
        "Hat die Patientin eine Sepsis?": (["Sepsis"], "Sepsis"),
        "Übelkeit und Erbrechen": (["Nausea", "Vomiting"], "nausea; vomiting"),
        "Schmerz und Schwellung": (["Pain and swelling"], "pain and swelling"),
        "Kein Husten": (["No cough"], "no cough"),
    }
    predictions = annotate(*expected)
    assert {own.question: (sorted(own.concepts), own.reading) for own in predictions} == expected
    assert not any(own.is_unsure for own in predictions)


def test_unsure_keeps_its_candidate_and_no_match_has_none(annotate):
    unsure, unmatched = annotate("Fieber seit Montag 12345", "0815 4711")
    assert (len(unsure.concepts), unsure.is_unsure) == (1, True)
    assert (unmatched.concepts, unmatched.is_unsure) == ([], False)


@pytest.mark.parametrize("settings", [{}, {"threshold": 0}, {"top_k": 1}])
def test_a_negation_or_a_relative_is_never_a_confident_plain_concept(annotate, settings):
    eager = dict.fromkeys(NEEDED_FEATURES, 0.0) | {"best_bias": 9.0, "other_bias": -9.0, "none_bias": -9.0}
    predictions = annotate("Keine Nausea", "Diabetes (Mutter)", confidence_weights=eager, spelling=9, **settings)
    assert [(own.concepts, own.is_unsure) for own in predictions] == [(["Nausea"], True), (["Diabetes"], True)]
    assert [own.annotations[0].score for own in predictions] == [0.2, 0.2]


def test_a_chat_model_is_asked_with_the_section(cli, chat_server, best, tmp_path):  # noqa: F811
    (form := tmp_path / "form.csv").write_text("question_id,text,section\nq,Vorhanden?,Asthma\n")
    chat = "--model.translator chat --model.chat_model other"
    cli(f"predict {best} {chat} --model.top_k 1 {form} --out {tmp_path}/out.csv")
    assert [row["concept_id"] for row in rows_of(tmp_path / "out.csv")] == ["DEMO:7"]
    assert len(chat_server.requests) == 1


def test_search_shows_the_reading_with_the_users_glossary(cli, best, tmp_path):
    (own := tmp_path / "own.csv").write_text("text,translation\nPfeifen,asthma\n")
    search = f"search Pfeifen {best} --model.reading_weights [1] --count 1 --model.glossary"
    assert cli(search, own).out.splitlines()[0] == "English reading: asthma"
    assert [(row["concept_id"], row["reading"]) for row in cli(search, own, "--json").json] == [("DEMO:7", "asthma")]
    assert "no such file" in cli(search, tmp_path / "absent.csv", code=2).err.lower()


def test_each_encoder_takes_its_own_pooling(sentence_model, capsys):
    def poolings(pooling):
        warn_once.cache_clear()
        (system := ContextualAnnotator(encoder=[str(sentence_model)] * 2, pooling=pooling)).load_pretrained()
        return [encoder.sentences.model[1].pooling_mode for encoder in system.encoders], capsys.readouterr().err

    assert poolings(["cls", "max"]) == (["cls", "max"], "")
    assert poolings("default")[1].count("so it gets mean pooling") == 1
    with pytest.raises(medanno.InputError, match="one for each of the 2 encoders"):
        poolings(["cls"])


@pytest.mark.parametrize("recipe", ["forms/best", "forms/fast"])
def test_the_shipped_recipes_are_calibrated(recipe):
    assert ContextualAnnotator(**load_recipe(recipe).get("model", {})).is_calibrated


def test_a_question_that_is_a_name_learns_another_name_of_its_concept(sentence_model, tmp_path):
    write_table(
        tmp_path / "terminology.csv", ["concept_id", "name"], [("A", "Fever"), ("A", "Pyrexia"), ("B", "Cough")]
    )
    write_table(tmp_path / "questions.train.csv", ["question_id", "text"], [(1, "fever?"), (2, "Cough")])
    write_table(tmp_path / "gold.train.csv", ["question_id", "concept_id"], [(1, "A"), (2, "B")])
    model, data = SentenceFinetuning(encoder=str(sentence_model), synonyms=0), FormData(root=str(tmp_path))
    triplets = []
    watch = LambdaCallback(on_train_batch_start=lambda trainer, module, batch, index: triplets.extend(batch.samples))
    Trainer(fast_dev_run=True, accelerator="cpu", callbacks=[watch]).fit(model, data)
    names = data.wordings(3).texts
    assert {own.text: names[own.positive] for own in triplets} == {"Fever?": "Pyrexia", "Cough": "Cough"}
