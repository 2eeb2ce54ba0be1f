"""The words that a terminology's names use, by their stems, and how much a name and a question have in common."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from statistics import fmean

import numpy as np

from medanno.annotation.cleanup import word_counts
from medanno.annotation.spelling import folded

WORD = re.compile(r"[^\W_]+")
# Of folded words: English and Latin endings, and those that German and the Romance languages give to the same roots.
ENDING = re.compile(
    r"(?<=\w{4})(?:isc(?:e[nmrs]?)?|ic(?:al|[aeo]s?)?|al(?:e[nmrs]?|is)?|ing|ed|i[ae][ns]?|i?u[ms]|[aeio]s?|en|s"
    r"|ions?|[ei]?ous)$|(?<=^\w{3})s$"
)
STOP_WORDS = frozenset(
    WORD.findall(
        "a an and are as at be by do does for from had has have how i in is it of on or the to was were what when "
        "which with you your"
    )
)

Senses = dict[str, float]
"""A word's English senses with their weights, the best first."""


@lru_cache(2**17)
def stem(word: str) -> str:
    """The same for "atrophy", "atrophic" and "Atrophie"."""
    return ENDING.sub("", folded(word))


@lru_cache(2**16)
def stems(text: str) -> frozenset[str]:
    return frozenset(stem(word) for word in WORD.findall(text.lower()) if word not in STOP_WORDS)


def words_by_stem(names: Iterable[str]) -> dict[str, dict[str, int]]:
    """Each stem's words, and how often the names use them."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for word, count in word_counts(map(str.lower, names)).items():
        found[stem(word)][word] = count
    return dict(found)


class Vocabulary:
    """`words` are from `words_by_stem`, of that many names."""

    def __init__(self, words: Mapping[str, Mapping[str, int]], names: int) -> None:
        self._words, self._names = words, names
        self._counts = Counter({own: sum(counts.values()) for own, counts in words.items()})
        self._idf = lru_cache(2**16)(self._summed_idf)

    def __contains__(self, word: str) -> bool:
        return word in self._words.get(stem(word), ())

    def cognate(self, word: str) -> str:
        """The terminology's word with the same stem, such as "estradiol" for "Östradiol". Empty if it has none."""
        counts = self._words.get(stem(word.lower()), {})

        def fit(own: str) -> float:
            return SequenceMatcher(None, folded(own), folded(word)).ratio() + 0.04 * math.log(counts[own])

        return max(counts, key=fit, default="")

    def unused(self, some: frozenset[str]) -> frozenset[str]:
        """Those of the stems that no name has."""
        return frozenset(one for one in some if one not in self._counts)

    def share_known(self, text: str) -> float:
        own = stems(text)
        return 1 - len(self.unused(own)) / max(len(own), 1)

    def commonness(self, text: str) -> float:
        """The log count of the text's rarest word."""
        return math.log1p(min((self._counts[one] for one in stems(text)), default=0))

    def overlaps(self, words: Sequence[Senses], names: Iterable[str], section: Sequence[Senses] = ()) -> np.ndarray:
        """(2, names): the share of the words that each name has in some sense, and the share of it that they explain.

        Stems count by their IDF. A later sense counts less. The section's words explain a name too, but are not asked.
        """
        asked = [
            [(stems(sense), max(0.5, 1 - (max(senses.values()) - weight) / 2)) for sense, weight in senses.items()]
            for senses in words
            if stems(next(iter(senses)))
        ]
        sizes = [self._idf(senses[0][0]) for senses in asked]
        credits = {one: 1.0 for senses in section for sense in list(senses)[:3] for one in stems(sense)}
        for own, credit in (pair for senses in asked for pair in senses):
            credits |= {one: max(credit, credits.get(one, 0)) for one in own}

        credited = frozenset(credits)

        @cache
        def found(shared: frozenset[str]) -> tuple[float, float]:
            each = [
                max((c * self._idf(both) / self._idf(own) for own, c in senses if (both := own & shared)), default=0)
                for senses in asked
            ]
            explained = math.fsum(credits[one] * self._idf(frozenset([one])) for one in shared)
            return fmean(each, sizes) if asked else 0.0, explained

        rows = [(*found(own & credited), self._idf(own) or 1) for own in map(stems, names)]
        share, explained, size = np.reshape(rows, (-1, 3)).T
        return np.array([share, explained / size])

    def _summed_idf(self, some: frozenset[str]) -> float:
        return math.fsum(math.log1p(self._names / (self._counts[one] + 1)) + 1 for one in some)
