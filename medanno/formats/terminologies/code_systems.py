"""The code systems that a concept id can be told by, and what FHIR, ODM and SSSOM call them."""

import re
from functools import cache
from typing import NamedTuple

ID_LIKE = re.compile(r"\S*\d\S*")  # One word with a digit is taken for an id, not a name.
LOCAL_SYSTEM = "urn:medanno:local"
OBO = "http://purl.obolibrary.org/obo"
OBO_PREFIXES = ("CHEBI", "DOID", "GO", "MAXO", "MONDO", "OBI", "PATO", "SYMP", "UBERON")


class CodeSystem(NamedTuple):
    prefix: str  # Of its CURIEs, which go on with the pattern's first group.
    pattern: str  # Of a concept id.
    iri: str  # What the prefix stands for.
    fhir: tuple[str, ...]  # We write the first; forms hold the others too.
    odm_context: str
    code_start: str = ""  # OBO's codes keep their prefix.

    @property
    def is_unlisted(self) -> bool:
        """Whether we know no more of it than its URI. Its codes, such as 1, mean nothing without that."""
        return self.odm_context in self.fhir

    def local_id(self, concept_id: str) -> str:
        found = re.fullmatch(self.pattern, concept_id, re.ASCII)
        return found[1] if found else ""

    def code(self, concept_id: str) -> str:
        return self.code_start + self.local_id(concept_id)


def _obo(prefix: str, digits: str, *uris: str) -> CodeSystem:
    fhir = (*uris, f"{OBO}/{prefix.lower()}.owl")
    return CodeSystem(prefix, rf"{prefix}:(\d{digits})", f"{OBO}/{prefix}_", fhir, prefix, f"{prefix}:")


SYSTEMS = (
    CodeSystem(
        "UMLS",
        r"(?:UMLS:)?(C\d{7})",
        "https://uts.nlm.nih.gov/uts/umls/concept/",
        ("http://terminology.hl7.org/CodeSystem/umls", "http://www.nlm.nih.gov/research/umls"),
        "UMLS CUI",
    ),
    CodeSystem("LOINC", r"LOINC:((?:L[AGP])?\d+-\d)", "https://loinc.org/", ("http://loinc.org",), "LOINC"),
    CodeSystem(
        "NCIT",
        r"NCIT:(C\d+)",
        f"{OBO}/NCIT_",
        ("http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl", f"{OBO}/ncit.owl"),
        "nci:ExtCodeID",
    ),
    CodeSystem(
        "SNOMED",
        r"(?:SNOMED|SNOMEDCT|SCTID):(\d{6,18})",
        "http://snomed.info/id/",
        ("http://snomed.info/sct",),
        "SNOMED CT",
    ),
    CodeSystem(
        "RXNORM",
        r"RXNORM:(\d+)",
        "http://purl.bioontology.org/ontology/RXNORM/",
        ("http://www.nlm.nih.gov/research/umls/rxnorm",),
        "RxNorm",
    ),
    CodeSystem(
        "ICD10CM",
        r"ICD10CM:([A-Z]\d\w(?:\.\w+)?)",
        "http://purl.bioontology.org/ontology/ICD10CM/",
        ("http://hl7.org/fhir/sid/icd-10-cm",),
        "ICD-10-CM",
    ),
    CodeSystem(
        "ATC", r"ATC:([A-Z]\w*)", "http://purl.bioontology.org/ontology/ATC/", ("http://www.whocc.no/atc",), "ATC"
    ),
    CodeSystem(
        "OMOP",
        r"OMOP:(\d+)",
        "https://athena.ohdsi.org/search-terms/terms/",
        ("https://fhir-terminology.ohdsi.org",),
        "OMOP",
    ),
    _obo("HP", "{7}", "http://human-phenotype-ontology.org"),
    *(_obo(prefix, "+") for prefix in OBO_PREFIXES),
)
ANY_SYSTEM = re.compile("|".join(system.pattern for system in SYSTEMS), re.ASCII)  # Each has one group.
BY_URI = {uri: system for system in SYSTEMS for uri in system.fhir}
BY_NAME = {
    **{re.sub(r"\W", "", name).upper(): system for system in SYSTEMS for name in (system.prefix, system.odm_context)},
    **dict.fromkeys(("SCT", "SCTID"), BY_URI["http://snomed.info/sct"]),
    "HPO": BY_URI["http://human-phenotype-ontology.org"],
}
URI = re.compile(r"(?:https?://|urn:)[^\s|]+")


def system_of(concept_id: str) -> CodeSystem | None:
    """None for an opaque id. An id may spell its system out, as in FHIR's searches: `URI|code`."""
    if found := ANY_SYSTEM.fullmatch(concept_id):
        return SYSTEMS[(found.lastindex or 0) - 1]
    uri, _, code = concept_id.partition("|")
    if not code or not URI.fullmatch(uri):
        return None
    return unlisted_system(uri, re.sub(r"[^A-Za-z0-9]+", "_", uri), f"{uri}|")


def unlisted_system(uri: str, prefix: str, id_start: str = "") -> CodeSystem:
    separator = ":" if uri.startswith("urn:") else "/"
    iri = uri if uri.endswith(("/", "#", ":", "_", "=")) else uri + separator
    return CodeSystem(prefix, f"(?s){re.escape(id_start)}(.+)", iri, (uri,), uri)


def concept_id_of(uri: str, code: str) -> str:
    """Our id for a FHIR Coding."""
    if uri in BY_URI and (id_ := concept_id_in(BY_URI[uri].prefix, code)):
        return id_
    return f"{uri}|{code}" if URI.fullmatch(uri) and uri != LOCAL_SYSTEM else code


def concept_id_in(system_name: str, code: str) -> str:
    """Our id for a code of the system that is called so, such as SNOMED-CT. Empty if either is unknown to us."""
    if not (system := _system_called(system_name)):
        return ""
    spellings = [code] if system.prefix == "UMLS" else []
    spellings += [f"{system.prefix}:{code}", code.replace("_", ":", 1)]
    return next(filter(system.local_id, spellings), "")


@cache
def _system_called(name: str) -> CodeSystem | None:
    return BY_NAME.get(re.sub(r"[\W_]", "", name).upper())


def bare_code(concept_id: str) -> str:
    """The id less its prefix or URI."""
    return concept_id.partition("|")[2] or concept_id.rpartition(":")[2]


def kind_of(concept_id: str) -> str:
    """What the ids of one terminology share: a system or a prefix, else whether they hold a digit."""
    if system := system_of(concept_id):
        return system.prefix
    if ":" in concept_id:
        return concept_id.partition(":")[0].upper()
    return "a code" if re.search(r"\d", concept_id) else "a word"


def has_wrong_check_digit(concept_id: str) -> bool:
    """LOINC's mod 10 check, which finds any one mistyped digit."""
    if not (found := re.fullmatch(r"LOINC:(\d+)-(\d)", concept_id)):
        return False
    digits = map(int, reversed(found[1] + found[2]))
    return sum(sum(divmod(digit * 2, 10)) if place % 2 else digit for place, digit in enumerate(digits)) % 10 != 0
