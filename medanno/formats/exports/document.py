"""A text file exactly as it was saved, so that an edit leaves every other byte alone."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from medanno.errors import InputError, require
from medanno.formats.archives import GZIP_START, ZIP_START
from medanno.formats.text import encoding_of, read_bytes


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Document:
    """A text file exactly as it was saved.

    `text` keeps its byte order mark, its line ends and its decomposed accents.
    """

    path: Path
    text: str
    encoding: str

    @cached_property
    def indentation(self) -> str:
        found = re.search(r"[\r\n]([ \t]+)", self.text)
        return found[1] if found else ""

    def edited(self, edits: Iterable[Edit]) -> bytes:
        try:
            return spliced(self.text, edits).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path}: its encoding, {self.encoding}, cannot hold {error.object[error.start]!r} of a concept "
                "id. Save the form as UTF-8."
            ) from error


def open_document(path: Path) -> Document:
    content = read_bytes(path)
    require(
        not content.startswith((GZIP_START, ZIP_START)),
        f"{path}: is compressed, or not a text file. Export into the form itself, unpacked.",
    )
    declared = re.match(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""", content)
    encoding = declared[1].decode().lower() if declared else encoding_of(content, path)
    if encoding == "utf_16":  # That codec would write this machine's byte order, not the file's.
        encoding += "_be" if content.startswith(codecs.BOM_UTF16_BE) else "_le"
    return Document(path, content.decode(encoding), encoding)


def spliced(text: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])


def space_before(text: str, position: int) -> str:
    """Back to the last line end, and with it: what a new neighbour needs to line up."""
    start = position
    while start and text[start - 1] in " \t\r\n":
        start -= 1
    return re.split(r"(?=\r\n)|(?<!\r)(?=\n)|(?=\r(?!\n))", text[start:position])[-1]
