"""`medanno export` to ONNX."""

import json

import numpy as np
import pytest
from PIL import Image

import medanno
from medanno.formats.images.run_files import write_run
from tests.stored.make import HERE
from tests.support import ROOT, rows_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "recipe",
    [
        "concepts/tagger --model.hidden [8] --model.per_concept_thresholds true",
        "concepts/finetune --model.pooling gem --folds 2",
        "concepts/best",
    ],
)
def test_onnxruntime_gives_the_checkpoints_probabilities(cli, recipe, own_data, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    labels = {row["ID"]: row["CUIs"].split(";") for row in rows_of(own_data / "train_concepts.csv")}
    labels["train000a"].append("an only one, which a fold lacks")
    write_run(own_data / "train_concepts.csv", "concepts", labels)
    cli(f"train --config {recipe} --model.encoder {encoder} --data.root {own_data} --trainer.max_epochs 2 --out {tmp_path}/run")  # fmt: skip
    assert cli(f"export {tmp_path}/run/model.ckpt --out {tmp_path}/m.onnx").err == ""
    assert str(ROOT).encode() not in (tmp_path / "m.onnx").read_bytes()

    session, predictor = onnxruntime.InferenceSession(tmp_path / "m.onnx"), medanno.load(tmp_path / "run")
    about = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["vocabulary"] == predictor.system.vocabulary
    size, resampling = [about["image_size"]] * 2, Image.Resampling[about["interpolation"].upper()]
    for count in (1, 5):
        paths = sorted(own_data.glob("images/test*"))[:count]
        pixels = np.stack([Image.open(path).convert("RGB").resize(size, resampling) for path in paths])
        (rows,) = session.run(["probabilities"], {"pixels": pixels.transpose(0, 3, 1, 2)})
        for row, prediction in zip(rows, predictor.predict(paths), strict=True):
            assert row == pytest.approx(prediction.all_scores, abs=1e-4)
            if recipe != "concepts/best":
                assert set(np.array(about["vocabulary"])[row > about["thresholds"]]) == set(prediction.concepts)


@pytest.mark.parametrize("name", ["concepts-knn", "concepts-ensemble", "concepts-supcon", "captions-merge"])
def test_a_system_that_cannot_be_exported_says_so(cli, name, tmp_path):
    said = cli(f"export {HERE}/{name}-v1.ckpt --out {tmp_path}/m.onnx", code=2).err
    assert f"{name.replace('-', '/')} cannot be exported" in said
    assert not any(tmp_path.iterdir())
