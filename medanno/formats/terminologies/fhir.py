"""FHIR CodeSystems and ValueSets as JSON, alone or in a Bundle."""

import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from medanno.errors import require
from medanno.formats.fhir import Json, elements, laid_out_as, nested_concepts, resources_in
from medanno.formats.terminologies.code_systems import concept_id_of
from medanno.formats.terminologies.names import Name, Scan

KINDS = ("CodeSystem", "ValueSet")
RETIRING = {"inactive", "notSelectable", "deprecated", "deprecationDate", "retirementDate", "valueset-deprecated"}
STATUSES = {"status", "structuredefinition-standards-status"}
RETIRED = {"retired", "deprecated", "inactive", "withdrawn"}


def read_fhir_terms(path: Path, scan: Scan) -> Iterator[Name]:
    with laid_out_as("CodeSystem or ValueSet", path):
        for resource in resources_in(path, KINDS):
            title, language = resource.get("name") or resource.get("id") or path.stem, resource.get("language", "")
            declared = elements(resource, "property") + elements(resource.get("expansion", {}), "property")
            meanings = {
                own["code"]: own["uri"]
                for own in declared
                if "code" in own and "/concept-properties#" in own.get("uri", "")
            }
            for system, concept in _concepts(resource, path, scan):
                code, is_retired = str(concept["code"]), _is_suppressed(concept, meanings)
                scan.counts["codes"] += 1
                names = [("display", concept.get("display"), language, is_retired)]
                for other in elements(concept, "designation"):
                    suppressed = is_retired or _is_suppressed(other, {})
                    names.append(("designation", other.get("value"), other.get("language") or language, suppressed))
                for role, name, tag, suppressed in names:
                    if name and scan.keeps(source := f"{title}:{role}", tag, suppressed):
                        yield Name(concept_id_of(system, code), " ".join(name.split()), source, code)


def fhir_release(path: Path) -> str:
    return ", ".join(dict.fromkeys(str(held["version"]) for held in resources_in(path, KINDS) if "version" in held))


def _concepts(resource: Json, path: Path, scan: Scan) -> Iterator[tuple[str, Json]]:
    """Each concept, with the URL of its code system."""
    if resource["resourceType"] == "CodeSystem":
        yield from nested_concepts(resource, "concept", resource.get("supplements") or resource.get("url", ""))
    elif expansion := resource.get("expansion"):
        concepts = list(nested_concepts(expansion, "contains", ""))
        if (total := expansion.get("total", 0)) > len(concepts):
            scan.warnings.append(f"{path}: holds {len(concepts)} of its {total} concepts. Expand it without paging.")
        yield from concepts
    else:
        compose = resource.get("compose", {})
        parts = elements(compose, "include")
        is_listed = all("concept" in part and all("display" in c for c in elements(part, "concept")) for part in parts)
        require(
            is_listed and "exclude" not in compose,
            f"{path}: is a ValueSet that does not list its concepts by name. Save the result of its $expand.",
        )
        yield from (pair for part in parts for pair in nested_concepts(part, "concept", part.get("system", "")))


def _is_suppressed(concept: Json, meanings: Json) -> bool:
    """Retired, or a mere heading that may not be used as a code. `meanings` has the URIs of a system's properties."""
    for held in elements(concept, "property") + elements(concept, "extension"):
        name = re.split("[#/]", meanings.get(held.get("code", "")) or held.get("code") or held.get("url", ""))[-1]
        value = next((value for key, value in held.items() if key.startswith("value")), None)
        is_past = isinstance(value, str) and value[:1].isdigit() and value[:10] <= date.today().isoformat()
        if (name in RETIRING and (value is True or is_past)) or (name in STATUSES and str(value).lower() in RETIRED):
            return True
    return bool(concept.get("inactive") or concept.get("abstract"))
