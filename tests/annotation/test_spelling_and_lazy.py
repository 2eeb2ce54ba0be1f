import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import medanno
from medanno.annotation import lazy, spelling
from medanno.annotation.wordings import Wordings
from medanno.datamodules import FormData
from medanno.encoders import sentence
from medanno.encoders.questions import QuestionEncoder
from medanno.inputs.questions import QuestionInputs
from tests.support import rows_of

NAMES = ["Haemoptysis", "Hemiplegia", "Urinary incontinence", "Oedema (finding)", "Pain (left)", "C-reactive protein"]


@pytest.fixture
def terms(tmp_path):
    (tmp_path / "terms.csv").write_text(
        "concept_id,name\n" + "".join(f"X:{n},{name}\n" for n, name in enumerate(NAMES))
    )
    return tmp_path / "terms.csv"


def test_spelling_is_scikit_learns_tf_idf_and_finds_cognates(terms, monkeypatch):
    monkeypatch.setattr(spelling, "BLOCK", 4)
    wordings = Wordings(FormData(terminology=str(terms)).concepts, 2)
    texts = list(wordings.texts)
    assert {"Oedema", "Pain (left)"} <= set(texts)
    vectors = TfidfVectorizer(analyzer="char", ngram_range=(3, 4), binary=True).fit_transform(f" {spelling.folded(t)} " for t in texts)  # fmt: skip
    assert np.allclose([wordings.spelling.cosines(text) for text in texts], (vectors @ vectors.T).toarray(), atol=1e-5)
    stored = Wordings(wordings.terminology, 2).spelling
    pairs = {"Hämoptyse": "Haemoptysis", "Hemiplejía": "Hemiplegia", "Harninkontinenz": "Urinary incontinence", "Ödem": "Oedema"}  # fmt: skip
    assert {term: texts[stored.nearest(term, 1)[0][0]] for term in pairs} == pairs


def test_token_means_are_those_of_whole_texts(sentence_model):
    encoder = sentence.SentenceEncoder(str(sentence_model))
    texts = ["pain in the pain clinic", "C-reactive protein (serum)", "pain"]
    table = encoder.model[0].auto_model.get_input_embeddings().weight
    rows = encoder.model.tokenizer(texts, add_special_tokens=False)["input_ids"]
    assert torch.allclose(encoder.token_means(texts), torch.stack([table[row].mean(0) for row in rows]), atol=1e-6)


def test_search_by_term_and_by_id(cli, terms, sentence_model, tmp_path):
    flags = f"--model.encoder {sentence_model} --data.terminology {terms}"
    assert cli(f"search Harninkontinenz {flags} --model.spelling 9 --count 2 --json").json[0]["concept_id"] == "X:2"
    assert cli(f"search x:1 --data.terminology {terms}").out.split() == ["X:1", "Hemiplegia"]
    (tmp_path / "form.txt").write_text("Oedema\n")
    cli(f"evaluate --config forms/best {flags} --data.questions {tmp_path}/form.txt --out {tmp_path}/run")
    found = medanno.load(tmp_path / "run").search("oedema", count=6)
    assert (len(found), found[0].name) == (6, "Oedema (finding)")


@pytest.mark.parametrize("recipe", ["forms/best", "forms/multi"])
def test_a_lazy_index_embeds_few_names_whatever_the_cache_holds(cli, recipe, sentence_model, cold_cache, tmp_path, monkeypatch):  # fmt: skip
    monkeypatch.setattr(lazy, "FITTED_NAMES", 100)
    names = ["".join(letters) for letters in itertools.combinations("abcdefghijklmno", 4)]
    (tmp_path / "terms.csv").write_text("concept_id,name\n" + "".join(f"X:{name},{name}\n" for name in names))
    (tmp_path / "form.txt").write_text("bdfh\nacko\n")
    line = f"predict --config {recipe} --model.encoder {sentence_model} --model.top_k 3 --data.terminology {tmp_path}/terms.csv {tmp_path}/form.txt --out"
    cli(f"{line} {tmp_path}/cold.csv --data.lazy true")
    assert sum(len(np.load(path)) for path in cold_cache.rglob("*.digests.npy")) < len(names) / 4
    cli(f"{line} {tmp_path}/whole.csv")
    cli(f"{line} {tmp_path}/warm.csv --data.lazy true")
    cold, whole, warm = ([r["concept_id"] for r in rows_of(tmp_path / f"{n}.csv")] for n in ("cold", "whole", "warm"))
    assert cold == warm
    assert cold[::3] == whole[::3] == ["X:bdfh", "X:acko"]


def test_a_large_terminology_is_lazy_until_it_has_an_index(cli, sentence_model, cold_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "FITTED_NAMES", 100)
    monkeypatch.setattr(lazy, "QUICK_ON_CPU", 500)
    monkeypatch.setattr(lazy, "QUICK_ON_GPU", 500)
    monkeypatch.setattr(lazy, "note_once", lazy.note_once.__wrapped__)
    names = ["".join(letters) for letters in itertools.combinations("abcdefghijklmno", 4)]
    (terms := tmp_path / "terms.csv").write_text("concept_id,name\n" + "".join(f"X:{name},{name}\n" for name in names))
    (tmp_path / "form.txt").write_text("bdfh\n")
    flags = f"--model.encoder {sentence_model} --data.terminology {terms} {tmp_path}/form.txt --out {tmp_path}/run.csv"

    def is_lazy(recipe):
        return (
            "only the names that the questions need, out of"
            in cli(f"predict --config {recipe} {flags} --overwrite").err
        )

    assert is_lazy("forms/best")
    monkeypatch.setattr(lazy, "NEW_BY_QUERY", len(names) - lazy.FITTED_NAMES - 1)
    assert is_lazy("forms/best")  # The vectors of a large job do not make its second run the longer one.
    assert not list(cold_cache.rglob("*vectors-*.npy"))
    assert not is_lazy("forms/best --data.lazy false")
    assert not is_lazy("forms/best")
    terms.write_text(terms.read_text() + "X:new,a new release\n")  # Nearly all of its vectors are in the cache.
    assert not is_lazy("forms/best")
    assert not is_lazy("forms/multi --model.pooling max")  # The paper's recipes search every name.


@pytest.mark.parametrize(("poolings", "is_named"), [(["mean"], False), (["mean", "cls"], True)])
def test_the_flag_is_named_if_all_indexes_take_over_ten_minutes(poolings, is_named, terms, sentence_model, cold_cache, monkeypatch, capsys):  # fmt: skip
    monkeypatch.setattr(sentence, "time", SimpleNamespace(monotonic=itertools.count(0, 400).__next__))
    monkeypatch.setattr(sentence, "MAX_PADDING", 1)  # One batch, of 400 seconds.
    data = FormData(terminology=str(terms))
    encoders = [QuestionEncoder(None, str(sentence_model), pooling) for pooling in poolings]
    QuestionInputs(encoders, data.samples_from(["Oedema"]), data, torch.device("cpu"), stores=False)
    assert ("about 13 minutes. --data.lazy true" in (err := capsys.readouterr().err)) == ("lazy" in err) == is_named


def test_prompts_go_before_questions_and_names(cli, terms, sentence_model, tmp_path):
    (tmp_path / "form.txt").write_text("Hemiplegia\n")
    line = f"predict --config forms/multi --model.encoder {sentence_model} --model.top_k 1 --data.terminology {terms} {tmp_path}/form.txt"
    cli(f"{line} --out {tmp_path}/plain.csv")
    cli(f"{line} --out {tmp_path}/run.csv", "--model.query_prompt", "query: ", "--model.name_prompt", "passage: ")
    (row,) = rows_of(tmp_path / "run.csv")
    query, name = QuestionEncoder(None, str(sentence_model)).sentences.encode(["query: Hemiplegia", f"passage: {row['name']}"], torch.device("cpu"))  # fmt: skip
    assert float(row["score"]) == pytest.approx(query @ name / np.linalg.norm(query) / np.linalg.norm(name), abs=1e-5)
