"""The terminology readers."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

from medanno.errors import InputError
from medanno.formats import large_text
from medanno.formats.terminologies import (
    Name,
    TerminologyFilters,
    describe_terminology,
    read_names,
    release,
    terminology_format,
)
from tests.formats.terminology_samples import (
    CDISC,
    CODE_SYSTEM,
    LOINC,
    MRCONSO,
    MRSTY,
    OBO,
    OMOP,
    RF2,
    RF2_CONCEPTS,
    SYNONYMS,
    TABLE,
)

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real files are not in ../shared/data")


@pytest.fixture
def file(tmp_path):
    def write(name, text, encoding="utf-8"):
        path, content = tmp_path / name, text.encode(encoding)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return path

    return write


def names(*paths, **filters):
    return [name.name for name in read_names(paths, TerminologyFilters(**filters))]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, ['Itch "mild"', "Pruritus", "Body height", "height"]),
        ({"preset": "paper"}, ['Itch "mild"', "Body height", "height"]),
        ({"sources": ("msh", "LOINC")}, ["Pruritus", "Body height"]),
        ({"languages": ("GER",)}, ["Jucken, mäßig"]),
        ({"languages": ("de",)}, ["Jucken, mäßig"]),
        ({"sources": ("CHV",), "keep_suppressed": True}, ["tallness", "height"]),
        ({"semantic_types": ("T032",)}, ["Body height", "height"]),
        ({"semantic_types": ("sign or symptom",), "languages": ()}, ['Itch "mild"', "Jucken, mäßig", "Pruritus"]),
    ],
)
def test_umls_filters(file, suffix, filters, expected):
    file(f"MRSTY.RRF{suffix}", MRSTY)
    assert names(file(f"MRCONSO.RRF{suffix}", MRCONSO), **filters) == expected


def test_umls_is_streamed(file, monkeypatch):
    monkeypatch.setattr(large_text, "BLOCK_CHARACTERS", 1000)
    path = file("MRCONSO.RRF", MRCONSO * 5000)
    found = read_names([path])
    assert next(found) == Name("C1", 'Itch "mild"', "NCI", "n1")
    tracemalloc.start()
    count, peak = 1 + sum(1 for _ in found), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 4 * 5000
    assert peak < path.stat().st_size / 4


def test_loinc(file):
    path = file("Loinc.csv", LOINC)
    assert list(read_names([path])) == [
        Name("LOINC:1-1", "Naps per day [X]", "LOINC:long-name", "1-1", "SURVEY.X"),
        Name("LOINC:1-1", "How often do you nap?", "LOINC:item-text", "1-1", "SURVEY.X"),
        Name("LOINC:1-1", "Naps", "LOINC:short-name", "1-1", "SURVEY.X"),
    ]
    assert names(path, sources=("LOINC:long-name",), keep_suppressed=True) == ["Naps per day [X]", "Deprecated Salt"]


def test_a_shifted_loinc_row_is_reported(file, caplog):
    names(file("Loinc.csv", LOINC.replace('"SURVEY.X",', "")))
    assert "line 2: '2.9' is no LOINC status" in caplog.text


def test_cdisc_gives_each_name_once(file):
    assert list(read_names([file("SDTM.txt", CDISC)])) == [
        Name("NCIT:C11", "Rest - Naps", "CDISC:preferred", "C11", "Rest Questionnaire"),
        Name("NCIT:C11", "Naps - by day.", "CDISC:item-text", "C11", "Rest Questionnaire"),
        Name("NCIT:C11", "R1-Naps", "CDISC:synonym", "C11", "Rest Questionnaire"),
        Name("NCIT:C11", "R1-Dozing", "CDISC:synonym", "C11", "Rest Questionnaire"),
        Name("NCIT:C12", "Rest - Dreams", "CDISC:preferred", "C12", "Rest Questionnaire"),
        Name("NCIT:C12", "Do you dream?", "CDISC:item-text", "C12", "Rest Questionnaire"),
        Name("NCIT:C31", "Hour", "CDISC:preferred", "C31", "Unit"),
    ]


def test_obo(file):
    path = file("x.obo.gz", OBO)
    assert list(read_names([path])) == [
        Name("X:1", "itch", "X:label", "X:1"),
        Name("X:1", 'the "scratch" urge!', "X:synonym-exact", "X:1"),
        Name("X:1", "tingle", "X:synonym-related", "X:1"),
    ]
    assert names(path, keep_suppressed=True)[3:] == ["obsolete tickle"]


@pytest.fixture(params=[0, large_text.MIN_STREAMED_BYTES], ids=["streamed", "whole"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(large_text, "MIN_STREAMED_BYTES", request.param)


def test_omop_gives_each_vocabularys_own_code_and_the_synonyms(file, either_way):
    file("CONCEPT_SYNONYM.csv", SYNONYMS.replace("|", "\t"))
    path = file("CONCEPT.csv", OMOP)
    assert [name[:4] for name in read_names([path])] == [
        ("SNOMED:100001", 'Itch "mild"', "SNOMED", "100001"),
        ("RXNORM:77", "Itch cream", "RxNorm", "77"),
        ("OMOP:14", "Skin itch", "Own List", "A1"),
        ("SNOMED:100001", "Pruritus", "SNOMED:synonym", "100001"),
    ]
    assert names(path, languages=("de",)) == ["Jucken"]
    assert names(path, sources=("SNOMED",), keep_suppressed=True) == ['Itch "mild"', "Tickle", "Pruritus", "Tingle"]
    assert names(path, preset="standard", semantic_types=("condition",)) == ['Itch "mild"', "Pruritus"]
    own_ids = read_names([path], TerminologyFilters(concept_column="concept_id"))
    assert [name.concept_id for name in own_ids] == ["11", "13", "14", "11"]


def test_rf2_leaves_out_inactive_names_and_the_names_of_retired_concepts(file, either_way, caplog):
    path = file("sct2_Description_Full-en.txt", RF2)
    assert "Tickle (finding)" in names(path)
    assert "has no sct2_Concept file" in caplog.text
    file("sct2_Concept_Full.txt", RF2_CONCEPTS.replace(",", "\t"))
    assert [name[:4] for name in read_names([path], TerminologyFilters((), (), ("finding",)))] == [
        ("SNOMED:100001", "Itch (finding)", "SNOMED:fsn", "100001"),
        ("SNOMED:100001", "Jucken, mäßig", "SNOMED:synonym", "100001"),
    ]
    facts = describe_terminology(path)
    assert (facts["names"], facts["suppressed"], facts["languages"]) == (4, 2, {"en": 5, "de": 1})


def test_a_fhir_code_system_keeps_its_url_in_each_id(file):
    assert [name[:4] for name in read_names([file("cs.json", CODE_SYSTEM)], TerminologyFilters(languages=()))] == [
        ("https://example.org/skin|a", "Skin", "Skin:display", "a"),
        ("https://example.org/skin|b", "Itch", "Skin:display", "b"),
        ("https://example.org/skin|b", "Jucken, mäßig", "Skin:designation", "b"),
    ]


def test_an_expanded_value_set_may_mix_systems(file, caplog):
    contains = [
        {"system": "http://snomed.info/sct", "code": "100001", "display": "Itch"},
        {"display": "Lab", "contains": [{"system": "http://loinc.org", "code": "8302-2", "display": "Height"}]},
        {"system": "http://snomed.info/sct", "code": "100002", "display": "Tickle", "inactive": True},
    ]
    path = file("vs.json", json.dumps({"resourceType": "ValueSet", "expansion": {"total": 9, "contains": contains}}))
    assert [name[:2] for name in read_names([path])] == [("SNOMED:100001", "Itch"), ("LOINC:8302-2", "Height")]
    assert "holds 3 of its 9 concepts" in caplog.text


def test_named_columns_apply_to_the_files_that_have_them(file):
    paths = [file("own.csv", "Nr,Bezeichnung\n007,Jucken\n"), file("t.csv", TABLE)]
    found = read_names(paths, TerminologyFilters(concept_column="Nr", name_column="Bezeichnung"))
    assert [name[:2] for name in found] == [("007", "Jucken"), ("007", "Itch")]


def test_a_loinc_extract(file):
    (name,) = read_names([file("top.csv", "LOINC_NUM,LONGNAME,RANK\n8302-2,Height,1\n")])
    assert name[:2] == ("LOINC:8302-2", "Height")


def test_table(file):
    assert list(read_names([file("t.csv", TABLE)])) == [Name("007", "Itch", "own:label", "007", "skin")]


def test_decimal_codes_stay_apart_and_an_empty_cell_is_no_synonym(tmp_path):
    (path := tmp_path / "local.csv").write_text(
        "code,name,synonyms\n8140.0,Adenoma,NA\n8140.3,Cancer,nan\n8140,Group,-\n"
    )
    found = [(name.concept_id, name.name) for name in read_names([path])]
    assert found == [("8140.0", "Adenoma"), ("8140.3", "Cancer"), ("8140", "Group")]


def test_a_name_has_plain_single_spaces(file):
    assert names(file("t.csv", 'concept_id,name\nC1,"Dry\xa0skin\n of hand"\n')) == ["Dry skin of hand"]


def test_several_files_and_a_preset_that_only_narrows_umls(file):
    found = names(file("t.csv", TABLE), file("MRCONSO.RRF", MRCONSO), preset="paper")
    assert found == ["Itch", 'Itch "mild"', "Body height", "height"]


def test_a_mistyped_source_among_others_is_refused(file):
    with pytest.raises(InputError, match="No name comes from NIC"):
        names(file("MRCONSO.RRF", MRCONSO), sources=("MSH", "NIC"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("umls", MRCONSO),
        ("loinc", LOINC),
        ("cdisc", CDISC),
        ("obo", OBO),
        ("table", TABLE),
        ("omop", OMOP),
        ("rf2", RF2),
        ("fhir", CODE_SYSTEM),
    ],
    ids=lambda value: value[:5],
)
def test_format_is_known_by_content_in_any_encoding(file, kind, content, encoding):
    path = file("terms", content.replace("\n", "\r\n"), encoding)
    assert terminology_format(path) == kind
    assert names(path, languages=()) == names(file("clean", content), languages=())


@pytest.mark.parametrize("content", [MRSTY, "ID,CUIs\na,C1\n", "question_id,concept_id,name\n1,C1,Itch\n", ""])
def test_other_files_are_no_terminologies(file, content):
    path = file("other.csv", content)
    assert terminology_format(path) is None
    with pytest.raises(InputError, match="is not a terminology"):
        names(path)


@pytest.mark.parametrize(
    ("name", "content", "neighbours", "expected"),
    [
        ("MRCONSO.RRF", MRCONSO, {}, ""),
        ("2019AB/META/MRCONSO.RRF", MRCONSO, {}, "2019AB"),
        ("META/MRCONSO.RRF", MRCONSO, {"release.dat": "umls.release.name=2024AA\n"}, "2024AA"),
        ("MRCONSO.RRF", MRCONSO, {"MRDOC.RRF": "RELEASE|umls.release.name|release_info|2023AB|\n"}, "2023AB"),
        ("Loinc.csv", LOINC, {}, "2.10"),
        ("Loinc_2.77/LoincTable/Loinc.csv", LOINC, {}, "2.77"),
        ("SDTM Terminology 2025-03-25.txt", CDISC, {}, "2025-03-25"),
        ("SDTM Terminology.txt", CDISC, {"SDTM Publication Date Stamp.txt": "Published 2024-09-27"}, "2024-09-27"),
        ("x.obo", OBO, {}, "x/2024-01-31"),
        ("t.csv", TABLE, {}, ""),
        ("CONCEPT.csv", OMOP, {"VOCABULARY.csv": "vocabulary_id,vocabulary_version\nATC,1\nNone,v5.0\n"}, "v5.0"),
        ("sct2_Description_Full-en_INT_20260101.txt", RF2, {}, "20260101"),
        ("skin.json", CODE_SYSTEM, {}, "1.2"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_release(file, name, content, neighbours, expected):
    for neighbour in neighbours.items():
        file(*neighbour)
    assert release(file(name, content)) == expected


@pytest.mark.parametrize(
    ("content", "filters", "message"),
    [
        (MRCONSO, {"sources": ("HPO",)}, "no name passes --data.sources HPO.*sources CHV, NCI, MSHGER, MSH, LNC"),
        (MRCONSO, {"languages": ("fr",)}, "--data.term_languages fr.*languages ENG, GER; 1 suppressed"),
        (MRCONSO, {"semantic_types": ("T032",), "sources": ("NCI",)}, "--data.semantic_types T032"),
        (MRCONSO, {"semantic_types": ("Sign or Symptoms",)}, "T032 Organism Attribute.*Did you mean Sign or Symptom"),
        (MRCONSO, {"preset": "papers"}, "Did you mean paper"),
        (MRCONSO + "C3|ENG|P|L", {}, "line 7: is not a row of MRCONSO.RRF"),
        (OMOP, {"semantic_types": ("Conditions",)}, "Did you mean Condition"),
        (RF2.replace("100003", "1.00E+05"), {}, "line 7: '1.00E.05' is no SNOMED CT id"),
        ('{"resourceType": "ValueSet", "compose": {"include": [{"system": "urn:x"}]}}', {}, "its .expand"),
        ('{"resourceType": "CodeSystem", "concept": [1]}', {}, "not laid out as"),
        ('{"resourceType": "Questionnaire"}', {}, "holds no FHIR CodeSystem or ValueSet"),
        ("Nr,Bezeichnung\na,Jucken\n", {}, "starts with: Nr, Bezeichnung.*--data.concept_column"),
        (TABLE, {"name_column": "Label"}, "has no column Label"),
        (OBO, {"preset": "paper"}, "applies to UMLS"),
        (OBO + "[Term]\nname: ache\n", {}, "line 18: the term has no id"),
        (LOINC.replace("1-1", "01. Jan"), {}, "line 2: '01. Jan' is no LOINC code"),
        ("concept_id,name\nC1,\n", {}, "line 2: the row has no name"),
        ("concept_id,name\nC1,Pain, chest\n", {}, "line 2: more cells"),
        ("concept_id,name\n", {}, "holds no names"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_faults_name_the_cause(file, content, filters, message):
    file("MRSTY.RRF", MRSTY)
    with pytest.raises(InputError, match=message):
        names(file("terms", content), **filters)


def test_missing_and_damaged_files(file, tmp_path):
    path = file("MRCONSO.RRF.gz", MRCONSO * 500)
    with pytest.raises(InputError, match=r"needs MRSTY\.RRF"):
        names(path, semantic_types=("T032",))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged gzip"):
        names(path)
    with pytest.raises(InputError, match="cannot be read"):
        read_names([tmp_path / "absent"])


@needs_data
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("umls/scispacy/MRCONSO.RRF", {"rows": 3, "concepts": 2, "ENG": 3, "suppressed": 0}),
        ("umls/xmen/MRCONSO.RRF", {"rows": 8, "concepts": 2, "ENG": 5, "suppressed": 1}),
        ("loinc/LoincTableCoreTiny.csv", {"rows": 28, "concepts": 28, "active": 27}),
        ("cdisc/SDTM_Terminology_excerpt.txt", {"codelists": 8, "terms": 86, "concepts": 43}),
        ("obo/symp.obo", {"terms": 1020, "concepts": 895, "synonyms": 247}),
        ("../forms/openehr/terminology.tsv", {"concepts": 5402}),
    ],
)
def test_real_terminologies(name, counts):
    found = describe_terminology(DATA / "formats" / name)
    assert {key: (found | found["languages"])[key] for key in counts} == counts


@needs_data
def test_real_cdisc_names_are_those_of_the_benchmark():
    ours = {name[:3] for name in read_names([DATA / "formats/cdisc/SDTM_Terminology_excerpt.txt"])}
    ids = {id_ for id_, _, _ in ours}
    rows = (DATA / "forms/questionnaires/terminology.tsv").read_text(encoding="utf-8").splitlines()
    assert ours == {tuple(row.split("\t")) for row in rows if row.partition("\t")[0] in ids}


def test_a_table_of_ids_and_names_needs_no_header(tmp_path):
    (tmp_path / "terms.tsv").write_text("X:1\tBody height\tX\nX:2\tAge\tX\n")
    assert [name[:3] for name in read_names([tmp_path / "terms.tsv"])] == [
        ("X:1", "Body height", "X"),
        ("X:2", "Age", "X"),
    ]


@pytest.mark.parametrize(
    ("header", "filters", "hint"),
    [
        ("concept_id,nmae,source,language", {}, "name where the file has nmae"),
        ("concept_id,name,source,language", {"languages": ("englsh",)}, "en"),
        ("concept_id,name,source,language", {"sources": ("cdsic",)}, "CDISC"),
    ],
)
def test_a_mistyped_column_or_filter_suggests_the_nearest(tmp_path, header, filters, hint):
    (tmp_path / "terms.csv").write_text(f"{header}\nX:1,Age,CDISC,en\n")
    with pytest.raises(InputError, match=f"Did you mean {hint}"):
        list(read_names([tmp_path / "terms.csv"], TerminologyFilters(**filters)))
