"""Tables that may be too large for memory, such as a whole UMLS exported as CSV."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from medanno.formats import limits
from medanno.formats.large_text import file_encoding, is_large_text, text_blocks
from medanno.formats.tables.delimited import Block, block_rows, is_filled, uses_quotes
from medanno.formats.tables.table import Columns, Table, read_table, sheets_table, split_delimiter, table_below

PART_ROWS = 10_000


def table_parts(
    path: Path, columns: Columns, required: Collection[str], header_optional: bool = False
) -> Iterator[Table]:
    """What `read_table` returns, in parts with the same headings. Only large delimited text has more than one."""
    if not is_large_text(path):
        yield read_table(path, columns, required, header_optional)
        return
    encoding = file_encoding(path)

    def texts() -> Iterator[str]:
        return (text.replace("\xa0", " ") for text in text_blocks(path, encoding))

    delimiter, start = split_delimiter(next(texts(), ""), columns, required)

    def blocks() -> Iterator[Block]:
        return _whole_rows(chain([start], islice(texts(), 1, None)), delimiter)

    rows = filter(is_filled, block_rows(blocks(), delimiter, uses_quotes(blocks(), delimiter, path), path))
    top = list(islice(rows, PART_ROWS))
    yield (first := sheets_table(path, {"": top}, columns, required, header_optional, delimiter))
    while part := list(islice(rows, PART_ROWS)):
        if first.headings:
            yield table_below(path, top[len(first.above)], part, columns, delimiter)
        else:
            yield Table(path, [], {}, part, delimiter)


def _whole_rows(texts: Iterator[str], delimiter: str) -> Iterator[Block]:
    """Joins the blocks that a quoted cell spans."""
    quoted = re.compile(rf'[\n{re.escape(delimiter)}] *"(?:[^"]++|"")*+("?)')
    line, held = 1, ""
    for text in texts:
        held += text
        is_open = '"' in held and quoted.findall(f"\n{held}")[-1:] == [""]
        if not is_open or len(held) > limits.MAX_LINE_LENGTH:  # No cell is that long, so the quote is a stray one.
            yield Block(line, held)
            line, held = line + held.count("\n"), ""
    yield Block(line, held)
