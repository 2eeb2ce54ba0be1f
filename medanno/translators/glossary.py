"""The dictionaries behind the word-for-word reading: the built-in glossary, Ding, and the user's tables."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from medanno.errors import InputError, require
from medanno.formats.languages import base_language, is_language, language_tag
from medanno.formats.tables.table import read_table

BUILT_IN = {"de": "clinical_german.txt", "es": "clinical_spanish.txt"}
# A number; a word with its dot or its sign, as in "HER2-"; or a sign that means something.
TOKEN = re.compile(r"\d+(?:[-.,/]\d+)+|[^\W_]+(?:\.|\++(?!\w)|(?<![a-zß-ÿ])-(?!\w|,? (?:und|oder|bzw)))?|[<>≤≥↑↓%]=?")
COLUMNS = {
    "text": ("text", "term", "word", "source", "german", "de"),
    "translation": ("translation", "text_en", "english", "en", "target"),
    "language": ("language", "lang"),
}
UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
WITHOUT_ACCENTS = str.maketrans("áéíóú", "aeiou")
INFLECTION = re.compile(r"(?<=\w{3})(?:e[nmrs]?|[ns])\b")

Entries = Mapping[str, Sequence[str]]
"""English senses by `entry_key`, the likeliest first."""


def entry_key(text: str) -> str:
    """Lower case, with umlauts spelt out. The words of a phrase lose their endings, so that it matches in any case."""
    words = " ".join(TOKEN.findall(text)).casefold().translate(UMLAUTS)
    return INFLECTION.sub("", words).rstrip(".") if " " in words else words


@cache
def built_in_entries(language: str = "de") -> Entries:
    """An abbreviation's key keeps its case, since "ALS" is not "als". A word part's key keeps its hyphen."""
    entries: dict[str, list[str]] = defaultdict(list)
    for line in _built_in_text(language).splitlines():
        words, _, english = line.partition("\t")
        for word in words.split("; ") if line and not line.startswith("#") else ():
            is_abbreviation = word.isalnum() and (not word[1:].islower() or len(word) < 3) and not word.islower()
            key = word if is_abbreviation else "-" * word.startswith("-") + entry_key(word) + "-" * word.endswith("-")
            entries[key] += english.split("; ")
    return {key.translate(WITHOUT_ACCENTS): senses for key, senses in entries.items()} | entries


@cache
def small_words(language: str = "de") -> frozenset[str]:
    """The keys under the built-in glossary's heading "Small words"."""
    lines = _built_in_text(language).partition("# Small words\n")[2].partition("\n\n")[0].splitlines()
    return frozenset(entry_key(word) for line in lines for word in line.partition("\t")[0].split("; "))


def _built_in_text(language: str) -> str:
    return Path(__file__).with_name(BUILT_IN[language]).read_text("utf-8") if language in BUILT_IN else ""


def table_entries(paths: Iterable[Path], language: str) -> Entries:
    """The rows of the user's tables that state this language, or none. With no `language`, all rows."""
    entries: dict[str, list[str]] = defaultdict(list)
    for text, english, stated in (row for path in paths for row in _rows(path)):
        if not stated or not language or base_language(stated) == language:
            entries[entry_key(text)].append(english)
    return dict(entries)


def _rows(path: Path) -> Iterator[tuple[str, ...]]:
    table = read_table(path, COLUMNS, required=["text", "translation"])
    require(bool(table.rows), f"{path}: has a header, but no rows. Check that it was saved whole.")
    for row in table.rows:
        if any(row.cells[len(table.headings) :]):
            raise InputError(f"{table.place(row)}: more cells than headings. Quote cells that hold the delimiter.")
        cells = tuple(unicodedata.normalize("NFC", " ".join(table.cell(row, column).split())) for column in COLUMNS)
        require(all(cells[:2]), f"{table.place(row)}: a glossary's row needs a text and its translation.")
        is_known = not cells[2] or is_language(language_tag(cells[2]))
        require(is_known, f"{table.place(row)}: {cells[2]!r} is no language. Write one such as de, or leave it empty.")
        yield cells
