"""OMOP's vocabulary tables: CONCEPT.csv, with the CONCEPT_SYNONYM.csv and VOCABULARY.csv beside it."""

from collections.abc import Iterator
from pathlib import Path
from sys import intern

from medanno.errors import InputError
from medanno.formats.tables.ids import NUMBER
from medanno.formats.terminologies.code_systems import concept_id_in
from medanno.formats.terminologies.lines import beside, table_rows
from medanno.formats.terminologies.names import Name, Scan

OMOP_COLUMNS = {  # The second headings are those of a search that was downloaded from Athena.
    "id": ("concept_id", "Id"),
    "name": ("concept_name", "Name"),
    "vocabulary": ("vocabulary_id", "Vocab"),
    "code": ("concept_code", "Code"),
    "domain": ("domain_id", "Domain"),
    "class": ("concept_class_id", "Standard Class", "Class"),
    "standard": ("standard_concept", "Concept"),
    "invalid": ("invalid_reason", "Validity"),
}
OMOP_REQUIRED = ("id", "name", "vocabulary", "code")
OMOP_SIGNS = [{column: OMOP_COLUMNS[column][at : at + 1] for column in OMOP_REQUIRED} for at in (0, 1)]
SYNONYM_COLUMNS = {"id": ("concept_id",), "name": ("concept_synonym_name",), "language": ("language_concept_id",)}
VOCABULARY_COLUMNS = {"id": ("vocabulary_id",), "version": ("vocabulary_version",)}
LANGUAGES = {
    **{"4180186": "en", "4182504": "de", "4182511": "es", "4180190": "fr", "4181536": "pt", "4182507": "it"},
    **{"4182503": "nl", "4175777": "sv", "4180183": "da", "4182948": "zh", "4181524": "ja", "4175771": "ko"},
    **{"4181374": "ar", "4180047": "he", "0": ""},
}


def read_omop(path: Path, scan: Scan) -> Iterator[Name]:
    """A concept goes by its own vocabulary's code. Where we cannot name that code system, it goes by its OMOP id."""
    synonyms = synonyms_file(path)
    concepts: dict[str, tuple[str, str, str, bool]] = {}
    columns = scan.filters.columns(OMOP_COLUMNS) | {"omop_id": OMOP_COLUMNS["id"]}
    for line, cells in table_rows(path, columns, OMOP_REQUIRED):
        written, name, vocabulary, code, domain, class_, standard, invalid, own_id = cells
        if not written:
            raise InputError(f"{path}, line {line}: the row has no id. Use the file as published.")
        if "E+" in code and NUMBER.fullmatch(code):
            raise InputError(
                f"{path}, line {line}: a spreadsheet has rounded the code {code}. Use the file as published."
            )
        is_standard = standard.upper() in ("S", "STANDARD")
        scan.counts.update(rows=1, standard=is_standard)
        if not scan.keeps_type(domain, class_) or (scan.filters.preset == "standard" and not is_standard):
            continue
        id_ = written if scan.filters.concept_column else concept_id_in(vocabulary, code) or f"OMOP:{own_id}"
        is_invalid = invalid.upper() in ("D", "U", "INVALID")
        if name and scan.keeps(vocabulary, "en", is_invalid):
            yield Name(id_, " ".join(name.split()), vocabulary, code)
        if synonyms:
            concepts[own_id] = id_, intern(f"{vocabulary}:synonym"), code, is_invalid
    if synonyms:
        for _, (own_id, name, language) in table_rows(synonyms, SYNONYM_COLUMNS, ["id", "name"]):
            if name and own_id in concepts:
                id_, source, code, is_invalid = concepts[own_id]
                if scan.keeps(source, LANGUAGES.get(language, language), is_invalid):
                    yield Name(id_, " ".join(name.split()), source, code)


def synonyms_file(concepts: Path) -> Path | None:
    return beside(concepts, "CONCEPT_SYNONYM.csv")


def omop_release(path: Path) -> str:
    """The vocabulary called None stands for the whole download."""
    vocabularies = beside(path, "VOCABULARY.csv")
    rows = table_rows(vocabularies, VOCABULARY_COLUMNS, ["id"]) if vocabularies else ()
    return next((version for _, (id_, version) in rows if id_ == "None"), "")
