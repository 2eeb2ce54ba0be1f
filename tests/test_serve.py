"""examples/serve.py, as a process on the loopback address."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from PIL import Image

import medanno
from tests.serving import post, serving
from tests.stored.make import HERE, IMAGES

pytestmark = pytest.mark.slow

PATIENT = "Mustermann^Erika"


def as_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def as_dicom(image):
    dataset = pydicom.Dataset()
    dataset.PatientName, dataset.SOPClassUID = PATIENT, pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.asarray(image), "MONOCHROME2", 8)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_clients_at_once_get_their_own_answers_and_nothing_is_kept(tagger, data, tmp_path):
    images = [Image.open(path) for path in sorted(data.glob("images/test*"))[:12]]
    files = [encode(image) for image in images for encode in (as_png, as_dicom)]
    broken = [b"", PATIENT.encode(), files[0][:200], files[1][:-500]]
    with serving([tagger / "model.ckpt"], tmp_path) as url, ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda content: post(url, data=content), [*broken, *files]))
        form = post(url, files={"file": files[0]})
    assert (form.status_code, "--data-binary" in form.json()["detail"]) == (415, True)
    for answer in answers[: len(broken)]:
        assert answer.status_code == 400
        assert "is not a readable" in answer.json()["detail"] or "DICOM" in answer.json()["detail"]
    for answer, expected in zip(answers[len(broken) :], medanno.load(tagger).predict(files), strict=True):
        probabilities = pytest.approx(expected.probabilities, abs=1e-4)
        assert answer.json() == {
            "concepts": expected.concepts,
            "probabilities": probabilities,
            "is_familiar": expected.is_familiar,
        }
    log = (tmp_path / "server.log").read_text()
    assert "http://127.0.0.1:" in log
    assert not any(word in log for word in (PATIENT, "/predict", "Traceback"))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and "memos" not in path.parts] == ["server.log"]


def test_a_captioner(tmp_path):
    checkpoint, image = HERE / "captions-knn-v1.ckpt", HERE / IMAGES[0]
    with serving([checkpoint], tmp_path) as url:
        answer = post(url, data=image.read_bytes())
    assert answer.json() == {"caption": medanno.load(checkpoint).predict(image)[0].caption, "is_familiar": None}
