"""Decisions stay true through changes of the form and the terminology, and exports hold nothing else."""

import io
import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from medanno.formats.forms import read_questions
from medanno.formats.forms.annotations import read_annotations, read_current
from tests.formats.sheets import decide, rows_in, sssom_rows
from tests.support import ROOT, rows_of

FEVER, COUGH, NAUSEA, PLATELETS, NEW_FEVER, GOUT = (f"C90000{n:02}" for n in (1, 2, 4, 10, 31, 32))


@pytest.fixture(autouse=True)
def faults(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/faults/review-and-export", tmp_path / "faults"))


@pytest.fixture
def predict(cli):
    def predict(form, flags="", terminology="terms.csv", sheet="review.csv", code=0):
        review = f"--review {Path(form).with_name(sheet)}" if sheet else ""
        line = f"predict --config forms/annomap --data.terminology {terminology} {form} --out out.csv --overwrite"
        return cli(f"{line} {review} {flags}", code=code)

    return predict


@pytest.fixture
def mappings(cli):
    def mappings(line, slot="object_id"):
        cli(f"export {line} --out out.tsv --overwrite")
        rows = sssom_rows(Path("out.tsv"))[1]
        return [(row["subject_id"].removeprefix("question:"), row[slot].removeprefix("UMLS:")) for row in rows]

    return mappings


def confirmed():
    return {id_: "".join(own.confirmed) for id_, own in read_current(Path("out.csv")).items() if own.confirmed}


def codes_in(name):
    return {question.id: "".join(code.concept_id for code in question.codes) for question in read_questions(Path(name))}


@pytest.mark.parametrize("is_run_again", [True, False])
def test_a_reworded_field_loses_its_code(cli, predict, is_run_again):
    if is_run_again:
        assert "1 decided question(s) are reopened" in predict("reworded/form.csv").err
    assert "s1 lose(s)" in cli("export reworded/review.csv --into reworded/form.csv --out coded.csv").err
    assert codes_in("coded.csv") == {"s1": "", "s2": COUGH, "s3": NAUSEA}


def test_another_section_reopens_a_question(cli, predict):
    assert "reopened" in predict("section/form.csv").err
    assert not confirmed()
    Path("section/form.csv").write_text("question_id,text,section\nq1,Pain,Chest\n")
    predict("section/form.csv")
    assert confirmed() == {"q1": "C9000006"}


def test_a_new_release_reopens_what_it_changes_until_the_old_one_is_back(cli, predict, mappings):
    assert "lacks C9000001 of q1" in cli("export release/review.csv --terminology terms2.csv --out o.tsv", code=2).err
    predict("release/form.csv")
    mappings("out.csv")
    for name in ("out.csv", "out.tsv"):
        assert "lacks C9000001 of q1" in cli(f"export {name} --terminology terms2.csv --out o.tsv", code=2).err
    warnings = predict("release/form.csv", terminology="terms2.csv").err
    assert all(part in warnings for part in ("under its name: q1.", "new candidates: q2."))
    for _ in range(2):
        assert read_annotations(Path("out.csv")) == {"q1": (NEW_FEVER,), "q2": (GOUT,), "q3": (COUGH,)}
        exported = mappings("release/review.csv --terminology terms2.csv", "object_source_version")
        assert exported == [("q3", "terms.csv (90bed8d14749)")]
        assert not predict("release/form.csv", terminology="terms2.csv").err
    predict("release/form.csv", terminology=shutil.copy("terms.csv", "renamed.csv"))
    assert confirmed() == {"q1": FEVER, "q2": "", "q3": COUGH}


def test_a_retired_code_leaves_an_exported_copy(cli, predict):
    Path("reworded/form.csv").write_text(Path("reworded/form.csv").read_text().replace("Vomiting", "Fever"))
    predict("reworded/form.csv", terminology="terms2.csv")
    assert "s1 lose(s)" in cli("export reworded/review.csv --into reworded/form.csv --out coded.csv").err
    assert codes_in("coded.csv") == {"s1": "", "s2": COUGH, "s3": NAUSEA}
    decide(Path("reworded/review.csv"), {f"s1 {NEW_FEVER}": "accept"})
    cli("export reworded/review.csv --into reworded/form.csv --out coded.csv --overwrite")
    assert codes_in("coded.csv")["s1"] == NEW_FEVER


def test_a_typed_id_is_retired_as_an_accepted_one_is_but_is_no_longer_taken(predict):
    assert "under its name: q1" in predict("typed/form.csv", terminology="terms2.csv").err
    assert not confirmed()
    decide(Path("typed/review.csv"), {"q1": "C9000011"})
    assert "has no concept C9000011" in predict("typed/form.csv", terminology="terms2.csv", code=2).err


def test_a_successor_is_proposed_and_the_run_counts_the_fates(predict):
    stanzas = "format-version: 1.2\n[Term]\nid: HP:0000003\nname: Cough\n[Term]\nid: HP:0000001\nname: Fever\n{}"
    Path("old.obo").write_text(stanzas.format("[Term]\nid: HP:0000002\nname: Gout\n"))
    Path("new.obo").write_text(
        stanzas.format("is_obsolete: true\nreplaced_by: HP:0000004\n[Term]\nid: HP:0000004\nname: Pyrexia\n")
    )
    predict("release/form.csv", terminology="old.obo", sheet="new.csv")
    decide(Path("release/new.csv"), {f"q{n} HP:000000{n}": "accept" for n in (1, 2, 3)})
    result = predict("release/form.csv", terminology="new.obo", sheet="new.csv")
    assert "1 decision(s) are kept, 1 replaced and 1 gone" in result.out.splitlines()[-1]
    for _ in range(2):
        row = rows_in(Path("release/new.csv"))[0]
        assert (row["name"], row["proposed"], row["decision"]) == ("Pyrexia", "yes", "")
        assert row["suggestion"].startswith("succeeds HP:0000001")
        assert (read_annotations(Path("out.csv"))["q1"], confirmed()) == (("HP:0000004",), {"q3": "HP:0000003"})
        predict("release/form.csv", terminology="new.obo", sheet="new.csv")


def test_an_inserted_line_keeps_the_decisions_below_it(predict, mappings):
    assert "3 of 4 questions are decided" in predict("inserted/form.txt").out
    assert mappings("inserted/review.csv") == [("2", FEVER), ("3", COUGH), ("4", NAUSEA)]


def test_a_renamed_file_keeps_its_decisions(predict, mappings):
    predict("renamed/v2.csv")
    assert mappings("renamed/review.csv --proposals") == [("q2", COUGH)]


def test_a_removed_question_stays_in_the_sheet_and_is_not_exported(predict, mappings):
    assert "no longer in the form" in predict("removed/form.csv").err
    assert [row["decision"] for row in rows_in(Path("removed/review.csv")) if row["question_id"] == "s1"] == ["accept"]
    assert mappings("removed/review.csv") == [("s2", COUGH)]


def test_a_wording_that_lost_a_character_and_its_key_is_refused(cli, predict):
    line = "export no-key/review.csv --terminology terms.csv --into no-key/form.csv --out coded.csv"
    for result in (cli(line, code=2), predict("no-key/form.csv", code=2)):
        assert 'review.csv, row 2: has "Cough ? 3 days"' in result.err


def test_a_copy_of_the_worksheet_is_refused(cli):
    titles = openpyxl.load_workbook("workbook/copied.xlsx").sheetnames
    assert ", ".join(titles) in cli("export workbook/copied.xlsx --out out.tsv", code=2).err


def test_no_run_replaces_the_backup_that_has_colours_and_formulas(predict):
    before = Path("workbook/coloured.xlsx").read_bytes()
    for _ in range(3):
        predict("workbook/form.csv", sheet="coloured.xlsx")
    assert Path("workbook/coloured.xlsx.1.bak").read_bytes() == before
    assert openpyxl.load_workbook(io.BytesIO(Path("workbook/coloured.xlsx.bak").read_bytes()))


def test_a_typed_id_is_not_exported_unchecked(cli):
    assert "--terminology" in cli("export typo/review.csv --out out.tsv", code=2).err
    assert "has no concept C9000021" in cli("export typo/review.csv --out out.tsv --terminology terms.csv", code=2).err


def test_a_decision_is_proposed_for_the_same_wording_in_the_sheet(predict):
    predict("twice/form.csv")
    assert (read_annotations(Path("out.csv"))["post_plt"], confirmed()) == ((PLATELETS,), {"pre_plt": PLATELETS})


def test_an_export_holds_no_proposal_unless_asked(cli, mappings):
    cli("export unreviewed/review.csv --into unreviewed/form.json --out coded.json")
    assert ["code" in item for item in json.loads(Path("coded.json").read_text())["item"]] == [False, True]
    assert mappings("unreviewed/review.csv") == [("b", COUGH)]
    assert mappings("unreviewed/review.csv --proposals", "confidence") == [("a", "0.000"), ("b", "")]


def test_an_export_has_the_preferred_names(cli, predict, mappings):
    expected = [("a", "Sore throat"), ("b", "Tiredness"), ("c", "Arm span")]
    both = "--terminology names/MRCONSO.RRF --terminology names/Loinc.csv"
    assert mappings(f"names/review.csv {both}", "object_label") == expected
    cli(f"export names/review.csv {both} --into names/form.json --out coded.json")
    assert [(q.id, q.codes[0].name) for q in read_questions(Path("coded.json"))] == expected
    predict("names/form.json", terminology="[names/MRCONSO.RRF,names/Loinc.csv]")
    assert mappings("names/review.csv", "object_label") == mappings("out.csv", "object_label") == expected


def test_a_tables_first_name_of_a_concept_is_the_preferred_one(predict, mappings):
    Path("terms.csv").write_text(f"concept_id,name\n{FEVER},Pyrexia\n{FEVER},Fever\n{COUGH},Tussis\n{COUGH},Cough\n")
    predict("release/form.csv")
    assert [name for _, name in mappings("release/review.csv", "object_label")] == ["Pyrexia", "", "Tussis"]


def test_relations_reach_sssom_from_the_sheet_and_from_its_run_file(cli, predict, mappings):
    decide(
        Path("release/review.csv"),
        {
            f"q1 {FEVER}": "exact",
            "q2": f"part {NAUSEA}; part C9000005",
            f"q3 {COUGH}": f"broader {COUGH}; narrower C9000006",
        },
    )
    predict("release/form.csv")
    expected = [f"skos:{word}Match" for word in ("exact", "related", "related", "broad", "narrow")]
    cli("combine out.csv out.csv --rule union --out both.csv")
    assert sorted(predicate for _, predicate in mappings("both.csv", "predicate_id")) == sorted(expected)
    assert [cli(f"check {name}/review.csv --json").json["format_version"] for name in ("typo", "release")] == [1, 2]
    for source in ("release/review.csv", "out.csv"):
        assert [predicate for _, predicate in mappings(source, "predicate_id")] == expected
    assert rows_of(Path("out.csv"))[0]["confirmed"] == "exact"


def test_a_table_that_translates_a_text_in_two_ways_is_refused(predict):
    assert (
        "lines 2 and 3" in predict("translated/form.csv", "--model.translator translated/two.csv", sheet="", code=2).err
    )


def test_score_warns_of_questions_that_the_gold_lacks(cli):
    result = cli("score forms --gold part-gold/gold.csv --run part-gold/run.csv")
    assert "lacks 3 question(s), which count as having no concept: q2, q3, q4" in result.err


def test_a_question_id_tells_translations_apart(predict):
    Path("ids.csv").write_text("question_id,text,translation\nq1,Schmerz,Chest pain\nq2,Schmerz,Abdominal pain\n")
    predict("translated/form.csv", "--model.translator ids.csv --model.top_k 1", sheet="")
    assert read_annotations(Path("out.csv")) == {"q1": ("C9000006",), "q2": ("C9000007",)}


@pytest.mark.parametrize("flag", ["--model.translator", "--data.known"])
def test_out_replaces_no_table_that_the_run_reads(cli, flag):
    line = f"predict --config forms/annomap --data.terminology terms.csv translated/form.csv {flag} translated/one.csv"
    assert "reads or writes that file" in cli(f"{line} --out translated/one.csv --overwrite", code=2).err


def test_known_decisions_go_by_section_release_and_rejection(predict):
    result = predict("known/form.csv", "--data.known [known/review.csv]", "terms2.csv", sheet="")
    assert "retired, or not in this terminology: C9000001, C9000011" in result.err
    rows = rows_of(Path("out.csv"))
    assert [(row["question_id"], row["name"]) for row in rows if row["name"]] == [
        ("n2", "Platelet count"),
        ("n3", "Platelet count"),
        ("n6", "Gout"),
    ]
    assert (rows[1]["score"], rows[1]["remark"]) == ("", 'accepted for review.csv: o2 ("Blood > Thrombocytes")')
    assert rows[2]["remark"] == f"like what was {rows[1]['remark']}"
    predict("known/form.csv", "--data.known known/review.csv", "terms2.csv", sheet="new.csv")
    assert (confirmed(), rows_in(Path("known/new.csv"))[1]["suggestion"]) == ({}, rows[1]["remark"])


def test_an_id_that_has_passed_to_another_concept_is_reopened(predict):
    Path("old.csv").write_text("concept_id,name\n1,Fever\n2,Cough\n")
    Path("new.csv").write_text("concept_id,name\n1,Abscess\n2,Tussis\n2,cough\n")
    predict("release/form.csv", terminology="old.csv", sheet="local.csv")
    decide(Path("release/local.csv"), {"q1 1": "accept", "q3 2": "accept"})
    predict("release/form.csv", terminology="new.csv", sheet="local.csv")
    assert (read_annotations(Path("out.csv"))["q1"], confirmed()) == ((), {"q3": "2"})


def test_a_gold_tables_section_counts(predict):
    Path("gold.csv").write_text(f"question_id,question,section,concept_id\na,Present?,Cough,{COUGH}\n")
    predict("known/form.csv", "--data.known gold.csv", sheet="")
    assert read_annotations(Path("out.csv"))["n1"] == ()
