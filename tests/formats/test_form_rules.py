"""What each kind of form's specification says is a question, an option or a code. The samples are model-written."""

import json
from pathlib import Path

import openpyxl
import pytest

from medanno.errors import InputError
from medanno.formats.forms import describe_form, form_format, read_questions
from medanno.formats.forms.annotations import read_annotations
from medanno.formats.forms.folder import codes_of_form
from medanno.formats.tables.table import read_table, write_table

ODM = '<ODM xmlns="http://www.cdisc.org/ns/odm/v2.0" xmlns:redcap="https://projectredcap.org"><Study><MetaDataVersion>{}</MetaDataVersion></Study></ODM>'
HEADACHE = {"code": "990001008", "display": "Headache", "designation": [{"language": "de", "value": "Kopfschmerz"}]}
VALUE_SET = {"resourceType": "ValueSet", "id": "vs", "url": "https://example.org/vs"}
LISTED = {"compose": {"include": [{"system": "http://snomed.info/sct", "concept": [HEADACHE]}]}}
EXPANDED = {
    "expansion": {"contains": [{"display": "Pains", "contains": [HEADACHE | {"system": "http://snomed.info/sct"}]}]}
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return Path(name)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row.split(","))
    book.save("form.xlsx")
    return Path("form.xlsx")


def shown(path, *reading, **more):
    return {q.id: q.text for q in read_questions(path, *reading, **more) if not q.hidden}


def item_def(oid, text, attributes="", more=""):
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return f'<ItemDef OID="{oid}" {attributes}><Question><TranslatedText>{text}</TranslatedText></Question>{more}</ItemDef>'


def redcap_forms(label, annotation=""):
    """The fields wt and q as a dictionary, as the API's JSON and as a project's XML."""
    headings = ["field_name", "form_name", "field_type", "field_label", "field_annotation"]
    rows = [["wt", "f", "text", "Weight", ""], ["q", "f", "text", label, annotation]]
    write_table(Path("form.csv"), headings, rows)
    attributes = 'redcap:Variable="{0}" redcap:FieldType="text" redcap:FieldAnnotation="{4}"'
    odm = ODM.format("".join(item_def(row[0], row[3], attributes.format(*row)) for row in rows))
    return (
        Path("form.csv"),
        saved("api.json", [dict(zip(headings, row, strict=True)) for row in rows]),
        saved("form.xml", odm),
    )


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("Hb <LLN and CRP >ULN", None),
        ("Pain <a week or >a month", None),
        ("Dose <b mg or >=c mg; <none>", None),
        ("Relative [first-degree], in [kg] or [mg-dl] [1]", None),
        (
            '<p class=big>Pain<br >in the <a href = "x">chest</a></p><td nowrap><o:p></o:p><own-tag',
            "Pain in the chest <own-tag",
        ),
        ("Change since [first_arm_1][wt]", "Change since"),
        ("Since [previous-event-name][wt][last-instance] seen by [user-name]", "Since seen by"),
        ("Was [wt][2] measured? {wt} [survey-link:f:Go on]", "Was measured?"),
    ],
)
def test_a_redcap_label_keeps_its_words_and_signs_but_no_markup(label, text):
    for path in redcap_forms(label):
        assert shown(path)["q"] == (text or label)


@pytest.mark.parametrize(
    ("annotation", "is_shown"),
    [
        ("@IF([wt]='', @READONLY, '') @HIDDEN @DEFAULT='(none)'", False),
        ("The nurse's own. @HIDDEN (don't ask)", False),
        ("@CALCTEXT([wt])", False),
        ("@CALCDATE([wt], 7, 'd')", False),
        ("@IF(([wt]=')'), @HIDDEN, @IF([wt]='1', @HIDDEN, ''))", True),
        ("@PLACEHOLDER='@HIDDEN'", True),
    ],
)
def test_redcap_action_tags(annotation, is_shown):
    for path in redcap_forms("Scratch value", annotation):
        assert ("q" in shown(path)) == is_shown


def test_check_knows_the_json_of_redcaps_api(cli):
    redcap_forms("Height")
    assert cli("check api.json --json").json.items() >= {"format": "redcap", "questions": 2}.items()
    saved("run.csv", "question_id,concept_id,confirmed\nq,C0000004,yes\n")
    assert "as CSV" in cli("export run.csv --into api.json --out coded.json", code=2).err


@pytest.mark.parametrize("repeats", [1, 2])
def test_redcaps_own_fields_are_no_questions(repeats):
    own = item_def("intake_timestamp", "Survey Timestamp", 'redcap:Variable="intake_timestamp"')
    fever = item_def("fever", "Fever", 'redcap:Variable="fever" redcap:FieldType="yesno"')
    assert shown(saved("form.xml", ODM.format(f"{own}\n " * repeats + fever))) == {"fever": "Fever"}


def test_a_pipe_in_a_redcap_choice():
    path = saved(
        "form.csv",
        'field_name,field_type,field_label,select_choices_or_calculations\ns,radio,Signs,"1, Cough | 2, Nausea | vomiting | x, Fever, high"\n',
    )
    assert shown(path, options=True) == {"s": "Signs", "s#1": "Cough", "s#2": "Nausea | vomiting", "s#x": "Fever, high"}


def test_odm_goes_by_order_numbers_and_knows_cdiscs_codes():
    groups = (
        '<ItemGroupDef OID="f" Type="Form"><ItemRef ItemOID="c" OrderNumber="10"/><ItemGroupRef ItemGroupOID="g" OrderNumber="2"/>'
        '<ItemRef ItemOID="a" OrderNumber="1"/></ItemGroupDef><ItemGroupDef OID="g"><ItemRef ItemOID="b"/></ItemGroupDef>'
    )
    coding = '<Coding Code="C990001" System="https://www.cdisc.org/standards/terminology"/>'
    path = saved(
        "form.xml",
        ODM.format(groups + item_def("c", "Rash") + item_def("b", "Cough") + item_def("a", "Fever", more=coding)),
    )
    assert list(shown(path)) == ["a", "b", "c"]
    assert codes_of_form(path) == {"a": ("NCIT:C990001",)}


def bundle(*resources):
    return saved("bundle.json", {"resourceType": "Bundle", "entry": [{"resource": own} for own in resources]})


def questionnaire(id_, text, **more):
    return {
        "resourceType": "Questionnaire",
        "id": id_,
        "language": "en",
        "item": [{"linkId": "1", "text": text, **more}],
    }


@pytest.mark.parametrize(("ids", "keys"), [("AB", "AB"), ("AA", "12")])
def test_the_questionnaires_of_a_bundle_may_share_link_ids(cli, ids, keys):
    path = bundle(questionnaire(ids[0], "Fever"), questionnaire(ids[1], "Cough"))
    assert shown(path) == {f"{keys[0]}/1": "Fever", f"{keys[1]}/1": "Cough"}
    saved("run.csv", f"question_id,concept_id,confirmed\n{keys[0]}/1,C0000004,yes\n{keys[1]}/1,C0000005,yes\n")
    cli("export run.csv --into bundle.json --out coded.json")
    entries = json.loads(Path("coded.json").read_text())["entry"]
    assert [[own["code"] for own in entry["resource"]["item"][0]["code"]] for entry in entries] == [
        ["C0000004"],
        ["C0000005"],
    ]


@pytest.mark.parametrize("concepts", [LISTED, EXPANDED], ids=["listed", "expanded"])
@pytest.mark.parametrize(
    "named",
    [{"options": {"reference": "#vs"}}, {"answerValueSet": "#vs"}, {"answerValueSet": "https://example.org/vs|1.0"}],
)
def test_a_value_set_gives_options_with_translations_and_codes(named, concepts):
    parts = [{"url": "lang", "valueCode": "de"}, {"url": "content", "valueString": "Zeichen"}]
    form = questionnaire("A", "Sign", _text={"extension": [{"url": "/translation", "extension": parts}]}, **named)
    for path in (saved("form.json", form | {"contained": [VALUE_SET | concepts]}), bundle(form, VALUE_SET | concepts)):
        assert shown(path, options=True) == {"1": "Sign", "1#990001008": "Headache"}
        assert shown(path, "de", options=True) == {"1": "Zeichen", "1#990001008": "Kopfschmerz"}
        assert codes_of_form(path) == {"1#990001008": ("SNOMED:990001008",)}


@pytest.mark.parametrize(("second", "ids"), [("q2", ["q1", "q2"]), ("q1", ["Baseline/q1", "FollowUp/q1"])])
def test_each_worksheet_is_a_form(second, ids):
    path = workbook(
        Baseline=["question_id,text", "q1,Fever"], Notes=["Read me"], FollowUp=["text,id", f"Cough,{second}"]
    )
    assert [(q.id, q.text, q.form) for q in read_questions(path)] == [
        (ids[0], "Fever", "Baseline"),
        (ids[1], "Cough", "FollowUp"),
    ]
    with pytest.raises(InputError, match="a table on each of the sheets Baseline, FollowUp"):
        read_table(path, {"text": ["text"]}, ["text"])


def test_an_xlsform_has_choices_and_may_name_its_languages():
    path = workbook(
        survey=[
            "type,name,label::Français,label::English",
            "start,began",
            "select_multiple signs or_other,s,Plaintes de ${who},Complaints of ${who}",
        ],
        choices=["list name,name,label::English,label::French", "signs,1,Cough,Toux", "other,1,Rash,Éruption"],
    )
    assert shown(path, "en", options=True) == {"s": "Complaints of", "s#1": "Cough"}
    assert shown(path, options=True) == {"s": "Plaintes de", "s#1": "Toux"}
    assert describe_form(path)["languages"] == {"fr": 1, "en": 1}


def test_an_xlsforms_unknown_language_passes_for_no_other():
    with pytest.raises(InputError, match="no question in the language en, only in qqqq"):
        shown(saved("survey.csv", "type,name,label::Qqqq\ntext,a,Toux\n"), "en")


def test_an_opal_dictionary_has_categories():
    path = workbook(
        Variables=["table,name,valueType,label:en", "t,s,integer,Signs"],
        Categories=["table,variable,name,label:en", "t,s,1,Cough"],
    )
    assert form_format(path) == "table"
    assert shown(path, options=True) == {"s": "Signs", "s#1": "Cough"}


def test_a_rows_language_may_be_a_name():
    assert shown(saved("form.csv", "id,language,text\na,German,Husten\nb,English,Cough\nc,ｄｅ.,Fieber\n"), "de") == {
        "a": "Husten",
        "c": "Fieber",
    }


@pytest.mark.parametrize(
    ("content", "language", "message"),
    [
        ("id,language,text\na,de,Husten\nb,Germn,Fieber\n", "de", "line 3: 'germn' is no language"),
        ("id,langauge,text\na,de,Husten\nb,en,Cough\n", "de", "Did you mean language where the file has langauge"),
        ("id,text\na,Husten\n", "germn", "germn is no language, such as de. Did you mean de"),
        ("variable,kind,wording\nage,integer,Age\njob,text,Job\ntown,text,Town\n", None, "with --data.text_column"),
        (
            "form_name,field_type,field_label\nf,text,Age\nf,radio,Sex\n",
            None,
            "needs the columns Variable / Field Name",
        ),
        ("Nr,text\n2,Husten\n1,Fieber\n", None, "add --data.id_column Nr"),
    ],
)
def test_a_slip_that_would_change_the_rows_or_their_ids_is_refused(content, language, message):
    with pytest.raises(InputError, match=message):
        shown(saved("form.csv", content), language)


@pytest.mark.parametrize(
    ("content", "concepts"),
    [
        ("question_id,concept_id\na,5100011.0\nb,\n", [("5100011",), ()]),
        ("question_id,concept_id\na,250.0\nb,\n", [("250.0",), ()]),
        ("question_id,concept_id\na,36.0\nb,36.1\nc,\n", [("36.0",), ("36.1",), ()]),
        ('"question_id","concept_id"\n"a","NA"\n"b",NA\n', [("NA",), ()]),
        ('question_id,concept_id\na,"NA"\n', [("NA",)]),
        ("question_id,concept_id,name\na,NA,Sodium\nb,C1,NA\n", [("NA",), ("C1",)]),
    ],
)
def test_gold_as_pandas_and_r_write_it(content, concepts):
    assert list(read_annotations(saved("gold.csv", content)).values()) == concepts


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,C1\nb,NA\n", "line 3: NA may be an empty cell"),
        ("a,C1\nb,NULL\n", "line 3: NULL may be an empty cell"),
        ("a,7.0\nb,\nc,120.0\n", "ids such as 7.0"),
        ("a,4.51231E+14\n", "line 2: the id 4.51231E.14 has lost digits"),
    ],
)
def test_gold_whose_ids_are_in_doubt_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        read_annotations(saved("gold.csv", f"question_id,concept_id\n{rows}"))
