"""Text files in the encodings that editors and spreadsheets save."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import chardet

from medanno.errors import InputError
from medanno.formats import limits

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
CODE_PAGES = (  # Those that offices save. With rarer ones, chardet takes more Windows-1252 for something else.
    *(f"cp{number}" for number in (*range(1250, 1259), 850, 866, 874, 932, 949)),
    *(f"iso8859-{number}" for number in (1, 2, 3, 5, 14, 15)),
    *("mac-roman", "koi8-r", "shift_jis_2004", "euc_jis_2004", "gb18030", "big5hkscs"),
)
ENCODING_FLAG = "--data.encoding (--encoding on check, score and export)"
STATED_ENCODING: ContextVar[str | None] = ContextVar("stated_encoding", default=None)


@contextmanager
def stated_encoding(name: str | None) -> Iterator[None]:
    """While it lasts, this thread reads text that is not Unicode in that encoding. None changes nothing."""
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"{name} is no encoding. Give {ENCODING_FLAG} one such as cp1250 or shift_jis.") from None
    token = STATED_ENCODING.set(codecs.lookup(name).name if name else STATED_ENCODING.get())
    try:
        yield
    finally:
        STATED_ENCODING.reset(token)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise InputError(f"{path}: is larger than 4 GiB. Check that it is the right file, or split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def likely_encoding(content: bytes) -> str | None:
    """chardet's verdict, or the stated encoding in place of any but Unicode. None for what is not text."""
    # chardet weighs only the first few kilobytes, and ASCII tells it nothing. An even offset suits UTF-16.
    beyond_ascii = re.search(rb"[\0\x80-\xff]", content)
    start = max(beyond_ascii.start() - 200, 0) // 2 * 2 if beyond_ascii else 0
    sample = (content[start:] if beyond_ascii else content[:10_000]).removesuffix(b"\x1a")
    sample = sample.replace(b"\r", b"\n")  # Or a line's end would outweigh its letters.
    verdict = chardet.detect(
        sample, max_bytes=len(sample) + 1, compat_names=False, include_encodings=UNICODE + CODE_PAGES
    )["encoding"]
    return verdict if verdict in UNICODE else STATED_ENCODING.get() or verdict


def encoding_of(content: bytes, path: Path) -> str:
    """UTF-8, UTF-16, Windows-1252 or the stated encoding. Raises for any other."""
    encoding = likely_encoding(content)
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return "utf_8"
    if encoding and (encoding in UNICODE or STATED_ENCODING.get()):
        return encoding.replace("-", "_")
    # Code pages overlap: German is the same text in Windows-1250 and in Windows-1252.
    if encoding and content.decode(encoding, "replace") == content.decode("cp1252", "replace"):
        return "cp1252"
    verdict = f" It looks like {encoding}, or it mixes encodings." if encoding else ""
    raise InputError(
        f"{path}: is not text in UTF-8, UTF-16 or Windows-1252.{verdict} Save it as UTF-8, or name its encoding "
        f"with {ENCODING_FLAG}."
    )


def decode(content: bytes, path: Path) -> str:
    encoding = encoding_of(content, path)
    try:
        return plain_text(content.decode(encoding), path)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise undecodable(f"{path}, line {line}", encoding) from error


def undecodable(place: object, encoding: str) -> InputError:
    return InputError(
        f"{place}: is not all {encoding.replace('_', '-')}. It may be cut short, or mix encodings. Save it as UTF-8, "
        f"or name its encoding with {ENCODING_FLAG}."
    )


def plain_text(text: str, path: Path) -> str:
    """The text with composed accents, no byte order mark, and `\\n` for every kind of line end."""
    if "\0" in text:
        raise InputError(f"{path}: holds a NUL byte, so it is damaged or not text. Save it as UTF-8.")
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.removesuffix("\x1a"))


def plain_cell(text: str) -> str:
    """A cell as it would come from a text file, whatever kind of table held it."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
