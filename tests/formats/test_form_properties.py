"""What holds for any form, terminology, run file, review sheet and export. Python's own writers make the inputs."""

import csv
import gzip
import io
import json
import unicodedata
from contextlib import suppress
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from medanno.errors import InputError
from medanno.formats.exports.changes import change_for
from medanno.formats.exports.into_form import coded_form
from medanno.formats.exports.sssom import NO_LICENSE, QUESTION_BASE, sssom_text
from medanno.formats.forms import read_questions
from medanno.formats.forms.annotations import AnnotatedQuestion, Annotation, read_coded, write_run
from medanno.formats.forms.coded import CodedQuestion
from medanno.formats.review.decisions import Review
from medanno.formats.review.merging import Merge
from medanno.formats.review.sheet import Sheet
from medanno.formats.review.writing import write_sheet
from medanno.formats.terminologies import read_names
from medanno.formats.terminologies.code_systems import LOCAL_SYSTEM
from tests.formats.sheets import proposal, run
from tests.support import read_run

seeded = settings(
    max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
LETTERS = "abZ07äß≥₂中😀=+-@'\",.:#%/\\"
ids = st.sampled_from(["007", "NA", "1e5", "44250-9", "1.10", "=A1"]) | st.text(LETTERS, min_size=1, max_size=6)
texts = st.lists(st.text(f"{LETTERS};>", min_size=1, max_size=6), min_size=1, max_size=3).map(" ".join)
forms = st.dictionaries(ids, texts, min_size=1, max_size=4)
concept_lists = st.lists(
    st.sampled_from(["C0005890", "LOINC:8302-2", "NCIT:C1", "HP:0000002"]) | ids, max_size=3, unique=True
)


def table(rows, delimiter=","):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def fhir(form):
    items = [{"linkId": id_, "text": text} for id_, text in form.items()]
    return json.dumps(
        {"resourceType": "Questionnaire", "item": items}, indent=len(form) % 3 or None, ensure_ascii=False
    )


def odm(form):
    item = "<ItemDef OID={}><Question><TranslatedText>{}</TranslatedText></Question></ItemDef>"
    items = "\n".join(item.format(quoteattr(id_), escape(text)) for id_, text in form.items())
    return f"<ODM><Study><MetaDataVersion>{items}</MetaDataVersion></Study></ODM>"


def redcap(form):
    return table([["field_name", "field_label", "field_annotation"], *([*pair, ""] for pair in form.items())], ";")


def obo(names):
    def escaped(text):
        return text.replace("\\", "\\\\").replace('"', '\\"')

    return "format-version: 1.2\n" + "".join(
        f'[Term]\nid: {id_}\nsynonym: "{escaped(name)}" EXACT []\n' for id_, name in names
    )


FORMS = {"fhir": fhir, "odm": odm, "redcap": redcap, "table": lambda form: table([["id", "text"], *form.items()])}
TERMINOLOGIES = {
    "": lambda names: table([["concept_id", "name"], *names]),
    "LOINC:": lambda names: table([["LOINC_NUM", "LONG_COMMON_NAME"], *names]),
    "NCIT:": lambda names: table([["Code", "NCI Preferred Term", "Codelist Code"], *([*n, "C1"] for n in names)], "\t"),
    "obo": obo,
    "umls": lambda names: "".join(f"{id_[:-2]}|ENG{'|' * 10}NCI||c|{name}||N||\n" for id_, name in names),
}


def saved(folder, text, encoding="utf-8"):
    (folder / "file.txt").write_bytes(text.encode(encoding))
    return folder / "file.txt"


@pytest.mark.parametrize("kind", FORMS)
@seeded
@given(form=forms, encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), accents=st.sampled_from(["NFC", "NFD"]))
def test_a_form_reads_as_it_was_written(tmp_path, kind, form, encoding, accents):
    path = saved(tmp_path, unicodedata.normalize(accents, FORMS[kind](form)), encoding)
    assert {question.id: question.text for question in read_questions(path)} == form


@seeded
@given(lines=st.lists(texts.map("Is it ".__add__), min_size=1, max_size=4))
def test_a_text_file_has_a_question_on_each_line(tmp_path, lines):
    assert [question.text for question in read_questions(saved(tmp_path, "\r\n\r\n".join(lines)))] == lines


@pytest.mark.parametrize("kind", TERMINOLOGIES)
@seeded
@given(names=st.lists(texts, min_size=1, max_size=4))
def test_a_terminology_reads_as_it_was_written(tmp_path, kind, names):
    pairs = [(f"{n}-1", name) for n, name in enumerate(names)]
    found = [name[:2] for name in read_names([saved(tmp_path, TERMINOLOGIES[kind](pairs))])]
    prefix = kind if kind.endswith(":") else ""
    assert found == [(id_[:-2] if kind == "umls" else prefix + id_, name) for id_, name in pairs]


@seeded
@given(form=forms, concepts=concept_lists, is_calibrated=st.booleans())
def test_a_run_file_reads_back(tmp_path, form, concepts, is_calibrated):
    annotations = [Annotation(id_, "=name", "s", id_, 0.25) for id_ in concepts]
    held = {id_: AnnotatedQuestion(f"= {text}", annotations, "v1") for id_, text in form.items()}
    write_run(tmp_path / "run.csv", held, dict.fromkeys(form, concepts[:1]), is_calibrated)
    assert read_run(tmp_path / "run.csv") == held
    first = read_coded(tmp_path / "run.csv")[0]
    assert (first.confirmed, first.is_calibrated) == (set(concepts[:1]), is_calibrated and bool(concepts))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@settings(seeded, max_examples=8)
@given(form=forms, later=forms, concepts=concept_lists, note=texts)
def test_no_run_loses_a_decision(tmp_path, suffix, form, later, concepts, note):
    path, proposals = tmp_path / f"review.{suffix}", [proposal(*pair, concepts) for pair in form.items()]
    path.unlink(missing_ok=True)
    sheet = Merge(Review(Sheet(path)), proposals).sheet
    for rows in sheet.questions:
        rows[-1].cells |= {"decision": "accept", "note": note}
    write_sheet(sheet)
    run(path, *(proposal(*pair, ["X:1"], form="lab" if len(later) > 2 else "visit") for pair in later.items()))
    found = read_coded(run(path, *(proposal(*pair, ["X:2"]) for pair in form.items())))
    assert [(q.id, q.text, q.concepts) for q in found if q.confirmed] == [
        (*pair, tuple(concepts[-1:])) for pair in form.items()
    ]


@pytest.mark.parametrize("kind", ["fhir", "odm", "redcap"])
@seeded
@given(form=forms, concepts=concept_lists)
def test_an_export_can_be_repeated_and_withdrawn(tmp_path, kind, form, concepts):
    def export(content, **facts):
        (tmp_path / "form.txt").write_bytes(content)
        return coded_form(
            tmp_path / "form.txt", [CodedQuestion(*pair, **facts) for pair in form.items()], LOCAL_SYSTEM, True
        )[0]

    original, annotations = FORMS[kind](form).encode(), [Annotation(id_, "ä\n<") for id_ in concepts]
    coded = export(original, annotations=annotations)
    {"fhir": json.loads, "odm": ElementTree.fromstring, "redcap": bytes.decode}[kind](coded)
    assert coded.count(b"userSelected" if kind == "fhir" else b"unconfirmed") == len(form) * len(concepts)
    assert export(coded, annotations=annotations) == coded
    assert export(coded, annotations=[], withdrawn=frozenset(concepts)) == original


@seeded
@given(form=forms, concepts=concept_lists)
def test_sssom_has_a_row_for_each_annotation(form, concepts):
    questions = [CodedQuestion(*pair, [Annotation(id_, "a\tb") for id_ in concepts]) for pair in form.items()]
    text = sssom_text(questions, [change_for(q, LOCAL_SYSTEM, True) for q in questions], QUESTION_BASE, NO_LICENSE)
    rows = list(csv.DictReader((line for line in text.splitlines() if not line.startswith("#")), delimiter="\t"))
    labels = [f"'{text}" if text.startswith(tuple("=+-@")) else text for text in form.values()]
    assert [row["subject_label"] for row in rows] == [label for label in labels for _ in concepts]
    assert len({(row["subject_id"], row["object_id"]) for row in rows}) == len(rows)


SAMPLES = [(read_questions, write({"q1": "Größe", "q2": "Alter?"})) for write in FORMS.values()]
SAMPLES += [(lambda path: list(read_names([path])), write([("1-8", "Height")])) for write in TERMINOLOGIES.values()]
SAMPLES += [(read_run, "question_id,concept_id,score,rank\nq1,C1,0.5,1\n")]
SAMPLES += [
    (
        read_run,
        "form,question_id,question,concept_id,name,proposed,decision,rank,key\nf,q,Alter,C1,Age,yes,accept,1,k1-2\n",
    )
]


@settings(seeded, max_examples=300)
@given(sample=st.sampled_from(SAMPLES), start=st.integers(0, 150), cut=st.integers(0, 30), junk=st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, sample, start, cut, junk):
    read, text = sample
    (tmp_path / "file.txt").write_bytes(text.encode()[:start] + junk + text.encode()[start + cut :])
    with suppress(InputError):
        assert read(tmp_path / "file.txt")


@pytest.mark.parametrize(
    ("start", "inward", "outward", "end"),
    [('{"resourceType":"Questionnaire","x":', "[", "]", "}"), ("<ODM>", "<a>", "</a>", "</ODM>")],
)
def test_the_limit_on_nesting(tmp_path, start, inward, outward, end):
    for depth, message in {
        199: "holds no question",
        200: "more than 200 levels",
        50_000: "more than 200 levels",
    }.items():
        with pytest.raises(InputError, match=message):
            read_questions(saved(tmp_path, start + inward * depth + outward * depth + end))


@pytest.mark.parametrize("entity", ['"Age"', 'SYSTEM "secret.txt"'])
def test_xml_entities_are_not_expanded(tmp_path, entity):
    with pytest.raises(InputError, match="declares XML entities"):
        read_questions(saved(tmp_path, f"<!DOCTYPE ODM [<!ENTITY a {entity}>]>" + odm({"q": "X"}).replace("X", "&a;")))


@pytest.mark.parametrize(
    ("read", "text"), [SAMPLES[0], SAMPLES[1], SAMPLES[7], SAMPLES[8]], ids=["fhir", "odm", "obo", "umls"]
)
def test_the_limit_on_unpacked_size(tmp_path, monkeypatch, read, text):
    (tmp_path / "file.gz").write_bytes(gzip.compress(text.encode() + (b" " * 999 + b"\n") * 2000))
    assert read(tmp_path / "file.gz")
    monkeypatch.setattr("medanno.formats.limits.ANY_FILE_UNPACKS_TO", 2**20)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path / "file.gz")
