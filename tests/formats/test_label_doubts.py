"""A table that could mean two things is refused with the flag that settles it, and then gives the right value."""

import pytest

from medanno import InputError
from medanno.formats.images.folder import ImageFolder
from medanno.formats.images.index import ImageIndex
from medanno.formats.images.label_table import LabelColumns
from medanno.formats.images.labels import read_labels
from medanno.progress import warn_once
from tests.formats.test_label_shapes import draw, write

RUN = "ID,CUIs\na1,Edema;Mass\na2,Mass\na3,Edema\n"
BOTH = "--label_column [Edema,Mass]"


@pytest.mark.parametrize(
    ("gold", "cause", "flags"),
    [
        ("ID,Sex,Edema,Mass\na1,1,1,1\na2,0,0,1\na3,1,1,0\n", "fill Sex", BOTH),
        ("ID,isPortable,AP view,Edema,Mass\na1,1,1,1,1\na2,0,0,0,1\na3,1,0,1,0\n", "isPortable, AP view", BOTH),
        ("ID,Edema,Mass,Hernia\na1,1,1,0\na2,0,1,?\na3,1,0,1\n", "line 3: Hernia is '?'", BOTH),
        ("ID,Edema,Mass,Hernia\na1,1,1,2\na2,0,1,1\na3,1,0,0\n", "line 2: Hernia is '2'", BOTH),
        ("ID,Edema,Mass,Hernia\na1,1,1,\na2,0,1,x\na3,1,0,\n", "line 3: Hernia is 'x'", BOTH),
        ("ID,Edema,Mass,Label\na1,1,1,1\na2,0,1,0\na3,1,0,1\n", "may be in Label", BOTH),
        ("ID,Edema,Mass,Label\na1,1,1,ill\na2,0,1,ill\na3,1,0,well\n", "may be in Label", BOTH),
        ("ID,Edema,Mass,Normal,Label\na1,1,1,0,abnormal\na2,0,1,1,normal\na3,1,0,0,abnormal\n", "may be in Label", BOTH),
        ("ID,Diagnosis,A,B\na1,Edema;Mass,1,0\na2,Mass,0,1\na3,Edema,0,0\n", "Diagnosis", "--label_column Diagnosis"),
        ("ID,Edema,Mass\na1,yes,Y\na2,no,Y\na3,yes,N\n", "line 2: Edema is 'yes'", BOTH),
        ("ID,Edema,Mass,Size\na1,1.00,1,1 cm\na2,0.00,1,0 cm\na3,1.00,0,1 cm\n", "line 2: Size is '1 cm'", BOTH),
        ("ID,CUIs\na1,Edema;Mass\na2,Mass,look again\na3,Edema\n", "line 3: 'look again'", "--label_column CUIs"),
        ("ID,Edema,Mass\na1,1,1\na2,-1,1\na3,1,0\n", "line 3: Edema is -1", "--uncertain absent"),
        ('ID,Tags\na1,"Edema,Mass"\na2,Mass\na3,Edema\n', "line 2: 'Edema,Mass'", "--label_separator ,"),
        ('ID,Tags\na1,"Edema, Mass"\na2,Mass;Mass\na3,Edema\n', "line 2: 'Edema, Mass'", "--label_separator ,"),
        ("ID,Tags\na1,Edema+Mass\na2,Mass\na3,Edema\n", "line 2: 'Edema+Mass'", "--label_separator +"),
    ],
)  # fmt: skip
def test_the_named_flag_settles_the_doubt(cli, gold, cause, flags, tmp_path):
    write(tmp_path, gold_csv=gold, run_csv=RUN)
    line = f"score concepts --gold {tmp_path}/gold.csv --run {tmp_path}/run.csv"
    refusal = cli(line, code=2).err
    assert cause in refusal
    assert flags.split()[0] in refusal
    assert cli(f"{line} {flags}").json["f1"] == 1


@pytest.mark.parametrize(
    ("text", "named", "labels"),
    [
        ("ID,Pneumonia\na,1\nb,0\nc,1.0\n", {}, ["Pneumonia", "", "Pneumonia"]),
        ("ID,Pneumonia,MRN\na,1,7\nb,0,8\nc,,9\n", {}, ["Pneumonia", "", ""]),
        ("ID,Edema,Mass\na,1.0,0\nb,,1\nc,-1.0,1\n", {"label_column": "Edema", "uncertain": "present"}, ["Edema", "", "Edema"]),
        ("ID,label\na,1\nb,0\nc,1\n", {}, ["1", "0", "1"]),
        ("ID,label\na,1.0\nb,\nc,12.0\n", {}, ["1", "", "12"]),
        ("ID,label\na,5100011.0\nb,\nc,250.0\n", {}, ["5100011", "", "250.0"]),
        ("ID,label\na,Mass\nb,NA\nc,#N/A\n", {}, ["Mass", "", ""]),
        ('"ID","label"\n"a","Mass"\n"b",NA\n"c","NA"\n', {}, ["Mass", "", "NA"]),
        ("ID,Edema,Mass,visit,Prior surgery\na,WAHR,0,1,yes\nb,FALSCH,1,1,no\nc,FALSCH,0,2,no\n", {}, ["Edema", "Mass", ""]),
        ("ID,grade\na,1\nb,0\nc,2\n", {}, ["1", "0", "2"]),
        ("ID,Sex,Age,Lateral tear,Mass\na,F,1,1,0\nb,M,40,0,1\nc,F,50,0,0\n", {}, ["Lateral tear", "Mass", ""]),
        ("ID,Label,Edema,Mass\na,Edema,1,0\nb,Mass,0,1\nc,,0,0\n", {}, ["Edema", "Mass", ""]),
        ("ID;labels\na;Edema;Mass\nb;Mass\nc;Edema\n", {}, ["Edema&Mass", "Mass", "Edema"]),
        ('ID,labels\na,"Fracture, rib;Mass"\nb,Mass\nc,\n', {}, ["Fracture, rib&Mass", "Mass", ""]),
        ('ID,labels\na,"Fracture, rib"\nb,Mass\nc,\n', {"label_separator": ";"}, ["Fracture, rib", "Mass", ""]),
        ('ID,labels\na,"[1, 12]"\nb,[3]\nc,[]\n', {}, ["1&12", "3", ""]),
    ],
)  # fmt: skip
def test_what_is_beyond_doubt_is_read(text, named, labels, tmp_path):
    write(tmp_path, labels_csv=text)
    assert (
        list(map("&".join, read_labels(tmp_path / "labels.csv", "concepts", LabelColumns(**named)).values())) == labels
    )


def test_one_finding_with_an_odd_cell_is_no_list_of_concepts(tmp_path):
    write(tmp_path, labels_csv="ID,Edema\na,1\nb,?\nc,0\n")
    with pytest.raises(InputError, match=r"line 3: Edema is '\?'"):
        read_labels(tmp_path / "labels.csv", "concepts")


@pytest.mark.parametrize("row", ["4.51231E+14,A,1", "a,4.51231E+14,1", "a,A,4.51231E+14"])
def test_a_rounded_id_is_refused(row, tmp_path):
    write(tmp_path, labels_csv=f"ID,CUIs,MRN\n{row}\n")
    with pytest.raises(InputError, match=r"line 2: the id 4.51231E\+14 has lost digits"):
        read_labels(tmp_path / "labels.csv", "concepts")


def test_a_remark_does_not_join_a_quoted_caption(tmp_path):
    write(tmp_path, a_csv='ID,Caption\na,"Mass, left"\nb,Edema,look again\n', b_csv="ID,Caption\na,Mass, left\n")
    with pytest.raises(InputError, match="line 3: 'look again'"):
        read_labels(tmp_path / "a.csv", "captions")
    assert read_labels(tmp_path / "a.csv", "captions", LabelColumns(label_column="Caption"))["b"] == "Edema"
    assert read_labels(tmp_path / "b.csv", "captions") == {"a": "Mass, left"}


@pytest.mark.parametrize(("listed", "found"), [("siteA", "siteB"), ("train", "test")])
def test_labels_do_not_land_on_another_folders_images(cli, listed, found, tmp_path):
    draw(tmp_path, f"{found}/0.png", f"{found}/1.png")
    write(tmp_path, train_concepts_csv=f"ID,CUIs\n{listed}/0.png,A\n{listed}/1.png,B\n")
    refusal = cli(f"check {tmp_path}", code=2).err
    assert f"{listed}/0.png" in refusal
    assert "--images" in refusal
    assert cli(f"check {tmp_path} --images {tmp_path / found} --json").json["images_without_labels"] == 0


def test_nor_do_those_of_an_imagefolders_split(tmp_path):
    draw(tmp_path, "train/0.png", "test/1.png")
    write(tmp_path / "train", metadata_csv="file_name,labels\n0.png,A\n1.png,B\n")
    assert [s.image for s in ImageFolder(tmp_path, {}).read("concepts")["train"]] == [tmp_path / "train/0.png", None]


def test_an_unreadable_folder_is_a_fault(tmp_path, monkeypatch):
    def walk(root, onerror, followlinks):
        onerror(PermissionError(13, "Permission denied", "ward"))
        return []

    monkeypatch.setattr("os.walk", walk)  # Root may read any folder.
    with pytest.raises(InputError, match="ward: cannot be read"):
        ImageIndex([tmp_path])
    ImageIndex([tmp_path], faults := [])
    assert faults == ["ward: cannot be read (Permission denied)."]


def table(*headings):
    """Two images each of twelve patients. Each image is a study of its own."""
    cells = {"ID": "i{0}", "CUIs": "X{1}", "Caption": "Text", "study_id": "S{0}", "Age": "4{1}", "site_id": "H{2}"}
    rows = [",".join(cells.get(h, "P{1}") for h in headings).format(n, n // 2, n % 2) for n in range(24)]
    return "\n".join([",".join(headings), *rows])


def samples_in(root, files, **named):
    write(root, **files)
    folder = ImageFolder(root, {}, LabelColumns(**named))
    return folder, folder.read("concepts")["train"]


@pytest.mark.parametrize(
    "files",
    [
        {"labels_csv": table("ID", "CUIs", "Patient ID"), "metadata_csv": table("ID", "study_id")},
        {"labels_csv": table("ID", "CUIs", "study_id"), "metadata_csv": table("ID", "Patient ID")},
        {"labels_csv": table("ID", "CUIs", "study_id"), "metadata_csv": table("study_id", "subject_id")},
        {"train_concepts_csv": table("ID", "CUIs"), "train_captions_csv": table("ID", "Caption", "Patient")},
        *({"labels_csv": table("ID", "CUIs", "study_id", name)} for name in ("MRN", "Subject", "pid", "PatientNumber", "participant_id")),
        {"labels_csv": table("ID", "CUIs", "StudyInstanceUID")},
    ],
)  # fmt: skip
def test_patients_are_found_in_any_table(files, tmp_path, capsys):
    folder, samples = samples_in(tmp_path, files)
    assert {sample.id: sample.case for sample in samples} == {f"i{n}": f"P{n // 2}" for n in range(24)}
    folder.require_cases(samples)
    assert not capsys.readouterr().err


def test_one_patient_may_be_spelt_in_several_ways(tmp_path):
    _, samples = samples_in(
        tmp_path, {"labels_csv": "ID,CUIs,MRN\na,X,007\nb,X,7\nc,X,7.0\nd,X,p7\ne,X,P7\nf,X,0\ng,X,\n"}
    )
    assert [sample.case for sample in samples] == ["007", "007", "007", "P7", "P7", "0", ""]


def test_chexperts_patients_are_in_its_paths(tmp_path):
    paths = [f"set/train/patient{patient}/study{study}/view1.jpg" for patient in ("01", "02") for study in (1, 2)]
    _, samples = samples_in(tmp_path, {"train_csv": "Path,Edema,Mass\n" + "".join(f"{p},1,0\n" for p in paths)})
    assert [sample.case for sample in samples] == ["patient01"] * 2 + ["patient02"] * 2


@pytest.mark.parametrize(
    "files",
    [
        {"labels_csv": table("ID", "CUIs", "anon")},
        {"labels_csv": table("ID", "CUIs", "anon").replace(",X", ",P")},
        {"labels_csv": table("ID", "CUIs", "anon"), "metadata_csv": table("ID", "study_id")},
        {"labels_csv": table("ID", "CUIs", "study_id"), "metadata_csv": table("ID", "anon")},
    ],
)
def test_a_column_that_may_hold_patients_must_be_named_before_a_cut(files, tmp_path, capsys):
    folder, samples = samples_in(tmp_path, files)
    with pytest.raises(InputError, match=r"--data\.case_column 'anon'"):
        folder.require_cases(samples)
    folder, samples = samples_in(tmp_path, files, case_column="anon")
    folder.require_cases(samples)
    assert ({sample.case for sample in samples}, capsys.readouterr().err) == ({f"P{n}" for n in range(12)}, "")


@pytest.mark.parametrize("metadata", ["ID,Patient\ni0,P0\n", "Bild,Patient\ni0,P0\n"])
def test_so_must_images_that_the_table_of_cases_lacks(metadata, tmp_path):
    folder, samples = samples_in(tmp_path, {"labels_csv": table("ID", "CUIs"), "metadata_csv": metadata})
    with pytest.raises(InputError, match=r"no row for 2[34] of 24 images"):
        folder.require_cases(samples)


def test_a_cut_that_knows_no_cases_says_so(tmp_path, capsys):
    warn_once.cache_clear()
    folder, samples = samples_in(tmp_path, {"labels_csv": table("ID", "CUIs", "Age", "site_id", "class_id")})
    folder.require_cases(samples)
    assert "No patient or study is known for 24 of 24 images" in capsys.readouterr().err
