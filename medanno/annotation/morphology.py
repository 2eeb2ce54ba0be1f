"""How the words of a language with a built-in glossary inflect, and how they differ from their English cognates."""

import re
from collections.abc import Sequence

MIN_PART = 3
Endings = Sequence[tuple[str, str]]
"""Each ending, and what takes its place in a dictionary's form."""

# German: "Schmerzen", "Vaskulitiden", "Geburts-", "Hüft-".
PLAIN_ENDINGS = [(ending, "") for ending in ("", "n", "e", "s", "en", "er", "es")]
PART_ENDINGS = [*PLAIN_ENDINGS, ("", "e"), ("", "en")]
GERMAN_ENDINGS = [*PLAIN_ENDINGS, ("em", ""), ("ern", ""), ("er", "e"), ("es", "e"), ("em", "e"), ("t", "en")]
GERMAN_ENDINGS += [("iden", "is"), ("en", "us"), ("en", "um"), ("a", "um")]
SPANISH_ENDINGS = [("", ""), ("s", ""), ("es", ""), ("ces", "z"), ("a", "o"), ("as", "o"), ("ora", "or")]
SPANISH_TO_ENGLISH = {
    r"ci[oó]n(?:es)?$": "tion",
    r"(?:i|(?<=ie))dad(?:es)?$": "ity",
    r"os[oa]s?$": "ous",
    r"(?<=[ao])ri[oa]s?$": "ry",
    r"ad[oa]s?$": "ated",
    r"pl[eé]j": "pleg",
    r"oide[oa]?s?$": "oid",
    r"gluc(?=em|osur)": "glyc",
    r"junt": "junct",
    r"quíst": "cyst",
    r"linf": "lymph",
    r"^inm": "imm",
}


def dictionary_forms(key: str, endings: Endings) -> list[str]:
    longest = max(len(key) - MIN_PART, 0)
    return [key.removesuffix(old) + new for old, new in endings if key.endswith(old) and len(old) <= longest]


def spellings(word: str, language: str) -> list[str]:
    """The word, and how English may spell it: "estenosis" is also "stenosis", and "infección" "infection"."""
    if language != "es":
        return [word]
    english = word.lower()
    for pattern, replacement in SPANISH_TO_ENGLISH.items():
        english = re.sub(pattern, replacement, english)
    return [english, re.sub("^e(?=s[cpqtf])", "", english), word]
