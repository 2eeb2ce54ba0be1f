import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medanno import InputError
from medanno.datamodules.base import Needs
from medanno.datamodules.images import ImageData
from medanno.formats.images.folder import ImageSample
from medanno.progress import warn_once
from medanno.splits import split_by_case
from tests.support import rows_of, shared


def splits_of(root, task="concepts", names=("train", "valid", "test"), **options):
    data = ImageData(root=str(root), **options)
    data.connect(Needs(task))
    data.load(names)
    return data.splits


def ids(samples):
    return [sample.id for sample in samples]


def assert_cases_are_whole(parts):
    groups = [{sample.group for sample in part} for part in parts]
    assert sum(map(len, groups)) == len(set().union(*groups))


def test_given_splits_are_used_as_they_are(data):
    splits = splits_of(data)
    for name in ("train", "valid", "test"):
        assert ids(splits[name]) == sorted(row["ID"] for row in rows_of(data / f"{name}_concepts.csv"))


@pytest.mark.parametrize(("task", "shares"), [("concepts", [0.8, 0.1, 0.1]), ("captions", [0.6, 0.2, 0.2])])
def test_the_papers_resplit(data, task, shares):
    splits, total = splits_of(data, task, resplit=True), len(rows_of(data / "metadata.csv"))
    assert [len(part) for part in splits.values()] == pytest.approx([share * total for share in shares], abs=2)
    assert_cases_are_whole(splits.values())
    assert splits == splits_of(data, task, resplit=True) != splits_of(data, task, resplit=True, split_seed=1)


def test_folds_cut_the_training_split_alone(data):
    folds = [splits_of(data, folds=3, fold=fold) for fold in range(3)]
    train = ids(splits_of(data)["train"])
    assert sorted(id_ for fold in folds for id_ in ids(fold["valid"])) == train
    for fold in folds:
        assert sorted(ids(fold["train"] + fold["valid"])) == train
        assert_cases_are_whole(fold.values())


def test_final_uses_all_labels_and_folds_leave_its_holdout_out(data):
    total = len(rows_of(data / "metadata.csv"))
    assert len(splits_of(data, final=True)["train"]) == total
    tuned, member = splits_of(data, final=True, holdout=0.15), splits_of(data, final=True, holdout=0.15, folds=2)
    assert len(tuned["valid"]) == pytest.approx(0.15 * total, abs=1)
    assert sorted(ids(member["train"] + member["valid"])) == ids(tuned["train"])


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.integers(1, 30), min_size=5, max_size=20), st.lists(st.integers(1, 9), min_size=2, max_size=5))
def test_no_part_is_empty_and_no_image_is_lost(case_sizes, shares):
    samples = [ImageSample(f"{case}-{n}", case=str(case)) for case, size in enumerate(case_sizes) for n in range(size)]
    parts = split_by_case(samples, shares, seed=0)
    assert all(parts)
    assert sorted(id_ for part in parts for id_ in ids(part)) == sorted(ids(samples))
    assert_cases_are_whole(parts)
    assert parts == split_by_case(samples[::-1], shares, seed=0)


def test_imageclef_file_names_are_found(own_data):
    expected = splits_of(own_data)
    (own_data / "train_concepts.csv").rename(own_data / "ImageCLEFmedCaption_2022_concept_detection_train.csv")
    (own_data / "valid_concepts.csv").rename(own_data / "Validation_Set_Concepts.csv")
    assert splits_of(own_data) == expected


def test_images_in_no_label_file_are_the_unlabelled_test_split(own_data):
    expected = ids(splits_of(own_data)["test"])
    (own_data / "test_concepts.csv").unlink()
    test = splits_of(own_data)["test"]
    assert ids(test) == expected
    assert {sample.concepts for sample in test} == {None}


def test_an_id_in_two_splits_is_refused(own_data):
    with (own_data / "test_concepts.csv").open("a") as file:
        file.write("train000a,x\n")
    with pytest.raises(InputError, match=r"repeated from .*train_concepts.csv: train000a"):
        splits_of(own_data)


def test_the_real_leak_is_reported_and_resplit_removes_it(capsys):
    warn_once.cache_clear()
    root = shared("data/images/vqamed2019")
    assert [len(part) for part in splits_of(root).values()] == [1829, 401, 401]
    assert "176 of 401 valid images share a case with train" in capsys.readouterr().err
    assert_cases_are_whole(splits_of(root, resplit=True).values())
