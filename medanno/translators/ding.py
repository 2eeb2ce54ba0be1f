"""Ding, the German-English dictionary of TU Chemnitz. It is under the GPL, so it is read where it lies, or fetched."""

import gzip
import hashlib
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import requests
from huggingface_hub import is_offline_mode

from medanno.cache.folder import cache_root, mark_in_use
from medanno.cache.memos import memoised
from medanno.errors import InputError, first_line, require
from medanno.formats.atomic import write_text
from medanno.progress import note, warn_once
from medanno.translators.glossary import entry_key

DEBIAN_FILE = Path("/usr/share/trans/de-en")
URL = "https://ftp.tu-chemnitz.de/pub/Local/urz/ding/de-en-devel/de-en.txt.gz"
VARIABLE = "MEDANNO_DING"
READER_VERSION = 1  # In the cache's key: raise it with any change to `parse_ding` or `entry_key`.
MAX_WORDS, MAX_SENSES = 3, 8
MEDICAL = re.compile(r"\[(?:med|anat|pharm|psych|biochem|biol|chem)\.\]")
REMARK = re.compile(r"\{[^}]*\}|\[[^\]]*\]|<[^>]*>|\([^)]*\)|(?<!\S)/[^ /][^/]*/(?![^\s;])")
PLACEHOLDER = re.compile(r"\b(?:etw|jd[mns]?|sth|sb)\.(?:’s|'s)?/?|^ *(?:to|sich) ")


def ding_file() -> Path:
    """The file that MEDANNO_DING names, Debian's, or the cache's. Raises InputError if it cannot be had."""
    if named := os.environ.get(VARIABLE):
        return Path(named).expanduser()
    if DEBIAN_FILE.is_file():
        return DEBIAN_FILE
    if not (path := cache_root() / "dictionaries-v1" / "ding" / "de-en.txt").is_file():
        write_text(path, _fetched())
    mark_in_use(path.parent, "Ding")
    return path


def ding_entries() -> Mapping[str, str]:
    """As from `parse_ding`. Empty, with one warning, where Ding cannot be had."""
    return _entries(os.environ.get(VARIABLE), DEBIAN_FILE, URL)


@cache
def _entries(*sources: object) -> Mapping[str, str]:
    """A process reads the dictionary once, and tries to fetch it once."""
    try:
        path = ding_file()
    except InputError as error:
        warn_once(f"{error} Until then, German is read with the built-in glossary alone, and less well.")
        return {}
    try:
        content = path.read_bytes()
        inputs = READER_VERSION, hashlib.sha256(content).hexdigest()
        entries = memoised("ding", inputs, lambda: parse_ding(content.decode().splitlines()))
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read ({first_line(error)}). Ding is the unpacked de-en.txt.") from error
    require(bool(entries), f"{path}: has no line of the form `German :: English`. Ding is the unpacked de-en.txt.")
    return entries


def _fetched() -> str:
    try:
        if is_offline_mode():
            raise ValueError("HF_HUB_OFFLINE is set")
        note(f"Fetching the dictionary Ding (GPL) from {URL}.")
        (response := requests.get(URL, timeout=(10, 60))).raise_for_status()
        is_packed = "gzip" not in response.headers.get("Content-Encoding", "")  # Else requests has unpacked it.
        return (gzip.decompress(response.content) if is_packed else response.content).decode()
    except (OSError, ValueError, EOFError, zlib.error) as error:
        cause = type(error).__name__ if isinstance(error, requests.ConnectionError) else first_line(error)
        raise InputError(
            f"The dictionary Ding is not here, and cannot be fetched ({cause}). Install Debian's package trans-de-en; "
            f"or unpack {URL}, and name the file in {VARIABLE}."
        ) from error


def parse_ding(lines: Iterable[str]) -> dict[str, str]:
    """The senses of each `entry_key`, joined by "|". Medical senses and those of a headword come first.

    A line is `German :: English`. "|" separates sub-entries, which pair up in order, and ";" separates synonyms.
    """
    ranked: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for german, _, english in (line.partition(" :: ") for line in lines if not line.startswith("#")):
        is_medical = MEDICAL.search(german.partition("|")[0])
        for own, translated in zip(german.split("|"), english.split("|"), strict=False):
            rank, senses = 0 if is_medical or MEDICAL.search(own) else 3, _synonyms(translated, MAX_WORDS + 1)
            for place, word in enumerate(_synonyms(own, MAX_WORDS)):
                ranked[entry_key(word)] += [(rank + min(place, 1) + n, sense) for n, sense in enumerate(senses)]
    best = {key: dict.fromkeys(s for _, s in sorted(own, key=lambda pair: pair[0])) for key, own in ranked.items()}
    return {key: "|".join(list(senses)[:MAX_SENSES]) for key, senses in best.items() if senses}


def _synonyms(text: str, max_words: int) -> list[str]:
    """Without remarks, and without example sentences."""
    found = (PLACEHOLDER.sub("", synonym).split() for synonym in REMARK.sub("", text).split(";"))
    return [" ".join(words) for words in found if 0 < len(words) <= max_words and words[-1][-1] not in ".?!…"]
