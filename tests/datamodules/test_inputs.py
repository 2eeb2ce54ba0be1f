"""Images inside Parquet files, unreadable inputs, and the store of pixels."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from medanno import InputError
from medanno.datamodules.images import ImageData
from medanno.datamodules.loaders import ResumingSampler, StatefulLoader
from medanno.encoders import embedding
from medanno.encoders.embedding import store_pixels
from medanno.encoders.preprocessing import Preprocessing
from medanno.formats.images.folder import ImageFolder
from medanno.formats.images.pictures import image_digest, open_image
from tests.support import metrics_in, rows_of

SMALL = Preprocessing(15, [0.5] * 3, [0.5] * 3, "bicubic")


@pytest.fixture
def roco(data, tmp_path):
    """The generated data, laid out as Hugging Face's copy of ROCOv2."""
    (root := tmp_path / "roco" / "data").mkdir(parents=True)
    for split, samples in ImageFolder(data, {}).read("concepts", with_other_kind=True).items():
        rows = [
            {
                "image": {"bytes": s.image.read_bytes(), "path": None},
                "image_id": s.id,
                "caption": s.caption,
                "cui": list(s.concepts),
            }
            for s in samples
        ]
        for part in range(2):
            name = f"{split.replace('valid', 'validation')}-0000{part}-of-00002.parquet"
            pq.write_table(pa.Table.from_pylist(rows[part::2]), root / name, row_group_size=7)
    shutil.copy(data / "metadata.csv", root.parent)
    return root.parent


def test_parquet_files_give_the_same_samples_as_a_folder(roco, data, cold_cache):
    def facts(root):
        splits = ImageFolder(root, {}).read("captions", with_other_kind=True)
        return {
            name: [(s.id, s.case, s.concepts, s.caption, image_digest(s.image)) for s in split]
            for name, split in splits.items()
        }

    assert facts(roco) == facts(data)
    for unpacked in cold_cache.rglob("images.bin"):  # As after a copy that was cut short.
        unpacked.write_bytes(unpacked.read_bytes()[:-9])
    assert facts(roco) == facts(data)


def test_parquet_files_train_and_predict(cli, roco, data, tagger, encoder, tmp_path):
    for name, root in {"packed": roco, "plain": data}.items():
        cli(f"evaluate --ckpt {tagger}/model.ckpt --data.root {root} --out {tmp_path}/{name}")
    assert metrics_in(tmp_path / "packed") == metrics_in(tmp_path / "plain")
    cli(
        f"train --config concepts/tagger --model.finetune 1 --model.encoder {encoder} --trainer.max_epochs 1 --data.root {roco} --out {tmp_path}/run"
    )
    cli(f"predict --ckpt {tmp_path}/run/model.ckpt --out {tmp_path}/run.csv", *roco.glob("data/test-*"))
    assert [row["ID"] for row in rows_of(tmp_path / "run.csv")] == sorted(
        row["ID"] for row in rows_of(data / "test_concepts.csv")
    )


def test_a_label_file_outranks_the_labels_inside(roco, data):
    ids = [row["ID"] for row in rows_of(data / "test_concepts.csv")]
    (roco / "test_concepts.csv").write_text("".join(f"{id_},mine\n" for id_ in ids))
    assert {sample.concepts for sample in ImageFolder(roco, {}).read("concepts")["test"]} == {("mine",)}


def test_faults_in_parquet_files_name_file_and_row(cli, roco):
    path = roco / "data" / "test-00001-of-00002.parquet"
    rows = pq.read_table(path).to_pylist()
    rows[2]["image"]["bytes"] = b"junk"
    pq.write_table(pa.Table.from_pylist(rows), path)
    assert f"{path}, row 3: is not a readable image" in cli(f"check {roco}", code=2).err
    path.write_bytes(path.read_bytes()[:-99])
    assert f"{path}: is not a readable Parquet file" in cli(f"check {roco}", code=2).err


def test_unreadable_inputs_are_left_out_only_on_request(tmp_path):
    for name in "abc":
        Image.effect_noise((64, 64), 50).save(tmp_path / f"{name}.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-500])
    (tmp_path / "d.png").symlink_to(tmp_path / "gone")
    data = ImageData()
    data.read_inputs([tmp_path])
    with pytest.raises(InputError, match=r"b\.jpg"):
        data.load(["predict"], needs_inputs=True)
    data.skips_unreadable = True
    data.load(["predict"], needs_inputs=True)
    assert [sample.id for sample in data.splits["predict"]] == ["a", "c"]
    assert [message.partition(": ")[0] for message in data.failures] == [f"{tmp_path}/b.jpg", f"{tmp_path}/d.png"]
    data.read_inputs([tmp_path / "b.jpg"])
    with pytest.raises(InputError, match=r"b\.jpg"):  # Nothing is left to predict.
        data.load(["predict"], needs_inputs=True)


def test_the_store_gives_the_decoded_pixels_and_resumes(data, cold_cache, monkeypatch):
    images = {image_digest(s.image): s.image for s in ImageFolder(data, {}).read("concepts")["test"]}
    opened = []

    def open_until_killed(source, keep_grey):
        if len(opened) == 8 and is_killed:
            raise KeyboardInterrupt
        opened.append(source)
        return open_image(source)

    monkeypatch.setattr("medanno.encoders.preprocessing.open_image", open_until_killed)
    monkeypatch.setattr(embedding, "DECODED_AT_ONCE", 4)
    is_killed = True
    with pytest.raises(KeyboardInterrupt):
        store_pixels(SMALL, images)
    is_killed = False
    store = pickle.loads(pickle.dumps(store_pixels(SMALL, images)))  # As a worker gets it.
    assert sorted(opened) == sorted(images.values())
    expected = [
        np.array(Image.open(path).convert("RGB").resize((15, 15), Image.Resampling.BICUBIC)) for path in images.values()
    ]
    assert store.read(list(images)).dtype == np.uint8
    assert np.array_equal(store.read(list(images)).transpose(0, 2, 3, 1), expected)
    assert store_pixels(Preprocessing(15, [0] * 3, [1] * 3, "bicubic"), images).folder == store.folder
    assert store_pixels(Preprocessing(15, [0] * 3, [1] * 3, "nearest"), images).folder != store.folder


def test_persistent_workers_leave_the_random_numbers_as_they_are():
    def numbers(loader):
        torch.manual_seed(0)
        return [(batch.tolist(), torch.rand(1).item()) for _ in range(3) for batch in loader]

    with_workers = StatefulLoader(
        range(4),
        2,
        sampler=ResumingSampler(range(4), 1, 0, False, 0),
        num_workers=1,
        persistent_workers=True,
        generator=torch.Generator(),
    )
    assert numbers(with_workers) == numbers(torch.utils.data.DataLoader(range(4), 2))
