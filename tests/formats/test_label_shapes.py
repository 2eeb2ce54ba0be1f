"""Label tables as labs have them. Each is written here in a public data set's layout."""

import json

import pytest
from PIL import Image

from medanno import InputError
from medanno.formats.images.folder import ImageFolder
from medanno.formats.images.label_table import LabelColumns
from medanno.formats.images.labels import read_labels
from tests.support import metrics_in, rows_of

RUN = "ID,CUIs\na1,Mass\na2,Edema;Hernia\n"


def draw(root, *paths):
    for shade, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 9 * shade).save(root / path, "PNG")


def write(root, **files):
    for name, text in files.items():
        (root / ".".join(name.rsplit("_", 1))).write_text(text if isinstance(text, str) else json.dumps(text))


@pytest.mark.parametrize(
    ("gold", "flags"),
    [
        ("Image Index,Finding Labels,Patient ID,Age\na1.png,Mass,7,40\na2.png,Edema|Hernia,7,41\n", ""),
        ("Path,Sex,Edema,Hernia,Mass\nx/a1.jpg,F,,0.0,1.0\nx/a2.jpg,M,1.0,1.0,-1.0\n", "--uncertain absent"),
        ("Path,Male,Edema,Hernia,Mass\na1,1,0,0,1\na2,1,1,1,0\n", "--label_column [Edema,Hernia,Mass]"),
        ("Path,Edema,Hernia,Mass\na1,0,0,-1\na2,1,1,0\n", "--uncertain present"),
        ("Path;Edema;Hernia;Mass\na1;0,0;0,0;\N{MINUS SIGN}1,0\na2;1,0;1,0;0,0\n", "--uncertain present"),
        ("Path,Edema,Hernia,Mass\na1,0,0,1\na2,1,1,0\na3,-1,0,1\n", "--uncertain drop"),
        ("scan,box,finding\na1,3,Mass\na2,4,Edema\na2,5,Hernia\na2,6,Edema\n", "--id_column scan --label_column finding"),
        ('{"file_name": "a1.png", "labels": ["Mass"]}\n{"file_name": "a2.png", "labels": ["Edema", "Hernia"]}\n', ""),
        ('[{"id": "a1", "labels": "Mass"}, {"id": "a2", "labels": "Edema;Hernia"}]', ""),
        ("id,name,labels\nR1,a1.jpg,Mass\nR2,a2.jpg,Edema;Hernia\n", ""),
        ("ID,labels,split\na0,Mass,train\na1,Mass,test\na2,Edema;Hernia,test\n", ""),
    ],
)  # fmt: skip
def test_each_shape_scores_as_the_plain_table(cli, gold, flags, tmp_path):
    write(tmp_path, gold_csv=gold, run_csv=RUN)
    assert cli(f"score concepts --gold {tmp_path}/gold.csv --run {tmp_path}/run.csv {flags}").json["f1"] == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "Bild,Befund,Alter\na1.png,Mass,40\na2.png,Edema,41\n", "only Bild, Befund, Alter.*--id_column"),
        ("a.csv", "NUM,COMPONENT\n8480-6,Systolic pressure\n8462-4,Diastolic pressure\n", "only NUM, COMPONENT"),
        ("a.csv", "a1.png,Mass,40,F\na2.png,Edema,41,M\n", "no header"),
        ("a.csv", "image_id,class_name\na1,Mass\na1,Edema\n", "repeated.*--data.label_column"),
        ("a.txt", "a1.png 0 0 1\na2.png 1 1 0\n", "needs commas or tabs"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 4\n", "git lfs pull"),
        ("a.csv", "%PDF-1.7\n", "is a PDF"),
        ("a.owl", '<?xml version="1.0"?>\n<rdf:RDF xmlns="x">\n', "is an ontology"),
        ("a.json", '{"version": 1, "scans": [{"x": 1}]}', "keys version, scans"),
    ],
)
def test_what_is_not_known_is_refused(cli, name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        raise InputError(cli(f"check {tmp_path / name}", code=2).err)


def test_a_label_called_image_is_no_header(tmp_path):
    write(tmp_path, keywords_txt="F_1\t\tliver\nF_2\t\timage\tcyst\nF_3\t\ttext\n")
    assert read_labels(tmp_path / "keywords.txt", "concepts") == {"F_1": ("liver",), "F_2": ("image", "cyst"), "F_3": ("text",)}  # fmt: skip


def test_of_several_references_the_best_counts(cli, tmp_path):
    captions = [{"image_id": 5, "caption": text} for text in ("Clear lungs", "No effusion")]
    write(tmp_path, coco_json={"images": [{"id": 5, "file_name": "a.jpg"}], "annotations": captions})
    write(tmp_path, run_csv="ID,Caption\na,No effusion\n")
    assert cli(f"score captions --gold {tmp_path}/coco.json --run {tmp_path}/run.csv").json["rouge1"] == 1


def images_by_id(root, **named):
    (samples,) = ImageFolder(root, {}, LabelColumns(**named)).read("concepts").values()
    return {s.id: s.image and s.image.relative_to(root).as_posix() for s in samples}


def test_a_path_means_that_path(tmp_path):
    draw(tmp_path, "p2/view.png", "p3/view.png", "other/b.png", "p5/side.png")
    write(tmp_path, train_concepts_csv="Path,labels\np1/view.png,A\nset/p2/view.png,A\nother/b.png,A\np4/side.png,A\n")
    assert images_by_id(tmp_path) == {"p1/view.png": None, "p2/view": "p2/view.png", "b": "other/b.png", "p4/side.png": None}  # fmt: skip


def test_paths_from_another_machine_still_find_their_images(tmp_path):
    draw(tmp_path, "images/a.png", "images/b.png")
    write(tmp_path, train_concepts_csv="Path,labels\nC:\\old\\a.png,A\nC:\\old\\b.png,B\n")
    assert images_by_id(tmp_path) == {"a": "images/a.png", "b": "images/b.png"}


def test_a_studys_labels_reach_its_images(tmp_path):
    draw(tmp_path, "a.png", "b.png", "c.png")
    write(tmp_path, metadata_csv="dicom_id,subject_id,study_id\na,1,10\nb,1,10\nc,1,11\n")
    write(tmp_path, train_concepts_csv="subject_id,study_id,labels\n1,10,Mass\n1,11,Edema\n")
    samples = ImageFolder(tmp_path, {}).read("concepts")["train"]
    assert [(s.id, s.case, *s.concepts) for s in samples] == [
        ("a", "1", "Mass"),
        ("b", "1", "Mass"),
        ("c", "1", "Edema"),
    ]


def test_an_imagefolder_may_repeat_names_across_splits(tmp_path):
    draw(tmp_path, "train/0.png", "validation/0.png")
    for split in ("train", "validation"):
        write(tmp_path / split, metadata_jsonl={"file_name": "0.png", "text": split})
    splits = ImageFolder(tmp_path, {}).read("captions")
    assert {name: (s.id, s.caption) for name, (s,) in splits.items()} == {"train": ("train/0", "train"), "valid": ("validation/0", "validation")}  # fmt: skip


def test_predict_tells_folders_apart_and_names_volumes(cli, tagger, tmp_path):
    draw(tmp_path / "in", "s1/IM_1", "s2/IM_1", "s2/IM_2")
    (tmp_path / "in/scan.nii.gz").write_bytes(b"")
    assert "scan.nii.gz" in cli(f"predict --ckpt {tagger} {tmp_path}/in --out {tmp_path}/p.csv").err
    assert [row["ID"] for row in rows_of(tmp_path / "p.csv")] == ["IM_2", "s1/IM_1", "s2/IM_1"]


def test_missing_images_are_all_listed_and_can_be_skipped(cli, own_data, encoder, tmp_path):
    gone = sorted(own_data.rglob("train0*.jpg"))[:7] + sorted(own_data.rglob("test0*.jpg"))[:2]
    for path in gone:
        path.unlink()
    assert set(cli(f"check {own_data} --json", code=2).json["missing"]) == {path.stem for path in gone}
    assert cli(f"check {own_data} --json --skip_missing true").json["images"] == len(list(own_data.rglob("*.jpg")))
    line = f"evaluate --config concepts/nn --model.encoder {encoder} --data.root {own_data} --out {tmp_path}/eval"
    assert "--data.skip_missing true" in cli(line, code=2).err
    assert "Warning: 7 of " in cli(f"{line} --data.skip_missing true").err
    assert metrics_in(tmp_path / "eval").items() >= {"missing_images": 2, "missing_images_in_all_splits": 9}.items()


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ("a.jpg,C1\nb,C2\n", "file extension"),
        ("a,C1\nb,C2\n\n", "line 4: an empty line"),
        ("b,C2\na,C1\n", "not in the order"),
        ("a, C1\nb,C2\n", "a space around"),
        ("a,Mass\nb,C2\n", "not C and digits"),
    ],
)
def test_check_names_what_the_organisers_refuse(cli, rows, fault, tmp_path):
    write(tmp_path, ids_txt="a\nb\n", good_csv="ID,CUIs\na,C1\nb,C2\n", bad_csv=f"ID,CUIs\n{rows}")
    cli(f"check {tmp_path}/good.csv --ids {tmp_path}/ids.txt")
    assert fault in cli(f"check {tmp_path}/bad.csv --ids {tmp_path}/ids.txt", code=2).err


def test_a_2026_submission_follows_the_ids(cli, tmp_path):
    draw(tmp_path, "t1.png", "new/n1.png", "new/n2.png", "new/n10.png")
    write(tmp_path, train_concepts_csv="ID,CUIs\nt1,C0040405\n", ids_txt="n2\nn10\nn1\n")
    flags = f"--ids {tmp_path}/ids.txt --format imageclef-2026"
    cli(f"predict --config concepts/frequent --data.root {tmp_path} {tmp_path}/new {flags} --out {tmp_path}/run.zip")
    assert list(read_labels(tmp_path / "run.zip", "concepts")) == ["n2", "n10", "n1"]
    cli(f"check {tmp_path}/run.zip {flags}")
