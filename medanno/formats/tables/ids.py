"""Concept ids that a spreadsheet or pandas took for numbers."""

import re

from medanno.errors import InputError
from medanno.formats.tables.table import Row, Table

# ICD-9's 250.0 has only three digits before ".0".
NUMBER = re.compile(r"(?P<whole>\d{4,})\.0|\d(?:[.,]\d+)?[Ee]\+\d+")


def restored_id(written: str, table: Table, row: Row) -> str:
    """Less the `.0` that pandas adds to a column of whole numbers. Raises for one that was rounded."""
    if written.isalnum() or not (number := NUMBER.fullmatch(written)):
        return written
    if not number["whole"]:
        raise InputError(
            f"{table.place(row)}: the id {written} has lost digits, as a spreadsheet rounds long numbers. "
            "Import the original again, with its ids as text."
        )
    is_decimal_code = written in row.cells and row.cells.index(written) in table.columns_with_fractions
    return written if is_decimal_code else number["whole"]
