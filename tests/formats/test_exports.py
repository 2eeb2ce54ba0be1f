"""`medanno export`. The sample forms are model-written."""

import csv
import io
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import openpyxl
import pytest

from medanno.formats.forms import read_questions
from tests.formats.sheets import decide, proposal, rows_in, run, save, sssom_rows
from tests.support import python, shared

FHIR = """{
\t"resourceType": "Questionnaire", "title": "visit", "x": 1.50,
\t"item": [
\t\t{
\t\t\t"linkId": "height",
\t\t\t"text": "Größe",
\t\t\t"code": [ {"system": "http://loinc.org", "code": "8302-2"} ],
\t\t\t"item": {"text": "Rauchen?", "linkId": "smoke"}
\t\t}
\t]
}
"""
ODM = """<?xml version="1.0" encoding="UTF-8"?>
<!-- Größe <ItemDef OID="height"> -->
<o:ODM xmlns:o="http://www.cdisc.org/ns/odm/v1.3" xmlns:v="urn:vendor"><o:Study OID="S"><o:MetaDataVersion OID="V">
  <o:FormDef OID="F" Name="visit"><o:ItemRef ItemOID="height"/><o:ItemRef ItemOID="smoke"/></o:FormDef>
  <o:ItemDef OID='height' Name="a > b">
    <o:Question><o:TranslatedText xml:lang="en">Height</o:TranslatedText><o:TranslatedText xml:lang="de">Größe</o:TranslatedText></o:Question>
    <o:Alias Context="LOINC" Name="8302-2" />
  </o:ItemDef>
  <o:ItemDef OID="smoke"><o:Question><o:TranslatedText>Rauchen?</o:TranslatedText></o:Question><v:Own/></o:ItemDef>
</o:MetaDataVersion></o:Study></o:ODM>
"""
REDCAP = """Variable / Field Name;Form Name;Field Type;Field Label;Field Annotation
"height";visit;text;"Größe";"@DEFAULT=""1"";
LOINC 8302-2"
smoke;visit;yesno;Rauchen?
"""
FORMS = {"json": FHIR, "xml": ODM, "csv": REDCAP}
IDS = ["C0005890", "LOINC:44250-9", "NCIT:C25347", "HP:0000002", "a b/ä#1"]


@pytest.fixture
def sheet(tmp_path):
    height = proposal("height", "Größe", ["LOINC:8302-2", "LOINC:3137-7"], 2)
    path = run(tmp_path / "review.csv", height, proposal("smoke", "Rauchen?", IDS, 5))
    save(
        path, [{k: v for k, v in row.items() if k != "parent"} for row in rows_in(path)]
    )  # Only the FHIR form nests them.
    return path


@pytest.fixture
def export(cli, sheet, tmp_path):
    def export(suffix, content, *flags):
        flags = flags if "--confirmed_only" in flags else [*flags, "--proposals"]
        (tmp_path / f"form.{suffix}").write_bytes(content)
        cli(f"export {sheet} --into {tmp_path}/form.{suffix} --out {tmp_path}/coded.{suffix} --overwrite", *flags)
        assert (tmp_path / f"form.{suffix}").read_bytes() == content
        return (tmp_path / f"coded.{suffix}").read_bytes()

    return export


def only_inserts(before, after):
    rest = iter(after)
    return len(after) > len(before) and all(byte in rest for byte in before)


def test_fhir_gets_codings_of_the_right_systems(export, sheet):
    decide(sheet, {"height LOINC:8302-2": "accept", "height LOINC:3137-7": "accept"})
    (height,) = json.loads(export("json", FHIR.encode(), "--system", "https://example.org/own"))["item"]
    own, added = height["code"]
    assert own == {"system": "http://loinc.org", "code": "8302-2"}
    assert (added["code"], added["display"], added["userSelected"]) == ("3137-7", "Name of LOINC:3137-7", True)
    assert [(c["system"], c["code"], c["extension"][0]["valueBoolean"]) for c in height["item"]["code"]] == [
        ("http://terminology.hl7.org/CodeSystem/umls", "C0005890", False),
        ("http://loinc.org", "44250-9", False),
        ("http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl", "C25347", False),
        ("http://human-phenotype-ontology.org", "HP:0000002", False),
        ("https://example.org/own", "a b/ä#1", False),
    ]


def test_odm_gets_aliases_with_distinct_contexts_in_the_schemas_place(export, sheet):
    decide(sheet, {"smoke NCIT:C25347": "accept", "smoke a b/ä#1": "accept"})
    height, smoke = ElementTree.fromstring(export("xml", ODM.replace("UTF-8", "ISO-8859-1").encode("latin-1"))).findall(
        ".//{*}ItemDef"
    )
    assert [(alias.get("Context"), alias.get("Name")) for alias in [*height[1:], *smoke[1:-1]]] == [
        *[("LOINC", "8302-2"), ("LOINC [2]", "3137-7"), ("medanno: LOINC [2]", "unconfirmed")],
        *[("nci:ExtCodeID", "C25347"), ("medanno: nci:ExtCodeID", "confirmed")],
        *[("urn:medanno:local", "a b/ä#1"), ("medanno: urn:medanno:local", "confirmed")],
    ]
    assert (smoke[1].tag, smoke[-1].tag) == ("{http://www.cdisc.org/ns/odm/v1.3}Alias", "{urn:vendor}Own")


def test_redcap_keeps_its_action_tags(export, sheet):
    decide(sheet, {"smoke a b/ä#1": "accept"})
    rows = list(csv.reader(io.StringIO(export("csv", REDCAP.encode()).decode()), delimiter=";"))
    assert [row[4] for row in rows[1:]] == [
        '@DEFAULT="1";\nLOINC 8302-2 medanno:unconfirmed=LOINC:3137-7',
        "medanno:confirmed=a%20b/%C3%A4%231",
    ]


def test_redcap_without_the_column_and_as_a_workbook(export, sheet):
    decide(sheet, {"smoke C0005890": "accept"})
    rows = [
        ["Dictionary"],
        ["field_name", "form_name", "field_label"],
        ["age", "visit", "Alter"],
        ["smoke", "visit", "Rauchen?"],
    ]
    added = ["Field Annotation", "", "medanno:confirmed=C0005890"]
    coded = export("csv", "\n".join(map(",".join, rows)).encode()).decode()
    assert coded.split("\n")[1:] == [",".join([*row, cell]) for row, cell in zip(rows[1:], added, strict=True)]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(content := io.BytesIO())
    page = openpyxl.load_workbook(io.BytesIO(export("xlsx", content.getvalue()))).active
    assert [cell.value or "" for cell in page["D"][1:]] == added


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_all_else_stays_and_a_later_decision_updates_our_marks(export, sheet, suffix, encoding, line_end):
    original = FORMS[suffix].replace("\n", line_end).replace("UTF-8", encoding.removesuffix("-sig")).encode(encoding)
    first = export(suffix, original)
    assert only_inserts(original, first)
    assert not {"\r", "\n"} & set(first.decode(encoding).replace(line_end, ""))
    assert export(suffix, first) == first
    undecided = sheet.read_bytes()
    decide(sheet, {"smoke NCIT:C25347": "accept", "height LOINC:3137-7": "reject"})
    second = export(suffix, first)
    assert second == export(suffix, original) != first
    sheet.write_bytes(undecided)
    assert export(suffix, second, "--confirmed_only") == second
    decide(sheet, {"smoke NCIT:C25347": "no concept", "height LOINC:8302-2": "no concept"})
    assert export(suffix, second).rstrip(b";\r\n\0") == original.rstrip(b"\r\n\0")  # The short row keeps its new cell.


@pytest.mark.parametrize("suffix", FORMS)
def test_a_new_run_does_not_take_a_confirmation_back(export, sheet, suffix):
    undecided = sheet.read_bytes()
    decide(sheet, {"height LOINC:3137-7": "accept"})
    coded = export(suffix, FORMS[suffix].encode())
    sheet.write_bytes(undecided)
    assert export(suffix, coded) == coded


@pytest.mark.parametrize("suffix", FORMS)
def test_proposals_leave_a_copy_again_unless_they_are_asked_for(export, sheet, suffix):
    decide(sheet, {"height LOINC:3137-7": "accept"})
    proposed, confirmed = (export(suffix, FORMS[suffix].encode(), *flags) for flags in ([], ["--confirmed_only"]))
    assert (b"C0005890" in proposed, b"C0005890" in confirmed, b"3137-7" in confirmed) == (True, False, True)
    assert export(suffix, proposed, "--confirmed_only").rstrip(b";\n") == confirmed.rstrip(b"\n")


def test_only_what_is_true_of_an_answer_reaches_observations(export, sheet):
    def extracted(content):
        codes = json.loads(content)["item"][0]["item"]["code"]
        return {code["code"]: all(own["valueBoolean"] for own in code["extension"]) for code in codes}

    proposed = export("json", FHIR.encode())
    assert proposed.count(b"observationExtract") == 6
    decide(sheet, {"smoke C0005890": "narrower", "smoke NCIT:C25347": "broader", "smoke HP:0000002": "exact"})
    for content in (FHIR.encode(), proposed):
        assert extracted(export("json", content)) == {"C0005890": False, "C25347": True, "HP:0000002": True}


@pytest.mark.parametrize("suffix", FORMS)
def test_a_corrected_id_replaces_the_typed_one_but_not_another_terminologys(export, sheet, suffix):
    undecided = sheet.read_bytes()
    decide(sheet, {"height LOINC:3137-7": "LOINC:29463-7;NCIT:C25347"})
    coded = export(suffix, FORMS[suffix].encode())
    sheet.write_bytes(undecided)
    decide(sheet, {"height LOINC:3137-7": "LOINC:3138-5"})
    corrected = export(suffix, coded)
    assert [id_ in corrected for id_ in (b"29463-7", b"3138-5", b"C25347", b"8302-2")] == [False, True, True, True]


def test_a_reworded_field_is_left_alone(cli, sheet, tmp_path):
    (tmp_path / "form.csv").write_text(REDCAP.replace("Rauchen?", "Trinken?"), "utf-8")
    assert "Left out: smoke" in cli(f"export {sheet} --into {tmp_path}/form.csv --out {tmp_path}/coded.csv").err
    assert (tmp_path / "coded.csv").read_text("utf-8").endswith("Trinken?\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--into form.csv --out form.csv --overwrite", "reads or writes that file"),
        ("--into form.csv --out review.csv --overwrite", "reads or writes that file"),
        ("--into form.csv --out copy.csv --overwrite", "is a review sheet"),
        ("--into form.csv --out lab.csv", "already exists"),
        ("--into lab.csv --out new.csv", "has none of the annotated questions"),
        ("--into table.csv --out new.csv", "no place for codes"),
        ("--out new.csv", "add --into FORM"),
        (
            "--out new.tsv",
            "no confirmed annotation to export. Decide on some in a review sheet first, or add --proposals",
        ),
        ("--out new.csv --format source_to_concept_map --proposals", "Leave out --proposals"),
        ("--out new.tsv --system mine", "is no URI"),
    ],
)
def test_faults_change_no_file(cli, sheet, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sheet, "copy.csv")
    for name, text in {"form": REDCAP, "lab": REDCAP.replace("visit", "other"), "table": "text\nGröße\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text, "utf-8")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli(f"export review.csv {flags}", code=2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture
def mappings(cli, sheet, tmp_path):
    similar = proposal("/1.2 ä", '# "Puls"', ["SYMP:0000039"], form="lab")._replace(is_calibrated=False)
    run(decide(sheet, {"height LOINC:3137-7": "broader"}), similar, proposal("other", "Andere", [], form="lab"))
    cli(f"export {decide(sheet, {'other': 'accept'})} --out {tmp_path}/out.sssom.tsv --proposals")
    return tmp_path / "out.sssom.tsv"


def test_sssom_says_who_chose_each_mapping(mappings):
    metadata, rows = sssom_rows(mappings)
    shown = ("subject_id", "object_id", "mapping_justification", "confidence", "similarity_score")
    assert [tuple(row[slot] for slot in shown) for row in rows[:4]] == [
        ("question:%2F1.2%20%C3%A4", "SYMP:0000039", "semapv:UnspecifiedMatching", "0.000", "0.875"),
        ("question:other", "sssom:NoTermFound", "semapv:ManualMappingCuration", "", ""),
        ("question:height", "LOINC:3137-7", "semapv:ManualMappingCuration", "", ""),
        ("question:smoke", "UMLS:C0005890", "semapv:UnspecifiedMatching", "0.875", ""),
    ]
    assert [bool(row["similarity_measure"]) for row in rows[:4]] == [True, False, False, False]
    assert {row["object_id"].partition(":")[0] for row in rows} <= metadata["curie_map"].keys()


VALIDATE = """
import sys
from sssom.constants import SchemaValidationType as Check
from sssom.parsers import parse_sssom_table
from sssom.validators import validate
mappings = parse_sssom_table(sys.argv[1])
mappings.clean_prefix_map(strict=True)
reports = validate(mappings, [Check.JsonSchema, Check.PrefixMapCompleteness, Check.StrictCurieFormat])
assert not any(report.results for report in reports.values())
print(mappings.df[["subject_label", "object_id"]].to_json(orient="values"))
"""


@pytest.mark.skipif("SSSOM_PYTHON" not in os.environ, reason="set SSSOM_PYTHON to a Python that has the sssom package")
def test_the_sssom_package_accepts_the_file_and_keeps_every_row(mappings):
    found = json.loads(subprocess.check_output([os.environ["SSSOM_PYTHON"], "-c", VALIDATE, mappings], timeout=600))
    assert sorted(found) == sorted([row["subject_label"], row["object_id"]] for row in sssom_rows(mappings)[1])


def test_export_checks_typed_ids_with_a_terminology(cli, sheet, tmp_path):
    (tmp_path / "terms.csv").write_text("concept_id,name\nNCIT:C1,Smoking\n")
    line = f"export {decide(sheet, {'smoke C0005890': 'NCIT:C1'})} --out {tmp_path}/out.tsv --overwrite"
    assert "Nothing has checked the typed id NCIT:C1" in cli(line, code=2).err
    assert not cli(f"{line} --terminology {tmp_path}/terms.csv").err
    assert sssom_rows(tmp_path / "out.tsv")[1][-1]["object_label"] == "Smoking"
    decide(sheet, {"smoke C0005890": "NCIT:C2"})
    assert "lacks NCIT:C2 of smoke" in cli(f"{line} --terminology {tmp_path}/terms.csv", code=2).err


def test_export_imports_no_torch(sheet, tmp_path):
    argv = ["export", str(sheet), "--out", str(tmp_path / "out.tsv"), "--proposals"]
    python("-c", f"import sys; from medanno.cli.main import main; sys.exit(main({argv}) or 'torch' in sys.modules)")


@pytest.mark.parametrize(
    "name",
    ["fhir/lforms-phq9.json", "fhir/mii-pro-ctcae-breast-de.json", "odm/odmlib-cdash.xml", "redcap/gecco-german.csv"],
)
def test_real_forms(export, sheet, name, tmp_path):
    path = shared(f"data/formats/{name}")
    questions = read_questions(path)
    sheet.unlink()
    run(
        sheet,
        *(
            proposal(q.id, q.text, ["NCIT:C987654"], form=q.form, section=q.section, outer=q.outer, parent=q.parent)
            for q in questions
        ),
    )
    coded = export(path.suffix[1:], path.read_bytes())
    assert only_inserts(path.read_bytes(), coded)
    assert coded.count(b"C987654") == len(questions) * (2 if path.suffix == ".json" else 1)  # FHIR has the name too.
    assert [q.text for q in read_questions(tmp_path / f"coded{path.suffix}")] == [q.text for q in questions]
    assert export(path.suffix[1:], coded) == coded
