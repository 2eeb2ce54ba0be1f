"""`--data.known`, with terminologies and questions in memory. All of them are model-written."""

import numpy as np
import pytest

import medanno
from medanno.annotation.memory import ConfidenceMemory
from medanno.errors import InputError
from medanno.formats.forms import Question
from medanno.formats.forms.coded import Annotation, CodedQuestion
from medanno.formats.review.precedents import Precedents
from medanno.predictions import FormPrediction
from tests.formats.test_releases import OMOP, USAGI, written

TERMS = {"C1": "Fever", "C2": ["Cough", "Tussis"], "C3": "Platelet count", "C4": "Thrombosis"}


def gold(path, *rows):
    path.write_text("question_id,question,concept_id\n" + "".join(f"q{n},{row}\n" for n, row in enumerate(rows)))
    return path


def test_a_recipe_takes_a_terminology_and_questions_in_memory(sentence_model):
    annotator = medanno.load(
        "forms/best", model={"encoder": sentence_model}, data={"terminology": TERMS, "language": "en"}
    )
    found = annotator.predict(["Fever", {"text": "Tussis", "section": "Chest", "id": 7, "parent": float("nan")}])
    assert [(own.id, own.concepts_at(1)) for own in found] == [("0", ["C1"]), ("7", ["C2"])]
    assert annotator.predict({"text": "Fever"})[0].concepts_at(1) == ["C1"]
    assert annotator.search("C2")[0].name == "Cough"
    with pytest.raises(InputError, match="Did you mean section"):
        annotator.predict([{"text": "Fever", "sektion": "Chest"}])


@pytest.mark.parametrize(
    ("recipe", "terminology", "message"),
    [
        ("forms/exact", {"C1": None}, "Give each id a name"),
        ("forms/exact", {}, "is empty"),
        ("forms/finetune", TERMS, "needs training"),
    ],
)
def test_what_load_refuses(recipe, terminology, message):
    with pytest.raises(InputError, match=message):
        medanno.load(recipe, data={"terminology": terminology})


@pytest.mark.parametrize("recipe", ["annomap", "multi", "best"])
def test_a_decided_wording_is_a_name_of_its_concept(recipe, sentence_model, tmp_path):
    known = gold(tmp_path / "known.csv", "Thrombozytenzahl,C3", "Husten,C2")
    model = {"top_k": 1} | ({} if recipe == "annomap" else {"encoder": sentence_model})
    annotator = medanno.load(f"forms/{recipe}", model=model, data={"terminology": TERMS, "known": known})
    same, variant, other = annotator.predict(["thrombozytenzahl:", "Thrombozytenzahlen", "Thrombosis"])
    assert (same.annotations, variant.concepts, other.concepts) == (
        [("C3", "Platelet count", "own:preferred", "C3", None)],
        ["C3"],
        ["C4"],
    )
    assert variant.precedents["C3"] == 'like what was accepted for known.csv: q0 ("Thrombozytenzahl")'
    gold(known, "Thrombozytenzahl,C1")
    assert annotator.predict("Thrombozytenzahl")[0].concepts == ["C1"]


def test_decisions_that_disagree_are_shown(tmp_path, capsys):
    known = [gold(tmp_path / "a.csv", "Temp,C1", "Temp,C1"), gold(tmp_path / "b.csv", "Temp,C2")]
    (found,) = medanno.load("forms/exact", data={"terminology": TERMS, "known": known}).predict("Temp")
    assert (found.concepts, found.concepts_at(2)) == (["C1"], ["C1", "C2"])
    assert found.precedents["C2"] == 'decisions disagree: accepted for b.csv: q0 ("Temp")'
    assert "disagree on 1 question(s)" in capsys.readouterr().err


def test_a_gold_table_takes_its_wordings_from_the_questions_beside_it(tmp_path):
    files = {
        "gold.train.csv": "question_id,concept_id\nq1,C1\n",
        "run.csv": "question_id,question,concept_id,score\nq1,Fieber,C1,0.9\n",
    }
    path = written(tmp_path, files)
    for known, message in {
        path: "lacks its questions' wordings",
        tmp_path / "run.csv": "is a run file",
    }.items():
        with pytest.raises(InputError, match=message):
            medanno.load("forms/exact", data={"terminology": TERMS, "known": known}).predict("Fieber")
    (tmp_path / "questions.train.csv").write_text("question_id,text\nq1,Fieber\n")
    assert medanno.load("forms/exact", data={"terminology": TERMS, "known": path}).predict("Fieber")[0].concepts == [
        "C1"
    ]


def test_usagis_numbers_become_the_terminologys_ids_and_retired_ones_their_successors(tmp_path):
    known = written(tmp_path, {"usagi.csv": USAGI + "d,Hitze,1,APPROVED,EQUAL,1,Old,MAPS_TO\n"})
    annotator = medanno.load("forms/exact", data={"terminology": written(tmp_path, OMOP), "known": known})
    found = annotator.predict(["Fieber", "Husten", "Hitze"])
    assert [own.concepts for own in found] == [["SNOMED:100004"], [], ["SNOMED:100004"]]
    assert found[2].precedents["SNOMED:100004"].startswith("succeeds SNOMED:100001")


def test_with_encoders_a_decision_leaves_its_section_only_if_its_wording_carries_it():
    directions = {
        "Cough": 0,
        "Husten": 0,
        "Present?": 1,
        "Thrombocytes": 2,
        "Platelet count": 2,
        "HER2+": 4,
        "HER2-": 4,
        "Positive": 4,
    }

    def embed(texts):
        return [np.eye(6)[[directions.get(text, 5 if "fieber" in text.lower() else 3) for text in texts]]]

    decided = [
        ("Present?", "Husten", "Cough"),
        ("Thrombocytes", "Blood", "Platelet count"),
        ("HER2+", "", "Positive"),
        ("Nachtfieber", "Mother", "Maternal Nachtfieber"),
        ("Fieberschub", "", "Fieber"),
    ]
    decisions = [
        CodedQuestion("q", text, [Annotation(name, name)], confirmed=frozenset([name]), section=section)
        for text, section, name in decided
    ]
    memory = ConfidenceMemory(Precedents([(own, "") for own in decisions], None), None, 0.35, embed)
    expected = {
        "Present?": [],
        "Thrombocytes": ["Platelet count"],
        "HER2-": [],
        "Nachtfieber": ["Fieber"],  # A variant of another decision. The mother's does not hold here.
        "Fieberschübe": ["Fieber"],
        "Kein Fieberschub": [],
    }
    memory.meet(questions := [Question("n", text, section="Diarrhoea") for text in expected], embed)
    nothing = FormPrediction("n", "", [], {1: [], 5: []}, "")
    assert {question.text: memory.amended(question, nothing).concepts for question in questions} == expected


@pytest.mark.parametrize("recipe", ["annomap", "multi", "best"])
def test_decisions_that_are_all_of_another_terminology_change_nothing(recipe, sentence_model, tmp_path):
    model = {"top_k": 1} | ({} if recipe == "annomap" else {"encoder": sentence_model})
    data = {"terminology": TERMS, "known": gold(tmp_path / "known.csv", "Fever,OMOP:1")}
    assert medanno.load(f"forms/{recipe}", model=model, data=data).predict("Fever")[0].concepts == ["C1"]
