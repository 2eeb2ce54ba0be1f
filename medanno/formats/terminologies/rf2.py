"""SNOMED CT's release format RF2: a file of descriptions, with the file of concepts beside it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from sys import intern

from medanno.errors import InputError
from medanno.formats.terminologies.lines import table_rows
from medanno.formats.terminologies.names import Name, Scan

RF2_COLUMNS = {
    "description": ("id",),
    "time": ("effectiveTime",),
    "active": ("active",),
    "id": ("conceptId",),
    "language": ("languageCode",),
    "type": ("typeId",),
    "name": ("term",),
}
RF2_REQUIRED = ("active", "id", "type", "name")
CONCEPT_COLUMNS = {"id": ("id",), "time": ("effectiveTime",), "active": ("active",)}
FULL_NAME = "SNOMED:fsn"
SOURCES = {"900000000000003001": FULL_NAME, "900000000000550004": "SNOMED:definition"}
SEMANTIC_TAG = re.compile(r"\(([^()]+)\)$")


def read_rf2(path: Path, scan: Scan) -> Iterator[Name]:
    """A Full release has a row for each version of a description, and the latest counts."""
    columns, latest, full_names = scan.filters.columns(RF2_COLUMNS), dict[str, str](), dict[str, tuple[str, bool]]()
    for line, (description, time, active, id_, _, type_, name) in table_rows(path, columns, RF2_REQUIRED):
        if not id_.isdecimal():
            raise InputError(
                f"{path}, line {line}: {id_!r} is no SNOMED CT id. Use the file as published: "
                "a spreadsheet rounds long ids."
            )
        latest[description] = intern(max(time, latest.get(description, "")))
        if scan.types and SOURCES.get(type_) == FULL_NAME and (not description or time == latest[description]):
            full_names[description or str(line)] = (
                id_,
                _is_active(active) and scan.keeps_type(*SEMANTIC_TAG.findall(name)),
            )
    typed = {id_ for id_, is_wanted in full_names.values() if is_wanted}
    if not (files := concept_files(path)):
        scan.warnings.append(f"{path}: has no sct2_Concept file beside it, so the names of retired concepts count too.")
    retired = _retired(files)
    for _, (description, time, active, id_, language, type_, name) in table_rows(path, columns, RF2_REQUIRED):
        scan.counts["rows"] += 1
        if (description and time != latest[description]) or (scan.types and id_ not in typed) or not name:
            continue
        source = SOURCES.get(type_, "SNOMED:synonym")
        if scan.keeps(source, language, suppressed=not _is_active(active) or id_ in retired):
            yield Name(id_ if scan.filters.concept_column else f"SNOMED:{id_}", " ".join(name.split()), source, id_)


def concept_files(descriptions: Path) -> list[Path]:
    return [path for path in sorted(descriptions.parent.iterdir()) if re.match(r"(?i)x?sct2_Concept_", path.name)]


def rf2_release(path: Path) -> str:
    return "".join(re.findall(r"(?<!\d)20\d{6}(?!\d)", path.name)[-1:])


def _retired(files: Sequence[Path]) -> set[str]:
    latest: dict[str, tuple[str, bool]] = {}
    for file in files:
        for _, (id_, time, active) in table_rows(file, CONCEPT_COLUMNS, CONCEPT_COLUMNS):
            latest[id_] = max((intern(time), _is_active(active)), latest.get(id_, ("", False)))
    return {id_ for id_, (_, is_active) in latest.items() if not is_active}


def _is_active(cell: str) -> bool:
    return cell.lower() not in ("0", "false")
