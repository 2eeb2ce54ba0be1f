"""The questions are model-written."""

import pytest

from medanno.annotation.structure import Qualifier, parts_of, qualifier_of, qualifier_of_name, term_of, without_units


@pytest.mark.parametrize(
    "unit",
    [" (mg/dl)", " [µmol/l]", " (10^9/L)", " in kg", ", mg/dl", " /µl", " (°C)", " (NRS 0-10)", " (3,5 - 5,1 mmol/l)"],
)
def test_units_and_ranges_go(unit):
    assert without_units(f"Messwert{unit}") == "Messwert"


@pytest.mark.parametrize(
    "question", ["Multiple Sklerose (MS)", "Alter < 50", "Typ (I/II)", "Pain in head", "Fieber (über 38 °C)", "kg"]
)
def test_what_only_looks_like_a_unit_stays(question):
    assert without_units(question) == question


@pytest.mark.parametrize(
    ("question", "term"),
    [
        ("Hat die Patientin/der Patient eine Sepsis", "Sepsis"),
        ("Leidet der/die Patient*in an Asthma?", "Asthma"),
        ("Wurde bei Ihnen jemals ein Herzinfarkt diagnostiziert?", "Herzinfarkt"),
        ("Hatten Sie in den letzten 14 Tagen Fieber?", "Fieber"),
        ("Liegt eine Hepatitis A vor?", "Hepatitis A"),
        ("Allergien (z. B. Pollen) bekannt?", "Allergien"),
        ("Fieber nicht vorhanden", "Fieber nicht vorhanden"),
        ("Have you ever been diagnosed with a stroke?", "stroke"),
        ("Anzahl der Geburten", "Anzahl der Geburten"),
        ("Ist vorhanden?", ""),
    ],
)
def test_the_term_inside_a_sentence(question, term):
    assert term_of(question) == term


@pytest.mark.parametrize(
    ("term", "parts"),
    [
        ("Übelkeit und Erbrechen", ["Übelkeit", "Erbrechen"]),
        ("Fever, chills or night sweats", ["Fever", "chills", "night sweats"]),
        ("Husten/Auswurf", ["Husten", "Auswurf"]),
        ("Hals- und Ohrenweh", []),
        ("CD4/CD8", []),
        ("Hernie rechts/links", []),
        ("Pain in arms and legs", []),
    ],
)
def test_joined_terms(term, parts):
    assert parts_of(term) == parts


QUALIFIED = {
    Qualifier.NEGATION: [
        *("Kein Fieber", "Fieberfrei", "Ohne Fieber", "Fieber: nein", "Fieber nicht vorhanden", "Nie geraucht"),
        *("Ausschluss Pneumonie", "Patient hat keine Schmerzen", "No fever", "Denies pain", "Sin fiebre"),
        *("Husten (nein)", "Fieber [nein]", "Fieber (nicht vorhanden)", "Proteinurie: neg.", "Proteinurie negativ"),
    ],
    Qualifier.FAMILY: [
        *("Diabetes in der Familie", "Familienanamnese: Krebs", "Hatte Ihr Vater einen Herzinfarkt?"),
        *("Brustkrebs bei Verwandten", "Asthma (Mutter)", "Family history of stroke", "Antécédents familiaux d'asthme"),
        *("Familiäre Erkrankungen", "Familie", "Asthma (familiär)", "Brustkrebs Mutter", "Vater Herzinfarkt"),
        *("Hatte Ihre Oma Brustkrebs?", "Teil B: Familienanamnese"),
    ],
    Qualifier.NEGATION | Qualifier.FAMILY: ["Kein Krebs in der Familie"],
    Qualifier.NONE: [
        *("Familienstand", "Muttermal", "Familiäre Hypercholesterinämie", "Nicht-Hodgkin-Lymphom", "Dor no peito"),
        *("Diabetes ohne Komplikationen", "Herzkrankheit (nicht Bluthochdruck)", "No. of births", "Freies T4"),
    ],
}


@pytest.mark.parametrize("qualifier", QUALIFIED)
def test_negation_and_family_history(qualifier):
    assert [question for question in QUALIFIED[qualifier] if qualifier_of(question) != qualifier] == []


def test_the_names_that_may_answer_a_qualified_question():
    assert {qualifier_of_name(name) for name in ("No fever", "Afebrile", "Non-smoker")} == {Qualifier.NEGATION}
    assert qualifier_of_name("Family history of diabetes mellitus") == Qualifier.FAMILY
    assert {qualifier_of_name(name) for name in ("Fever", "Familial hypercholesterolemia")} == {Qualifier.NONE}
