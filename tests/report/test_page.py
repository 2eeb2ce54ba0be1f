"""report.html in Chromium."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

from medanno.demo.forms import write_form_data
from medanno.formats.images.folder import ImageSample
from medanno.formats.tables.table import write_table
from medanno.metrics.leaks import Audit
from medanno.metrics.sample_scores import SampleScores
from medanno.predictions import Attention, CaptionPrediction, Neighbour
from medanno.report.captions import marked_words
from medanno.report.evaluated import Evaluated
from medanno.report.page import write_report
from tests.support import metrics_in, rows_of

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=document.title=1><!-- &amp; {{ 7 }}"
MARKUP_ID = "<b onmouseover=x>&amp;'"


def visit(browser, folder):
    browser.get((folder / "report.html").as_uri())
    assert browser.get_log("browser") == []  # Errors, and whatever the page's policy had to block.
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert texts(browser, "[onerror], [onmouseover], img:not([src^='data:'])") == []


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def table(browser, title):
    """The visible rows, by their first cell."""
    headings, *rows = browser.execute_script(
        """const card = [...document.querySelectorAll('h3')].find(h => h.textContent == arguments[0]).closest('.card');
        return [...card.querySelectorAll('tr:not([hidden])')].map(row => [...row.cells].map(cell => cell.textContent))""",
        title,
    )
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def choose(browser, menu, start):
    browser.find_element("xpath", f"//select[@id='{menu}']/option[starts-with(., '{start}')]").click()


def test_a_report_has_each_concepts_figures_and_curves(browser, cli, data, tagger, tmp_path):
    cli(f"evaluate --ckpt {tagger} --data.root {data} --out {tmp_path}")
    visit(browser, tmp_path)
    row = rows_of(tmp_path / "per_concept.csv")[0]
    shown, name = table(browser, "Accuracy by concept"), row["name"] or row["concept"]
    for heading in ("AUROC", "Threshold", "Sensitivity", "Specificity", "PPV", "NPV", "Brier"):
        assert shown[name][heading] == f"{float(row[heading.lower()]):.3f}"
    dot = f"{name}: {float(row['sensitivity']):.3f} at {1 - float(row['specificity']):.3f}"
    assert dot in texts(browser, "[aria-label='ROC curves'] title")
    line = browser.find_element("css selector", "[aria-label='ROC curves'] polyline").get_attribute("points")
    x, y = np.array([point.split(",") for point in line.split()], float).T
    area = np.sum(np.diff(x) * (y[0] - (y[1:] + y[:-1]) / 2)) / (x[-1] - x[0]) ** 2
    assert area == pytest.approx(float(row["auroc"]), abs=0.002)
    assert texts(browser, "[aria-label='Reliability'] title")[0].startswith(name)


def test_a_concept_report_gives_the_scores_and_sorts_and_filters(browser, cli, data, encoder, tmp_path):
    cli(f"evaluate --config concepts/knn --model.k 3 --model.encoder {encoder} --data.root {data} --out {tmp_path}")
    visit(browser, tmp_path)
    metrics = metrics_in(tmp_path)
    assert table(browser, "Beside the baseline")["F1"] == {
        "Score": "F1",
        "Value": f"{metrics['f1']:.3f}",
        "95% interval": f"{metrics['f1_low']:.3f} to {metrics['f1_high']:.3f}",
        "Baseline": f"{metrics['baseline_f1']:.3f}",
    }
    gold, given, train = (
        {row["ID"]: set(row["CUIs"].split(";")) for row in rows_of(path)}
        for path in (data / "test_concepts.csv", tmp_path / "predictions.csv", data / "train_concepts.csv")
    )
    by_concept = table(browser, "F1 by concept")
    assert len(by_concept) == 9
    for concept, row in by_concept.items():
        assert row["F1"] == f"{f1_score(*([concept in held[id_] for id_ in gold] for held in (gold, given))):.3f}"
        assert int(row["In training"]) == sum(concept in concepts for concepts in train.values())
    assert sum(int(row["Gold"]) for row in table(browser, "F1 by frequency").values()) == 3 * len(gold)
    browser.find_element("css selector", ".named th:last-child button").click()
    shown = [row["F1"] for row in table(browser, "F1 by concept").values()]
    assert shown == sorted(shown, reverse=True) != [row["F1"] for row in by_concept.values()]

    f1 = {id_: round(2 * len(gold[id_] & given[id_]) / (len(gold[id_]) + len(given[id_])), 3) for id_ in gold}
    assert texts(browser, ".case h3") == sorted(f1, key=f1.get)[:20]
    choose(browser, "order", "Best")
    browser.find_element("id", "more").click()
    assert texts(browser, ".case h3") == sorted(f1, key=lambda id_: -f1[id_])
    widths = browser.execute_script(
        "return Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))"
    )
    assert widths == [96] * len(gold) * 4  # Each image, and three neighbours.
    browser.find_element("id", "search").send_keys("KNEE")
    assert set(texts(browser, ".case h3")) == {id_ for id_ in gold if "region:knee" in gold[id_] | given[id_]}


def test_markup_in_captions_and_ids_stays_text(browser, cli, own_data, encoder, tmp_path):
    shutil.copy(own_data / "images/train000a.jpg", own_data / f"images/{MARKUP_ID}.jpg")
    write_table(own_data / "train_captions.csv", ["ID", "Caption"], [("train000a", MARKUP), ("train001a", "A cyst.")])
    write_table(own_data / "test_captions.csv", ["ID", "Caption"], [(MARKUP_ID, MARKUP), ("test000a", "No mass.")])
    cli(f"evaluate --config captions/nn --model.encoder {encoder} --data.root {own_data} --out {tmp_path}/eval")
    visit(browser, tmp_path / "eval")
    choose(browser, "show", "Leak: identical")
    assert texts(browser, ".case h3") == [MARKUP_ID]
    assert [text.strip() for text in texts(browser, ".case dd")] == [MARKUP, MARKUP]
    assert set(texts(browser, ".related .label")) == {MARKUP}
    leaks = table(browser, "Scores with and without leaked images")
    assert (leaks["All images"]["ROUGE-1"], leaks["With no repeated caption"]["ROUGE-1"]) == ("0.500", "0.000")


def test_a_form_report_gives_each_k_form_and_language(browser, cli, tmp_path):
    write_form_data(tmp_path)
    questions = [("q7", "en", MARKUP, "Asthma"), ("q4", "en", "b", "Dyspnea"), (MARKUP_ID, "de", "b", MARKUP)]
    write_table(tmp_path / "questions.test.csv", ["question_id", "language", "form", "text"], questions)
    cli(f"evaluate --config forms/exact --data.root {tmp_path} --out {tmp_path}/eval")
    visit(browser, tmp_path / "eval")
    assert {name: row["R@1"] for name, row in table(browser, "By form").items()} == {MARKUP: "1.000", "b": "0.000"}
    assert table(browser, "By language")["en"]["Precision"] == "0.500"
    assert table(browser, "By k, and as predicted")["5"]["Recall"] == "0.500"
    assert texts(browser, ".case h3")[0] == "q4" and MARKUP_ID in texts(browser, ".case h3")
    assert texts(browser, ".missed")[1:] == ["Systolic blood pressureDEMO:4"]
    assert any("onerror" in text or "{{ 7 }}" in text for text in texts(browser, ".question"))


def test_an_unlabelled_split_lists_its_predictions(browser, cli, own_data, tagger, tmp_path):
    (own_data / "test_concepts.csv").write_text("ID\ntest000a\ntest001a\n")
    cli(f"evaluate --ckpt {tagger} --data.root {own_data} --out {tmp_path}/eval")
    visit(browser, tmp_path / "eval")
    assert texts(browser, ".case h3") == ["test000a", "test001a"]
    assert texts(browser, ".case dt") == ["Predicted"] * 2
    assert "no labels" in texts(browser, ".warning")[0]
    assert not (tmp_path / "eval/samples.csv").exists()


def test_attention_is_drawn_where_the_model_looked(browser, tmp_path):
    maps = np.zeros((2, 2, 3))
    maps[0, 0, 2] = maps[1, 1, 0] = 1
    prediction = CaptionPrediction("a", "left lung", attention=Attention(["left", "lung"], maps))
    sample = ImageSample("a", Image.new("RGB", (30, 20)))
    write_report(tmp_path / "report.html", Evaluated("captions", "system", "data", "test", [sample], [prediction]))
    visit(browser, tmp_path)
    assert texts(browser, ".attention figcaption") == ["left", "lung"]
    pixels = browser.execute_script(
        "return [...document.querySelectorAll('canvas')].map(c => [...c.getContext('2d').getImageData(0, 0, 3, 2).data])"
    )
    assert np.array_equal(np.reshape(pixels, (2, 2, 3, 4))[..., 3] > 0, maps > 0)


def test_shared_words_are_those_that_rouge_counts():
    assert marked_words("The mass, the CYST.", "the cyst") == [("The", True), ("mass, the", False), ("CYST.", True)]


def test_unsupported_words_are_marked_and_the_systems_own_support_is_shown(browser, tmp_path):
    prediction = CaptionPrediction(
        "a", "Axial T1 image of the rib.", word_support={"axial": 0.9, "t1": 0.5, "rib": 0.1}
    )
    sample = ImageSample("a", caption="T2 of the ankle", concept_names=("Axial",))
    write_report(tmp_path / "report.html", Evaluated("captions", "system", "data", "test", [sample], [prediction]))
    visit(browser, tmp_path)
    assert texts(browser, ".case .unsupported") == ["T1", "rib."]
    assert texts(browser, ".case dd")[-1].strip() == "axial 0.90, t1 0.50"


def test_ten_thousand_images_stay_under_20_mb(tmp_path):
    """Noise makes the largest thumbnails, and every byte of `<` takes six in the page."""
    count, random = 10_000, np.random.default_rng(0)
    noise = Image.fromarray(random.integers(256, size=(180, 180, 3), dtype=np.uint8))
    ids = [f"image{number:05}" for number in range(count)]
    samples = [ImageSample(id_, noise, caption="<" * 300) for id_ in ids]
    predictions = [CaptionPrediction(id_, "<" * 300, [Neighbour(f"near-{id_}", 0.5)]) for id_ in ids]
    training = {f"near-{sample.id}": sample for sample in samples}
    values = np.repeat(np.linspace(0, 1, count)[:, None], 4, axis=1)
    scores = SampleScores("captions", ids, ["case"] * count, [""] * count, [""] * count, values)
    metrics = {"rouge1": 0.5, "rouge1_low": 0.4, "rouge1_high": 0.6}
    audit = Audit([], {}, "", training)
    evaluated = Evaluated(
        "captions", "system", "data", "test", samples, predictions, metrics, scores, scores, audit=audit
    )
    write_report(tmp_path / "report.html", evaluated)
    assert (tmp_path / "report.html").stat().st_size < 20e6
    page = (tmp_path / "report.html").read_text("utf-8")
    cases = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])["cases"]
    assert [cases[0]["score"], cases[-1]["score"]] == pytest.approx([0, 1])
    assert cases[0]["picture"] and cases[-1]["picture"]
    assert f"only the {len(cases):,} best and worst" in page
