"""Text with a delimiter between its cells, quoted as spreadsheets do it or not at all."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from medanno.errors import InputError
from medanno.formats import limits

QUOTED = r'"(?:[^"]|"")*+"'
FENCE = re.compile(r"```\w*")
csv.field_size_limit(limits.MAX_LINE_LENGTH)


class Row(NamedTuple):
    line: int
    cells: list[str]


class Block(NamedTuple):
    """Whole rows of a file's text, and the line on which they start."""

    line: int
    text: str


def text_rows(text: str, delimiter: str, path: Path) -> list[Row]:
    _require_size(text, delimiter, path)
    blocks = [Block(1, text)]
    return list(block_rows(blocks, delimiter, uses_quotes(blocks, delimiter, path), path))


def block_rows(blocks: Iterable[Block], delimiter: str, is_quoted: bool, path: Path) -> Iterator[Row]:
    mark, is_from_r = re.escape(delimiter), False
    for block in blocks:
        if is_quoted:
            # R quotes all text, as its header shows, and writes a bare NA for an empty cell.
            is_from_r |= block.line == 1 and bool(re.match(rf"{QUOTED}(?:{mark}{QUOTED})*\n", block.text))
            if is_from_r and (f"{delimiter}NA" in block.text or "\nNA" in f"\n{block.text}"):
                block = Block(block.line, re.sub(rf"({QUOTED})|(?<![^\n{mark}])NA(?![^\n{mark}])", r"\1", block.text))
            yield from _quoted_rows(block, delimiter, path)
        else:
            lines = enumerate(block.text.split("\n"), start=block.line)
            yield from (Row(number, list(map(str.strip, line.split(delimiter)))) for number, line in lines)


def is_filled(row: Row) -> bool:
    """Neither empty, nor the fence of a table that was pasted from a page."""
    return bool(text := "".join(row.cells)) and not (text[0] == "`" and FENCE.fullmatch(text))


def uses_quotes(blocks: Iterable[Block], delimiter: str, path: Path) -> bool:
    """ImageCLEF's tab and pipe files hold bare quotes; a spreadsheet's have quotes around whole cells only."""
    if delimiter not in "\t|":
        return True
    mark = re.escape(delimiter)
    cell = re.compile(rf"(?<![^\n{mark}]){QUOTED}(?![^\n{mark}])")
    next_row = re.compile(rf'\n[^\s"{mark}]+ *{mark}')  # Like an id and its label, between two stray quotes.
    has_quotes, spanning_line = False, 0
    for line, text in (block for block in blocks if '"' in block.text):
        if '"' in cell.sub("", text):
            return False
        has_quotes = True
        spanning = (quoted.start() for quoted in cell.finditer(text) if next_row.search(quoted[0]))
        spanning_line = spanning_line or next((line + text.count("\n", 0, start) for start in spanning), 0)
    if spanning_line:
        raise InputError(
            f"{path}, line {spanning_line}: a quote seems to span rows, so it is unclear where this row ends. "
            "Remove the quote, or save the file with commas."
        )
    return has_quotes


def _quoted_rows(block: Block, delimiter: str, path: Path) -> Iterator[Row]:
    text, line = _without_space_after_quotes(block.text, delimiter), block.line
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield Row(line, list(map(str.strip, cells)))
            line = block.line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f'{path}, line {line}: a double quote is out of place ({error}). Quote the whole cell, and write " as "".'
        ) from error


def _require_size(text: str, delimiter: str, path: Path) -> None:
    lines = text.count("\n")
    limits.require_table_size(path, lines, lines + text.count(delimiter))
    start, most = 0, limits.MAX_LINE_LENGTH
    while len(text) - start > most:
        if (end := text.rfind("\n", start, start + most + 1)) < 0:
            raise limits.long_line(path, text.count("\n", 0, start) + 1)
        start = end + 1


def _without_space_after_quotes(text: str, delimiter: str) -> str:
    """The csv module skips spaces before a quoted cell, but refuses them after it."""
    edge = rf"[^\n{re.escape(delimiter)}]"
    return re.sub(rf'(?<!{edge}) *("(?:[^"]|"")*+") *(?!{edge})', r"\1", text) if '" ' in text else text
