"""An image without an answer, or without a label, never passes as normal."""

from medanno.callbacks import pooling
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.label_table import read_label_table
from medanno.formats.images.labels import read_concepts, read_labelled
from medanno.formats.images.run_files import NO_ANSWER
from medanno.predictions import ConceptPrediction


def test_a_study_with_an_unanswered_image_is_not_normal():
    normal, strange = ConceptPrediction("a", {"No Finding": 0.9}), ConceptPrediction("b", {}).withheld()
    study = pooling._prediction("S", [normal, strange])
    assert (study.concepts, study.is_withheld) == ([], True)


def test_a_study_with_an_unlabelled_image_is_negative_for_nothing():
    marked, unlabelled = ("Edema", "Mass"), ImageSample("b")
    assert pooling._sample("S", [ImageSample("a", concepts=(), marked=marked), unlabelled]).concepts is None
    study = pooling._sample("S", [ImageSample("a", concepts=("Mass",), marked=marked), unlabelled])
    assert (study.concepts, study.uncertain) == (("Mass",), ("Edema",))


def test_the_mark_holds_under_any_heading_and_in_combinations(cli, tmp_path):
    (first := tmp_path / "a.csv").write_text(f"ID,CUIs,notes\ni1,Edema,\ni2,,{NO_ANSWER}\n")
    (second := tmp_path / "b.csv").write_text("ID,CUIs\ni1,No Finding\ni2,\n")
    assert [image.labels for image in read_labelled(read_label_table(first), "concepts")] == [("Edema",), None]
    cli(f"combine {first} {second} --rule union --out {tmp_path}/both.csv")
    assert read_concepts(tmp_path / "both.csv") == {"i1": ("Edema",), "i2": (NO_ANSWER,)}
    line = f"combine {first} {second} --rule union --format imageclef-2021 --out {tmp_path}/run.txt"
    assert "--model.abstain false" in cli(line, code=2).err
