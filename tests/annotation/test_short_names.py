import numpy as np
import pytest

from medanno.annotation.short_names import short_name
from medanno.annotation.wordings import Wordings
from medanno.formats.terminologies import Name
from tests.annotation.test_cleanup import stored

CODES = {
    "G43": "Migraine",
    "G43.0": "Migraine without aura",
    "G43.9": "Migraine, unspecified",
    "N39.42": "Incontinence without sensory awareness",
    "R05": "Cough",
    "X05": "Cough NOS",
}


def concepts_by_wording(wordings):
    pairs = zip(*wordings.concepts_of(np.arange(len(wordings.texts))), strict=True)
    return sorted((wordings.texts[row], wordings.concept_ids[concept]) for row, concept in pairs)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("Unspecified asthma, uncomplicated", "Asthma"),
        ("Hepatomegaly, not elsewhere classified", "Hepatomegaly"),
        ("Essential (primary) hypertension", "Essential hypertension"),
        ("Gastric ulcer, unspecified as acute or chronic, without hemorrhage or perforation", "Gastric ulcer"),
        ("Urinary tract infection, site not specified", "Urinary tract infection"),
        ("Cystitis, unspecified with hematuria", "Cystitis with hematuria"),
        ("Calculus without cholecystitis with obstruction", "Calculus with obstruction"),
        ("Osteophyte, unspecified hip", "Osteophyte, hip"),
        ("Hemiplegia, unspecified affecting left side", "Hemiplegia, affecting left side"),
        ("Pain in unspecified joint", "Pain in joint"),
        ("Laceration without foreign body of unspecified ear", "Laceration without foreign body of ear"),
        ("Burn of unspecified degree of hand", "Burn of hand"),
        *(
            (name, name)
            for name in [
                "Unspecified",
                "Trichiasis without entropion left upper eyelid",
                "Injury of heart with or without hemopericardium",
                "Injury of other and unspecified organs",
                "Erosive (osteo)arthritis",
                "Perinatal NEC",
            ]
        ),
    ],
)
def test_a_short_name_keeps_all_that_is_stated(name, short):
    assert short_name(name) == short


def test_a_short_name_goes_to_the_residual_code_and_never_takes_another_codes_name(tmp_path):
    wordings = Wordings(stored(tmp_path, [Name(id_, name, "X") for id_, name in CODES.items()]), 3)
    assert concepts_by_wording(wordings) == [
        ("Cough", "R05"),
        ("Cough NOS", "X05"),
        ("Incontinence without sensory awareness", "N39.42"),
        ("Migraine", "G43.9"),
        ("Migraine without aura", "G43.0"),
        ("Migraine, category of codes", "G43"),
        ("Migraine, unspecified", "G43.9"),
    ]
    assert [wordings.name(3, 2).name, wordings.name(5, 0).name] == ["Migraine, unspecified", "Migraine"]


def test_a_terminology_that_is_no_classification_keeps_its_wordings_and_indexes(tmp_path):
    names = [Name(f"C{n}", f"Finding {n} (left)", "X") for n in range(30)] + [Name("C", "Pain, unspecified", "X")]
    wordings = Wordings(stored(tmp_path, names), 3)
    assert (wordings.file_prefix, len(wordings.texts)) == ("wordings-v1.", len(names))


def test_a_read_only_folder_serves_with_the_names_that_it_has(tmp_path, monkeypatch):
    terminology = stored(tmp_path, [Name(id_, name, "X") for id_, name in CODES.items()])
    earlier = list(Wordings(terminology, 2).texts)
    monkeypatch.setattr("os.access", lambda *_: False)
    assert list(Wordings(terminology, 3).texts) == earlier
