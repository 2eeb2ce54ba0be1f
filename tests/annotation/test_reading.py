"""The questions, names and dictionary lines are model-written."""

import numpy as np
import pytest

from medanno.annotation.reading import FormReader, Query, query_vectors
from medanno.annotation.structure import Qualifier, has_qualifier
from medanno.annotation.word_for_word import WordForWord, as_text
from medanno.annotation.wordings import Wordings
from medanno.errors import InputError
from medanno.formats.forms import Question
from medanno.formats.terminologies.names import Name
from medanno.translators import ding
from medanno.translators.chat import Rewrite
from medanno.translators.glossary import built_in_entries, table_entries
from tests.annotation.test_cleanup import stored

NAMES = "Hypertension|Platelet count|Inguinal hernia|Rib fracture|Estradiol level|Cough|Chest pain|Testicular atrophy"


@pytest.fixture(scope="module")
def wordings(tmp_path_factory):
    return Wordings(stored(tmp_path_factory.mktemp("names"), [Name(name, name, "X") for name in NAMES.split("|")]))


def read(wordings, text, glossary=(), rewrite=None, language="de", **more):
    return FormReader(wordings, glossary, True).read([Question("", text, language=language, **more)], [rewrite])[0]


def english(*arguments, **more):
    return list(dict.fromkeys(query.english for query in read(*arguments, **more).queries))


@pytest.mark.parametrize(
    ("question", "reading"),
    [
        ("Bluthochdruck", "hypertension"),
        ("Thrombozyten (Gpt/l)", "platelet"),
        ("Z. n. pAVK", "history of peripheral arterial occlusive disease"),
        ("Hodenatrophie", "testicular atrophy"),
        ("Splenomegalie", "spleen enlargement"),
        ("Oestradiolspiegel", "estradiol level"),
        ("Nasen- und Ohrenschmerzen", "nose pain and ear pain"),
        ("Tumor: HER2-, Größe < 2,5", "Tumor: HER2 negative, height < 2,5"),
        ("Thrombozyten ↓", "platelet decreased"),
        ("Xyzzy III°", "Xyzzy third degree"),
        ("Xyzzy 1. Grades", "Xyzzy first degree"),
        ("Schmerz im Xyzzy", "pain in Xyzzy"),
    ],
)
def test_a_reading_from_the_built_in_glossary(wordings, question, reading):
    assert english(wordings, question) == [reading]


@pytest.mark.parametrize(
    ("question", "reading"),
    [
        ("HTA", "hypertension"),
        ("Tos seca", "cough dry"),
        ("Fracturas de las costillas", "fracture of rib"),
        ("dolor toracico", "pain chest"),
        ("Recuento de plaquetas (mg/dl)", "count of platelet"),
        ("Ojo III°", "eye III"),
        ("Xyzzyojo en los pulmones", "Xyzzyojo in lung"),
    ],
)
def test_a_spanish_reading(wordings, question, reading):
    assert english(wordings, question, language="es") == [reading]


def test_a_spanish_form_is_recognised(wordings):
    assert english(wordings, "Dolor de cabeza sin fiebre", language="") == ["headache without fever"]
    assert english(wordings, "Mal de tête sans fièvre", language="") == ["Mal de tête sans fièvre"]


@pytest.mark.parametrize(
    ("question", "qualifier"),
    [
        *((text, "NEGATION") for text in ["Nunca ha tenido tos", "Ni tos ni fiebre", "Niega tos", "¿No tiene tos?"]),
        *((text, "NEGATION") for text in ["Paciente sin tos", "Ausencia de tos", "Ningún dolor"]),
        ("Madre con diabetes", "FAMILY"),
        ("Linfoma no Hodgkin", "NONE"),
    ],
)
def test_spanish_negations_and_relatives_qualify(wordings, question, qualifier):
    assert read(wordings, question, language="es").qualifier.name == qualifier


def test_spanish_cognates_are_found_by_their_english_spelling(tmp_path):
    names = Wordings(stored(tmp_path, [Name("C1", "Spasticity, infection and venous lymphedema", "X")]))
    assert english(names, "espasticidad, infecciones, linfedema", language="es") == [
        "spasticity, infection, lymphedema"
    ]


def test_a_glossarys_entry_is_searched_in_english_alone_too(wordings):
    assert [query.text for query in read(wordings, "Thrombozyten").queries] == ["Thrombozyten", "platelet"]
    assert [query.text for query in read(wordings, "Hodenatrophie").queries] == ["Hodenatrophie"]


def test_the_names_choose_the_sense(wordings):
    assert english(wordings, "Bruch der Rippe") == ["fracture rib"]
    assert english(wordings, "Bruch der Leiste") == ["hernia inguinal"]


def test_ding_adds_words_and_parts(wordings):
    entries = ding.parse_ding(["Stoß {m} :: push; cough", "Klinke {f} :: latch"])
    assert as_text(WordForWord(wordings, ding=entries).read("Stoß, Klinkenstoß")) == "cough, latch cough"


@pytest.mark.slow
@pytest.mark.skipif(not ding.DEBIAN_FILE.is_file(), reason="needs Ding, from Debian's package trans-de-en")
def test_the_real_ding(wordings):
    lines = [line for line in ding.DEBIAN_FILE.read_text("utf-8").splitlines() if line.startswith(("Gurk", "Sellerie"))]
    words = WordForWord(wordings, {}, built_in_entries(), ding.parse_ding(lines)).read("Gurkenunverträglichkeit")
    assert as_text(words) in ("cucumber intolerance", "cucumbers intolerance")


def test_the_users_table_wins_in_any_language(wordings, tmp_path):
    (path := tmp_path / "own.csv").write_text(
        "text,translation\nHochdruck,HTN\nStar,bird\nhosta,cough\nCP,chest pain\n"
    )
    assert english(wordings, "Lungenhochdrucks, grauer Star", [str(path)]) == ["pulmonary hypertension, grauer bird"]
    assert english(wordings, "Augenhochdruck", [str(path)]) == ["eye HTN"]
    assert english(wordings, "Torr hosta", [str(path)], language="sv") == ["Torr cough"]
    assert english(wordings, "CP", [str(path)], language="en") == ["chest pain"]


@pytest.mark.parametrize(("rows", "cause"), [("", "no rows"), ("Fieber,fever,Deutsh\n", "'Deutsh' is no language")])
def test_a_table_that_would_go_unused_is_refused(tmp_path, rows, cause):
    (tmp_path / "own.csv").write_text(f"text,translation,language\n{rows}")
    with pytest.raises(InputError, match=cause):
        table_entries([tmp_path / "own.csv"], "de")


def test_none_switches_all_off_and_english_is_left_alone(wordings):
    assert english(wordings, "Östradiol im Blut", ["none"]) == ["Östradiol im Blut"]
    assert english(wordings, "AF after St. John's wort", language="en") == ["AF after St. John's wort"]


@pytest.mark.parametrize(
    ("question", "reading"),
    [("KHK", "coronary heart disease"), ("Cough after a fall", "Cough after a fall"), ("Dose oubliée", "Dose oubliée")],
)
def test_a_form_that_states_no_language(wordings, question, reading):
    assert english(wordings, question, language="") == [reading]


def test_a_question_that_depends_on_its_heading(wordings):
    assert english(wordings, "Vorhanden?", section="Husten")[0] == "cough"
    assert english(wordings, "Vorhanden?", section="Symptome", parent="Haben Sie Husten?")[0] == "cough"
    assert english(wordings, "Schweregrad", section="Husten", parent="Vorhanden?") == ["cough: severity", "severity"]
    assert english(wordings, "trocken", parent="Husten", is_option=True) == ["cough: dry", "dry"]
    assert english(wordings, "Fieber", section="Husten") == ["fever"]


@pytest.mark.parametrize(
    ("question", "fitting", "plain"),
    [
        ("Kein Gewichtsverlust", "No weight loss", "Weight loss"),
        ("Kein Appetitverlust", "No loss of appetite", "No appetite"),
        ("Keine Synkope", "No syncope", "Loss of consciousness"),
        ("Keine Unruhe", "No restlessness", "Restlessness"),
        ("Kein Non-Hodgkin-Lymphom", "No non-Hodgkin lymphoma", "Non-Hodgkin lymphoma"),
        ("HER2+", "HER2 positive", "HER2 negative"),
        ("HER2-", "HER2 negative", "HER2 positive"),
    ],
)
def test_a_name_must_have_the_questions_negation_or_sign(wordings, question, fitting, plain):
    qualifier = read(wordings, question).qualifier
    assert (has_qualifier(fitting, qualifier), has_qualifier(plain, qualifier)) == (True, False)


def test_a_heading_may_follow_a_colon(wordings):
    assert english(wordings, "Vorhanden?", section="Symptome: Husten")[0] == "cough"
    assert english(wordings, "Vorhanden?", section="Husten: bitte ankreuzen")[0] == "cough"


def test_only_a_family_history_is_inherited(wordings):
    assert read(wordings, "Husten", section="Familienanamnese").qualifier == Qualifier.FAMILY
    assert read(wordings, "Husten", section="Keine Teilnahme wegen").qualifier == Qualifier.NONE
    assert read(wordings, "keiner", parent="Husten", is_option=True).qualifier == Qualifier.NEGATION


def test_a_translator_takes_the_place_of_the_dictionaries(wordings):
    assert english(wordings, "Vorhanden?", (), Rewrite("Present?", ""), section="Husten")[0] == "cough"
    assert english(wordings, "Vorhanden?", (), Rewrite("Present?", "Cough")) == ["Cough", "Present?"]
    assert read(wordings, "Kein Husten", (), Rewrite("No cough", "Cough")).qualifier == Qualifier.NEGATION


def test_a_query_has_the_mean_of_its_two_texts():
    vectors = {"": [1.0, 1], "Husten": [2.0, 0], "cough": [0, 5.0]}
    queries = [Query("Husten", "cough"), Query("cough", "cough"), Query("", "")]
    found = query_vectors(queries, lambda texts: np.array([vectors[text] for text in texts]), 0.75)
    assert [vector.tolist() for vector in found.values()] == [[0.25, 0.75], [0, 5], [0, 0]]
