"""Our modules on a lab's own loaders and DataModule, and our DataModule under the lab's own module."""

import json
import runpy
from functools import partial

import pytest
import torch
from PIL import Image
from pytorch_lightning import LightningModule, seed_everything
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torchvision.transforms import v2

import medanno
from medanno.callbacks import HeatMaps, PredictionWriter, ReportWriter
from medanno.datamodules import ImageData
from medanno.formats.images.folder import ImageFolder
from medanno.formats.images.labels import read_concepts
from medanno.models import ConceptEnsemble, NeighbourConcepts, Tagger
from tests.labs import FINDINGS, SIZES, LabData, Net, Scans, loader, makers, run_on_own_data, trainer_with
from tests.run_commands import launch
from tests.support import ROOT, metrics_in, rows_of

FLOATS = v2.Compose([v2.Resize((16, 16)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def tagger_of(**options):
    return Tagger(**{"encoder": Net(), "vocabulary": FINDINGS, "lr": 0.1, **options})


def f1_of(model, *data):
    return trainer_with().test(model, *data, verbose=False)[0]["test_f1"]


@pytest.fixture(scope="module")
def ran(tiny_inputs, tmp_path_factory):
    """By the number of processes, each rank's results."""
    results = {}
    for ranks in (1, 2):
        out = tmp_path_factory.mktemp("lab")
        ended = launch(
            ranks, partial(run_on_own_data, out, str(tiny_inputs / "gpt"), ranks), MEDANNO_CACHE=out / "cache"
        )
        assert {rank.code for rank in ended} == {0}, "".join(rank.err[-3000:] for rank in ended)
        results[ranks] = [json.loads((out / f"{rank}.json").read_text()) for rank in range(ranks)]
    return results


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_every_system_that_trains_learns(ran, ranks):
    for name in (f"{system} on {kind}" for system in makers("") for kind in ("loaders", "datamodule")):
        losses, scores = ran[ranks][0][name]["losses"], ran[ranks][0][name]["scores"]
        assert losses[-1] < losses[0] - 0.05, name
        assert name.startswith("gpt2") or scores.get("test_f1", scores.get("test_rouge1")) == 1, name
        assert sorted(int(id_) for rank in ran[ranks] for id_ in rank[name]["ids"]) == list(range(SIZES["test"])), name
    assert ran[ranks][0]["gpt2 on loaders"]["scores"]["test_rouge1"] > 0.5


@pytest.mark.slow
def test_banks_come_from_the_datamodule_and_two_ranks_give_the_result_of_one(ran):
    (one,), (two, _) = ran.values()
    assert one["knn"]["bank"] == sorted(f"train{row}" for row in range(SIZES["train"]))
    assert [one[name]["scores"][score] for name, score in [("knn", "test_f1"), ("kernel", "test_f1"), ("captions", "test_rouge1")]] == [1, 1, 1]  # fmt: skip
    assert one["noisy"]["scores"]["test_f1"] == pytest.approx(7 / 11)
    for name in ("noisy", "knn", "kernel", "captions", "tagger on loaders", "frozen on datamodule"):
        assert two[name]["scores"] == pytest.approx(one[name]["scores"], abs=1e-5), name
        assert two[name].get("bank") == one[name].get("bank")


def test_targets_follow_the_vocabulary_and_a_weighted_sampler_is_used():
    model, drawn = tagger_of(finetune=1.0), []

    def noted(item):
        drawn.append(item["id"])
        return item

    sampler = WeightedRandomSampler([row % 2 for row in range(SIZES["train"])], 48)
    trainer_with().fit(model, loader("train", noted, sampler=sampler), loader("valid"))
    assert {int(id_.removeprefix("train")) % 2 for id_ in drawn} == {1}
    (batch,) = trainer_with().predict(model, loader("test", dict, batch_size=99))
    assert [(one.id, one.concepts) for one in batch] == [(f"test{n}", [FINDINGS[n % 3]]) for n in range(11)]


def test_a_frozen_encoder_sees_each_image_once(cold_cache):
    for expected in (sum(SIZES.values()), 0):
        model = tagger_of()
        trainer_with().fit(model, loader("train", shuffle=True), loader("valid"))
        assert (f1_of(model, loader("test")), model.encoder.images_seen) == (1, expected)


def test_other_code_with_the_same_weights_has_its_own_vectors():
    class Negated(Net):
        def forward(self, pixels):
            return -super().forward(pixels)

    plain, negated = (NeighbourConcepts(encoder=net, k=1) for net in (Net(), Negated()))
    assert f1_of(plain, LabData()) == f1_of(negated, LabData()) == 1
    torch.testing.assert_close(plain.bank, -negated.bank)


@pytest.mark.parametrize("sampler", [SubsetRandomSampler, RandomSampler])
def test_a_bank_leaves_out_what_the_training_sampler_does(sampler):
    class OneDataset(LabData):
        def train_dataloader(self):
            both = ConcatDataset([Scans("train", dict), Scans("valid", dict)])
            return DataLoader(both, 8, sampler=sampler(range(SIZES["train"])), drop_last=True)

    trainer_with().test(model := NeighbourConcepts(encoder=Net(), k=1), OneDataset(dict), verbose=False)
    assert model.bank_ids == sorted(f"train{row}" for row in range(SIZES["train"]))


def test_an_iterable_dataset_of_grey_bytes_and_no_validation():
    class Stream(IterableDataset):
        def __iter__(self):
            return (
                (torch.full((5, 7), 20 + 200 * (n % 2) + n, dtype=torch.uint8), torch.eye(2)[n % 2]) for n in range(32)
            )

    model = Tagger(encoder=Net(), image_size=16, lr=0.1)
    trainer_with().fit(model, DataLoader(Stream(), 8))
    assert (f1_of(model, DataLoader(Stream(), 8)), model.vocabulary) == (1, ["0", "1"])


def test_two_test_loaders_have_their_own_scores():
    trainer_with().fit(model := tagger_of(), loader("train"), [loader("valid"), loader("test")])
    wrong = loader("test", lambda item: (item["image"], item["label"].roll(1)))
    first, second = trainer_with().test(model, [loader("test"), wrong], verbose=False)
    assert (first["test_f1/dataloader_idx_0"], second["test_f1/dataloader_idx_1"]) == (1, 0)


def test_an_ensemble_keeps_the_order_of_the_targets():
    trainer_with().fit(tagger := tagger_of(), LabData())
    ensemble = ConceptEnsemble(rule="intersection", members=[tagger, NeighbourConcepts(encoder=Net(1), k=1)])
    assert (f1_of(ensemble, LabData()), ensemble.vocabulary) == (1, FINDINGS)


def test_the_datamodules_own_batch_hooks_get_its_own_batches():
    class Inverting(LabData):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            images, labels = batch
            return images, labels.roll(1, 1) if self.trainer.testing else labels

    trainer_with().fit(model := tagger_of(), Inverting())
    assert (f1_of(model, Inverting()), f1_of(model, LabData())) == (0, 1)


def test_our_writers_on_own_loaders(tmp_path):
    trainer = trainer_with(callbacks=[PredictionWriter(tmp_path / "run.csv"), ReportWriter(tmp_path)])
    trainer.fit(model := tagger_of(), loader("train"), loader("valid"))
    trainer.test(model, loader("test", dict), verbose=False)
    assert (len(rows_of(tmp_path / "run.csv")), metrics_in(tmp_path)["f1"]) == (11, 1)
    assert "training_overlap" not in metrics_in(tmp_path)  # Nothing is known of the files.
    with pytest.raises(medanno.InputError, match="results of one loader"):
        trainer.test(model, [loader("test"), loader("valid")], verbose=False)
    with pytest.raises(medanno.InputError, match="HeatMaps needs ImageData"):
        trainer_with(callbacks=[HeatMaps()]).test(model, loader("test"))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda item: (item["image"], item["label"].argmax()), "multi-hot"),
        (lambda item: (item["image"], item["label"][:2]), "2 column"),
        (lambda item: (item["image"], item["caption"]), "multi-hot"),
        (lambda item: {"pixels": item["image"]}, r"keys \['pixels'\]"),
        (lambda item: item | {"id": item["case"]}, "one `id` to several"),
        (lambda item: (item["image"].short(), item["label"]), "floats or uint8"),
    ],
)
def test_a_batch_that_cannot_be_read_names_its_cause(form, cause):
    with pytest.raises(medanno.InputError, match=cause):
        trainer_with().fit(tagger_of(), loader("train", form))


def test_a_bank_cannot_come_from_a_test_loader():
    with pytest.raises(medanno.InputError, match="train_dataloader"):
        trainer_with().test(NeighbourConcepts(encoder=Net()), loader("test"))


def test_a_model_of_own_floats_refuses_other_pixels(data, tmp_path):
    (trainer := trainer_with()).fit(model := tagger_of(), loader("train"), loader("valid"))
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    predictor, images = medanno.load(tmp_path / "own.ckpt", model={"encoder": Net(1)}), Scans("test").images
    assert [one.concepts for one in predictor.predict(images[:3])] == [[name] for name in FINDINGS]
    for other_pixels in (
        lambda: predictor.predict(Image.new("RGB", (8, 8))),
        lambda: f1_of(model, ImageData(root=data)),
    ):
        with pytest.raises(medanno.InputError, match="eval_transform"):
            other_pixels()


def test_floats_that_the_encoder_would_have_made_need_no_transform_again(tmp_path):
    normalise = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    def usual(item):
        return normalise((255 * item["image"]).byte() / 255), item["label"]

    (trainer := trainer_with()).fit(tagger_of(image_size=8), loader("train", usual), loader("valid", usual))
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    predictor = medanno.load(tmp_path / "own.ckpt", model={"encoder": Net()})
    assert predictor.predict(Image.new("RGB", (20, 20), (40, 220, 40)))[0].concepts == ["Edema"]


# Our DataModule


def test_image_data_alone_gives_pixels_labels_and_ids(data):
    images, gold = ImageData(root=data, batch_size=25), read_concepts(data / "train_concepts.csv")
    images.setup("fit")
    batches = list(train := images.train_dataloader())
    assert (batches[0]["image"].shape, batches[0]["image"].dtype) == ((25, 3, 224, 224), torch.uint8)
    given = {
        id_: {images.vocabulary[column] for column in row.nonzero()[:, 0]}
        for batch in batches
        for id_, row in zip(batch["id"], batch["label"], strict=True)
    }
    assert given == {id_: set(concepts) for id_, concepts in gold.items()}
    assert next(iter(train))["id"] != batches[0]["id"]  # Each epoch has its own order.


def test_the_labs_own_module_learns_from_image_data(data):
    class Own(LightningModule):
        def __init__(self, concepts):
            super().__init__()
            self.dense = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, concepts))

        def training_step(self, batch):
            return nn.functional.binary_cross_entropy_with_logits(self.dense(batch["image"]), batch["label"])

        def test_step(self, batch):
            is_right = (self.dense(batch["image"]) > 0) == batch["label"]
            self.log("accuracy", is_right.float().mean(), batch_size=len(batch["id"]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    seed_everything(0, verbose=False)
    images = ImageData(root=data, eval_transform=FLOATS, batch_size=8)
    (trainer := trainer_with()).fit(model := Own(len(images.vocabulary)), images)
    assert trainer.test(model, images, verbose=False)[0]["accuracy"] > 0.75  # Saying nothing gets 2/3.


@pytest.mark.parametrize("finetune", [0.0, 1.0])
def test_a_training_transform_is_drawn_in_each_epoch(finetune, data, encoder):
    sizes = []

    def crop(image):
        sizes.append(image.size)
        return v2.RandomCrop(80 + len(sizes) % 9)(image)

    seed_everything(0, verbose=False)
    model, images = Tagger(encoder=encoder, finetune=finetune, lr=0.03, patience=None), ImageData(root=data, train_transform=crop, batch_size=16)  # fmt: skip
    (trainer := trainer_with()).fit(model, images)
    (scores,) = trainer.test(model, images, verbose=False)
    assert (set(sizes), len(sizes) // len(rows_of(data / "train_concepts.csv"))) == ({(96, 96)}, 6)
    assert scores["test_f1"] > scores["test_baseline_f1"]


def test_own_floats_for_training_are_also_what_is_evaluated(data, encoder):
    flipped, scores = v2.Compose([v2.RandomHorizontalFlip(), FLOATS]), []
    for images in (ImageData(root=data, train_transform=FLOATS), ImageData(root=data, eval_transform=FLOATS)):
        seed_everything(0, verbose=False)
        trainer_with().fit(model := Tagger(encoder=encoder, lr=0.03), images)
        scores.append((f1_of(model, images), model.has_own_transform))
    assert scores[0] == (pytest.approx(scores[1][0]), True)
    first, again = (next(iter(ImageData(root=data, train_transform=flipped).test_dataloader())) for _ in range(2))
    assert (first["image"].shape[1:], torch.equal(first["image"], again["image"])) == ((3, 16, 16), True)


def test_a_trainer_forgets_its_last_datamodule():
    (trainer := trainer_with()).test(NeighbourConcepts(encoder=Net(), k=1), LabData(), verbose=False)
    trainer.fit(model := tagger_of(), loader("train", lambda item: (item["image"], torch.tensor([0, 0, 1]))))
    assert model.baseline.commonest == {"Cyst": 1}


def test_image_data_follows_its_settings_and_its_folder(data, own_data, encoder, tmp_path):
    model, images = Tagger(encoder=encoder), ImageData(root=data, batch_size=4)
    trainer = trainer_with(max_epochs=1, default_root_dir=tmp_path)
    assert Tuner(trainer).scale_batch_size(model, datamodule=images, max_trials=2) == images.batch_size > 2
    trainer.fit(model, images)
    images.root = str(own_data)
    for name in ("first", "second"):
        Image.new("L", (8, 8)).save(own_data / f"images/{name}.png")
        (own_data / "test_concepts.csv").write_text(f"ID,CUIs\n{name},finding:mass\n")
        trainer.test(model, images, verbose=False)
        assert [outcome.sample.id for outcome in model.outcomes] == [name]


def test_an_evaluation_transform_decides_the_bank_and_the_predictions(data, tmp_path):
    model, images = NeighbourConcepts(encoder=Net(), k=1), ImageData(root=data, eval_transform=FLOATS)
    (trainer := trainer_with()).test(model, images, verbose=False)
    first = Image.open(data / "images" / f"{model.bank_ids[0]}.jpg").convert("RGB")
    torch.testing.assert_close(model.bank[0], Net()(FLOATS(first)[None])[0])
    assert model.metrics["training_overlap"] == 0
    trainer.save_checkpoint(tmp_path / "knn.ckpt")
    predictor = medanno.load(tmp_path / "knn.ckpt", model={"encoder": Net()}, data={"eval_transform": FLOATS})
    again = predictor.predict([outcome.sample.image for outcome in model.outcomes])
    assert [one.concepts for one in again] == [outcome.prediction.concepts for outcome in model.outcomes]


def drawn_ids(images, epochs):
    ids = []

    class Noting(Tagger):
        def training_step(self, batch, batch_index):
            ids.extend(batch.ids)
            return super().training_step(batch, batch_index)

    trainer_with(max_epochs=epochs).fit(Noting(encoder=Net(), image_size=16, patience=None), images)
    return ids


def test_a_balanced_sampler_and_an_own_one(own_data):
    ids = sorted(read_concepts(own_data / "train_concepts.csv"))
    (own_data / "train_concepts.csv").write_text(
        "ID,CUIs\n" + "".join(f"{id_},{'AB'[id_ in ids[:4]]}\n" for id_ in ids)
    )
    drawn = drawn_ids(ImageData(root=own_data, sampler="balanced"), epochs=4)
    assert 0.4 < sum(id_ in ids[:4] for id_ in drawn) / len(drawn) < 0.6
    drawn = drawn_ids(ImageData(root=own_data, sampler=lambda samples: SubsetRandomSampler(range(5, 10))), epochs=2)
    assert sorted(drawn) == sorted(2 * ids[5:10])


def test_one_batch_is_overfitted(data, encoder):
    model, trainer = Tagger(encoder=encoder, lr=0.1, patience=None, schedule="constant"), trainer_with(overfit_batches=1, max_epochs=15)  # fmt: skip
    trainer.fit(model, ImageData(root=data, batch_size=8))
    assert (trainer.global_step, trainer.callback_metrics["train_f1"]) == (15, 1)


def test_a_command_reads_its_labels_once(cli, data, encoder, tmp_path, monkeypatch):
    reads, read = [], ImageFolder.read
    monkeypatch.setattr(ImageFolder, "read", lambda *arguments: reads.append(1) or read(*arguments))
    cli(f"train --config concepts/tagger --model.encoder {encoder} --data.root {data} --trainer.max_epochs 1 --out {tmp_path}")  # fmt: skip
    assert len(reads) == 1


def test_the_example_of_own_data(data, encoder, tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/own_data.py"))["main"](data, tmp_path, f"local-dir:{encoder}")
    scores = rows_of(tmp_path / "lightning_logs/version_0/metrics.csv")[-1]
    assert float(scores["test_f1"]) > float(scores["test_baseline_f1"]) + 0.2
    assert "region:" in capsys.readouterr().out.splitlines()[-1]
