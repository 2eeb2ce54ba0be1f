"""The lines and rows of a release's files, which may be compressed and too large for memory."""

from collections.abc import Collection, Iterator
from itertools import chain
from operator import itemgetter
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.large_text import file_encoding, is_large_text, text_blocks
from medanno.formats.preview import Preview, preview
from medanno.formats.tables.streamed import table_parts
from medanno.formats.tables.table import Columns, plain_heading


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    blocks = text_blocks(path, file_encoding(path))
    return enumerate(chain.from_iterable(text.removesuffix("\n").split("\n") for text in blocks), start=1)


def table_rows(path: Path, columns: Columns, required: Collection[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row's line, and its cells in the order of `columns`. Unquoted, tab-separated text takes a quick path."""
    header = preview(path).text.partition("\n")[0] if is_large_text(path) else ""
    if '"' in header or not Preview("", [header.split("\t")]).has(columns, required):
        for table in table_parts(path, columns, required):
            yield from ((row.line, tuple(table.cell(row, column) for column in columns)) for row in table.rows)
        return
    headings = [plain_heading(cell) for cell in header.split("\t")]
    found = ([name for name in map(plain_heading, names) if name in headings] for names in columns.values())
    picked = itemgetter(*(headings.index(names[0]) if names else -1 for names in found))
    for number, line in numbered_lines(path):
        cells = line.split("\t")
        if len(cells) == len(headings) and line != header:
            yield number, picked([*cells, ""])
        elif line.strip() not in ("", header.strip()):
            raise InputError(
                f"{path}, line {number}: has {len(cells)} cells, not {len(headings)}. Copy the file again."
            )


def beside(path: Path, name: str) -> Path | None:
    """The file of that name in the same folder, perhaps gzipped or in lower case."""
    places = (path.parent / f"{spelling}{suffix}" for spelling in (name, name.lower()) for suffix in ("", ".gz"))
    return next((place for place in places if place.is_file()), None)
