"""Forms as studies have them: options, codes of their own, other dictionaries, and sheets that people work in."""

import json
import stat
import threading

import openpyxl
import pytest

from medanno import InputError
from medanno.formats.forms import read_questions
from medanno.formats.forms.folder import find_table
from medanno.formats.review import writing
from medanno.formats.review.decisions import Review, read_review
from medanno.formats.review.merging import Merge
from tests.formats.sheets import decide, proposal, rows_in, run
from tests.support import metrics_in, rows_of

TERMS = "concept_id,name\nSNOMED:49727002,Cough\nSNOMED:386661006,Fever\nSNOMED:418799008,Symptoms\n"
OPTIONS = [{"valueCoding": {"code": "1", "display": "Cough"}}, {"valueString": "Fever"}, {"valueString": "Unknown"}]
ODM = '<ODM xmlns="http://www.cdisc.org/ns/odm/v1.3" xmlns:redcap="https://projectredcap.org"><Study OID="S"><MetaDataVersion OID="M">{}</MetaDataVersion></Study></ODM>'
ASKS = "<Question><TranslatedText>{}</TranslatedText></Question>"
BOX = (
    '<ItemDef OID="sym___{n}" redcap:Variable="sym" redcap:FieldType="checkbox" redcap:SectionHeader="Now">' + ASKS.format("Symptoms") + '<CodeListRef CodeListOID="c{n}"/></ItemDef>'
    '<CodeList OID="c{n}" redcap:Variable="sym" redcap:CheckboxChoices="1, Cough | 2, Fever | 3, Unknown">'
    '<CodeListItem CodedValue="1"><Decode><TranslatedText>Checked</TranslatedText></Decode></CodeListItem></CodeList>'
)  # fmt: skip
STATUS = f'<ItemDef OID="a_complete" redcap:Variable="a_complete" redcap:FieldType="select">{ASKS.format("Complete?")}</ItemDef>'
FORMS = {
    "fhir.json": json.dumps({"resourceType": "Questionnaire", "item": [{"linkId": "sym", "type": "choice", "text": "Symptoms", "answerOption": OPTIONS}]}),
    "redcap.csv": 'field_name,form_name,section_header,field_type,field_label,select_choices_or_calculations\nsym,a,NA,checkbox,Symptoms,"1, Cough | 2, Fever | 3, Unknown"\n',
    "redcap.xml": ODM.format("".join(BOX.format(n=n) for n in (1, 2, 3)) + STATUS),
    "odm.xml": ODM.format(
        f'<ItemDef OID="sym">{ASKS.format("Symptoms")}<CodeListRef CodeListOID="c"/></ItemDef><CodeList OID="c">'
        + "".join(f'<CodeListItem CodedValue="{n}"><Decode><TranslatedText>{text}</TranslatedText></Decode></CodeListItem>' for n, text in enumerate(["Cough", "Fever", "No"], 1))
        + "</CodeList>"
    ),
}  # fmt: skip
CODES = {"sym": "SNOMED:418799008", "sym#1": "SNOMED:49727002", "sym#2": "SNOMED:386661006"}


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms.csv").write_text(TERMS)
    return lambda line: cli(
        f"predict --config forms/exact --data.terminology terms.csv --out run.csv --overwrite {line}"
    )


def codes_in(path):
    return {q.id: q.codes[0].concept_id for q in read_questions(path, options=True) if q.codes}


@pytest.mark.parametrize("name", FORMS)
def test_options_are_coded_reviewed_and_exported_and_the_copy_is_gold(cli, predict, name, tmp_path):
    (tmp_path / name).write_text(FORMS[name])
    (question,) = read_questions(tmp_path / name)
    assert (question.id, question.options[:2]) == ("sym", ("Cough", "Fever"))
    assert question.section == ("Now" if name == "redcap.xml" else "")
    predict(f"{name} --data.options true --review sheet.csv")
    assert {row["question_id"]: row["concept_id"] for row in rows_of(tmp_path / "run.csv")} == CODES
    (tmp_path / "one").mkdir(), (tmp_path / "two").mkdir()
    cli(f"export sheet.csv --into {name} --out one/{name} --proposals")
    assert codes_in(tmp_path / "one" / name) == {}  # Nobody has confirmed them.
    decide(tmp_path / "sheet.csv", {f"{id_} {code}": "accept" for id_, code in CODES.items()})
    cli(f"export sheet.csv --into one/{name} --out two/{name}")
    assert codes_in(tmp_path / "two" / name) == CODES
    assert (tmp_path / "two" / name).read_text().count("49727002") == 1

    cli(
        f"evaluate --config forms/exact --data.terminology terms.csv --data.gold two/{name} --data.options true --out eval"
    )
    assert metrics_in(tmp_path / "eval")["f1"] == cli(f"score forms --gold two/{name} --run run.csv").json["f1"] == 1
    predict(f"two/{name} --review fresh.csv")
    assert [(r["concept_id"], r["suggestion"], r["decision"]) for r in rows_in(tmp_path / "fresh.csv")] == [(CODES["sym"], "the form has this code", "")]  # fmt: skip


def test_another_studys_decision_is_proposed_first_and_unconfirmed(predict, tmp_path):
    decide(run(tmp_path / "old.csv", proposal("x", "Cough?", ["SNOMED:386661006"])), {"x SNOMED:386661006": "accept"})
    (tmp_path / "form.txt").write_text("cough\n")
    predict("form.txt --data.known old.csv --review new.csv")
    assert [(row["concept_id"], row["confirmed"]) for row in rows_of(tmp_path / "run.csv")] == [
        ("SNOMED:386661006", "no")
    ]
    assert [row["concept_id"] for row in rows_in(tmp_path / "new.csv")] == ["SNOMED:386661006", "SNOMED:49727002"]


def test_an_xlsform_and_a_named_id_column(tmp_path, capsys):
    rows = "type,name,label::Deutsch (de),label::English (en)\nbegin group,g,Kind,Child\ninteger,size,Größe,Height\nnote,n,Danke,Thanks\nend group,,,\n"
    (tmp_path / "survey.csv").write_text(rows)
    assert [(q.id, q.text, q.section) for q in read_questions(tmp_path / "survey.csv", "en")] == [
        ("size", "Height", "Child")
    ]
    (path := tmp_path / "form.csv").write_text("Variable,Question\nsize,Talla\n")
    assert read_questions(path)[0].id == "1"
    assert "--data.id_column Variable" in capsys.readouterr().err
    assert read_questions(path, id_column="Variable")[0].id == "size"


def test_an_odm_file_of_data_alone_is_refused(cli, tmp_path):
    (tmp_path / "data.xml").write_text("<ODM><ClinicalData/></ODM>")
    assert "no metadata" in cli(f"check {tmp_path}/data.xml", code=2).err


def test_a_sheet_that_is_saved_meanwhile_is_not_written_over(tmp_path):
    question = proposal("q1", "Cough", ["X:1"])
    stale = Merge(Review(writing.sheet_to_extend(path := run(tmp_path / "sheet.csv", question))), [question]).sheet
    saved = decide(path, {"q1 X:1": "accept"}).read_bytes()
    with pytest.raises(InputError, match="was saved while"):
        writing.write_sheet(stale)
    assert path.read_bytes() == saved


def test_a_run_waits_for_another_and_both_forms_stay(predict, tmp_path):
    (tmp_path / "form.txt").write_text("Cough\n")
    is_locked = threading.Event()

    def other_run():
        with writing.locked_sheet(tmp_path / "sheet.csv"):
            sheet = writing.sheet_to_extend(tmp_path / "sheet.csv")
            is_locked.set()
            threading.Event().wait(1)
            writing.write_sheet(Merge(Review(sheet), [proposal("q1", "Fever", ["X:1"])]).sheet)

    (thread := threading.Thread(target=other_run)).start()
    is_locked.wait()
    predict("form.txt --review sheet.csv")
    thread.join()
    assert {row["question"] for row in rows_in(tmp_path / "sheet.csv")} == {"Cough", "Fever"}


def test_neither_another_language_nor_a_namesake_outdates_decisions(tmp_path):
    path = run(tmp_path / "sheet.csv", *(proposal(f"q{n}", f"Frage {n}", ["X:1"]) for n in range(3)))
    decide(path, {f"q{n} X:1": "accept" for n in range(3)})
    run(path, *(proposal(f"q{n}", f"Question {n}", ["X:2"], translations=(f"Frage {n}",)) for n in range(3)))
    run(path, *(proposal(f"q{n}", f"Something else {n}", ["X:3"]) for n in range(3)))
    decided = [(q.text, q.concepts, q.is_outdated) for q in read_review(path).questions if q.confirmed]
    assert decided == [(f"Question {n}", ("X:1",), False) for n in range(3)]


def test_a_link_its_mode_a_title_and_a_hyperlink_outlive_a_run(tmp_path):
    question = proposal("q1", "Cough", ["X:1"])
    book = openpyxl.load_workbook(real := run(tmp_path / "real.xlsx", question))
    note = book.active.cell(2, [cell.value for cell in book.active[1]].index("note") + 1, "see here")
    book.active.insert_rows(1)
    book.active["A1"], note.hyperlink = "Study 7", "https://example.invalid/why"
    book.active.cell(100_000, 1).fill = openpyxl.styles.PatternFill("solid", fgColor="FF0000")
    book.save(real)
    real.chmod(0o600)
    (link := tmp_path / "link.xlsx").symlink_to(real)
    run(run(link, question), question)
    assert link.is_symlink()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (real, tmp_path / "link.xlsx.bak")} == {0o600}
    title, _, row = openpyxl.load_workbook(real).active.values
    assert title[0] == "Study 7"
    assert "see here https://example.invalid/why" in row


def test_a_workbook_with_formulas_is_not_copied_without_their_values(cli, predict, tmp_path):
    book = openpyxl.Workbook()
    for row in (["field_name", "field_label", "note"], ["a", "Cough", "=1+1"]):
        book.active.append(row)
    book.save(tmp_path / "form.xlsx")
    predict("form.xlsx")
    assert "has formulas" in cli("export run.csv --into form.xlsx --out coded.xlsx", code=2).err


def test_a_folders_table_may_be_gzipped(tmp_path):
    (packed := tmp_path / "terminology.tsv.gz").touch()
    assert find_table(tmp_path, "terminology") == packed
    (plain := tmp_path / "terminology.tsv").touch()
    assert find_table(tmp_path, "terminology") == plain
