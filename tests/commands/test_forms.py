"""The form annotators, through the real commands."""

import random
import shutil

import pytest
from sentence_transformers import SentenceTransformer, util

import medanno
from medanno.demo.forms import DISTRACTORS, ITEMS, write_form_data
from medanno.encoders.sentence import SentenceEncoder
from medanno.formats.forms.annotations import read_annotations
from medanno.metrics.forms import pair_scores
from medanno.reproduce import form_grid
from medanno.reproduce.form_grid import Config, Results, Run, Setting
from medanno.retrieval.votes import vote
from tests.support import metrics_in, on_ranks, rows_of, shared

pytestmark = pytest.mark.slow


@pytest.fixture
def form(tmp_path):
    write_form_data(tmp_path / "form")
    return tmp_path / "form"


@pytest.fixture
def multi(form, sentence_model):
    return f"--config forms/multi --model.encoder {sentence_model} --data.root {form}"


@pytest.fixture
def embedded(monkeypatch, cold_cache):
    texts, encode = [], SentenceEncoder._vectors
    monkeypatch.setattr(
        SentenceEncoder, "_vectors", lambda self, batch, device: texts.extend(batch) or encode(self, batch, device)
    )
    return texts


def test_scores_count_pairs():
    scores = pair_scores([["a", "b", "c"], ["d"], []], [["a", "x"], ["d"], ["y", "z"]])
    assert scores == pytest.approx({"precision": 2 / 5, "recall": 2 / 4, "f1": 4 / 9})


def test_multi_gives_what_sentence_transformers_gives(cli, multi, form, sentence_model, tmp_path):
    cli(f"evaluate {multi} --model.top_k 3 --out {tmp_path}/eval")
    model = SentenceTransformer(str(sentence_model))
    names = model.encode([item[2] for item in ITEMS] + DISTRACTORS)
    hits = [
        hit for row in util.semantic_search(model.encode([item[0] for item in ITEMS]), names, top_k=3) for hit in row
    ]
    rows, metrics = rows_of(tmp_path / "eval/predictions.csv"), metrics_in(tmp_path / "eval")
    assert [row["concept_id"] for row in rows] == [f"DEMO:{hit['corpus_id']}" for hit in hits]
    assert [float(row["score"]) for row in rows] == pytest.approx([hit["score"] for hit in hits], abs=1e-5)
    assert (metrics["baseline_recall"], metrics["terminology_coverage"], metrics["f1_at_3"]) == (
        1 / 8,
        1,
        metrics["f1"],
    )
    scores = cli(f"score forms --gold {form}/gold.test.csv --run {tmp_path}/eval/predictions.csv").json
    assert scores == {key: metrics[key] for key in ("f1", "f1_low", "f1_high", *scores)}
    assert medanno.evaluate(tmp_path / "eval", form) == metrics
    (prediction,) = medanno.load(tmp_path / "eval", model={"top_k": 7}).predict([ITEMS[0][0]])
    assert (len(set(prediction.concepts)), prediction.concepts[:3]) == (7, [row["concept_id"] for row in rows[:3]])
    assert {(row["by"], row["name"]) for row in rows_of(tmp_path / "eval/breakdown.csv")} >= {
        ("all", ""),
        ("language", "de"),
    }


def test_translation_annomap_and_their_combination(cli, form, sentence_model, tmp_path):
    common = f"--model.translator {form}/translations.csv --data.root {form} --out {tmp_path}"
    cli(f"evaluate --config forms/eng --model.encoder {sentence_model} {common}/eng")
    cli(f"evaluate --config forms/annomap --model.threshold 0.7 {common}/annomap")
    eng, annomap = (read_annotations(tmp_path / name / "predictions.csv") for name in ("eng", "annomap"))
    assert (eng["q4"][0], annomap["q4"], annomap["q5"]) == ("DEMO:4", ("DEMO:4", "DEMO:8"), ())
    for rule in ("union", "intersection"):
        cli(f"evaluate --config forms/combi1 --model.encoder {sentence_model} --model.rule {rule} {common}/{rule}")
        cli(
            f"combine {tmp_path}/eng/predictions.csv {tmp_path}/annomap/predictions.csv --rule {rule} --out {tmp_path}/{rule}.csv"
        )
        assert (tmp_path / f"{rule}.csv").read_text() == (tmp_path / rule / "predictions.csv").read_text()
        joined = {id_: set(concepts) for id_, concepts in read_annotations(tmp_path / f"{rule}.csv").items()}
        assert joined == {id_: getattr(set, rule)(set(eng[id_]), annomap[id_]) for id_ in eng}
    grouped = medanno.load(tmp_path / "annomap", model={"group_selection": True})
    assert grouped.predict([ITEMS[4][0]])[0].concepts == ["DEMO:4"]


def test_nothing_is_embedded_twice_and_an_index_can_be_copied(cli, multi, form, embedded, cold_cache, tmp_path):
    def evaluate(*flags):
        embedded.clear()
        cli(f"evaluate {multi} --out {tmp_path}/eval --overwrite", *flags)
        return embedded

    assert len(evaluate()) == 8 + 12 - 1  # One question is a name too.
    assert evaluate() == []
    expected = (tmp_path / "eval/predictions.csv").read_text()
    copy = shutil.copytree(next(cold_cache.glob("terminologies-v1/*/terminology.json")).parent, tmp_path / "copy")
    with (form / "terminology.csv").open("a") as file:
        file.write("DEMO:99,Fever,DEMO\n")
    assert evaluate() == ["Fever"]
    shutil.rmtree(cold_cache)
    assert sorted(evaluate("--data.terminology", copy)) == sorted(item[0] for item in ITEMS)
    assert (tmp_path / "eval/predictions.csv").read_text() == expected


def test_predict_needs_no_gold_and_keeps_the_forms_order(cli, form, tmp_path):
    (tmp_path / "more.obo").write_text(
        "format-version: 1.2\ndata-version: 2031-01-02\n\n[Term]\nid: X:1\nname: fever\n"
    )
    (tmp_path / "a.txt").write_text("".join(f"Filler number {n}\n" for n in range(10)) + "=Fever\n")
    (tmp_path / "b.txt").write_text("Asthma\n")
    terminologies = f"--data.terminology [{form}/terminology.csv,{tmp_path}/more.obo]"
    cli(f"predict --config forms/annomap {terminologies} {tmp_path}/a.txt {tmp_path}/b.txt --out {tmp_path}/run.csv")
    rows = rows_of(tmp_path / "run.csv")
    assert [row["question_id"] for row in rows] == [*(f"a.txt:{n}" for n in range(1, 12)), "b.txt:1"]
    assert [row["concept_id"] for row in rows] == [""] * 10 + ["X:1", "DEMO:7"]
    assert (rows[10]["question"], rows[10]["name"], rows[10]["rank"]) == ("'=Fever", "fever", "1")
    assert "more.obo 2031-01-02" in rows[0]["terminology"]


def test_hidden_fields_are_counted_but_not_annotated(cli, form, tmp_path):
    gecco = shared("data/formats/redcap/gecco-german.csv")
    facts = cli(f"check {gecco} --json").json
    cli(f"predict --config forms/exact --data.terminology {form}/terminology.csv {gecco} --out {tmp_path}/run.csv")
    assert (facts["questions"], len(read_annotations(tmp_path / "run.csv"))) == (513, 513 - facts["hidden"])


def test_check_tells_the_kinds_of_file_apart(cli, form, tmp_path):
    facts = cli(f"check {form} --json").json
    assert (facts["terminology"]["concepts"], facts["questions.test"]["questions"], facts["gold.test"]["pairs"]) == (
        12,
        8,
        8,
    )
    for text, kind in {"Alter\nSchmerzen, nachts?\n": "form", "a\tC1;C2\nb\n": "label or run file of concepts"}.items():
        (tmp_path / "file.txt").write_text(text)
        assert cli(f"check {tmp_path}/file.txt --json").json["kind"] == kind


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--data.language fr", "no question in the language fr, only in de"),
        ("--data.sources SNOMED", "DEMO"),
        ("--model.translator deepl", "DEEPL_AUTH_KEY"),
        ("--model.top_k 0", "--model.top_k"),
        ("--data.terminology nothing.tsv", "no such terminology file"),
    ],
)
def test_faults_stop_the_run_before_anything_is_embedded(cli, multi, flags, phrase, embedded, monkeypatch, tmp_path):
    monkeypatch.delenv("DEEPL_AUTH_KEY", raising=False)
    assert phrase in cli(f"evaluate {multi} {flags} --out {tmp_path}/eval", code=2).err
    assert not embedded
    assert not (tmp_path / "eval").exists()


def test_an_empty_question(cli, multi, form, tmp_path):
    with (form / "questions.test.csv").open("a") as file:
        file.write("q9,de, \n")
    assert "line 10: the question q9 is empty" in cli(f"evaluate {multi} --out {tmp_path}/eval", code=2).err


def test_three_processes_annotate_like_one(cli, form, sentence_model, tmp_path):
    line = f"evaluate --config forms/combi1 --model.encoder {sentence_model} --model.translator {form}/translations.csv --data.root {form} --data.batch_size 2"
    cli(f"{line} --out {tmp_path}/one")
    on_ranks(3, [f"{line} --out {tmp_path}/three"], MEDANNO_CACHE=tmp_path / "cold")
    assert rows_of(tmp_path / "three/predictions.csv") == rows_of(tmp_path / "one/predictions.csv")
    assert metrics_in(tmp_path / "three") == metrics_in(tmp_path / "one")


def test_the_grid_is_the_papers():
    runs = [
        Run(setting, corpus) for setting in form_grid.ENGLISH + form_grid.ANNOMAP for corpus in ("GO", "DL", "MS", "OE")
    ]
    assert len(form_grid.singles(runs, "eng")) == 192
    assert len(form_grid.combi2(runs)) == 16**3 * 4 * 3
    assert len(form_grid.combi1(runs)) == 192 * 2 * 2
    assert (
        Setting("eng", "RoBERTa", "large", "NLI+STSb")
        .model_settings()["encoder"]
        .endswith("/roberta-large-nli-stsb-mean-tokens")
    )


@pytest.mark.parametrize("votes", [1, 2, 3])
def test_the_search_scores_a_combination_as_the_votes_do(votes):
    rng = random.Random(0)
    gold, *runs = ({question: rng.sample("abcdefg", 5) for question in "qrstu"} for _ in range(4))
    joined = [vote([run[question][:3] for run in runs], votes) for question in gold]
    assert Results(gold, dict(enumerate(runs))).scores(Config((0, 1, 2), 3, votes)) == pytest.approx(
        pair_scores(list(gold.values()), joined)
    )


def test_reproduce(cli, form, sentence_model, embedded, monkeypatch, tmp_path):
    published = Setting.model_settings

    def stand_in(setting):
        folder = tmp_path / "not-there" if setting.kind == "multi" else sentence_model
        return published(setting) | ({} if setting.kind == "annomap" else {"encoder": str(folder)})

    monkeypatch.setattr(Setting, "model_settings", stand_in)
    monkeypatch.delenv("DEEPL_AUTH_KEY", raising=False)
    for kind in ("questions", "gold"):
        (form / f"{kind}.dev.csv").write_text("".join((form / f"{kind}.test.csv").read_text().splitlines(True)[:5]))
    translators = " ".join(f"{code}={form}/translations.csv" for code in "ABC")
    line = f"reproduce forms --quick --data.root {form} --out {tmp_path}/out --translators {translators} DL=deepl"
    tables = cli(line).out
    assert all(f"## Table {number}" in tables for number in range(3, 10))
    assert all(
        phrase in tables
        for phrase in (
            "quick profile",
            "| M1 | The sentence encoder",
            "DEEPL_AUTH_KEY",
            "| corpus-OE |",
            "| Combi-2 | f1 | union of",
        )
    )
    assert (tmp_path / "out/figure4.png").stat().st_size > 5000
    assert embedded.count(DISTRACTORS[0]) == 2 * 2  # For each of two encoders, once for the index and once for Table 8.
    rows = rows_of(tmp_path / "out/configurations.csv")
    assert len(rows) == 4 * 3 * 4
    (row,) = (row for row in rows if (row["annotator"], row["corpus"], row["k"]) == ("AnnoMap-0.6", "A", "2"))
    assert float(row["f1"]) == metrics_in(tmp_path / "out/AnnoMap-0.6/A-test")["f1_at_2"]
    assert "Annotating" not in cli(line).err
    assert "AnnoMap-0.7  (finished)" in cli(f"{line} --list").out
