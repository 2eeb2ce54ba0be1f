import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medanno.annotation.cleanup import clean_form, clean_name, clean_question, find_acronyms, without_loinc_axes
from medanno.annotation.wordings import Wordings
from medanno.cache import arrays, columns
from medanno.cache.terminologies import Terminology, write_manifest, write_store
from medanno.formats.terminologies.names import Name, TerminologyFilters


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("Wie STARK war Ihr HUSTEN?", "Wie stark war Ihr husten?"),
        ("What was the SEVERITY of your PAIN?", "What was the severity of your pain?"),
        ("BODY WEIGHT", "Body weight"),
        ("Haben Sie COPD, HIV oder AIDS?", "Haben Sie COPD, HIV oder AIDS?"),
        ("SEVERE COPD or CKD, COVID-19, HbA1c, SPO2", "Severe COPD or CKD, COVID-19, HbA1c, SPO2"),
        ("COVID-19: ARDS oder NSTEMI, laut ELISA?", "COVID-19: ARDS oder NSTEMI, laut ELISA?"),
        ("METAVIR score", "METAVIR score"),
        ("3. Schlafen Sie gut?", "Schlafen Sie gut?"),
        ("12b) Schlafen Sie gut?", "Schlafen Sie gut?"),
        ("1.2.3 Gewicht:", "Gewicht"),
        ("Frage 4: Gewicht *", "Gewicht"),
        ("(a) Gewicht", "Gewicht"),
        ("6 Minuten Gehtest", "6 Minuten Gehtest"),
        ("2.5 mg Dosis", "2.5 mg Dosis"),
        ("E. coli", "E. coli"),
        ("pH", "pH"),
        ("<b>Gewicht</b> von [first_name] in **kg** ____", "Gewicht von in kg"),
        ("Gewicht [kg] < 50", "Gewicht [kg] < 50"),
        ("...", "..."),
    ],
)
def test_questions(text, cleaned):
    assert clean_question(text, {"COPD", "COVID", "METAVIR"}) == cleaned


@pytest.mark.parametrize(
    ("name", "cleaned"),
    [
        ("Trouble Falling or Staying Asleep.", "Trouble falling or staying asleep"),
        ("History of Crohn disease", "History of Crohn disease"),
        ("T3 Vertebra", "T3 vertebra"),
        ("Hepatitis B IgG Antibody", "Hepatitis B IgG antibody"),
        ("mg/dL", "mg/dL"),
    ],
)
def test_names(name, cleaned):
    assert clean_name(name) == cleaned


@pytest.mark.parametrize(
    ("name", "cleaned"),
    [
        ("Body weight:Mass:Pt:^Patient:Qn", "Body weight"),
        ("Glucose^post meal:MCnc:Pt:Urine:Qn:Test strip", "Glucose post meal in Urine"),
        ("Glucose [Mass/volume] in Serum", "Glucose in Serum"),
        ("Sleep: hours: weekdays: mean: total", "Sleep: hours: weekdays: mean: total"),
    ],
)
def test_loinc_axes(name, cleaned):
    assert without_loinc_axes(name) == cleaned


def test_a_stem_goes_only_where_several_questions_have_it():
    stem = "Wie oft hatten Sie in der letzten Woche: "
    assert clean_form([stem + end for end in ("Husten", "Fieber", "kalte Füße")]) == ["Husten", "Fieber", "Kalte Füße"]
    assert clean_form([f"{stem}Husten"] * 3) == [f"{stem}Husten"] * 3


@pytest.mark.parametrize(
    "form",
    [
        ["1. Trimenon", "2. Trimenon"],
        [f"Wie stark waren Ihre Schmerzen in der Woche? {time}" for time in ("morgens", "mittags", "abends")],
        [f"Wie oft hatten Sie in der Woche {what}: {time}" for what in "AB" for time in ("früh", "spät", "nachts")],
    ],
)
def test_what_tells_questions_apart_stays(form):
    assert clean_form(form) == form


def test_acronyms_are_what_the_terminology_mostly_writes_in_capitals():
    names = ["Severe CIDP", "CIDP", "Worst PAIN", "Back pain", "Pain score", "SHOUTED NAME"]
    assert find_acronyms(names) == {"CIDP"}


@settings(derandomize=True, deadline=None)
@given(st.text("aAbBä ß1.)<>*_:[]-?", min_size=1))
def test_no_text_becomes_empty(text):
    assert clean_question(text) and clean_name(text) and all(clean_form([text]))


def stored(folder, names):
    write_store(folder, names)
    write_manifest(folder, [], TerminologyFilters())
    return Terminology(folder)


def test_wordings_lose_their_instrument_and_keep_it_as_a_group(tmp_path):
    names = [Name(f"A{n}", f"SLP-3 - {item}", "X") for n, item in enumerate(["Back Pain", "Snoring", "Naps"])]
    names += [Name("B", "Back pain.", "X", group="list"), Name("C", "Motor - left", "X")]
    names += [Name("L", "Snoring [Sleep survey]", "LOINC:long-name", "1-8")]
    wordings = Wordings(stored(tmp_path, names))
    assert list(wordings.texts) == ["Back pain", "Motor - left", "Naps", "Snoring"]
    rows, concepts = wordings.concepts_of(np.array([3, 0]))
    assert [(row, wordings.concept_ids[c]) for row, c in zip(rows, concepts, strict=True)] == [
        (0, "A1"),
        (0, "L"),
        (1, "A0"),
        (1, "B"),
    ]
    assert wordings.numbers_of(["L", "A", "A1", "Z"]) == [5, 1]
    assert (wordings.name(0, 0), wordings.name(3, 5)) == (names[0], names[5])
    assert (wordings.groups_of(np.arange(6)) @ wordings.group_sizes).tolist() == [3, 3, 3, 1, 0, 1]


@pytest.mark.parametrize("block", [1, 2, 3, 100])
def test_wordings_do_not_depend_on_how_many_names_are_in_memory(block, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_ROWS", block)
    monkeypatch.setattr(arrays, "DECODED_TEXTS", block)
    rows = [("B", "Ödem.", "g"), ("A", "Ödem:", ""), ("B", "Ödem", "g"), ("C", "Back Pain", "h"), ("B", "Naps", "h")]
    wordings = Wordings(stored(tmp_path, [Name(id_, name, "X", group=group) for id_, name, group in rows]))
    assert list(wordings.texts) == ["Back pain", "Naps", "Ödem"]
    assert [part.tolist() for part in wordings.concepts_of(np.arange(3))] == [[0, 1, 2, 2], [2, 1, 0, 1]]
    assert [wordings.name(2, concept).name for concept in (0, 1)] == ["Ödem:", "Ödem"]
    assert wordings.groups_of(np.arange(3)).toarray().tolist() == [[0, 0], [1, 1], [1, 0]]
    assert wordings.group_sizes.tolist() == [2, 1]
