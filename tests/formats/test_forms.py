"""The sample forms in this file are model-written."""

import json
from pathlib import Path

import openpyxl
import pytest

from medanno.errors import InputError
from medanno.formats.forms import Question, describe_form, form_format, read_questions

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real files are not in ../shared/data")


def in_german(text):
    parts = [{"url": "lang", "valueCode": "de-DE"}, {"url": "content", "valueString": text}]
    return {"extension": [{"url": "http://hl7.org/fhir/StructureDefinition/translation", "extension": parts}]}


HIDDEN = {"url": "http://hl7.org/fhir/StructureDefinition/questionnaire-hidden", "valueBoolean": True}
SNORING = {
    "linkId": "snore",
    "type": "choice",
    "text": "Do you snore?",
    "_text": in_german("Schnarchen Sie?"),
    "answerOption": [{"valueCoding": {"display": "Often", "_display": in_german("Oft")}}, {"valueInteger": 0}],
    "item": [{"linkId": "loud", "type": "choice", "text": "How loudly?", "answerValueSet": "#volume"}],
}
QUESTIONNAIRE = {
    "resourceType": "Questionnaire",
    "title": "Sleep",
    "language": "en",
    "contained": [{"id": "volume", "compose": {"include": [{"concept": [{"code": "1", "display": "Softly"}]}]}}],
    "item": [
        {"linkId": "intro", "type": "display", "text": "Please answer."},
        {"linkId": "night", "type": "group", "text": "At night", "_text": in_german("Nachts"), "item": [SNORING]},
        {"type": "group", "extension": [HIDDEN], "item": [{"linkId": "sum", "type": "integer", "text": "Total"}]},
        {"linkId": "no_label", "type": "string"},
    ],
}
FHIR = json.dumps(QUESTIONNAIRE)
ODM = """<?xml version="1.0" encoding="UTF-8"?>
<ODM xmlns="http://www.cdisc.org/ns/odm/v1.3"><Study OID="S"><MetaDataVersion OID="V1">
<FormDef OID="F" Name="Visit"><ItemGroupRef ItemGroupOID="G"/></FormDef>
<ItemGroupDef OID="G" Name="g_body">
  <Description><TranslatedText xml:lang="de">Körper</TranslatedText></Description>
  <ItemRef ItemOID="I.2"/><ItemRef ItemOID="I.1"/><ItemRef ItemOID="I.3"/>
</ItemGroupDef>
<ItemDef OID="I.1" Name="height"><Question>
  <TranslatedText xml:lang="en">Height</TranslatedText><TranslatedText xml:lang="de">Größe</TranslatedText>
</Question></ItemDef>
<ItemDef OID="I.2" Name="hand"><Question>
  <TranslatedText xml:lang="en">Which
    hand?</TranslatedText><TranslatedText xml:lang="de">Welche Hand?</TranslatedText>
</Question><CodeListRef CodeListOID="C"/></ItemDef>
<ItemDef OID="I.3" Name="only_a_name"/>
<CodeList OID="C"><CodeListItem CodedValue="1"><Decode>
  <TranslatedText xml:lang="en">Left</TranslatedText><TranslatedText xml:lang="de">Links</TranslatedText>
</Decode></CodeListItem></CodeList>
</MetaDataVersion></Study></ODM>
"""
REDCAP = """\
Variable / Field Name,Form Name,Section Header,Field Type,Field Label,"Choices, Calculations, OR Slider Labels",\
Branching Logic (Show field only if...),Field Annotation
note,intake,<h4>Lunge</h4>,descriptive,Bitte ausfüllen,,,
cough,intake,,checkbox,<p><b>H</b>usten&nbsp;&amp; Auswurf</p><p>heute?</p>,"1, Ja, stark | 0, Nein",,@HIDDEN-SURVEY
other,intake,,text,Andere {cough},,[visit_arm_1][cough(1)] = '1',
code,intake,,text,Kode,,,@DEFAULT='1' @HIDDEN
total,intake,,calc,Summe,[cough(1)]+1,,
blank,intake,,text,<br>,,,
crp,lab,,yesno,CRP [mg] <LLOQ,,,"@IF([code]='', @HIDDEN, '')"
"""
TABLE = "question_id,form,language,text,text_en\n007,A,de,Größe?,Height?\nNA,B,pt_BR,Peso?,Weight?\n"


@pytest.fixture
def file(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def texts(*arguments, **options):
    return [question.text for question in read_questions(*arguments, **options)]


def test_fhir_keeps_section_parent_and_options(file, caplog):
    assert read_questions(file("f.json", FHIR)) == [
        Question("snore", "Do you snore?", "Sleep", "en", "At night", "", ("Often", "0")),
        Question("loud", "How loudly?", "Sleep", "en", "At night", "Do you snore?", ("Softly",)),
        Question("sum", "Total", "Sleep", "en", hidden=True),
    ]
    assert "no_label" in caplog.text


def test_fhir_gives_the_translation_and_else_the_original(file):
    assert read_questions(file("f.json", FHIR), "de")[:2] == [
        Question("snore", "Schnarchen Sie?", "Sleep", "de-de", "Nachts", "", ("Oft", "0")),
        Question("loud", "How loudly?", "Sleep", "en", "Nachts", "Schnarchen Sie?", ("Softly",)),
    ]


def test_fhir_bundle(file):
    bundle = {"resourceType": "Bundle", "entry": [{"resource": {"resourceType": "Basic"}}, {"resource": QUESTIONNAIRE}]}
    assert texts(file("b.json", json.dumps(bundle))) == ["Do you snore?", "How loudly?", "Total"]


def test_odm_follows_the_forms_order_and_reads_no_name_as_text(file):
    assert read_questions(file("f.xml", ODM), "de") == [
        Question("I.2", "Welche Hand?", "Visit", "de", "Körper", "", ("Links",)),
        Question("I.1", "Größe", "Visit", "de", "Körper"),
    ]
    assert texts(file("f.xml", ODM)) == ["Which hand?", "Height"]


def test_odm_2_has_groups_for_forms(file):
    odm = ODM.replace('<FormDef OID="F"', '<ItemGroupDef Type="Form" OID="F"').replace("</FormDef>", "</ItemGroupDef>")
    assert {(q.form, q.section) for q in read_questions(file("f.xml", odm))} == {("Visit", "Körper")}


def test_a_later_odm_version_overrides_the_earlier(file):
    item = '<ItemDef OID="I.1"><Question><TranslatedText>Stature</TranslatedText></Question></ItemDef>'
    odm = ODM.replace("</Study>", f'<MetaDataVersion OID="V2">{item}</MetaDataVersion></Study>')
    assert texts(file("f.xml", odm)) == ["Which hand?", "Stature"]


def test_odm_in_a_declared_encoding(file):
    odm = ODM.replace("UTF-8", "ISO-8859-2").replace("Größe", "Wysokość")
    assert texts(file("f.xml", odm, "iso-8859-2"), "de")[1] == "Wysokość"


@pytest.mark.parametrize("declared", ["UTF-8", "UTF-16", "Shift_JIS", "unheard-of"])
def test_odm_that_is_not_in_its_declared_encoding(file, declared):
    with pytest.raises(InputError, match="the encoding that it declares"):
        texts(file("f.xml", ODM.replace("UTF-8", declared), "cp1252"))


def test_redcap(file):
    path = file("f.csv", REDCAP)
    assert read_questions(path, "GER") == [
        Question("cough", "Husten & Auswurf heute?", "intake", "de", "Lunge", "", ("Ja, stark", "Nein")),
        Question("other", "Andere", "intake", "de", "Lunge", "Husten & Auswurf heute?"),
        Question("code", "Kode", "intake", "de", "Lunge", hidden=True),
        Question("crp", "CRP [mg] <LLOQ", "lab", "de", options=("Yes", "No")),
    ]
    assert describe_form(path).items() >= {"questions": 4, "hidden": 1, "without_text": 1, "fields": 7}.items()


def test_table_picks_rows_and_column(file):
    path = file("q.csv", TABLE)
    assert read_questions(path) == [Question("007", "Größe?", "A", "de"), Question("NA", "Peso?", "B", "pt-br")]
    assert texts(path, "pt") == ["Peso?"]
    (question,) = read_questions(path, "de", "text_en")
    assert (question.text, question.language, question.text_language) == ("Height?", "de", "en")


def test_an_id_may_repeat_in_another_language(file):
    path = file("q.csv", "question_id,language,text\n1,es,Edad\n1,es-AR,Años\n")
    assert texts(path, "es") == ["Edad"]
    with pytest.raises(InputError, match=r"line 3: the id 1 is repeated from line 2.*--data\.language"):
        read_questions(path)


@pytest.mark.parametrize(("name", "header"), [("visit.txt", ""), ("visit.txt", "Text\n"), ("visit.csv", "text\n")])
def test_questions_without_ids_are_numbered(file, name, header):
    assert read_questions(file(name, f"{header}Übelkeit, Erbrechen?\n\n  Fieber?\n"), "de") == [
        Question("1", "Übelkeit, Erbrechen?", "visit", "de"),
        Question("2", "Fieber?", "visit", "de"),
    ]


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Study form"], ["Text", "Question ID"], ["Alter", 7]):
        book.active.append(row)
    book.save(tmp_path / "q.xlsx")
    assert form_format(tmp_path / "q.xlsx") == "table"
    assert read_questions(tmp_path / "q.xlsx") == [Question("7", "Alter", "q")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("kind", "content"),
    [("fhir", FHIR), ("odm", ODM), ("redcap", REDCAP), ("table", TABLE), ("text", "Größe?\n1.\tAlter\n")],
    ids=lambda value: value[:6],
)
def test_format_is_known_by_content_in_any_encoding(file, kind, content, encoding):
    expected = read_questions(file("form.txt", content))
    path = file("form.txt", content.replace("\n", "\r\n").replace("UTF-8", encoding.removesuffix("-sig")), encoding)
    assert form_format(path) == kind
    assert read_questions(path) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "ID,CUIs\na,C1\n"),
        ("labels.txt", "a1\tC1;C2\na2\tC3\n"),
        ("run.csv", "question_id,concept_id,question\n1,C1,Alter\n"),
        ("metrics.json", '{"f1": 1}'),
        ("image.png", "\x89PNG\0\0\0\0\0\0\0\0"),
        ("empty.txt", ""),
    ],
)
def test_other_files_are_no_forms(file, name, content):
    assert form_format(file(name, content)) is None


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("q.csv", TABLE, {"language": "fr"}, "no question in the language fr, only in de, pt-br"),
        ("f.json", FHIR, {"language": "fr"}, "no question in the language fr"),
        ("f.xml", ODM, {"language": "fr"}, "only in de, en"),
        ("q.csv", "question_id,text\na,Alter\nb, \n", {}, "line 3: the question b is empty"),
        ("q.csv", "question_id,text\n,Alter\n", {}, "line 2: the question has no id"),
        ("q.csv", "question_id,text\na,Übelkeit, Erbrechen\n", {}, "line 2: more cells than headings"),
        ("q.csv", "question_id,text\n", {}, "holds no question"),
        ("q.csv", TABLE, {"text_column": "text_fr"}, "has no column text_fr.*text_en"),
        ("q.csv", TABLE, {"text_column": "question_id"}, "holds ids"),
        ("q.csv", TABLE, {"text_column": "Form"}, "holds ids"),
        ("q.txt", "q1\tAlter\nq2\tGröße\n", {}, "Add a header"),
        ("f.xml", ODM, {"text_column": "text_en"}, "Leave out --data.text_column"),
        ("f.json", FHIR.replace('"loud"', '"snore"'), {}, "item 4: the id snore is repeated from item 3"),
        ("f.json", FHIR.replace('"group"', '"grup"'), {}, "item 2: 'grup' is no type.*Did you mean group"),
        ("f.csv", REDCAP.replace("Field Label", "Beschriftung"), {}, "needs the columns .*Field Label"),
        ("f.json", FHIR[:-9], {}, "line 1: is not valid JSON"),
        ("f.json", '{"resourceType": "Questionnaire", "item": ["Age"]}', {}, "not laid out as"),
        ("f.json", '{"resourceType": "QuestionnaireResponse"}', {}, "resourceType is QuestionnaireResponse"),
        ("f.xml", ODM[:-9], {}, "not well-formed"),
        ("f.xml", ODM.replace('Def OID="I.3"', 'Def OID="I.1"'), {}, "OID 'I.1' is repeated"),
        ("f.xml", ODM.replace("<ODM", '<!DOCTYPE ODM [<!ENTITY a "Age">]><ODM'), {}, "entities"),
        ("f.xml", '<Questionnaire xmlns="http://hl7.org/fhir"/>', {}, "export it as JSON"),
        ("f.csv", REDCAP + "crp,lab,,text,CRP,,,\n", {}, "line 9: the id crp is repeated from line 8"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults_name_the_file_and_the_cause(file, name, content, options, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_questions(file(name, content), **options)


@needs_data
@pytest.mark.parametrize(
    ("name", "questions", "german", "counts"),
    [
        ("fhir/mii-phq-9.json", 12, 12, {"items": 13, "choice": 10, "coded": 12}),
        ("fhir/mii-gad-7.json", 9, 9, {"items": 10, "choice": 7, "coded": 9}),
        ("fhir/mii-pro-ctcae-breast-de.json", 39, 0, {"items": 60, "choice": 39, "coded": 0}),
        ("fhir/lforms-phq9.json", 11, 0, {"items": 11, "choice": 10, "coded": 11}),
        ("odm/openedc-metadata.xml", 28, 28, {"items": 28, "languages": {"de": 28, "en": 28}}),
        ("odm/odmlib-cdash.xml", 52, 0, {"items": 52, "languages": {"en": 52}}),
        ("redcap/radar-german.csv", 69, 0, {"fields": 69, "forms": 5}),
        ("redcap/gecco-german.csv", 513, 0, {"fields": 547, "forms": 14, "hidden": 88}),
    ],
)
def test_real_forms(name, questions, german, counts):
    path = DATA / "formats" / name
    found = describe_form(path)
    assert form_format(path) == path.parent.name
    assert found["questions"] == len(read_questions(path)) == questions
    assert found["languages"].get("de", 0) == german
    assert {key: found[key] for key in counts} == counts


@needs_data
@pytest.mark.parametrize(("name", "count"), [("questionnaires/questions.dev", 47), ("openehr/questions.test", 687)])
def test_real_german_questions(name, count):
    assert len(read_questions(DATA / "forms" / f"{name}.tsv", "de")) == count


@pytest.mark.parametrize(
    ("options", "hint"),
    [({"language": "germn"}, "de"), ({"language": "ptbr"}, "pt-br"), ({"text_column": "txet_en"}, "text_en")],
)
def test_a_mistyped_language_or_column_suggests_the_nearest(file, options, hint):
    path = file("q.csv", "question_id,language,text,text_en\n1,de,Alter,Age\n2,pt-BR,Idade,Age\n")
    with pytest.raises(InputError, match=f"Did you mean {hint}"):
        read_questions(path, **options)


def test_a_mistyped_id_column_is_pointed_out(file, capsys):
    assert texts(file("q.csv", "questoin_id,text\na,Alter\n")) == ["Alter"]
    assert "Did you mean question_id where the file has questoin_id?" in capsys.readouterr().err


def test_ids_and_texts_need_no_header(file):
    assert read_questions(file("q.csv", "007;Wie alt sind Sie?\nq2;Größe\n")) == [
        Question("007", "Wie alt sind Sie?", "q"),
        Question("q2", "Größe", "q"),
    ]
