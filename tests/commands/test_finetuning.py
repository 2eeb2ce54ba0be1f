"""The flags beyond the paper's training, and the ways out of a trained tagger."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Callback, Trainer
from sklearn.metrics import average_precision_score, roc_auc_score

import medanno
from medanno.datamodules import ImageData
from medanno.formats.images.labels import read_concepts
from medanno.metrics.multilabel import thresholds_by_concept
from medanno.models import Tagger
from medanno.models.augmentation import augmented
from medanno.models.concepts.exclusions import compatible, exclusive_pairs
from medanno.models.concepts.tagger import multilabel_losses
from tests.scripts import QUIET
from tests.support import metrics_in, rows_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "flags",
    [
        "--model.loss asymmetric --model.pooling gem --model.per_concept_thresholds true --model.weight_averaging 0.9",
        "--model.loss focal --model.optimizer lamb --model.layer_decay 0.8 --model.gradient_checkpointing true",
        "--model.lora 2 --model.schedule plateau --model.augment [rotate]",
    ],
)
def test_the_best_epoch_is_the_model(cli, flags, data, encoder, tmp_path):
    cli(f"train --config concepts/strong --model.encoder {encoder} --data.root {data} --trainer.max_epochs 2 --trainer.log_every_n_steps 1 {flags} --out {tmp_path}")  # fmt: skip
    best, final = (medanno.evaluate(tmp_path / name, data, "valid")["f1"] for name in ("best.ckpt", "model.ckpt"))
    rows = rows_of(tmp_path / "logs/version_0/metrics.csv")
    logged = max(float(row["valid_f1"]) for row in rows if row["valid_f1"])
    assert best == pytest.approx(final)
    assert final >= logged - 1e-6
    assert sum(bool(row["train_loss_step"]) for row in rows) == 2 * 3


def fitted(model, data, *callbacks, epochs=1):
    Trainer(max_epochs=epochs, callbacks=list(callbacks), **QUIET).fit(model, ImageData(root=data, batch_size=20))
    return model


def test_lora_changes_only_its_adapters(data, encoder):
    before = Tagger(encoder=str(encoder), lora=2)
    before.load_pretrained()
    start, end = (m.encoders[0].state_dict() for m in (before, fitted(Tagger(encoder=str(encoder), lora=2), data)))
    changed = [name for name in start if not torch.equal(start[name], end[name])]
    assert changed
    assert all(".lora_" in name for name in changed)


def test_the_rate_warms_up_and_falls_along_a_cosine(data, encoder):
    class Rates(Callback, list):
        __hash__ = object.__hash__

        def on_train_batch_start(self, trainer, *_):
            self.append(trainer.optimizers[0].param_groups[0]["lr"])

    fitted(
        Tagger(encoder=str(encoder), lr=1, schedule="cosine", warmup=0.2, patience=None),
        data,
        rates := Rates(),
        epochs=2,
    )
    assert rates == pytest.approx([0.5, 1, *((1 + np.cos(np.pi * np.arange(1, 9) / 9)) / 2)])


def test_compiling_leaves_a_plain_network(data, encoder, monkeypatch):
    graphs, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: real(f, backend=lambda graph, _: graphs.append(graph) or graph))
    model = fitted(Tagger(encoder=str(encoder), compile_model=True), data)
    assert graphs
    assert "forward" not in vars(model.head)


def test_each_image_has_a_draw_of_its_own_whatever_its_batch():
    pixels = torch.arange(16 * 16, dtype=torch.uint8).view(16, 16).expand(3, 3, -1, -1)
    together = augmented(pixels, ["crop", "jitter"], ["a", "b", "c"])
    assert torch.equal(together[1:2], augmented(pixels[:1], ["crop", "jitter"], ["b"]))
    assert not torch.equal(together[0], together[1])
    assert (together[..., 0] <= together[..., -1]).all()  # Without a flip, left stays left.


def test_the_losses_match_their_formulas():
    logits, targets = torch.tensor([[2.0, 1.0]]), torch.tensor([[1.0, 0.0]])
    p, q = logits.sigmoid()[0]
    asymmetric = -((1 - p) * p.log() + (q - 0.05) ** 4 * (1.05 - q).log()) / 2
    focal = -(0.25 * (1 - p) ** 2 * p.log() + 0.75 * q**2 * (1 - q).log()) / 2
    for name, expected in {"asymmetric": asymmetric, "focal": focal}.items():
        assert multilabel_losses(name, logits, targets).item() == pytest.approx(expected.item(), rel=1e-5)


def test_a_common_concept_gets_its_own_threshold_and_a_rare_one_does_not():
    scores, gold = torch.tensor([[0.205, 0.3]] * 5 + [[0.1, 0.1]]), torch.tensor([[1, 0]] * 5 + [[0, 1]])
    assert thresholds_by_concept(scores, gold, gold.sum(1), 0.5).tolist() == [0.2, 0.5]


def test_common_concepts_that_never_meet_exclude_each_other():
    labels = [[0, 2]] * 10 + [[1, 2]] * 10 + [[3]]
    pairs = exclusive_pairs(labels, list(map(str, range(21))))
    assert pairs == [[0, 1]]
    remains = compatible(torch.tensor([[0.6, 0.7, 0.5, 0.4]]), torch.tensor([[0, 1, 2, 3]]), pairs, 4)
    assert remains.tolist() == [[False, True, True, True]]


def test_a_mean_ensemble_and_a_head_on_two_encoders(cli, tagger, data, encoder, tmp_path):
    cli(f"train --config concepts/tagger --model.encoder [{encoder},{tagger}] --data.root {data} --trainer.max_epochs 1 --out {tmp_path}/two")  # fmt: skip
    (tmp_path / "mean.yaml").write_text(json.dumps({"system": "concepts/ensemble", "model": {"rule": "mean"}, "members": [f"{tagger}/model.ckpt", f"{tmp_path}/two/model.ckpt"]}))  # fmt: skip
    cli(f"evaluate --config {tmp_path}/mean.yaml --data.root {data} --out {tmp_path}/mean")
    image = next(data.rglob("test*.jpg"))
    one, two, mean = (
        medanno.load(run).predict(image)[0].probabilities for run in (tagger, tmp_path / "two", tmp_path / "mean")
    )
    assert mean == pytest.approx({concept: (one[concept] + two[concept]) / 2 for concept in one}, abs=1e-6)


def test_each_concepts_scores_are_scikit_learns_and_a_column_breaks_them_down(cli, tagger, own_data, tmp_path):
    gold = read_concepts(own_data / "test_concepts.csv")
    (own_data / "metadata.csv").write_text("ID,Site\n" + "".join(f"{id_},{n % 2}\n" for n, id_ in enumerate(gold)))
    line = f"evaluate --ckpt {tagger} --data.root {own_data} --out {tmp_path}/eval --by"
    assert "ID, Site" in cli(f"{line} Sight", code=2).err
    assert "f1 by Site" in cli(f"{line} Site").out
    parts, metrics = rows_of(tmp_path / "eval/by_column.csv"), metrics_in(tmp_path / "eval")
    assert sum(float(row["f1"]) * int(row["count"]) for row in parts) / len(gold) == pytest.approx(metrics["f1"])
    cli(
        f"predict --ckpt {tagger} --out {tmp_path}/p.csv --probabilities {tmp_path}/all.csv",
        *own_data.rglob("test*.jpg"),
    )
    table, rows = rows_of(tmp_path / "all.csv"), [r for r in rows_of(tmp_path / "eval/per_concept.csv") if r["auroc"]]
    for row in rows:
        truth, scores = zip(*((row["concept"] in gold[r["ID"]], float(r[row["concept"]])) for r in table), strict=True)
        expected = roc_auc_score(truth, scores), average_precision_score(truth, scores)
        assert (float(row["auroc"]), float(row["average_precision"])) == pytest.approx(expected, abs=0.01)
    assert metrics["macro_auroc"] == pytest.approx(np.mean([float(row["auroc"]) for row in rows]))


def test_arrays_tensors_and_files_give_the_same_vectors(cli, tagger, data, tmp_path):
    path, predictor = next(data.rglob("*.jpg")), medanno.load(tagger)
    array = np.array(Image.open(path).convert("RGB"))
    cli(f"embed --ckpt {tagger} {path} --out {tmp_path}/v.npz")
    stored = np.load(tmp_path / "v.npz")
    assert stored["ids"].tolist() == predictor.embed(path).ids == [path.stem]
    for given in (path, array, torch.from_numpy(array).permute(2, 0, 1)[None] / 255):
        assert np.allclose(predictor.embed(given).vectors, stored["vectors"], atol=1e-5)
        assert predictor.predict(given)[0].concepts == predictor.predict(path)[0].concepts != []


@pytest.mark.parametrize("recipe", ["concepts/best", "concepts/tagger --model.lr 0.05 --trainer.max_epochs 15"])
def test_a_heat_map_finds_a_planted_square_and_the_export_runs_alone(cli, recipe, encoder, tmp_path):
    from medanno.formats.images.folder import ImageSample
    from medanno.models.concepts.occlusion import heat_maps

    rng = np.random.default_rng(0)

    def draw(name, corner):
        pixels = rng.integers(40, size=(32, 32), dtype=np.uint8)
        if corner is not None:
            pixels[corner[0] : corner[0] + 8, corner[1] : corner[1] + 8] = 255
        Image.fromarray(pixels).save(path := tmp_path / f"{name}.png")
        return path

    labels = [
        f"{draw(n, rng.integers(24, size=2) if n % 2 else None).stem},{'square' if n % 2 else 'none'}"
        for n in range(80)
    ]
    (tmp_path / "train_concepts.csv").write_text("\n".join(["ID,CUIs", *labels]))
    cli(f"train --config {recipe} --model.encoder {encoder} --data.root {tmp_path} --out {tmp_path}/run")
    predictor, path = medanno.load(tmp_path / "run"), draw("new", (4, 20))
    (prediction,) = predictor.predict(path)
    maps = heat_maps(predictor.system, ImageSample("new", path), prediction)
    row, column = np.unravel_index(maps.maps[maps.words.index("square")].argmax(), (8, 8))
    assert row in (1, 2)
    assert column in (5, 6)
    cli(f"evaluate --ckpt {tmp_path}/run --data.root {tmp_path} --split train --heat_maps 2 --out {tmp_path}/eval")
    assert (tmp_path / "eval/report.html").read_text().count('"attention":{') == 2
    cli(f"predict --ckpt {tmp_path}/run {path} --out {tmp_path}/p.csv --heat_maps {tmp_path}/maps")
    assert (tmp_path / "maps/new.heat.png").exists()

    cli(f"export {tmp_path}/run --out {tmp_path}/tagger.pt2")
    printed = subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(printed) == pytest.approx(prediction.probabilities, abs=1e-4)


ALONE = """
import json, sys
sys.modules["medanno"] = sys.modules["timm"] = None
import numpy, torch
from PIL import Image
about = json.load(open("tagger.json"))
image = Image.open("new.png").convert("RGB").resize([about["size"]] * 2, Image.Resampling[about["interpolation"].upper()])
pixels = torch.from_numpy(numpy.array(image)).permute(2, 0, 1)[None]
print(json.dumps(dict(zip(about["concepts"], torch.export.load("tagger.pt2").module()(pixels)[0].tolist()))))
"""
