"""Loinc.csv, LoincTableCore.csv, and the linguistic variants that translate them."""

import re
from collections.abc import Iterator
from pathlib import Path

from medanno.errors import InputError, require
from medanno.formats.tables.table import plain_heading, read_table
from medanno.formats.terminologies.lines import beside, table_rows
from medanno.formats.terminologies.names import Name, Scan

NAME_COLUMNS = {
    "LOINC:long-name": ("LONG_COMMON_NAME", "LONGNAME"),
    "LOINC:item-text": ("SURVEY_QUEST_TEXT",),
    "LOINC:display-name": ("DisplayName", "LinguisticVariantDisplayName"),
    "LOINC:consumer-name": ("CONSUMER_NAME",),
    "LOINC:short-name": ("SHORTNAME",),
}
LOINC_COLUMNS = NAME_COLUMNS | {
    "code": ("LOINC_NUM", "LOINC Number"),
    "status": ("STATUS",),
    "class": ("CLASS",),
    "changed": ("VersionLastChanged",),
}
LOINC_REQUIRED = ("code", "LOINC:long-name")
WITHDRAWN = ("DISCOURAGED", "DEPRECATED")  # LOINC wants no new mapping to either.
STATUSES = ("ACTIVE", "TRIAL", *WITHDRAWN, "")


def read_loinc(path: Path, scan: Scan) -> Iterator[Name]:
    table = read_table(path, LOINC_COLUMNS, LOINC_REQUIRED)
    language = variant_language(path)
    require(
        bool(language) or "linguisticvariantdisplayname" not in map(plain_heading, table.headings),
        f"{path}: is a linguistic variant, and only its name tells its language. Call it as LOINC does, such as "
        "deDE15LinguisticVariant.csv.",
    )
    withdrawn = _withdrawn_codes(path, scan) if language else set()
    for row in table.rows:
        code, status = table.cell(row, "code"), table.cell(row, "status").upper()
        if not re.fullmatch(r"\d+-\d", code):
            raise InputError(
                f"{table.place(row)}: {code!r} is no LOINC code. Use the file as published: "
                "a spreadsheet turns some codes into dates."
            )
        if status not in STATUSES:
            scan.warnings.append(
                f"{table.place(row)}: {status!r} is no LOINC status. A cell may be missing from this row."
            )
            status = next((cell for cell in row.cells if cell in WITHDRAWN), "")
        scan.counts.update(rows=1, active=int(status == "ACTIVE"))
        suppressed = status in WITHDRAWN or code in withdrawn
        for source in NAME_COLUMNS:
            if (name := table.cell(row, source)) and scan.keeps(source, language, suppressed):
                yield Name(f"LOINC:{code}", " ".join(name.split()), source, code, table.cell(row, "class"))


def variant_language(path: Path) -> str:
    """Such as de-DE for deDE15LinguisticVariant.csv. Empty for any other file."""
    found = re.search(r"(?i)(?<![a-z])([a-z]{2})([a-z]{2})\d*LinguisticVariant", path.name)
    return f"{found[1]}-{found[2]}" if found else ""


def main_tables(variant: Path) -> list[Path]:
    """LOINC's own table, beside a linguistic variant or where the download has it."""
    places = (variant, variant.absolute().parent.parent.parent / "LoincTable" / "Loinc.csv")
    return [table for place in places if variant_language(variant) and (table := beside(place, "Loinc.csv"))][:1]


def _withdrawn_codes(variant: Path, scan: Scan) -> set[str]:
    """A variant has no status of its own."""
    tables = [path for path in scan.together if not variant_language(path)] or main_tables(variant)
    if not tables:
        scan.warnings.append(f"{variant}: has no Loinc.csv beside it, so the names of deprecated codes count too.")
    columns = {column: LOINC_COLUMNS[column] for column in ("code", "status")}
    rows = (cells for path in tables for _, cells in table_rows(path, columns, ["code"]))
    return {code for code, status in rows if status.upper() in WITHDRAWN}


def loinc_release(path: Path) -> str:
    """As in the download's Loinc_2.77/LoincTable, or else the latest version that changed a row."""
    if named := re.search(r"(?i)loinc[_ -]?(\d\.\d+)", " ".join(path.absolute().parts[:-4:-1])):
        return named[1]
    table = read_table(path, LOINC_COLUMNS, LOINC_REQUIRED)
    versions = {found[0] for row in table.rows if (found := re.match(r"\d+\.\d+", table.cell(row, "changed")))}
    return max(versions, key=lambda version: [int(part) for part in version.split(".")], default="")
