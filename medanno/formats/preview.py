"""The start of a file, which is enough to tell its format however large it is."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from medanno.formats.archives import ZIP_START, open_unpacked, read_unpacked
from medanno.formats.foreign import refuse_foreign
from medanno.formats.tables.records import first_keys, is_json
from medanno.formats.tables.table import (
    DELIMITERS,
    HEADER_SEARCH_ROWS,
    OLD_EXCEL_START,
    PARQUET_START,
    Columns,
    is_parquet,
    plain_heading,
    workbook_sheets,
)
from medanno.formats.text import encoding_of, likely_encoding, plain_text

PREVIEW_BYTES = 2**16
BINARY_STARTS = (ZIP_START, OLD_EXCEL_START, PARQUET_START)


@dataclass(frozen=True)
class Preview:
    text: str  # Empty for a spreadsheet.
    rows: list[list[str]]

    def has(self, columns: Columns, required: Collection[str]) -> bool:
        """Whether one of the first rows names all the `required` columns."""
        wanted = [set(map(plain_heading, columns[column])) for column in required]
        return any(all(not names.isdisjoint(map(plain_heading, row)) for names in wanted) for row in self.rows)


def preview(path: Path) -> Preview:
    with open_unpacked(path) as file:
        content = file.read(PREVIEW_BYTES)
    refuse_foreign(content, path)
    if content.startswith(BINARY_STARTS):
        content = b"" if is_parquet(path) else read_unpacked(path)
        if content.startswith((ZIP_START, OLD_EXCEL_START)):
            sheets = workbook_sheets(content, path).values()
            return Preview("", [row.cells for rows in sheets for row in rows[:HEADER_SEARCH_ROWS]])
        if is_parquet(path) or content.startswith(PARQUET_START):
            from medanno.formats.tables.parquet import read_rows

            return Preview("", read_rows(path, content or None, most_rows=1)[:1])
    # Headings are ASCII, so they show the format in any code page. Its reader then says what is wrong with the text.
    content = whole_characters(content)
    text = plain_text(content.decode(likely_encoding(content) or encoding_of(content, path), "replace"), path).lstrip()
    if is_json(text):
        return Preview(text, [first_keys(text)])
    lines = [line for line in text.split("\n") if line.strip(DELIMITERS + ' "')][:HEADER_SEARCH_ROWS]
    return Preview(text, [line.split(delimiter) for line in lines for delimiter in DELIMITERS])


def whole_characters(start: bytes) -> bytes:
    """The first `PREVIEW_BYTES` of a file, cut before two ASCII bytes, where no character can be split."""
    if len(start) < PREVIEW_BYTES:
        return start
    return start[: next((end for end in range(PREVIEW_BYTES - 2, 0, -2) if start[end : end + 2].isascii()), 0)]
