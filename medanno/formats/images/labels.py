"""Each image's concepts or captions, from a label or run file of any shape."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medanno.errors import InputError, require, some_of
from medanno.formats.archives import read_unpacked
from medanno.formats.images.ids import ID_HEADINGS, listed_id, listed_path, table_ids
from medanno.formats.images.label_table import (
    HEADINGS,
    KINDS,
    USUAL,
    LabelColumns,
    column,
    named_position,
    position_of,
    read_label_table,
    unknown_columns,
)
from medanno.formats.images.marks import RowLabels, is_one_finding, mark_positions, marked_concepts, unnamed_findings
from medanno.formats.images.run_files import NO_ANSWER
from medanno.formats.tables.ids import restored_id
from medanno.formats.tables.records import ListCell
from medanno.formats.tables.table import Row, Table, from_spreadsheet_text, nearest_heading
from medanno.lists import as_list

CUIS = re.compile(r"([Cc]\d{7}\b[\s,;|]*)+")
NO_VALUE = ("NA", "NaN", "nan", "<NA>", "#N/A", "NULL")
"""What R, pandas, Excel and databases write for an empty cell."""
AS_WRITTEN = LabelColumns(label_separator=";")
"""For run files, which join their concepts as medanno does."""


@dataclass(frozen=True)
class Labelled:
    """An image as a table lists it. `labels` are its concepts, or its one or more captions."""

    cell: str
    labels: tuple[str, ...] | None
    patient: str = ""
    study: str = ""
    split: str = ""
    marked: tuple[str, ...] = ()
    uncertain: tuple[str, ...] = ()


def read_labelled(
    table: Table, kind: str, named: LabelColumns = USUAL, metadata: Table | None = None
) -> list[Labelled]:
    """One for each image, in the file's order. The labels of a study go to the images that `metadata` gives it."""
    images: dict[str, tuple[Row, Labelled]] = {}
    cells_of, labels = _image_cells(table, named, metadata), _labels(table, kind, named)
    for row, own in zip(table.rows, labels, strict=True):
        if own is None:
            continue
        own = RowLabels(None) if NO_ANSWER in row.cells else own
        (patient, study), split = patient_and_study(table, row), table.cell(row, "split")
        for cell in cells_of(row):
            if (path := listed_path(cell)) not in images:
                images[path] = row, _with_row(Labelled(cell, None, patient, study, split), own, kind)
                continue
            first, known = images[path]
            if first is not row and not (named.id_column or named.label_column):
                raise _repeated(table, row, first, cell)
            require(known.split == split, f"{table.place(row)}: {cell} is in two splits. Keep one.")
            images[path] = first, _with_row(known, own, kind)
    return [labelled for _, labelled in images.values()]


def _with_row(image: Labelled, row: RowLabels, kind: str) -> Labelled:
    if row.labels is None:
        return image
    labels = _distinct([*(image.labels or ()), *row.labels], kind)
    uncertain = tuple(sorted({*image.uncertain, *row.uncertain} - set(labels)))
    return Labelled(image.cell, labels, image.patient, image.study, image.split, row.marked, uncertain)


def patient_and_study(table: Table, row: Row) -> tuple[str, str]:
    cells = table.cell(row, "patient"), table.cell(row, "case")
    for cell in cells:
        restored_id(cell, table, row)  # It raises if a spreadsheet has rounded the id.
    return cells


def read_labels(path: Path, kind: str, named: LabelColumns = AS_WRITTEN) -> dict[str, Any]:
    """Those of a run file. An image that it leaves without an answer is not normal, and has the concept `NO_ANSWER`."""
    labels = labels_by_id(read_labelled(table := read_label_table(path, named), kind, named), kind)
    if kind == "concepts" and any(NO_ANSWER in row.cells for row in table.rows):
        labels |= {id_: (NO_ANSWER,) for id_, row in rows_by_id(table) if NO_ANSWER in row.cells}
    return labels


def labels_by_id(images: Sequence[Labelled], kind: str) -> dict[str, Any]:
    """Each image's concepts, or its caption; a tuple where it has several captions."""
    labels = [image.labels or () for image in images]
    values = labels if kind == "concepts" else [own if len(own) > 1 else "".join(own) for own in labels]
    return dict(zip(table_ids([image.cell for image in images]), values, strict=True))


def read_concepts(path: Path) -> dict[str, tuple[str, ...]]:
    return read_labels(path, "concepts")


def read_captions(path: Path) -> dict[str, str]:
    return read_labels(path, "captions")


def read_ids(path: Path) -> list[str]:
    """The ids of a plain list, or of any label or run file."""
    return [id_ for id_, _ in rows_by_id(read_label_table(path))]


def rows_by_id(table: Table) -> Iterator[tuple[str, Row]]:
    cells = [_id_cell(table, row) for row in table.rows]
    firsts: dict[str, Row] = {}
    for id_, row in zip(table_ids(cells), table.rows, strict=True):
        if firsts.setdefault(id_, row) is not row:
            raise _repeated(table, row, firsts[id_], id_)
        yield id_, row


def label_kind(table: Table, named: LabelColumns = USUAL) -> str:
    """Concepts or captions: by the heading, and else by whether most labels are several words."""
    positions = [named_position(table, name, "--label_column") for name in as_list(named.label_column or [])]
    if known := [kind for kind in KINDS if kind in table.positions and positions in ([], [table.positions[kind]])]:
        return known[0]
    if not positions and mark_positions(table):
        return "concepts"
    labels = list(filter(None, column(table, positions[0] if positions else _label_position(table, "concepts"))))
    is_prose = [" " in label.replace("; ", ";") and (not positions or len(label.split()) > 3) for label in labels]
    return "captions" if sum(is_prose) > len(labels) / 2 else "concepts"


def _labels(table: Table, kind: str, named: LabelColumns) -> Sequence[RowLabels | None]:
    """Each row's; None for a row to leave out."""
    positions = [named_position(table, name, "--data.label_column") for name in as_list(named.label_column or [])]
    if kind == "captions":
        return list(map(RowLabels, _captions(table, positions or [_label_position(table, kind)], named)))
    if marked := (isinstance(named.label_column, list) and positions) or (not positions and unnamed_findings(table)):
        return marked_concepts(table, marked, named)
    position = positions[0] if positions else _label_position(table, kind)
    if is_one_finding(table, position, named):
        return marked_concepts(table, [position], named)
    return list(map(RowLabels, _listed_concepts(table, position, named)))


def _captions(table: Table, positions: Sequence[int], named: LabelColumns) -> list[list[str]]:
    if len(positions) > 1:  # Such as a report's findings and its impression.
        return [[" ".join(filter(None, cells))] for cells in zip(*(column(table, n) for n in positions), strict=True)]
    rows = _label_cells(table, positions[0])
    # A caption may run on into further cells, but only in a file that leaves the delimiter unquoted.
    is_unquoted = table.delimiter in (",", ";", "|") and not any(table.delimiter in "".join(own[:1]) for own in rows)
    rows = rows if is_unquoted else _without_remarks(table, rows, named, lambda _: False)
    glue = {",": ", ", ";": "; ", "|": "|"}.get(table.delimiter, " ")
    return [
        cells[0].items
        if cells and isinstance(cells[0], ListCell)
        else [from_spreadsheet_text(glue.join(filter(None, cells)))]
        for cells in rows
    ]


def _listed_concepts(table: Table, position: int, named: LabelColumns) -> list[list[str]]:
    rows, separator = _label_cells(table, position), named.label_separator
    require(separator is None or len(separator) == 1, "--data.label_separator is one character, such as , or ;")
    if table.headings and any(cells[1:] for cells in rows):
        known = {concept for cells in rows for concept in _concepts_in("".join(cells[:1]), separator)}
        rows = _without_remarks(table, rows, named, lambda cell: cell in known or bool(re.fullmatch(r"C\d+", cell)))
    labels = _restored(table, [[name for cell in cells for name in _concepts_in(cell, separator)] for cells in rows])
    if separator is None:
        is_list = any(isinstance(cell, ListCell) or cell.startswith("[") for cells in rows for cell in cells[:1])
        _require_one_concept_each(table, labels, is_joined=is_list or any(own[1:] for own in labels))
    return labels


def _restored(table: Table, labels: list[list[str]]) -> list[list[str]]:
    """Undoes what R, pandas or a spreadsheet made of empty cells and of numbers."""
    rows = {concept: row for row, own in zip(table.rows, labels, strict=True) for concept in own}
    meant = {concept: restored_id(concept, table, row) for concept, row in rows.items()}
    for word in filter(rows.__contains__, NO_VALUE):
        meant[word] = word if table.delimiter and f'"{word}"'.encode() in read_unpacked(table.path) else ""
    if any(re.fullmatch(r"\d\.0", concept) for concept in meant):  # Numbered classes, and so no codes such as 250.0.
        meant = {concept: re.sub(r"^(\d+)\.0$", r"\1", own) for concept, own in meant.items()}
    return [[meant[concept] for concept in own if meant[concept]] for own in labels]


def _without_remarks(
    table: Table, rows: list[list[str]], named: LabelColumns, is_label: Callable[[str], bool]
) -> list[list[str]]:
    """Cells under no heading are labels if all plainly are, and are left out if none is and the column is named."""
    further = [(row, cell) for row, cells in zip(table.rows, rows, strict=True) for cell in cells[1:] if cell]
    doubtful = [(row, cell) for row, cell in further if not is_label(cell)] if table.headings else []
    if not doubtful:
        return rows
    is_settled = len(doubtful) == len(further)
    if is_settled and named.label_column:
        return [cells[:1] for cells in rows]
    raise InputError(
        f"{table.place(doubtful[0][0])}: {doubtful[0][1][:60]!r} stands under no heading. If it belongs to the labels, "
        f"move it into their cell. If not, remove it{', or name their column with --data.label_column' * is_settled}."
    )


def _require_one_concept_each(table: Table, labels: Sequence[Sequence[str]], is_joined: bool) -> None:
    """Raises if a label may be several. `is_joined` says that the table shows how it joins concepts."""
    concepts = dict.fromkeys(concept for own in labels for concept in own)
    for separator in "," if is_joined else ",+/& ":
        for concept in (concept for concept in concepts if separator in concept):
            if (separator == "," and not is_joined) or all(p.strip() in concepts for p in concept.split(separator)):
                row = next(row for row, own in zip(table.rows, labels, strict=True) if concept in own)
                raise InputError(
                    f"{table.place(row)}: {concept!r} may be one concept or several. If {separator!r} separates "
                    f"concepts, add --data.label_separator {separator!r}; if not, add --data.label_separator ';'."
                )


def _distinct(labels: Iterable[str], kind: str) -> tuple[str, ...]:
    """Concept ids that differ only in letter case are one concept."""
    return tuple({label.upper() if kind == "concepts" else label: label for label in labels if label}.values())


def _concepts_in(cell: str, separator: str | None) -> list[str]:
    """An id may hold commas and spaces, so those separate only CUIs, and the items of a list as pandas writes it."""
    if re.fullmatch(r"""\[(\s*('[^']*'|"[^"]*"),?)*\s*\]""", cell):
        items = [quoted[1:-1] for quoted in re.findall(r"""'[^']*'|"[^"]*\"""", cell)]
    elif re.fullmatch(r"\[[\d\s,]+\]", cell) or CUIS.fullmatch(cell):
        items = re.findall(r"\w+", cell)
    else:
        items = re.split(f"[;|\n{re.escape(separator or '')}]", from_spreadsheet_text(cell))
    return list(filter(None, map(str.strip, items)))


def _image_cells(table: Table, named: LabelColumns, metadata: Table | None) -> Callable[[Row], list[str]]:
    """Gives the images that a row speaks of: its own, or those of its study."""
    own = named_position(table, named.id_column, "--data.id_column") if named.id_column else table.positions.get("id")
    keys = [own] if named.id_column else [table.positions.get(name) for name in ("case", "patient")]
    if metadata and "id" in metadata.positions and metadata.path != table.path:
        images = column(metadata, metadata.positions["id"])
        is_by_image = own is not None and not set(map(listed_id, images)).isdisjoint(map(listed_id, column(table, own)))
        for key in keys if not is_by_image else ():
            if key is not None and (shared := position_of(metadata, table.headings[key])) is not None:
                studies = defaultdict(list)
                for study, image in zip(column(metadata, shared), images, strict=True):
                    studies[study].append(image)
                return lambda row: studies.get(study := _id_cell(table, row, key)) or [f"{table.headings[key]} {study}"]
    if table.headings and own is None:
        if table.positions.keys() & {"case", "patient"} and not nearest_heading(ID_HEADINGS[:3], table.headings):
            raise InputError(
                f"{table.path}: has no column of images, only {some_of(table.headings, 30)}. Labels for a study need "
                "a metadata.csv, or --data.cases FILE, with each image's study. Or name the column: --data.id_column."
            )
        raise unknown_columns(table.path, table.headings, "images called ID", ID_HEADINGS)
    return lambda row: [_id_cell(table, row)]


def _id_cell(table: Table, row: Row, position: int | None = None) -> str:
    position = table.positions.get("id", 0) if position is None else position
    if not listed_path(cell := from_spreadsheet_text(column(table, position, [row])[0])):
        raise InputError(f"{table.place(row)}: the row has no id. Give it one, or remove it.")
    restored_id(cell, table, row)  # It raises if a spreadsheet has rounded the id.
    return cell


def _repeated(table: Table, row: Row, first: Row, cell: str) -> InputError:
    return InputError(
        f"{table.place(row)}: the id {listed_path(cell)} is repeated from {table.row_word} {first.line}. Keep one row "
        "for each image. To join an image's rows, name the columns with --data.id_column and --data.label_column."
    )


def _label_cells(table: Table, position: int) -> list[list[str]]:
    """The last column takes any further cells too: some years give each concept a cell of its own."""
    is_last = not any(table.headings[position + 1 :])
    if not is_last and (long := next((row for row in table.rows if any(row.cells[len(table.headings) :])), None)):
        raise InputError(f"{table.place(long)}: more cells than headings. Quote cells that hold the delimiter.")
    return [row.cells[position : None if is_last else position + 1] for row in table.rows]


def _label_position(table: Table, kind: str) -> int:
    if not table.headings:
        return 1
    if kind in table.positions:
        return table.positions[kind]
    others = [index for index, heading in enumerate(table.headings) if heading and index != table.positions.get("id")]
    unknown = [table.headings[index] for index in others if index not in table.positions.values()]
    other_kind = HEADINGS["captions" if kind == "concepts" else "concepts"]
    if (
        len(others) == 1
        and unknown
        and (nearest_heading(HEADINGS[kind], unknown) or not nearest_heading(other_kind, unknown))
    ):
        return others[0]
    raise unknown_columns(table.path, table.headings, kind, HEADINGS[kind])
