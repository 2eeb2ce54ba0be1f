"""`Predictor`, as a web server uses it."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from PIL import Image

import medanno
from tests.stored import make


def files_in(folder):
    return {path: path.stat().st_size for path in folder.rglob("*")}


def test_threads_get_their_own_predictions_and_leave_the_cache_alone(tagger, data, cold_cache):
    predictor, paths = medanno.load(tagger), sorted((data / "images").iterdir())[:24]
    alone = [predictor.predict(path)[0] for path in paths]
    with ThreadPoolExecutor(4) as pool:
        together = [one for (one,) in pool.map(predictor.predict, paths)]
    assert [(one.id, one.probabilities) for one in together] == [(one.id, one.probabilities) for one in alone]
    assert len({tuple(one.probabilities.values()) for one in together}) == 24
    assert files_in(cold_cache) == {}
    assert pickle.loads(pickle.dumps(predictor)).predict(paths[0]) == alone[:1]


def test_questions_from_threads_leave_the_cache_alone(cold_cache, monkeypatch):
    monkeypatch.chdir(make.HERE)
    predictor, texts = medanno.load("forms-contextual-v1.ckpt"), [f"Husten {'ab' * n}" for n in range(1, 13)]
    predictor.predict("Fieber")  # It builds the terminology's index.
    before = files_in(cold_cache)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predictor.predict, texts))
    assert together == list(map(predictor.predict, texts))
    assert ([one.question for (one,) in together], files_in(cold_cache)) == (texts, before)


def test_every_kind_of_input_gives_the_same_prediction(tagger, data, tmp_path):
    pixels = np.array(Image.open(data / "images/test000a.jpg"))
    pixels[0, :2] = 0, 255  # So that stretching a DICOM's values changes none.
    Image.fromarray(pixels).save(path := tmp_path / "scan.png")
    (dataset := pydicom.Dataset()).set_pixel_data(pixels, "MONOCHROME2", 8)
    (upload := io.BytesIO(path.read_bytes())).read(8)
    predictor = medanno.load(tagger)
    with path.open("rb") as file:
        inputs = [str(path), path.read_bytes(), file, upload, Image.open(path), pixels, dataset]
        found = [*predictor.predict(inputs), *(one for given in inputs for one in predictor.predict(given))]
    assert [one.probabilities for one in found] == [
        pytest.approx(predictor.predict(path)[0].probabilities, abs=1e-5)
    ] * 14


def test_a_broken_upload_is_an_input_error_without_its_content(tagger):
    with pytest.raises(medanno.InputError, match=r"^The file of 12 bytes: is not a readable image"):
        medanno.load(tagger).predict(b"Jane Doe, CT")
    with pytest.raises(medanno.InputError, match="binary mode"):
        medanno.load(tagger).predict(io.StringIO("text"))
