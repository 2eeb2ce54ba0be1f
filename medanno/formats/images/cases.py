"""Which images belong together: those of one patient, or else those of one study."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from medanno.errors import InputError
from medanno.formats.images.ids import listed_path, renamed_to, table_ids
from medanno.formats.images.label_table import PATIENTS, column, heading_words
from medanno.formats.images.labels import Labelled, patient_and_study
from medanno.formats.tables.table import Table, plain_heading

PATIENT_FOLDER = re.compile(r"(?i)(?:^|/)(patient[-_]?\d+)/")
ID_WORD = re.compile(r"u?id|no|nr|num(ber)?|key|hash|pseudonym|pat|pati\w+|subj\w*|person|proband")
MEASURE_WORD = re.compile("date|time|year|age|size|width|height")
CODE = re.compile(r"[A-Za-z]+[-_ ]?\d[\w-]*|\d{5}[\d.]*|[0-9a-f-]{8,}")


def cases_of(images: Mapping[str, Labelled], tables: Sequence[Table]) -> dict[str, str]:
    """The case of each image that has one. A patient outranks a study, whichever of the tables names either."""
    sources = [*(renamed_to(images, listed_in(table)) for table in tables), images]
    known = {id_: [source[id_] for source in sources if id_ in source] for id_ in images}
    patients = {id_: _patient(rows) for id_, rows in known.items()}
    # An image without a patient belongs to the patient of its study, if any row names one.
    pairs = [(row.study, patients[id_]) for id_, rows in known.items() for row in rows]
    pairs += [(table.cell(row, "case"), table.cell(row, "patient")) for table in tables for row in table.rows]
    of_study = {study: patient for study, patient in pairs if study and patient}
    cases = {}
    for id_, rows in known.items():
        studies = [row.study for row in rows if row.study]
        cases[id_] = patients[id_] or next(filter(None, map(of_study.get, studies)), "") or "".join(studies[:1])
    # pandas adds .0 to the numbers of a file in which a cell is empty.
    return {id_: case.removesuffix(".0") for id_, case in cases.items() if case}


def listed_in(table: Table) -> dict[str, Labelled]:
    """What the table says of each image's patient and study."""
    if "id" not in table.positions or not table.positions.keys() & {"case", "patient"}:
        return {}
    rows = zip(table_ids(column(table, table.positions["id"])), table.rows, strict=True)
    return {id_: Labelled("", None, *patient_and_study(table, row)) for id_, row in rows}


def require_no_other_patients(groups: Mapping[str, str], tables: Sequence[Table], labels: Iterable[str]) -> None:
    """Raises if a column that may hold patients joins images that `groups`, by id, would let a split separate.

    `labels` are the images' labels, whose column holds no patients.
    """
    has_patients, labels = any("patient" in table.positions for table in tables), set(labels)
    joined: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    places = {}
    for table in (table for table in tables if "id" in table.positions):
        ids = table_ids(column(table, table.positions["id"]))
        rows = {
            id_: row
            for id_, row in renamed_to(groups, dict(zip(ids, table.rows, strict=True))).items()
            if id_ in groups
        }
        for position, heading in enumerate(table.headings if rows else ()):
            cells = column(table, position, list(rows.values()))
            is_patients = plain_heading(heading) in map(plain_heading, PATIENTS)
            is_free = not has_patients and heading and position not in table.positions.values()
            if (is_patients and position != table.positions.get("patient")) or (
                is_free and labels.isdisjoint(cells) and _is_like_ids(heading, set(cells) - {""}, len(cells))
            ):
                places[heading] = table.path
                for id_, cell in zip(rows, cells, strict=True):
                    joined[heading][cell].add(groups[id_])
    for heading, by_cell in joined.items():
        if cell := next((cell for cell, own in by_cell.items() if cell and len(own) > 1), ""):
            raise InputError(
                f"{places[heading]}: several images have the {heading} {cell}, and a split would separate them. If "
                f"that column holds the patients, add --data.case_column '{heading}'. If not, name the one that does, "
                "or none with --data.case_column ''."
            )


def _patient(rows: Sequence[Labelled]) -> str:
    """CheXpert names its patients in the images' paths alone."""
    folder = PATIENT_FOLDER.search(listed_path(rows[-1].cell))
    return next((row.patient for row in rows if row.patient), folder[1] if folder else "")


def _is_like_ids(heading: str, values: set[str], images: int) -> bool:
    """Sites, scanners and readers are fewer than patients."""
    words = heading_words(heading)
    if len(values) < max(5, math.sqrt(images) / 4) or any(map(MEASURE_WORD.fullmatch, words)):
        return False
    return any(map(ID_WORD.fullmatch, words)) or all(map(CODE.fullmatch, values))
