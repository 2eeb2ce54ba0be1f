import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medanno import InputError
from medanno.formats.images.labels import read_captions, read_concepts
from medanno.formats.images.metadata import read_concept_names
from medanno.formats.images.run_files import write_run
from tests.support import read_cases

CONCEPTS = {"007": ("C1", "C2"), "NA": ("C3",), "1e5": ()}
DIALECTS = {
    "2018": "007\tC1;C2\nNA\tC3\n1e5\n",
    "2020": "007,C1,C2\nNA,C3\n1e5\n",
    "2021": "\ufeff007\tC1;C2\nNA\tC3\n1e5\t\n",
    "2021 run": "007|C1;C2\nNA|C3\n1e5|\n",
    "2022": "ID\tcuis\r\n007\tC1;C2\r\nNA\tC3\r\n1e5\t\r\n",
    "2025": "ID,CUIs\n007,C1;C2\nNA,C3\n1e5,\n",
    "ROCO v1": "007\t\tC1\tC2\nNA\t\tC3\n1e5\t\n",
    "German Excel": 'sep=;\nID;CUIs\n007;"C1;C2"\nNA;C3\n1e5;\n;\n',
    "title and spaces": "Labels, 2024\n\n id , cuis \n007, C1; C2;\n\nNA, C3\n1e5,\n",
    "pandas": ",CUIs,ID\n0,C1;C2,007.jpg\n1,C3,NA.PNG\n2,,1e5\n",
    "pasted from a page": "```csv\nID,CUIs\n007,C1;\xa0C2\nNA,C3\n1e5,\n```\n",
    "repeats": "ID,CUIs\n007,C1;C2;C1\nNA,C3\n1e5,\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_concepts(dialect, encoding, tmp_path):
    (path := tmp_path / "labels.csv").write_bytes(DIALECTS[dialect].encode(encoding))
    assert read_concepts(path) == CONCEPTS


def test_the_2021_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("007", "C1;C2"), ("NA", "C3"), ("1e5", None)]:
        book.active.append(row)
    book.save(tmp_path / "Training_Set_Concepts.xlsx")
    assert read_concepts(tmp_path / "Training_Set_Concepts.xlsx") == CONCEPTS


@pytest.mark.parametrize(
    "content",
    [
        'a\t"Bat wing" sign, café\nb\t5" mass\n'.encode(),
        'a\t "Bat wing" sign, café\nb\t 5" mass\n'.encode("cp1252"),
        'a|"Bat wing" sign, cafe\u0301\nb|5" mass\n'.encode(),
        'ID,Caption\na,"""Bat wing"" sign, café"\nb,"5"" mass"\n'.encode(),
        'ID\tCaption\na\t"""Bat wing"" sign, café"\nb\t"5"" mass"\n'.encode("utf-16"),
    ],
)
def test_quotes_in_captions_survive(content, tmp_path):
    (path := tmp_path / "captions.txt").write_bytes(content)
    assert read_captions(path) == {"a": '"Bat wing" sign, café', "b": '5" mass'}


def test_a_stray_quote_does_not_swallow_the_next_row(tmp_path):
    (path := tmp_path / "captions.txt").write_text('a\t"open\nb\tclosed"\n')
    with pytest.raises(InputError, match="line 1: a quote seems to span rows"):
        read_captions(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID,CUIs\na,C1\nb,C2\na.jpg,C3\n", "line 4: the id a is repeated from line 2"),
        ("ID,CUIs\n,C1\n", "line 2: the row has no id"),
        ("ID,Caption\na,A mass\n", "has no column of concepts"),
        ('ID,CUIs\na,"C1\nb,C2\n', "line 2: a double quote"),
        ("\n\n", "is empty"),
    ],
)
def test_faults_name_their_line(text, message, tmp_path):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_concepts(path)


def test_a_patient_outranks_a_case(tmp_path):
    (path := tmp_path / "metadata.csv").write_text("Case,ID,Patient ID\nc1,a,p1\nc2,b,p1\nc3,c,\nc1,d,\n,e,\n")
    assert read_cases(path) == {"a": "p1", "b": "p1", "c": "c3", "d": "p1"}


@pytest.mark.parametrize("header", ["CUI,Canonical name\n", ""])
def test_concept_names(header, tmp_path):
    (path := tmp_path / "cui_mapping.csv").write_text(f'{header}C1,"Tomography, X-ray"\n')
    assert read_concept_names(path) == {"C1": "Tomography, X-ray"}


def test_submissions_are_written_as_the_organisers_read_them(tmp_path):
    write_run(tmp_path / "2021.txt", "concepts", CONCEPTS, "imageclef-2021")
    assert (tmp_path / "2021.txt").read_bytes() == b"007|C1;C2\nNA|C3\n1e5|\n"
    write_run(tmp_path / "2025.zip", "captions", {"a": "One,\n\ntwo"}, "imageclef-2025")
    with zipfile.ZipFile(tmp_path / "2025.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            "submission.csv": b'ID,Caption\na,"One, two"\n'
        }
    assert read_captions(tmp_path / "2025.zip") == {"a": "One, two"}
    write_run(tmp_path / "pipe.txt", "captions", {"a": "left|right"}, "imageclef-2021")
    assert (tmp_path / "pipe.txt").read_text() == "a|left right\n"


def test_a_submission_with_too_many_concepts_is_not_written(tmp_path):
    with pytest.raises(InputError, match="more than 100 concepts"):
        write_run(tmp_path / "run.zip", "concepts", {"a": [f"C{n}" for n in range(101)]}, "imageclef-2025")
    assert not list(tmp_path.iterdir())


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.dictionaries(
        st.text("ab,;0 .", min_size=1).map("x{}y".format), st.text('aé ,;|\t"\n=').map(str.strip), min_size=1
    )
)
def test_captions_read_back_as_written(tmp_path_factory, captions):
    write_run(path := tmp_path_factory.mktemp("run") / "run.csv", "captions", captions)
    assert read_captions(path) == captions
