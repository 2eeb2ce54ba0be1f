"""Concept ids that a spreadsheet or pandas took for numbers."""

import re

from medanno.errors import InputError
from medanno.formats.tables.table import Row, Table

# No code system has four digits before ".0". ICD-9's 250.0 has three.
NUMBER = re.compile(r"(?P<whole>\d{4,})\.0|\d(?:[.,]\d+)?[Ee]\+\d+")


def restored_id(written: str, table: Table, row: Row) -> str:
    """Less the `.0` that pandas adds. Raises for one that was rounded."""
    if not (number := NUMBER.fullmatch(written)):
        return written
    if not number["whole"]:
        raise InputError(
            f"{table.place(row)}: the id {written} has lost digits, as a spreadsheet rounds long numbers. "
            "Import the original again, with its ids as text."
        )
    return number["whole"]
