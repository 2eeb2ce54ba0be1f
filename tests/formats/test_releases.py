"""Successors, preferred names and other tools' mappings. The files are model-written, with made-up ids."""

import pytest

from medanno.errors import InputError
from medanno.formats.review.mappings import read_mappings
from medanno.formats.terminologies import read_names
from medanno.formats.terminologies.preferred import preferred_names
from medanno.formats.terminologies.successors import successors
from tests.formats.sheets import decide, proposal, run
from tests.support import rows_of


def tabs(*rows):
    return "".join("\t".join(row.split("|")) + "\n" for row in rows)


SYNONYM, FSN, US, GB = "900000000000013009", "900000000000003001", "900000000000509007", "900000000000508004"
PREFERRED, ACCEPTABLE = "900000000000548007", "900000000000549004"
REPLACED_BY, POSSIBLY, MOVED_TO = "900000000000526001", "900000000000523009", "900000000000524003"
MEMBER = "id|effectiveTime|active|refsetId|referencedComponentId"
OBO = {
    "a.obo": "format-version: 1.2\n"
    "[Term]\nid: HP:1\nis_obsolete: true\nreplaced_by: HP:2 ! retired too\nconsider: HP:5\n"
    "[Term]\nid: HP:2\nis_obsolete: true\nreplaced_by: HP:4\n"
    "[Term]\nid: HP:3\nis_obsolete: true\nconsider: HP:4\nconsider: HP:5\nconsider: HP:3\n"
    "[Term]\nid: HP:4\nname: Fever\n[Term]\nid: HP:5\nname: Cough\nalt_id: HP:6\n"
}
LOINC = {
    "Loinc.csv": "LOINC_NUM,STATUS,LONG_COMMON_NAME\n1-8,DEPRECATED,Old\n2-6,ACTIVE,New\n",
    "MapTo.csv": '"LOINC","MAP_TO","COMMENT"\n"1-8","2-6",""\n',
}
UMLS = {
    "MRCONSO.RRF": "".join(f"C000000{n}|ENG|P|L|PF|S|Y|A||||TOY|PT|T|Name {n}|0|N||\n" for n in (4, 5)),
    "MRCUI.RRF": "C0000001|2020AA|SY|||C0000004|Y|\nC0000001|2020AA|RO|||C0000005|Y|\nC0000002|2020AA|DEL|||||\nC0000003|2020AA|RB|||C0000005|Y|\n",
}
RF2 = {
    "Terminology/sct2_Description_Full-en_INT_20240101.txt": tabs(
        "id|effectiveTime|active|conceptId|languageCode|typeId|term",
        f"11|20200101|1|100004|en|{FSN}|Edema (finding)",
        f"12|20200101|1|100004|en|{SYNONYM}|Dropsy",
        f"13|20200101|1|100004|en|{SYNONYM}|Oedema",
        f"14|20200101|1|100004|en|{SYNONYM}|Edema",
        f"15|20200101|1|100005|en|{SYNONYM}|Cough",
    ),
    "Terminology/sct2_Concept_Full_INT_20240101.txt": tabs(
        "id|effectiveTime|active", "100004|20200101|1", "100005|20200101|1"
    ),
    "Refset/Language/der2_cRefset_LanguageFull-en_INT_20240101.txt": tabs(
        f"{MEMBER}|acceptabilityId",
        f"a|20200101|1|{US}|11|{PREFERRED}",
        f"b|20230101|1|{US}|12|{ACCEPTABLE}",
        f"b|20200101|1|{US}|12|{PREFERRED}",
        f"c|20200101|1|{GB}|13|{PREFERRED}",
        f"d|20230101|1|{US}|14|{PREFERRED}",
    ),
    "Refset/Content/der2_cRefset_AssociationFull_INT_20240101.txt": tabs(
        f"{MEMBER}|targetComponentId",
        f"a|20200101|1|{REPLACED_BY}|100001|100005",
        f"a|20230101|0|{REPLACED_BY}|100001|100005",
        f"b|20230101|1|{POSSIBLY}|100001|100004",
        f"c|20230101|1|{MOVED_TO}|100002|100005",
    ),
}
OMOP = {
    "CONCEPT.csv": tabs(
        "concept_id|concept_name|vocabulary_id|standard_concept|concept_code|invalid_reason",
        "1|Old|SNOMED||100001|U",
        "4|Fever|SNOMED|S|100004|",
        "5|Cough|SNOMED|S|100005|",
        "6|Cough|ICD10CM||R05|",
        "7|Own|Local||x|",
    ),
    "CONCEPT_RELATIONSHIP.csv": tabs(
        "concept_id_1|concept_id_2|relationship_id|invalid_reason",
        "1|4|Concept replaced by|",
        "1|5|Maps to|D",
        "1|5|Is a|",
        "6|5|Maps to|",
    ),
}
USAGI = """sourceCode,sourceName,matchScore,mappingStatus,equivalence,conceptId,conceptName,mappingType
a,Fieber,0.9,APPROVED,WIDER,4,Fever,MAPS_TO
a,Fieber,0.9,APPROVED,WIDER,7,Own,MAPS_TO_UNIT
b,Husten,0.9,UNCHECKED,UNREVIEWED,5,Cough,MAPS_TO
c,Freitext,0,APPROVED,UNMATCHED,5,Cough,MAPS_TO
"""


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (OBO, {"HP:1": ["HP:4"], "HP:3": ["HP:4", "HP:5"], "HP:6": ["HP:5"], "HP:7": None}),
        (LOINC, {"LOINC:1-8": ["LOINC:2-6"]}),
        (UMLS, {"C0000001": ["C0000004"], "C0000002": None, "C0000003": ["C0000005"]}),
        (RF2, {"SNOMED:100001": ["SNOMED:100004"], "SNOMED:100002": None}),
        (OMOP, {"SNOMED:100001": ["SNOMED:100004"]}),
    ],
    ids=["obo", "loinc", "umls", "rf2", "omop"],
)
def test_each_format_gives_its_successors(tmp_path, files, expected):
    paths = [written(tmp_path, files)]
    found = successors(paths, expected, {name.concept_id for name in read_names(paths)})
    assert {id_: found.get(id_) for id_ in expected} == expected


def test_the_language_reference_set_gives_snomeds_preferred_name(tmp_path):
    found = preferred_names([written(tmp_path, RF2)], {"SNOMED:100004", "SNOMED:100005"})
    assert [name[:2] for name in found] == [("SNOMED:100004", "Edema")]


def test_source_to_concept_map_has_standard_concepts_only(cli, tmp_path):
    ids = {"a": "SNOMED:100004", "b": "ICD10CM:R05", "c": "OMOP:7", "d": "SNOMED:100005", "e": "SNOMED:100005"}
    sheet = run(tmp_path / "review.csv", *(proposal(id_, f"={id_}", [concept]) for id_, concept in ids.items()))
    decide(sheet, {f"{id_} {ids[id_]}": word for id_, word in zip("abcd", ["accept"] * 3 + ["narrower"], strict=True)})
    line = f"export {sheet} --format source_to_concept_map --out {tmp_path}/map.csv --source_vocabulary Study"
    assert "Give one CONCEPT.csv" in cli(line, code=2).err
    assert "c, d map to 0" in cli(f"{line} --terminology {written(tmp_path, OMOP)}").err
    assert [list(row.values()) for row in rows_of(tmp_path / "map.csv")] == [
        [id_, "0", "Study", f"'={id_}", *target, "1970-01-01", "2099-12-31", ""]
        for id_, target in {"a": ("4", "SNOMED"), "b": ("5", "SNOMED"), "c": ("0", "None"), "d": ("0", "None")}.items()
    ]


def test_usagis_approved_mappings_are_decisions(cli, tmp_path):
    path = written(tmp_path, {"usagi.csv": USAGI})
    found = [(own.id, own.text, own.confirmed, own.relations) for own in read_mappings(path)]
    assert found == [("a", "Fieber", {"OMOP:4"}, {"OMOP:4": "broader"}), ("c", "Freitext", {""}, {})]
    cli(
        f"export {path} --format source_to_concept_map --terminology {written(tmp_path, OMOP)} --out {tmp_path}/map.csv"
    )
    assert [row["target_concept_id"] for row in rows_of(tmp_path / "map.csv")] == ["4", "0"]
    with pytest.raises(InputError, match="line 2: '4e6' is no OMOP concept id"):
        read_mappings(written(tmp_path, {"usagi.csv": USAGI.replace(",4,", ",4e6,")}))


def test_our_sssom_reads_back_as_the_decisions_alone(cli, tmp_path):
    ids = ["C0005890", "HP:0000002", "LOINC:8302-2", "a b/ä", "https://example.org/cs|1", "X:1"]
    questions = [
        proposal("a/1", "=Größe", ids, section="Körper"),
        proposal("b", "Andere", []),
        proposal("c", "Puls", ids),
    ]
    words = dict(zip(ids, ["exact", "broader", "narrower", "part", "accept", "accept"], strict=True))
    sheet = decide(
        run(tmp_path / "review.csv", *questions), {"b": "accept"} | {f"a/1 {k}": v for k, v in words.items()}
    )
    cli(f"export {sheet} --proposals --out {tmp_path}/out.tsv")
    first, second = read_mappings(tmp_path / "out.tsv")
    assert (first.id, first.text, first.section, first.concepts) == ("a/1", "=Größe", "Körper", tuple(ids))
    assert first.relations == {id_: word for id_, word in words.items() if word != "accept"}
    assert (second.id, second.releases) == ("b", {"": "v1"})


def test_anothers_sssom_has_its_own_prefixes_and_negations(tmp_path):
    metadata = (
        "# curie_map:\n"
        + "".join(f"#   P{n}: http://example.org/{n}/\n" for n in range(30))
        + "#   sct: http://snomed.info/id/\n"
    )
    rows = tabs(
        "subject_id|subject_label|predicate_id|predicate_modifier|object_id|mapping_justification",
        "P1:a|Fever|skos:exactMatch||sct:100004|semapv:ManualMappingCuration",
        "P1:a|Fever|skos:exactMatch|Not|sct:100005|semapv:ManualMappingCuration",
        "P1:a|Fever|skos:relatedMatch||sct:100006|semapv:ManualMappingCuration",
        "P1:b|Cough|skos:exactMatch||sct:100005|semapv:LexicalMatching",
    )
    (found,) = read_mappings(written(tmp_path, {"m.tsv": metadata + rows}))
    assert (found.confirmed, found.rejected) == ({"SNOMED:100004"}, {"SNOMED:100005"})
