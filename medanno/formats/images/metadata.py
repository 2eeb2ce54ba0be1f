"""The tables beside the labels: each image's case and other facts, and the concepts' names."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.images.ids import ID_HEADINGS
from medanno.formats.images.label_table import (
    CASES,
    PATIENTS,
    USUAL,
    LabelColumns,
    column,
    named_position,
    position_of,
    read_label_table,
)
from medanno.formats.images.labels import rows_by_id
from medanno.formats.tables.table import Row, Table, missing_columns, read_table

NAME_COLUMNS = {
    "id": ("CUI", "concept_id", "concept", "ID"),
    "name": ("Name", "Canonical name", "concept_name", "term"),
}


def read_metadata(
    path: Path, required: bool, named: LabelColumns = USUAL, is_image: Callable[[str], bool] | None = None
) -> Table:
    """Unless it is `required`, the table may lack ids or cases."""
    columns = replace(named, id_column=None, label_column=None, case_column=named.case_column or None)
    try:
        table = read_label_table(path, columns, is_image)
    except InputError:
        table = read_table(path, {"id": [named.id_column or ID_HEADINGS[0]]}, ["id"], header_optional=True)
    if "id" not in table.positions and named.id_column and (own := position_of(table, named.id_column)) is not None:
        table = replace(table, positions={**table.positions, "id": own})
    found = table.positions.keys()
    is_of_use = ("id" in found and found & {"case", "patient", "split"}) or found >= {"case", "patient"}
    if required and not is_of_use:
        header = Row(0, table.headings) if table.headings else table.rows[0]
        raise missing_columns(path, [header], {"id": ID_HEADINGS, "case": (*CASES, *PATIENTS)}, ["id", "case"])
    return table


def values_in(table: Table, heading: str, flag: str) -> dict[str, str]:
    """Each image's cell in that column."""
    position = named_position(table, heading, flag)
    return {id_: column(table, position, [row])[0] for id_, row in rows_by_id(table)}


def read_concept_names(path: Path) -> dict[str, str]:
    table = read_table(path, NAME_COLUMNS, required=["id", "name"], header_optional=True)
    if table.headings:
        return {table.cell(row, "id"): table.cell(row, "name") for row in table.rows}
    return {row.cells[0]: row.cells[1] for row in table.rows if len(row.cells) > 1}
