import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from medanno.cli.main import main
from medanno.formats.tables.table import write_table
from medanno.metrics.leaks import near_copies
from tests.support import python, rows_of

PLANTED = {"same": "identical_image", "near": "near_copy", "case": "shared_case", "text": "repeated_caption"}


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """One leak of each kind, and two clean images; a blank one is no copy of another blank one."""
    root, random = tmp_path_factory.mktemp("leaky"), np.random.default_rng(0)
    ids = {"train": ["t0", "t1", "t2", "t3", "black"], "test": [*PLANTED, "clean", "grey"]}
    for id_ in [*ids["train"], *ids["test"]]:
        texture = Image.fromarray(random.integers(200, size=(24, 24), dtype=np.uint8)).resize((200, 160))
        picture = texture.filter(ImageFilter.GaussianBlur(2))
        (Image.new("L", (50, 50), id_) if id_ in ("black", "grey") else picture).save(root / f"{id_}.jpg")
    shutil.copy(root / "t0.jpg", root / "same.jpg")
    ImageEnhance.Brightness(Image.open(root / "t1.jpg").resize((130, 104))).enhance(1.2).save(
        root / "near.jpg", quality=40
    )
    captions = {"t3": "Chest X-ray.", "text": "chest  x-ray"}
    for split, held in ids.items():
        write_table(root / f"{split}_captions.csv", ["ID", "Caption"], [(i, captions.get(i, f"See {i}")) for i in held])
    cases = [(id_, "t2" if id_ == "case" else id_) for held in ids.values() for id_ in held]
    write_table(root / "metadata.csv", ["ID", "Case"], cases)
    return root


@pytest.fixture(scope="module")
def run(leaky, encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main(f"evaluate --config captions/nn --model.encoder {encoder} --data.root {leaky} --out {out}".split()) == 0
    return out


def leaks_in(folder):
    return {row["id"]: row["leaks"] for row in rows_of(folder / "samples.csv") if row["leaks"]}


def test_check_names_each_leak_and_its_source(cli, leaky):
    leaks = cli(f"check {leaky} --json").json["leaks"]["test_in_train"]
    assert [(p["id"], p["kind"], p["other"]) for p in leaks["pairs"]] == [
        (id_, kind, f"t{number}") for number, (id_, kind) in enumerate(PLANTED.items())
    ]
    assert (leaks["images"], leaks["leaked_images"], leaks["near_copy"]) == (6, 4, 1)


def test_check_says_what_it_cannot_tell(cli, leaky, tmp_path):
    root = shutil.copytree(leaky, tmp_path / "data", ignore=shutil.ignore_patterns("metadata.csv"))
    assert "shared case: cannot be told" in cli(f"check {root}").out


def test_check_and_compare_need_no_torch(leaky, run):
    commands = f"assert not main(['check', r'{leaky}']) and not main(['compare', r'{run}'])"
    python("-c", f"import sys; from medanno.cli.main import main; {commands}; assert 'torch' not in sys.modules")


def test_the_search_in_blocks_finds_the_nearest(monkeypatch):
    monkeypatch.setattr("medanno.metrics.leaks.BLOCK", 7)
    vectors = np.random.default_rng(0).normal(size=(70, 3))
    queries, others = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), [30])
    cosines = queries @ others.T
    expected = {row: cosines[row].argmax() for row in range(30) if cosines[row].max() >= 0.97}
    assert 5 < len(expected) < 25
    assert {row: column for row, (column, _) in near_copies(queries, others).items()} == expected


@pytest.mark.parametrize(
    ("absent", "found", "said"),
    [
        ((), ["same", "near", "case", "text"], "All 5 different training images"),
        (("t?.jpg", "black.jpg"), ["same", "case", "text"], "5 rows of the training label file"),
        (("t?.jpg", "black.jpg", "train_*"), ["same", "text"], "not checked"),
    ],
    ids=["all files", "no training images", "no training files"],
)
def test_a_checkpoint_is_audited_with_what_is_at_hand(cli, leaky, run, tmp_path, absent, found, said):
    assert leaks_in(run) == PLANTED
    root = shutil.copytree(leaky, tmp_path / "data", ignore=shutil.ignore_patterns(*absent))
    cli(f"evaluate --ckpt {run} --data.root {root} --out {tmp_path}/eval")
    assert leaks_in(tmp_path / "eval") == {id_: PLANTED[id_] for id_ in found}
    assert said in (tmp_path / "eval/report.html").read_text("utf-8")


def test_somebody_elses_training_split_is_not_the_checkpoints(cli, leaky, run, tmp_path):
    root = shutil.copytree(leaky, tmp_path / "data")
    Image.open(root / "clean.jpg").save(root / "t2.jpg", quality=50)
    cli(f"evaluate --ckpt {run} --data.root {root} --out {tmp_path}/eval")
    assert leaks_in(tmp_path / "eval").keys() == {"same", "near", "text"}


def test_compare_can_leave_the_leaks_out(cli, run):
    clean = [float(row["rouge1"]) for row in rows_of(run / "samples.csv") if row["id"] in ("clean", "grey")]
    (row,) = cli(f"compare {run} --without_leaks --json").json
    assert (row["samples"], row["rouge1"]) == (2, pytest.approx(np.mean(clean)))
