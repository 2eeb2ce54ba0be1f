"""The starts that many names share: an instrument ("PHQ-9 - ", "PHQ01-"), or a stem that introduces its items."""

import re
from collections import defaultdict
from collections.abc import Iterable

INSTRUMENT = re.compile(r"[^?]{2,120}?(?<!\s) - (?=\S)|[A-Z][A-Z0-9]{2,8}\d-(?=[A-Z0-9])")
STEM = re.compile(r"(?:\S+ ){5,60}?\S+[:?] (?=\S)")
MIN_ITEMS = 3


class Prefixes:
    """The starts that many texts share. A start counts as shared if several different texts follow it."""

    def __init__(self, texts: Iterable[str]) -> None:
        endings = defaultdict(set)
        for text in (text for text in texts if "-" in text or ":" in text or "?" in text):
            for found in filter(None, [STEM.match(text), INSTRUMENT.match(text)]):
                endings[found[0]].add(re.sub(r"\W", "", text[found.end() :].casefold())[:40])
        self._shared = {start for start, own in endings.items() if len(own) >= MIN_ITEMS}

    def split(self, text: str) -> tuple[str, str]:
        """The instrument, if the text starts with one, and the text less its instrument or stem."""
        if "-" in text and (found := INSTRUMENT.match(text)) and found[0] in self._shared:
            return found[0].rstrip(" -"), text[found.end() :]
        return "", self.without_stem(text)

    def without_stem(self, text: str) -> str:
        found = (":" in text or "?" in text) and STEM.match(text)
        return text[found.end() :] if found and found[0] in self._shared else text
