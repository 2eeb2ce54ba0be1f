"""Text files in the encodings that editors and spreadsheets save."""

import unicodedata
from pathlib import Path

import charset_normalizer

from medanno.errors import InputError
from medanno.formats import limits

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
UNMARKED_UTF_16 = ["utf_16_le", "utf_16_be"]  # Almost any bytes fit these, but a line of such text holds a NUL.


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise InputError(f"{path}: is larger than 4 GiB. Check that it is the right file, or split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def encoding_of(content: bytes, path: Path) -> str:
    encodings = ENCODINGS + UNMARKED_UTF_16 if b"\0" in content else ENCODINGS
    # The threshold lets any text pass, and stops UTF-16 that is read byte by byte, which is rated near 4.
    matches = charset_normalizer.from_bytes(
        content, steps=1, threshold=3.0, cp_isolation=encodings, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    # UTF-8 wins wherever it fits, because the rating prefers SpOâ‚‚ to SpO₂.
    return min((match.encoding for match in matches), key=lambda encoding: encoding != "utf_8")


def decode(content: bytes, path: Path) -> str:
    return plain_text(content.decode(encoding_of(content, path)), path)


def plain_text(text: str, path: Path) -> str:
    """The text with composed accents, no byte order mark, and `\\n` for every kind of line end."""
    if "\0" in text:
        raise InputError(f"{path}: holds a NUL byte, so it is damaged or not text. Save it as UTF-8.")
    text = text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.removesuffix("\x1a"))


def plain_cell(text: str) -> str:
    """A cell as it would come from a text file, whatever kind of table held it."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
