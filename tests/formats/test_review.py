"""Review sheets. All questions and concepts here are model-written."""

import random

import openpyxl
import pytest
from openpyxl.comments import Comment

from medanno.errors import InputError
from medanno.formats.forms import Question
from medanno.formats.forms.annotations import read_annotations, read_coded, read_current
from medanno.formats.forms.folder import with_gold
from medanno.formats.terminologies import read_names
from medanno.formats.terminologies.code_systems import has_wrong_check_digit
from tests.formats.sheets import decide, proposal, rows_in, run, save
from tests.support import ROOT, read_run, shared

HEIGHT = proposal("height", "Größe", ["X:1", "X:2", "X:3"], 2, section="Körper", parent="Befund", options=("a", "b"))
SMOKING = proposal("smoke", "Rauchen ≥ 1 Jahr?", ["X:4", "X:5"])
OTHER = proposal("other", "Andere", ["X:6"], chosen=0)
QUESTIONS = [held.question for held in (HEIGHT, SMOKING, OTHER)]


@pytest.fixture(params=["xlsx", "csv"])
def sheet(request, tmp_path):
    return run(tmp_path / f"review.{request.param}", HEIGHT, SMOKING, OTHER)


@pytest.fixture
def csv_sheet(tmp_path):
    return run(tmp_path / "review.csv", HEIGHT, SMOKING, OTHER)


def gold(path, questions=QUESTIONS):
    return {question.id: question.gold for question in with_gold(questions, path)}


def column(path, heading):
    return {f"{row['question_id']} {row['concept_id']}".strip(): row[heading] for row in rows_in(path) if row[heading]}


def test_a_new_sheet_shows_each_question_with_its_candidates(sheet):
    rows = rows_in(sheet)
    assert [(row["concept_id"], row["proposed"]) for row in rows] == [
        *[("X:1", "yes"), ("X:2", "yes"), ("X:3", ""), ("X:4", "yes"), ("X:5", ""), ("", "yes"), ("X:6", "")]
    ]
    shown = ("section", "parent", "options", "name", "source", "confidence", "similarity", "review_format")
    assert [rows[0][name] for name in shown] == ["Körper", "Befund", "a | b", "Name of X:1", "S", "0.875", "", "2"]
    assert read_annotations(sheet) == {"height": ("X:1", "X:2"), "smoke": ("X:4",), "other": ()}
    with pytest.raises(InputError, match="has no decision"):
        gold(sheet)


def test_a_similarity_is_not_shown_as_a_confidence(tmp_path):
    row = rows_in(run(tmp_path / "review.csv", SMOKING._replace(is_calibrated=False)))[0]
    assert (row["confidence"], row["similarity"]) == ("", "0.875")


def test_the_workbook_is_ready_for_a_person(tmp_path):
    page = openpyxl.load_workbook(run(tmp_path / "r.xlsx", proposal("007", "=1+1", ["44250-9"]))).active
    cells = {heading.value: cell for heading, cell in zip(page[1], page[2], strict=True)}
    for heading, text in {"question_id": "007", "question": "=1+1", "concept_id": "44250-9"}.items():
        assert (cells[heading].value, cells[heading].data_type, cells[heading].number_format) == (text, "s", "@")
    (choices,) = (rule for rule in page.data_validations.dataValidation if cells["decision"].coordinate in rule)
    assert (choices.formula1, choices.showErrorMessage) == (
        '"accept,reject,no concept,exact,broader,narrower,part"',
        False,
    )
    assert (page.freeze_panes, cells["decision"].number_format) == ("A2", "@")


def test_csv_guards_what_a_spreadsheet_would_convert(tmp_path):
    ids = ["007", "1.10", "44250-9", "1e5", "=A1", "TRUE", "MAR1", "12", "NA"]
    path = run(tmp_path / "r.csv", *(proposal(id_, "Alter", ["X:1"]) for id_ in ids))
    assert [row["question_id"] for row in rows_in(path)] == [*(f"'{id_}" for id_ in ids[:7]), "12", "NA"]
    assert list(read_run(path)) == ids


@pytest.mark.parametrize(
    ("decisions", "id_", "annotations", "is_gold"),
    [
        ({"height X:2": "accept"}, "height", ("X:2",), True),
        ({"height X:3": " Ja", "height X:1": "ACCEPT"}, "height", ("X:1", "X:3"), True),
        ({"height X:1": "reject"}, "height", ("X:2",), False),
        ({"smoke X:4": "reject"}, "smoke", (), False),
        ({"smoke X:5": "No concept"}, "smoke", (), True),
        ({"smoke X:4": "X:9; loinc:8302-2"}, "smoke", ("X:9", "LOINC:8302-2"), True),
        ({"height X:1": "Part", "height X:2": "part X:3; broader: X:4"}, "height", ("X:1", "X:3", "X:4"), True),
        ({"other": "accept"}, "other", (), True),
        ({"other": "reject"}, "other", (), False),
        ({"other": "X:1"}, "other", ("X:1",), True),
    ],
)
def test_what_decisions_mean(csv_sheet, decisions, id_, annotations, is_gold):
    decide(csv_sheet, decisions)
    for _ in range(2):
        question = read_current(csv_sheet)[id_]
        assert (question.concepts, bool(question.confirmed)) == (annotations, is_gold)
        run(csv_sheet, HEIGHT, SMOKING, OTHER)
    if is_gold:
        assert gold(csv_sheet) == {id_: annotations}


def test_an_id_may_be_typed_as_the_concept_id_or_in_a_new_row(csv_sheet):
    decide(csv_sheet, {"other": "X:8"}, "concept_id")
    save(
        csv_sheet,
        [*rows_in(csv_sheet), {"question_id": "smoke", "concept_id": "Y:1", "name": "Mine", "decision": "accept"}],
    )
    assert gold(csv_sheet) == {"smoke": ("Y:1",), "other": ("X:8",)}
    assert gold(run(csv_sheet, HEIGHT, SMOKING, OTHER)) == {"smoke": ("Y:1",), "other": ("X:8",)}


@pytest.mark.parametrize(
    ("decisions", "heading", "message"),
    [
        ({"height X:2": "acept"}, "decision", "row 3: 'acept' is no decision.*Did you mean accept"),
        ({"height X:2": "accept?"}, "decision", "is no decision"),
        ({"height X:2": "ask Dr. B"}, "decision", "is no decision"),
        ({"height X:2": "X:8, X:9"}, "decision", "joined by ;"),
        ({"height X:2": "5"}, "decision", "not a well-formed concept id. Did you mean X:5"),
        ({"height X:2": "NICT:C1"}, "decision", "not a well-formed"),
        ({"height X:2": "HP:123"}, "decision", "not a well-formed"),
        ({"height X:2": "LOINC:8303-2"}, "decision", "check digit"),
        ({"height X:1": "no concept", "height X:2": "accept"}, "decision", "row 2: says.*row 3 accepts X:2"),
        ({"height X:1": "reject", "height X:2": "X:1"}, "decision", "row 2: rejects X:1, which row 3 accepts"),
        ({"height X:1": "3"}, "review_format", "newer medanno"),
        ({"height X:1": "exact", "height X:2": "part X:1"}, "decision", "row 2: says that X:1 is exact, but row 3"),
        ({"other": "broader"}, "decision", "row 7: the row has no concept"),
        ({"height X:1": ""}, "question_id", "row 2: the row has no question_id"),
    ],
)
def test_a_typo_is_caught_and_the_sheet_is_left_alone(csv_sheet, decisions, heading, message):
    before = decide(csv_sheet, decisions, heading).read_bytes()
    for action in (read_run, lambda path: run(path, HEIGHT)):
        with pytest.raises(InputError, match=message):
            action(csv_sheet)
    assert csv_sheet.read_bytes() == before


def test_a_concept_id_that_is_typed_over_loses_the_old_name(csv_sheet):
    with pytest.raises(InputError, match="row 5: the concept_id has been changed to 'X:8'"):
        read_run(decide(csv_sheet, {"smoke X:4": "X:8"}, "concept_id"))
    assert read_run(decide(csv_sheet, {"smoke X:8": "accept"}))["smoke"].annotations == [("X:8", "", "", "", None)]
    with pytest.raises(InputError, match="check digit"):
        read_run(decide(csv_sheet, {"smoke X:8": "LOINC:8303-2"}, "concept_id"))


def test_real_loinc_codes_pass_the_check_digit():
    ids = {name.concept_id for name in read_names([shared("data/formats/loinc/LoincTableCoreTiny.csv")])}
    assert not any(map(has_wrong_check_digit, ids))
    assert all(has_wrong_check_digit(f"{id_[:-1]}{(int(id_[-1]) + 1) % 10}") for id_ in ids)


def test_german_excel_with_sorted_rows_and_the_users_own_column(csv_sheet):
    decide(csv_sheet, {"smoke X:5": "accept", "height X:3": "accept", "height X:1": "accept"})
    rows = [{"Name": "", **row, "confidence": row["confidence"].replace(".", ",")} for row in rows_in(csv_sheet)]
    rows[1] |= {"Name": "Prüfer; 2", "note": "zwei\nZeilen"}
    rows = [*(row for row in rows if row["concept_id"] != "X:4"), {"note": "Stand: Mai"}]
    random.Random(0).shuffle(rows)
    save(csv_sheet, rows, ";", "cp1252")
    assert b"Rauchen ? 1 Jahr" in csv_sheet.read_bytes()
    assert gold(csv_sheet) == {"height": ("X:1", "X:3"), "smoke": ("X:5",)}
    text = run(csv_sheet, HEIGHT, SMOKING, OTHER).read_text("utf-8")
    assert gold(csv_sheet) == {"height": ("X:1", "X:3"), "smoke": ("X:5",)}
    assert 'X:2;Name of X:2;0,750;;yes;;"zwei\nZeilen";"Prüfer; 2";' in text
    assert "Stand: Mai" in text
    assert "outdated" not in text


def test_other_worksheets_and_comments_outlive_a_run(tmp_path):
    book = openpyxl.load_workbook(path := run(tmp_path / "r.xlsx", HEIGHT))
    book["review"]["I3"].comment = Comment("Sitting or standing?", "")
    book.create_sheet("Plan", 0)["A1"] = "=1+1"
    book.save(path)
    before = path.read_bytes()
    run(path, SMOKING, HEIGHT)
    assert column(path, "note") == {"height X:2": "Sitting or standing?"}
    assert openpyxl.load_workbook(path).worksheets[0]["A1"].value == "=1+1"
    assert (tmp_path / "r.xlsx.bak").read_bytes() == before


def test_decisions_outlive_their_candidate_their_question_and_their_form(sheet):
    decisions = {"height X:1": "reject", "height X:3": "accept", "smoke X:4": "X:9", "other": "no concept"}
    decide(sheet, decisions)
    run(sheet, proposal("height", "Größe", ["X:7", "X:1"], 2, section="Körper", parent="Befund"))
    assert column(sheet, "decision") == decisions
    assert read_run(sheet)["height"].annotations[0][:2] == ("X:3", "Name of X:3")
    run(sheet, proposal("height", "Größe", ["X:7"], form="lab"))
    assert read_annotations(sheet) == {"height": ("X:7",), "visit.csv:height": ("X:3",)}
    assert gold(sheet) == {"height": ("X:3",), "smoke": ("X:9",), "other": ()}
    run(sheet, HEIGHT, SMOKING, OTHER)
    assert column(sheet, "decision") == decisions


def test_another_wording_gets_only_a_suggestion_and_another_field_only_a_proposal(csv_sheet):
    decide(csv_sheet, {"height X:3": "accept", "other X:6": "accept"})
    run(csv_sheet, proposal("height", "Gewicht", ["X:7"]), OTHER, proposal("other2", "Andere:", ["X:5"]))
    assert read_annotations(csv_sheet) == {"height": ("X:7",), "other": ("X:6",), "other2": ("X:6",)}
    assert column(csv_sheet, "suggestion") == {
        "height X:3": 'accepted for visit/height ("Körper > Befund > Größe")',
        "other2 X:6": 'accepted for visit/other ("Andere")',
    }
    assert gold(csv_sheet, [Question("height", "Gewicht", "visit"), OTHER.question]) == {"other": ("X:6",)}
    assert read_annotations(run(csv_sheet, HEIGHT))["height"] == ("X:3",)


@pytest.mark.parametrize("name", ["review-v1.xlsx", "review-v1.csv", "review-v2.xlsx", "review-v2.csv"])
def test_a_stored_sheet_still_opens_and_can_be_extended(name, tmp_path):
    (path := tmp_path / name).write_bytes((ROOT / "tests/stored" / name).read_bytes())
    for _ in range(2):
        assert [(q.id, q.concepts, q.confirmed) for q in read_current(path).values()] == [
            ("height", ("X:2",), {"X:2"}),
            ("smoke", ("LOINC:72166-2",), {"LOINC:72166-2"}),
            ("other", (), {""}),
            ("007", ("X:7",), set()),
        ]
        assert gold(path) == {"height": ("X:2",), "smoke": ("LOINC:72166-2",), "other": ()}
        run(path, HEIGHT, SMOKING, OTHER, proposal("007", "=Summe", ["X:7"]))


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_stored_sheet_has_its_relations_releases_and_outdated_decisions(suffix):
    height, *_, gone = read_coded(ROOT / f"tests/stored/review-v2.{suffix}")
    assert (height.relations, height.releases, height.terminology) == ({"X:2": "broader"}, {"X:2": "v1"}, "v2")
    assert (gone.id, gone.confirmed, gone.is_outdated) == ("pulse", {"X:8"}, True)


def test_a_users_column_in_version_1_stays_theirs_although_version_2_has_its_name(tmp_path):
    rows = [row | {"language": "mine"} for row in rows_in(ROOT / "tests/stored/review-v1.csv")]
    save(path := tmp_path / "review.csv", rows)
    for _ in range(2):
        assert set(column(run(path, HEIGHT, SMOKING, OTHER), "language (23)").values()) == {"mine"}


def test_a_changed_decision_is_of_the_release_that_it_was_changed_under(csv_sheet):
    later = [held._replace(terminology="v2") for held in (HEIGHT, SMOKING)]
    run(decide(csv_sheet, {"height X:1": "accept", "smoke X:4": "accept"}), *later)
    run(decide(csv_sheet, {"smoke X:4": "X:5"}), *later)
    assert column(csv_sheet, "decided_under") == {"height X:1": "v1", "smoke X:4": "v2"}


def test_the_sheet_shows_the_reading_and_what_is_unsure(sheet):
    run(sheet, HEIGHT._replace(reading="Height"), SMOKING._replace(is_unsure=True))
    assert set(column(sheet, "reading").items()) == {(f"height X:{n}", "Height") for n in (1, 2, 3)}
    assert column(sheet, "proposed") == {"height X:1": "yes", "height X:2": "yes", "smoke X:4": "unsure"}


def test_a_section_that_lost_a_character_is_still_the_same(tmp_path):
    question = proposal("q", "Husten", ["X:1"], section="Alter ≥ 18")
    path = decide(run(tmp_path / "review.csv", question), {"q X:1": "accept"})
    save(path, rows_in(path), ";", "cp1252")
    assert read_current(run(path, question))["q"].confirmed == {"X:1"}
