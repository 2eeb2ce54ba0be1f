"""What a checkpoint remembers of its tables, and what the commands say when patients cross the splits."""

import pytest
import torch

from medanno.datamodules.images import ImageData
from medanno.formats.tables.table import write_table
from medanno.splits import split_by_case
from tests.support import metrics_in, rows_of


@pytest.fixture
def root(data, tmp_path):
    """Ten patients with four images each, of which two are for training. Labels follow the patient."""
    (root := tmp_path / "root").mkdir()
    (root / "images").symlink_to(data / "images")
    ids = sorted(path.stem for path in (data / "images").iterdir())[:40]

    def with_columns(*headings, file="labels.csv"):
        splits = ["train", "train", "valid", "test"]
        cells = {
            "labels": lambda n: "Other", "expert": lambda n: "A", "Edema": lambda n: -1, "Mass": lambda n: 0,
            "study_id": lambda n: f"S{n}", "split": lambda n: splits[n % 4], "split2": lambda n: splits[-1 - n % 4],
        }  # fmt: skip
        rows = [[id_, *(cells.get(h, lambda n: f"P{n // 4}")(n) for h in headings)] for n, id_ in enumerate(ids)]
        write_table(root / file, ["ID", *headings], rows)
        return root

    return with_columns


@pytest.fixture
def build(encoder, tmp_path):
    return f"evaluate --config concepts/nn --model.encoder {encoder} --out {tmp_path}/run --data.root {tmp_path}/root"


@pytest.fixture
def again(tmp_path):
    return f"evaluate --ckpt {tmp_path}/run --out {tmp_path}/eval --data.root {tmp_path}/root"


def predicted(folder):
    return {row["ID"]: row["CUIs"] for row in rows_of(folder / "predictions.csv")}


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        (["labels", "expert", "split"], "--data.label_column expert"),
        (["labels", "split", "split2"], "--data.split_column split2"),
        (["Edema", "Mass", "split"], "--data.label_column [Edema,Mass] --data.uncertain present"),
    ],
)
def test_a_checkpoint_remembers_how_its_table_is_read(cli, root, build, again, columns, flags, tmp_path):
    root(*columns)
    cli(f"{build} {flags}")
    cli(again)
    assert predicted(tmp_path / "eval") == predicted(tmp_path / "run")
    assert metrics_in(tmp_path / "eval").items() >= {"f1": 1, "training_overlap": 0}.items()


def test_a_named_file_has_the_checkpoints_column_or_else_the_usual_one(cli, root, build, again, tmp_path):
    folder = root("labels", "expert", "split")
    cli(f"{build} --data.label_column expert")
    for columns, f1 in ((["labels", "expert"], 1), (["labels"], 0)):
        root(*columns, file="theirs.csv")
        cli(f"{again.partition(' --data')[0]} --data.test_concepts {folder}/theirs.csv --overwrite")
        assert metrics_in(tmp_path / "eval")["f1"] == f1


def test_shared_patients_show_in_every_evaluation(cli, root, build, again, tmp_path):
    root("labels", "Patient ID", "split")
    assert "10 of 10 test images share a case" in cli(build).err
    assert "100.0% of the test split shares a case" in cli(again).err
    assert metrics_in(tmp_path / "eval")["case_overlap"] == 1
    cli(f"{build} --data.resplit true --overwrite")
    assert metrics_in(tmp_path / "run")["case_overlap"] == 0


def test_final_and_compare_say_that_the_test_split_was_trained_on(cli, root, build, tmp_path):
    root("labels", "split")
    assert "--final fits on the 10 labelled test images" in cli(f"{build} --final").err
    assert "run was trained on" in cli(f"compare {tmp_path}/run").err
    assert "100.0% of its split was trained on" in cli(f"compare {tmp_path}/run --json").json[0]["note"]


def test_a_cut_refuses_a_column_that_may_hold_patients(cli, root, build):
    root("labels", "anon")
    assert "--data.case_column 'anon'" in cli(f"{build} --data.resplit true", code=2).err


@pytest.mark.parametrize(("patient", "old_group"), [("Patient ID", "case S{n}"), ("MRN", "image {id}")])
def test_a_checkpoint_of_release_0_2_cuts_as_it_did(cli, root, build, again, patient, old_group, tmp_path, monkeypatch):
    folder = root("labels", patient)
    if patient == "Patient ID":
        root("study_id", file="metadata.csv")
    cli(f"{build} --data.resplit true")
    samples = ImageData(root=str(folder)).given_splits()["train"]
    assert len({sample.case for sample in samples if sample.id in predicted(tmp_path / "run")}) == 1
    content = torch.load(tmp_path / "run/model.ckpt")
    del content["system"]["remembered"]["split_settings"]["case_rules"]
    torch.save(content, tmp_path / "run/model.ckpt")
    cli(again)
    groups = {sample.id: old_group.format(n=n, id=sample.id) for n, sample in enumerate(samples)}
    monkeypatch.setattr(type(samples[0]), "group", property(lambda sample: groups[sample.id]))
    assert list(predicted(tmp_path / "eval")) == [sample.id for sample in split_by_case(samples, [0.8, 0.1, 0.1], 0)[2]]
