"""Terminology files of any format: recognised by content, filtered and described."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from medanno.errors import InputError, did_you_mean, require, some_of
from medanno.formats.fhir import QUESTIONNAIRE
from medanno.formats.languages import base_language, nearest_language
from medanno.formats.preview import Preview, preview
from medanno.formats.tables.table import nearest_heading
from medanno.formats.terminologies.cdisc import CDISC_COLUMNS, CDISC_REQUIRED, cdisc_release, read_cdisc
from medanno.formats.terminologies.fhir import fhir_release, read_fhir_terms
from medanno.formats.terminologies.loinc import (
    LOINC_COLUMNS,
    LOINC_REQUIRED,
    loinc_release,
    main_tables,
    read_loinc,
    variant_language,
)
from medanno.formats.terminologies.names import PRESETS, Name, Scan, TerminologyFilters, is_from
from medanno.formats.terminologies.obo import obo_release, read_obo
from medanno.formats.terminologies.omop import OMOP_REQUIRED, OMOP_SIGNS, omop_release, read_omop, synonyms_file
from medanno.formats.terminologies.rf2 import RF2_COLUMNS, RF2_REQUIRED, concept_files, read_rf2, rf2_release
from medanno.formats.terminologies.table import TABLE_COLUMNS, TABLE_REQUIRED, is_name_list, read_name_table
from medanno.formats.terminologies.umls import MRCONSO_ROW, read_umls, semantic_types_file, umls_release

FORMATS: dict[str, tuple[Callable[[Path, Scan], Iterator[Name]], Callable[[Path], str]]] = {
    "umls": (read_umls, umls_release),
    "rf2": (read_rf2, rf2_release),
    "omop": (read_omop, omop_release),
    "loinc": (read_loinc, loinc_release),
    "cdisc": (read_cdisc, cdisc_release),
    "obo": (read_obo, obo_release),
    "fhir": (read_fhir_terms, fhir_release),
    "table": (read_name_table, lambda path: ""),
}
"""Each format's reader, and what finds its release."""
TYPED_FORMATS = ("umls", "rf2", "omop")
DEFAULT_FILTERS = TerminologyFilters()
logger = logging.getLogger(__name__)


def read_names(
    paths: Sequence[Path], filters: TerminologyFilters = DEFAULT_FILTERS, warn: Callable[[str], None] = logger.warning
) -> Iterator[Name]:
    """The names of each file in turn. A file that the filters leave nothing of is an error, raised at its end."""
    if not paths:
        raise InputError("No terminology is given. Name one with --data.terminology.")
    kinds = [_required_format(path, filters) for path in paths]
    require(
        not filters.preset or PRESETS[filters.preset] in kinds,
        f"--data.preset {filters.preset} applies to {PRESETS.get(filters.preset or '', '').upper()}, "
        f"not to {some_of(paths)}. Leave it out.",
    )
    require(
        not filters.semantic_types or any(kind in TYPED_FORMATS for kind in kinds),
        f"--data.semantic_types applies to UMLS, SNOMED CT's RF2 and OMOP, not to {some_of(paths)}. Leave it out.",
    )
    files = list(zip(paths, kinds, strict=True))
    scans = [Scan(_filters_for(path, kind, filters), [p for p, own in files if own == kind]) for path, kind in files]
    for flag in ("concept_column", "name_column"):
        require(
            not getattr(filters, flag) or any(getattr(scan.filters, flag) for scan in scans),
            f"{some_of(paths)}: has no column {getattr(filters, flag)}. Check --data.{flag}, or leave it out.",
        )
    return _filtered_names(paths, kinds, scans, warn)


def terminology_format(path: Path) -> str | None:
    """One of `FORMATS`, from the file's start; None for any other file."""
    try:
        return _format(preview(path))
    except InputError:
        return None


def describe_terminology(
    path: Path, concept_column: str | None = None, name_column: str | None = None
) -> dict[str, Any]:
    """`concepts` and `names` count all languages, less what is suppressed; `sources` and `languages` count that too."""
    filters = TerminologyFilters(languages=(), concept_column=concept_column, name_column=name_column)
    kind = _required_format(path, filters)
    scan = Scan(_filters_for(path, kind, filters))
    concepts = {name.concept_id for name in FORMATS[kind][0](path, scan)}
    sources, languages, suppressed = scan.held()
    require(bool(sources), _nothing_left(path, scan))
    for warning in scan.warnings:
        logger.warning(warning)
    return {
        "format": kind,
        "release": release(path),
        "concepts": len(concepts),
        "names": sources.total() - suppressed,
        "suppressed": suppressed,
        "sources": {source: count for source, count in sources.most_common() if source},
        "languages": dict(languages.most_common()),
        **({"rows": sources.total()} if kind == "umls" else scan.counts),
    }


def release(path: Path) -> str:
    """As the file or its neighbours state it; else empty."""
    return FORMATS[terminology_format(path) or "table"][1](path)


def neighbours_read(path: Path, kind: str | None, filters: TerminologyFilters) -> list[Path]:
    """The files beside `path` that its names depend on too."""
    if kind == "rf2":
        return concept_files(path)
    if kind == "loinc":
        return main_tables(path)
    file = synonyms_file(path) if kind == "omop" else semantic_types_file(path) if filters.semantic_types else None
    return [file] if file else []


def _format(start: Preview) -> str | None:
    if any(map(MRCONSO_ROW.match, start.text.split("\n", 2)[:2])):  # A release's parts are cut inside a line.
        return "umls"
    if re.search(r"(?m)^\s*?(format-version:|\[Term\]\s*$)", start.text):
        return "obo"
    # The keys of a JSON object have no order, so the resourceType may come after a long list of concepts.
    is_fhir = re.search(r'"resourceType"\s*:\s*"(CodeSystem|ValueSet)"|"(concept|contains)"\s*:\s*\[\s*\{', start.text)
    if start.text.startswith("{") and is_fhir and not QUESTIONNAIRE.search(start.text):
        return "fhir"
    if start.has(RF2_COLUMNS, RF2_REQUIRED):
        return "rf2"
    if any(start.has(signs, OMOP_REQUIRED) for signs in OMOP_SIGNS):
        return "omop"
    if start.has(LOINC_COLUMNS, LOINC_REQUIRED):
        return "loinc"
    if start.has(CDISC_COLUMNS, CDISC_REQUIRED):
        return "cdisc"
    is_run = start.has({"question": ["question_id"]}, ["question"])  # It has concepts and names too.
    return "table" if start.has(TABLE_COLUMNS, TABLE_REQUIRED) and not is_run else None


def _required_format(path: Path, filters: TerminologyFilters) -> str:
    """A file with the columns that the user names is a plain table, unless it also says what is retired."""
    start, columns = preview(path), filters.columns(TABLE_COLUMNS)
    kind, is_named = _format(start), columns != TABLE_COLUMNS
    if is_named and kind not in TYPED_FORMATS and start.has(columns, TABLE_REQUIRED):
        return "table"
    if kind:
        return kind
    if start.text.startswith("{") and '"resourceType"' in start.text:
        return "fhir"  # Its reader says what the file is.
    if not is_named and is_name_list(path):
        return "table"
    require(
        not re.match("(?i)concept_synonym|x?sct2_concept_", path.name),
        f"{path}: is read from beside the file of names. Give only CONCEPT.csv, or the sct2_Description file.",
    )
    headings = max(start.rows, key=lambda row: sum(map(bool, row)), default=[])
    lacking = [columns[column][:1] for column in TABLE_REQUIRED if not start.has(columns, [column])]
    hint = "".join(nearest_heading(names, headings) for names in lacking)
    raise InputError(
        f"{path}: is not a terminology in a format that medanno knows: UMLS, RF2, OMOP, LOINC, CDISC, OBO, FHIR as "
        f"JSON, or a table with the columns {columns['id'][0]} and {columns['name'][0]}. It starts with: "
        f"{some_of((cell[:40] for cell in headings), 12)}. Name a table's columns with --data.concept_column and "
        f"--data.name_column.{hint}"
    )


def _filters_for(path: Path, kind: str, filters: TerminologyFilters) -> TerminologyFilters:
    """The filters less those that are meant for the other files."""
    start = preview(path)

    def if_there(heading: str | None) -> str | None:
        return heading if heading and start.has({"named": [heading]}, ["named"]) else None

    return replace(
        filters,
        preset=filters.preset if PRESETS.get(filters.preset or "") == kind else None,
        semantic_types=filters.semantic_types if kind in TYPED_FORMATS else (),
        concept_column=if_there(filters.concept_column),
        name_column=if_there(filters.name_column),
    )


def _filtered_names(
    paths: Sequence[Path], kinds: Sequence[str], scans: Sequence[Scan], warn: Callable[[str], None]
) -> Iterator[Name]:
    for path, kind, scan in zip(paths, kinds, scans, strict=True):
        names = FORMATS[kind][0](path, scan)
        if first := next(names, None):
            yield first
            yield from names
        elif variant_language(path) and not all(map(variant_language, paths)):  # LOINC has one for each language.
            scan.warnings.append(_nothing_left(path, scan))
        else:
            _require_types([path], [scan])
            raise InputError(_nothing_left(path, scan))
        for warning in scan.warnings:
            warn(warning)
    _require_types(paths, scans)
    held = {source for scan in scans for source in scan.held()[0]}
    wanted = dict.fromkeys(source for scan in scans for source in scan.sources)
    if absent := [source for source in wanted if not any(is_from(own, source) for own in held)]:
        message = f"No name comes from {some_of(absent)}. The sources are: {some_of(sorted(held), 20)}."
        require(set(absent).isdisjoint(scans[0].filters.sources), f"{message} Change --data.sources.")
        warn(message)  # A subset of UMLS may lack one of the preset's.


def _require_types(paths: Sequence[Path], scans: Sequence[Scan]) -> None:
    held = sorted({spellings for scan in scans for spellings in scan.seen_types if spellings})
    known = {spelling.casefold(): spelling for spellings in held for spelling in spellings}
    for type_ in (type_ for scan in scans for type_ in scan.filters.semantic_types):
        require(
            type_.strip().casefold() in known,
            f"{some_of(paths)}: has no semantic type {type_}, only {some_of(map(' '.join, held), 10, '; ') or 'none'}. "
            f"Change --data.semantic_types.{did_you_mean(type_, known.values())}",
        )


def _nothing_left(path: Path, scan: Scan) -> str:
    sources, languages, suppressed = scan.held()
    if not sources and scan.counts["rows"] and scan.filters.preset:
        return f"{path}: has no standard concept. Leave out --data.preset."
    if not sources:
        return f"{path}: holds no names. Check that it is the right file, and that it was saved whole."
    types = scan.filters.semantic_types
    asked = {"sources": scan.sources, "term_languages": scan.languages if languages else (), "semantic_types": types}
    flags = "; ".join(f"--data.{flag} {', '.join(values)}" for flag, values in asked.items() if values)
    facts = [f"the sources {some_of((source or '(none)' for source, _ in sources.most_common()), 20)}"]
    facts += [f"the languages {some_of(sorted(languages), 30)}"] if languages else []
    facts += [f"{suppressed} suppressed name(s), which --data.keep_suppressed keeps"] if suppressed else []
    hints = [
        did_you_mean(wanted.upper(), sources) for wanted in scan.sources if not any(is_from(s, wanted) for s in sources)
    ]
    held = set(map(base_language, languages))
    hints += [nearest_language(wanted, held) for wanted in scan.languages if held and base_language(wanted) not in held]
    remedy = f"Change the filters.{''.join(hints)}"
    return f"{path}: no name passes {flags or 'the filters'}. It holds {'; '.join(facts)}. {remedy}"
