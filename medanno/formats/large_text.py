"""Text files that may be compressed and too large for memory."""

import io
from collections.abc import Iterator
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.archives import ZIP_START, open_unpacked
from medanno.formats.preview import PREVIEW_BYTES, preview, whole_characters
from medanno.formats.tables.records import is_json
from medanno.formats.tables.table import OLD_EXCEL_START, PARQUET_START
from medanno.formats.text import encoding_of, plain_text

BLOCK_CHARACTERS = 2**20
MIN_STREAMED_BYTES = 2**23


def is_large_text(path: Path) -> bool:
    """Whether a table is worth streaming, and can be: delimited text, perhaps gzipped."""
    if not path.is_file() or path.stat().st_size < MIN_STREAMED_BYTES:
        return False
    with open_unpacked(path) as file:
        is_binary = file.peek().startswith((ZIP_START, OLD_EXCEL_START, PARQUET_START))
    return not is_binary and not is_json(preview(path).text)


def text_blocks(path: Path) -> Iterator[str]:
    """The file as `plain_text`, in blocks of whole lines."""
    with open_unpacked(path) as file:
        sample = file.read(PREVIEW_BYTES)
        if sample.isascii() and b"\0" not in sample:  # Such a start says nothing of the encoding.
            sample += next((line for line in file if not line.isascii()), b"")
        else:
            sample = whole_characters(sample)
    encoding = encoding_of(sample, path)
    try:
        with open_unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            while block := text.read(BLOCK_CHARACTERS):
                yield plain_text(block + text.readline(), path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: starts as {encoding}, but does not go on so. Save it as UTF-8.") from error
