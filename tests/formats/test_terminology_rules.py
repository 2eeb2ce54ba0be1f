"""What each terminology's specification says is a name, a language or retired. The samples are model-written."""

import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from medanno.cache import terminologies
from medanno.cache.terminologies import open_terminology, write_manifest, write_store
from medanno.errors import InputError
from medanno.formats.digests import content_digest
from medanno.formats.terminologies import Name, TerminologyFilters, describe_terminology, read_names, terminology_format
from medanno.formats.text import stated_encoding
from tests.formats.terminology_samples import MRCONSO

LOINC = "LOINC_NUM,STATUS,LONG_COMMON_NAME\n1-0,ACTIVE,Fever\n2-8,DISCOURAGED,Cough\n3-6,DEPRECATED,Rash\n"
VARIANT = "LOINC_NUM,LONG_COMMON_NAME,LinguisticVariantDisplayName\n1-0,,Fieber\n3-6,Ausschlag,\n"
FULL_RELEASE = """\
id effectiveTime active conceptId languageCode typeId term
11 20100131 0 990001 en 900000000000003001 Fever_(disorder)
11 20020131 1 990001 en 900000000000003001 Fever_(disorder)
12 20100131 1 990001 en 900000000000003001 Fever_(finding)
13 20020131 1 990002 en 900000000000003001 Rash_(disorder)
14 20020131 1 990001 en 900000000000013009 Fever
""".replace(" ", "\t").replace("_", " ")
PAGE = json.dumps(
    {"resourceType": "ValueSet", "expansion": {"total": 3, "contains": [{"code": "f", "display": "Fever"}]}}
)
PROPERTIES = "http://hl7.org/fhir/concept-properties"
STATUS = "http://hl7.org/fhir/StructureDefinition/structuredefinition-standards-status"


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def names(*paths, **filters):
    return [name.name for name in read_names(paths, TerminologyFilters(**filters))]


def test_a_discouraged_loinc_code_is_suppressed(file):
    assert names(file("Loinc.csv", LOINC)) == ["Fever"]
    assert names(file("Loinc.csv", LOINC), keep_suppressed=True) == ["Fever", "Cough", "Rash"]


def test_a_linguistic_variant_has_its_language_and_the_main_tables_status(file):
    main, variant = file("a/core.csv", LOINC), file("b/deDE99LinguisticVariant.csv", VARIANT)
    assert names(variant, main, languages=("en", "de")) == ["Fieber", "Fever"]
    assert names(main, variant) == ["Fever"]
    file("LoincTable/Loinc.csv", LOINC)
    assert names(file("AccessoryFiles/LinguisticVariants/deAT24LinguisticVariant.csv", VARIANT), languages=("de",)) == [
        "Fieber"
    ]
    with pytest.raises(InputError, match="only its name tells its language"):
        names(file("german.csv", VARIANT))


@pytest.mark.parametrize(
    ("facts", "is_retired"),
    [
        ({"property": [{"code": "deprecated", "valueDateTime": "2019-01-01"}]}, True),
        ({"property": [{"code": "deprecationDate", "valueDateTime": "2019"}]}, True),
        ({"property": [{"code": "retirementDate", "valueDateTime": "2019-01-01T10:00:00Z"}]}, True),
        ({"property": [{"code": "gone", "valueBoolean": True}]}, True),
        ({"property": [{"code": "state", "valueCode": "retired"}]}, True),
        ({"extension": [{"url": STATUS, "valueCode": "deprecated"}]}, True),
        ({"extension": [{"url": STATUS, "valueCode": "normative"}]}, False),
        ({"property": [{"code": "retirementDate", "valueDateTime": "2999-01-01"}]}, False),
        ({"property": [{"code": "gone", "valueBoolean": False}, {"code": "since", "valueDateTime": "2019"}]}, False),
    ],
)
def test_the_ways_in_which_a_code_system_retires_a_concept(file, facts, is_retired):
    declared = [{"code": "gone", "uri": f"{PROPERTIES}#inactive"}, {"code": "state", "uri": f"{PROPERTIES}#status"}]
    concepts = [{"code": "q", "display": "Questionnaire"}, {"code": "linkId", "display": "Cough", **facts}]
    path = file("cs.json", json.dumps({"resourceType": "CodeSystem", "property": declared, "concept": concepts}))
    assert terminology_format(path) == "fhir"
    assert names(path) == ["Questionnaire", *["Cough"] * (not is_retired)]


def test_a_full_release_goes_by_the_latest_tag(file):
    assert names(file("sct2_Description_Full.txt", FULL_RELEASE), semantic_types=("disorder",)) == ["Rash (disorder)"]


def test_obo_synonyms_have_types_languages_and_older_tags(file):
    path = file(
        "terms.obo",
        '[Term]\nid: T:1\nname: Fever\nsynonym: "Ague" EXACT obsolete_synonym []\nexact_synonym: "Pyrexia" []\n'
        'synonym: "Fieber" EXACT [] {language="de"}\nsynonym: "Heat" RELATED layperson [] ! not obsolete\n',
    )
    assert [name[1:3] for name in read_names([path])] == [
        ("Fever", "T:label"),
        ("Heat", "T:synonym-related"),
        ("Pyrexia", "T:synonym-exact"),
    ]
    assert names(path, languages=("de",), keep_suppressed=True) == ["Fever", "Ague", "Fieber", "Heat", "Pyrexia"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_parts_of_mrconso_must_be_joined(file, order):
    cut = MRCONSO.index("\n") + 9
    parts = [
        file(f"MRCONSO.RRF.a{n}.gz", gzip.compress(text.encode()))
        for n, text in zip("ab", [MRCONSO[:cut], MRCONSO[cut:]], strict=True)
    ]
    with pytest.raises(InputError, match="join them"):
        names(*parts[::order])


def test_a_tables_language_may_be_a_name_but_no_slip(file):
    table = "concept_id,name,language\nX:1,Fever,eng\nX:2,Cough,English\nX:3,Husten,Deutsch\n"
    assert names(file("t.csv", table)) == ["Fever", "Cough"]
    with pytest.raises(InputError, match="line 3: 'Englsh' is no language"):
        names(file("t.csv", table.replace("English", "Englsh")))


@pytest.mark.parametrize(
    "content",
    [
        '{"concept_id": "C1", "canonical_name": "Dyspnea", "aliases": ["Short of breath", "SOB"]}\n{"concept_id": "C2", "canonical_name": "Cough", "aliases": []}',
        "cui,name\nC1,Dyspnea|Short of breath | SOB\nC2,Cough\n",
        "code,term,Synonyms\nC1,Dyspnea,Short of breath; SOB\nC2,Cough,\n",
        "id,name,aliases\nC1,Dyspnea,\"['Short of breath', 'SOB']\"\nC2,Cough,[]\n",
        '"id","name","synonyms"\n"C1","Dyspnea","Short of breath|SOB"\n"C2","Cough",NA\n',
        {"id": ["C1", "C2"], "name": ["Dyspnea", "Cough"], "aliases": [["Short of breath", "SOB"], []]},
    ],
    ids=["scispaCy", "MedCAT", "spreadsheet", "pandas", "R", "Parquet"],
)
def test_a_row_may_hold_several_names(file, content):
    path = file("terms", content if isinstance(content, str) else "")
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    assert [name[:2] for name in read_names([path])] == [
        ("C1", "Dyspnea"),
        ("C1", "Short of breath"),
        ("C1", "SOB"),
        ("C2", "Cough"),
    ]
    assert describe_terminology(path).items() >= {"names": 4, "rows": 2, "concepts": 2}.items()


def test_ids_that_were_taken_for_numbers(file, tmp_path):
    path = file("t.csv", "code,term\n5100011.0,Height\n250.0,Diabetes\n1E10,Influenza\n")
    assert [(name.concept_id, name.code) for name in read_names([path])] == [
        ("5100011",) * 2,
        ("250.0",) * 2,
        ("1E10",) * 2,
    ]
    book = openpyxl.Workbook()
    for row in (["code", "term"], [451231000124101, "Mask"], [1.08312310001191e16, "Tube"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for path in (file("t.csv", "code;term\n71;Mask\n4,51231E+14;Tube\n"), tmp_path / "t.xlsx"):
        with pytest.raises(InputError, match=r"line 3: the id \d[.,]\d+E\+1\d has lost digits"):
            names(path)


@pytest.mark.parametrize(
    ("content", "warning"),
    [(PAGE, "holds 1 of its 3 concepts"), (FULL_RELEASE, "has no sct2_Concept file")],
    ids=["fhir", "rf2"],
)
def test_the_cache_repeats_a_readers_warning(file, tmp_path, caplog, content, warning):
    path = file("terms", content)
    for _ in range(2):
        caplog.clear()
        open_terminology([path], TerminologyFilters(), tmp_path / "cache")
        assert caplog.text.count(warning) == 1


def test_the_cache_goes_by_the_stated_encoding(file, tmp_path):
    path = file("t.csv", "concept_id,name\nX:1,Головная боль\n".encode("cp1251"))
    for encoding in ("cp1252", "cp1251"):
        with stated_encoding(encoding):
            (text,) = open_terminology([path], TerminologyFilters(), tmp_path / "cache").texts
        assert text == "Головная боль".encode("cp1251").decode(encoding)
    with pytest.raises(InputError, match=r"--data\.encoding"):
        open_terminology([path], TerminologyFilters(), tmp_path / "cache")


@pytest.mark.parametrize(
    ("held", "is_kept"), [(["Fever|Pyrexia"], False), (["Fever"], False), (["Fever", "Pyrexia"], True)]
)
def test_an_earlier_readers_store_serves_only_if_it_has_the_right_names(file, tmp_path, held, is_kept):
    path, filters = file("t.csv", "cui,name\nC1,Fever|Pyrexia\n"), TerminologyFilters()
    earlier = (
        tmp_path / "terminologies-v1" / terminologies._folder_name([[content_digest(path)], [], filters.as_stored()])
    )
    write_store(earlier, [Name("C1", name, "", "C1") for name in held])
    write_manifest(earlier, [], filters)
    (earlier / "vectors-0.npy").write_bytes(b"an index")
    store = open_terminology([path], filters, tmp_path)
    assert list(store.texts) == ["Fever", "Pyrexia"]
    assert (store.folder / "vectors-0.npy").exists() == is_kept
