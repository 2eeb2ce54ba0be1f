"""Text files that may be compressed and too large for memory."""

import io
from collections.abc import Iterator
from pathlib import Path

from medanno.formats.archives import open_unpacked
from medanno.formats.preview import BINARY_STARTS, PREVIEW_BYTES, preview, whole_characters
from medanno.formats.tables.records import is_json
from medanno.formats.text import encoding_of, plain_text, undecodable

BLOCK_CHARACTERS = 2**20
MIN_STREAMED_BYTES = 2**23


def is_large_text(path: Path) -> bool:
    """Whether a table is worth streaming, and can be: delimited text, perhaps gzipped."""
    if not path.is_file():
        return False
    with open_unpacked(path) as file:
        if file.peek().startswith(BINARY_STARTS) or len(file.read(MIN_STREAMED_BYTES)) < MIN_STREAMED_BYTES:
            return False
    return not is_json(preview(path).text)


def file_encoding(path: Path) -> str:
    """The encoding of the file's text. A file that is all ASCII is read to its end for it."""
    with open_unpacked(path) as file:
        blocks = iter(lambda: file.read(PREVIEW_BYTES), b"")
        sample = next(blocks, b"")
        if sample.isascii() and b"\0" not in sample:  # Such a start says nothing of the encoding.
            sample += next((block for block in blocks if not block.isascii()), b"")
        sample += whole_characters(next(blocks, b""))
    return encoding_of(sample, path)


def text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """The file as `plain_text`, in blocks of whole lines."""
    try:
        with open_unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            while block := text.read(BLOCK_CHARACTERS):
                block += text.readline()
                if block.endswith("\r"):  # Perhaps the start of \r\r\n, which is one line end.
                    block += text.readline()
                yield plain_text(block, path)
    except UnicodeError as error:
        raise undecodable(path, encoding) from error
