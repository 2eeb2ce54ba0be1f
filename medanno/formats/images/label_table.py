"""The columns of a table about images: the usual headings, those that the user names, and files without a header."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from medanno import migrations
from medanno.errors import InputError, require, some_of
from medanno.formats.images.caption_json import caption_records
from medanno.formats.images.ids import ID_HEADINGS, IMAGE_SUFFIXES
from medanno.formats.tables.table import (
    HEADER_SEARCH_ROWS,
    Row,
    Table,
    is_like_data,
    nearest_heading,
    plain_heading,
    read_table,
)
from medanno.lists import as_list

KINDS = ("concepts", "captions")
CASES = ("Case", "case_id", "study_id", "uid", "StudyInstanceUID", "study_uid", "AccessionNumber", "accession")
PATIENTS = (
    *("Patient", "patient_id", "subject_id", "MRN", "Subject", "PatientNumber", "patient_no", "patient_nr"),
    *("pat_id", "participant_id", "participant", "person_id", "MedicalRecordNumber", "Patienten-ID", "pid"),
    *("Paciente", "EMPI", "donor", "donor_id"),
)
HEADINGS = {
    "id": ID_HEADINGS,
    "concepts": (
        *("CUIs", "CUI", "concepts", "concept_ids", "concept", "labels", "label", "tags"),
        *("Finding Labels", "class_name"),
    ),
    "captions": ("Caption", "captions", "text", "report"),
    "case": CASES,
    "patient": PATIENTS,
    "split": ("split", "subset", "partition"),
}
_LABEL_HEADINGS = {plain_heading(name) for kind in KINDS for name in HEADINGS[kind]}
Uncertain = Literal["absent", "present", "ignore", "drop"]


@dataclass(frozen=True)
class LabelColumns:
    """What the user has said about a label table. `ImageData` explains each setting."""

    id_column: str | None = None
    label_column: list[str] | str | None = None
    split_column: str | None = None
    case_column: str | None = None
    uncertain: Uncertain | None = None
    label_separator: str | None = None
    case_rules: int = 2


USUAL = LabelColumns()


def read_label_table(path: Path, named: LabelColumns = USUAL, is_image: Callable[[str], bool] | None = None) -> Table:
    """Its `positions` have those of `HEADINGS` that are there. `is_image` tells a file's name from a record's id."""
    columns = HEADINGS | (migrations.CASE_HEADINGS_OF_RULES_1 if named.case_rules == 1 else {})
    if named.id_column:
        columns["id"] = (named.id_column, *ID_HEADINGS)
    if named.split_column is not None:
        columns["split"] = (named.split_column,) * bool(named.split_column)
    if named.case_column is not None:
        columns |= {"case": (), "patient": (named.case_column,) * bool(named.case_column)}
    keys = {"key": (*columns["id"], *CASES, *PATIENTS, *columns["patient"])}
    table = read_table(path, columns | keys, ["key"], header_optional=True, unnest=caption_records)
    if not table.headings:
        _require_documented_shape(table, named)
        return table
    positions = {name: position for name, position in table.positions.items() if name != "key"}
    if not (named.id_column and position_of(table, named.id_column) is not None):
        positions |= _better_id_column(table, is_image)
    return replace(table, positions=positions)


def has_any_column(paths: Sequence[Path], headings: Sequence[str]) -> bool:
    """Whether one of the files has one of those headings."""
    tables = (read_table(path, {name: [name]}, [name], True, caption_records) for path in paths for name in headings)
    return any(table.headings for table in tables)


def position_of(table: Table, heading: str) -> int | None:
    plain = list(map(plain_heading, table.headings))
    if heading in table.headings:  # CD4+ and CD4- are plainly alike.
        return table.headings.index(heading)
    return plain.index(plain_heading(heading)) if plain_heading(heading) in plain else None


def named_position(table: Table, heading: str, flag: str) -> int:
    if (position := position_of(table, heading)) is None:
        raise InputError(
            f"{table.path}: has no column {heading}, which {flag} names. Its columns are "
            f"{some_of(filter(None, table.headings), 30)}.{nearest_heading([heading], table.headings)}"
        )
    return position


def heading_words(heading: str) -> list[str]:
    """In lower case, also from a heading such as isPortable or PatID."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def column(table: Table, position: int, rows: Sequence[Row] | None = None) -> list[str]:
    return [row.cells[position] if position < len(row.cells) else "" for row in rows or table.rows]


def unknown_columns(path: Path, headings: Sequence[str], lacks: str, wanted: Sequence[str] = ()) -> InputError:
    return InputError(
        f"{path}: has no column of {lacks}, only {some_of(filter(None, headings), 30)}. Check that it is the right "
        "file, or name its columns with --data.id_column and --data.label_column."
        f"{nearest_heading(wanted, headings)}"
    )


def _better_id_column(table: Table, is_image: Callable[[str], bool] | None) -> dict[str, int]:
    """Where the usual id column names no image, one that does."""
    if is_image is None or not table.rows:
        return {}
    rows = table.rows[:: len(table.rows) // 1000 + 1]
    if "id" in table.positions and any(map(is_image, column(table, table.positions["id"], rows))):
        return {}
    for position, heading in enumerate(table.headings):
        cells = column(table, position, rows)
        is_usual = plain_heading(heading) in map(plain_heading, ID_HEADINGS)
        if (is_usual or all(map(_is_file_name, cells))) and any(map(is_image, cells)):
            return {"id": position}
    return {}


def _require_documented_shape(table: Table, named: LabelColumns) -> None:
    """Without a known header, each row must be an id; an id and its label; or an id and a cell for each concept."""
    path, rows = table.path, table.rows
    first = next((row for row in rows[:HEADER_SEARCH_ROWS] if any(row.cells[1:])), rows[0])
    others = rows[rows.index(first) + 1 :]
    if named.id_column or as_list(named.label_column or []) or _is_header(first, others, rows):
        wanted = [named.id_column] if named.id_column else ID_HEADINGS
        raise unknown_columns(path, first.cells, f"images called {wanted[0]}", wanted)
    for row in rows:
        words = row.cells[0].split()
        is_spaced = len(words) > 1 and _is_file_name(words[0])
        require(
            not is_spaced and (len(words) < 6 or _is_file_name(row.cells[0])),
            f"{table.place(row)}: has no header, and is not an id and its labels: {row.cells[0][:60]!r}. A label file "
            "needs commas or tabs between its cells, and a header that names any columns of 0 and 1.",
        )
    width = len(first.cells)
    is_grid = width > 2 and len(rows) > 1 and all(len(row.cells) == width and all(row.cells) for row in rows)
    require(
        not is_grid
        or not any(all(re.fullmatch(r"-?\d{1,4}(\.\d*)?", c) for c in column(table, n)) for n in range(1, width)),
        f"{path}: has {width} columns, some of numbers, and no header: {some_of(first.cells, 10)}. Add a header, and "
        "name the columns with --data.id_column and --data.label_column.",
    )


def _is_header(first: Row, others: Sequence[Row], rows: Sequence[Row]) -> bool:
    """It has a heading that we know, or its first cell is unlike the ids below it."""
    if first.line == 0:  # The keys of JSON records, or a Parquet file's columns.
        return not re.search(r"\d", first.cells[0]) and (
            len(first.cells) > 2 or _is_header(first._replace(line=1), others, rows)
        )
    if not is_like_data(first, rows) and not _LABEL_HEADINGS.isdisjoint(map(plain_heading, first.cells)):
        return True
    below = {label for row in others for cell in row.cells[1:] for label in cell.split(";")}
    labels = [label for cell in first.cells[1:] for label in cell.split(";") if label]
    if not others or any(label in below or re.match(r"C\d+\b", label) for label in labels):
        return False
    if not _is_file_name(first.cells[0]) and all(_is_file_name(row.cells[0]) for row in others):
        return True
    is_wordy = any(len(cell.split()) > 4 for cell in first.cells)
    has_numbers = [
        any(re.search(r"\d", row.cells[n]) for row in others[:1] if n < len(row.cells)) for n in range(len(first.cells))
    ]
    is_numbered = all(re.search(r"\d", row.cells[0]) for row in others) or sum(has_numbers) > 1
    return is_numbered and not is_wordy and not re.search(r"\d", first.cells[0])


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
