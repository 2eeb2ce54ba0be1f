"""Gold and run files of forms: a row for each annotation, best first. An empty concept_id says "no match"."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError, require, some_of
from medanno.formats.archives import read_unpacked
from medanno.formats.forms.coded import NO_CONCEPT, RELATIONS, AnnotatedQuestion, Annotation, CodedQuestion, fingerprint
from medanno.formats.review.decisions import read_review
from medanno.formats.review.sheet import is_review_sheet, unguarded
from medanno.formats.tables.ids import restored_id
from medanno.formats.tables.table import (
    Row,
    Table,
    from_spreadsheet_text,
    missing_columns,
    read_table,
    spreadsheet_text,
    write_table,
)
from medanno.formats.text import decode
from medanno.progress import warn_once

RUN_HEADINGS = ("question_id", "concept_id", "question", "name", "source", "code", "score", "rank", "terminology")
ANNOTATION_COLUMNS = {
    heading: (heading,) for heading in (*RUN_HEADINGS, "confidence", "confirmed", "section", "parent")
} | {"concept_id": ("concept_id", "concept_ids", "concept", "CUI", "CUIs")}
EMPTY_CELLS = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
ANNOTATION_REQUIRED = ("question_id", "concept_id")


def read_annotations(path: Path) -> dict[str, tuple[str, ...]]:
    """Each question's concept ids, best first, from a gold file, a run file or a review sheet."""
    return {id_: question.concepts for id_, question in read_current(path).items()}


def read_current(path: Path) -> dict[str, CodedQuestion]:
    """By id, in the file's order, without the wordings that a review sheet marks as outdated."""
    return {question.id: question for question in read_coded(path) if not question.is_outdated}


def read_coded(path: Path) -> list[CodedQuestion]:
    questions = read_review(path).questions if is_review_sheet(path) else _read_plain(path)
    require(bool(questions), f"{path}: has a header, but no rows. Check that it was saved whole.")
    counts = Counter(question.id for question in questions if not question.is_outdated)
    if repeated := [id_ for id_, count in counts.items() if count > 1]:
        raise InputError(f"{path}: different questions have the id {some_of(repeated)}. Run predict --review on it.")
    return questions


def write_run(
    path: Path,
    run: Mapping[str, AnnotatedQuestion],
    confirmed: Mapping[str, Collection[str]] | None = None,
    is_calibrated: bool = False,
) -> None:
    """More columns hold confidences, what a person has confirmed, and remarks, where there are any.

    A question's confirmed concepts may map to their relations.
    """
    headings = [*RUN_HEADINGS, *["confidence"] * is_calibrated, *["confirmed"] * (confirmed is not None)]
    has_remarks = any(question.remarks for question in run.values())
    rows: list[Sequence[object]] = []
    for id_, (question, annotations, release, remarks) in run.items():
        for rank, (concept_id, name, source, code, score) in enumerate(annotations or [Annotation(NO_CONCEPT)], 1):
            shown = "" if score is None else f"{score:.6f}"
            row = [*map(spreadsheet_text, (id_, concept_id, question, name, source, code)), shown]
            row += [str(rank) if annotations else "", spreadsheet_text(release), *[shown] * is_calibrated]
            row += [] if confirmed is None else [_verdict(concept_id, confirmed.get(id_, ()))]
            rows.append([*row, *[spreadsheet_text(remarks.get(concept_id, ""))] * has_remarks])
    write_table(path, [*headings, *["remark"] * has_remarks], rows)


def _verdict(concept_id: str, confirmed: Collection[str]) -> str:
    relation = confirmed.get(concept_id) if isinstance(confirmed, Mapping) else ""
    return relation or ("yes" if concept_id in confirmed else "no")


def _read_plain(path: Path) -> list[CodedQuestion]:
    """A `rank` column outweighs the order of rows, which a spreadsheet may change."""
    table = read_table(path, ANNOTATION_COLUMNS, ANNOTATION_REQUIRED, header_optional=True)
    table = table if table.headings else _without_header(table)
    rows: dict[str, list[Row]] = {}
    for row in (Row(row.line, list(map(from_spreadsheet_text, row.cells))) for row in table.rows):
        if not (id_ := table.cell(row, "question_id")):
            raise InputError(f"{table.place(row)}: the row has no question_id. Give it one, or remove it.")
        if any(row.cells[len(table.headings) :]):
            raise InputError(f"{table.place(row)}: more cells than headings. Give each concept a row of its own.")
        rows.setdefault(id_, []).append(row)
    _require_meant_ids(table)
    return [_coded(table, id_, own) for id_, own in rows.items()]


def _without_header(table: Table) -> Table:
    """Gold's two columns, or all that we write. Ids with a digit show that the first row is no mistyped header."""
    width = max(len(row.cells) for row in table.rows)
    ids = [id_.strip() for row in table.rows for id_ in "".join(row.cells[1:2]).split(";") if id_.strip()]
    has_ids = bool(ids) and all(re.search(r"\d", id_) and " " not in id_ for id_ in ids)
    if width not in (2, len(RUN_HEADINGS)) or not has_ids:
        raise missing_columns(table.path, table.rows, ANNOTATION_COLUMNS, ANNOTATION_REQUIRED)
    headings = list(RUN_HEADINGS[:width])
    warn_once(f"{table.path}: has no header, so its columns are read as {some_of(headings, 3)}.")
    return replace(table, headings=headings, positions={heading: n for n, heading in enumerate(headings)})


def _coded(table: Table, id_: str, rows: Sequence[Row]) -> CodedQuestion:
    text = unguarded(table.cell(rows[0], "question"))
    verdicts = {c: table.cell(row, "confirmed").lower() for row in rows for c in _ids(table, row) or [NO_CONCEPT]}
    return CodedQuestion(
        id_,
        text,
        _ranked(table, rows),
        table.cell(rows[0], "terminology"),
        is_calibrated=any(table.cell(row, "confidence") for row in rows),
        confirmed=frozenset(concept for concept, verdict in verdicts.items() if verdict in ("yes", *RELATIONS)),
        wording_key=fingerprint(text),
        section=table.cell(rows[0], "section") or None,
        parent=table.cell(rows[0], "parent") or None,
        relations={concept: verdict for concept, verdict in verdicts.items() if verdict in RELATIONS},
    )


def _ids(table: Table, row: Row) -> list[str]:
    return [restored_id(id_, table, row) for part in table.cell(row, "concept_id").split(";") if (id_ := part.strip())]


def _require_meant_ids(table: Table) -> None:
    """Raises for ids that may be empty cells or whole numbers, as R and pandas write them. Our own have names."""
    for row in table.rows:
        if (id_ := table.cell(row, "concept_id")) in EMPTY_CELLS and table.delimiter and not table.cell(row, "name"):
            require(
                f'"{id_}"' in decode(read_unpacked(table.path), table.path),
                f"{table.place(row)}: {id_} may be an empty cell, or a concept. Empty it, or put it in double quotes.",
            )
    cells = [_ids(table, row) for row in table.rows]
    ids = [id_ for own in cells for id_ in own]
    if not all(cells) and all(re.fullmatch(r"\d+\.0", id_) for id_ in ids):
        short = [id_ for id_ in ids if len(id_) < len("250.0")]  # That is an ICD-9 code.
        require(
            not short,
            f"{table.path}: has only ids such as {some_of(short, 3)}, as pandas writes whole numbers beside an "
            "empty cell. Save them without the .0, as astype('Int64') does.",
        )


def _ranked(table: Table, rows: Sequence[Row]) -> list[Annotation]:
    """A concept that is repeated counts once, at its best place."""
    annotations: dict[str, Annotation] = {}
    for row in sorted(rows, key=lambda row: math.inf if (rank := _number(table, row, "rank")) is None else rank):
        name, source, code = (table.cell(row, column) for column in ("name", "source", "code"))
        score = _number(table, row, "confidence" if table.cell(row, "confidence") else "score")
        for id_ in _ids(table, row):
            annotations.setdefault(id_, Annotation(id_, unguarded(name), source, code, score))
    return list(annotations.values())


def _number(table: Table, row: Row, column: str) -> float | None:
    cell = table.cell(row, column)
    try:
        return None if cell.upper() in ("", "NA", "N/A", "NAN", "NULL") else float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{table.place(row)}: the {column} {cell!r} is no number. Mend it, or empty it.") from None
