"""Which images belong together: those of one patient, or else those of one study."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from medanno.errors import InputError
from medanno.formats.images.ids import listed_path, renamed_to, table_ids
from medanno.formats.images.label_table import PATIENTS, column, heading_words, position_of
from medanno.formats.images.labels import Labelled, patient_and_study
from medanno.formats.tables.table import Row, Table, plain_heading

PATIENT_FOLDER = re.compile(r"(?i)(?:^|/)(patient[-_]?\d+)/")
ID_WORD = re.compile(r"u?id|no|nr|num(ber)?|key|hash|pseudonym|pat|pati\w+|subj\w*|person|proband")
OTHER_WORD = re.compile(
    "date|time|year|age|size|width|height|acquired|slice|instance|frame|level|lesions?"
    "|class|category|label|icd|site|scanner|reader|rad"
)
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
    spellings = {_plain_id(case): case for case in sorted(cases.values(), reverse=True)}
    return {id_: spellings[_plain_id(case)] for id_, case in cases.items() if case}


def listed_in(table: Table) -> dict[str, Labelled]:
    """What the table says of each image's patient and study."""
    if "id" not in table.positions or not table.positions.keys() & {"case", "patient"}:
        return {}
    return {id_: Labelled("", None, *patient_and_study(table, row)) for id_, row in _rows_by_image(table).items()}


def require_no_other_patients(groups: Mapping[str, str], tables: Sequence[Table], labels: Sequence[str]) -> None:
    """Raises if a column that may hold patients joins images of different `groups`. `labels` are headings to skip."""
    has_patients = any("patient" in table.positions for table in tables)
    first_groups: dict[tuple[str, str], str] = {}
    for table in (table for table in tables if "id" in table.positions):
        rows = renamed_to(groups, _rows_by_image(table))
        known = {*table.positions.values(), *(position_of(table, heading) for heading in labels)}
        for position, heading in enumerate(table.headings):
            cells = column(table, position, list(rows.values()))
            is_like_patients = not has_patients and position not in known and _is_like_ids(heading, cells)
            if not (is_like_patients or plain_heading(heading) in map(plain_heading, PATIENTS)):
                continue
            for id_, cell in zip(rows, cells, strict=True):
                if cell and id_ in groups and first_groups.setdefault((heading, cell), groups[id_]) != groups[id_]:
                    raise InputError(
                        f"{table.path}: several images have the {heading} {cell}, and a split would separate them. If "
                        f"that column holds the patients, add --data.case_column '{heading}'. If not, name the one "
                        "that does, or none with --data.case_column ''."
                    )


def _rows_by_image(table: Table) -> dict[str, Row]:
    return dict(zip(table_ids(column(table, table.positions["id"])), table.rows, strict=True))


def _plain_id(case: str) -> str:
    """Spreadsheets drop leading zeros, pandas adds .0, and people mix up letter case."""
    return case.casefold().removesuffix(".0").lstrip("0") or case[:1]


def _patient(rows: Sequence[Labelled]) -> str:
    """CheXpert names its patients in the images' paths alone."""
    folder = PATIENT_FOLDER.search(listed_path(rows[-1].cell))
    return next((row.patient for row in rows if row.patient), folder[1] if folder else "")


def _is_like_ids(heading: str, cells: Sequence[str]) -> bool:
    """Sites, scanners and readers are fewer than patients."""
    words, values = heading_words(heading), set(cells) - {""}
    if len(values) < max(10, math.sqrt(len(cells)) / 4) or any(map(OTHER_WORD.fullmatch, words)):
        return False
    is_in_runs = len(list(groupby(filter(None, cells)))) == len(values) and all(map(str.isdigit, values))
    return is_in_runs or any(map(ID_WORD.fullmatch, words)) or all(map(CODE.fullmatch, values))
