"""AnnoMap-style string matching. AnnoMap's own formulas are not public, so these are ours.

Texts are lower-cased, and punctuation becomes single spaces. Signs, as in HER2+, stay. A pair scores the highest of:
- TF-IDF: the cosine of word counts, weighted by ln((1 + names) / (1 + names with the word)) + 1;
- trigram: Dice's coefficient of the sets of character trigrams, with a space added at each end;
- LCS: the length of the longest common substring, over the length of the longer text.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csc_array

# A sign joins its word, or "ER+ PR-" and "ER- PR+" would be the same bag of words.
SIGNED_WORD = re.compile(
    r"(?:[<>≤≥≠±] *)?(?:(?<![\w-])-(?=\d))?"
    r"[^\W_]+(?:(?<=\d)[./]\d[^\W_]*)*"
    r"(?:[ (]*[+↑↓%]+|-(?![\w>])| ?\(-(?=\))| -$)?"
)
HAS_SIGN = re.compile(r"[-<>≤≥≠±+↑↓%−–⁺⁻]|\d[.,/]\d")
SIGN_SPELLINGS = {"<=": "≤", ">=": "≥", "+/-": "±", "−": "-", "–": "-", "⁺": "+", "⁻": "-"}


class StringIndex:
    """Inverted lists of words and trigrams: a query meets only the names that share one with it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [plain(name) for name in names]
        self._lengths = np.array([len(name) for name in self.names])
        self._trigrams, self._by_trigram = _trigram_lists(self.names)
        self._trigram_counts = np.bincount(self._by_trigram.indices, minlength=len(self.names))
        self._words: dict[str, int] = {}
        words = [name.split() for name in self.names]
        columns = [self._words.setdefault(word, len(self._words)) for own in words for word in own]
        rows = np.repeat(np.arange(len(words)), list(map(len, words)))
        self._by_word = lists = csc_array((np.ones(len(rows)), (rows, columns)), (len(words), len(self._words) or 1))
        self._idf = np.log((1 + len(words)) / (1 + np.diff(lists.indptr))) + 1
        lists.data *= np.repeat(self._idf, np.diff(lists.indptr))
        lists.data /= np.sqrt(np.bincount(lists.indices, lists.data**2))[lists.indices]

    def matches(self, text: str, threshold: float) -> list[tuple[int, float]]:
        """The rows whose score is above the threshold, and their scores, best first."""
        if not (text := plain(text)):
            return []
        own = np.unique(_trigram_codes(f" {text} "))
        shared, cosines = self._shared_trigrams(own), self._tf_idf(text)
        # A common substring of n characters holds n − 2 of the query's trigrams, which rules most names out.
        slack, nearly = len(text) - len(own) + 2, max(threshold - 1e-9, 0)
        fewest = min(nearly * len(own) / (2 - nearly), nearly * len(text) - slack)
        rows = np.flatnonzero((shared > max(int(fewest), 0)) | (cosines > nearly))
        shared, lengths = shared[rows], self._lengths[rows]
        scores = np.maximum(2 * shared / (len(own) + self._trigram_counts[rows]), cosines[rows])
        bounds = np.minimum(shared + slack, np.minimum(lengths, len(text))) / np.maximum(lengths, len(text))
        for at in np.flatnonzero(bounds > np.maximum(scores, threshold)).tolist():
            scores[at] = lcs_similarity(text, self.names[rows[at]], scores[at])
        scores = scores.round(9)
        kept = np.flatnonzero(scores > threshold)
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        return list(zip(rows[kept].tolist(), scores[kept].tolist(), strict=True))

    def _shared_trigrams(self, codes: np.ndarray) -> np.ndarray:
        starts, rows = self._by_trigram.indptr, self._by_trigram.indices
        ends = self._trigrams.searchsorted(codes), self._trigrams.searchsorted(codes, "right")
        lists = [rows[starts[first] : starts[last]] for first, last in zip(*ends, strict=True)]  # Empty if unknown.
        return np.bincount(np.concatenate(lists), minlength=len(self.names))

    def _tf_idf(self, text: str) -> np.ndarray:
        """Each name's cosine. Unknown words count in the query's length, or one known word would be a perfect match."""
        lists, products, length = self._by_word, np.zeros(len(self.names)), 0.0
        for word, uses in Counter(text.split()).items():
            column = self._words.get(word)
            weight = uses * (np.log(1 + len(self.names)) + 1 if column is None else self._idf[column])
            length += weight**2
            if column is not None:
                entries = slice(lists.indptr[column], lists.indptr[column + 1])
                products[lists.indices[entries]] += weight * lists.data[entries]
        return np.divide(products, np.sqrt(length), out=products)


def _trigram_lists(names: Sequence[str]) -> tuple[np.ndarray, csc_array]:
    """The trigrams' codes in rising order, and which names have each."""
    lengths = np.array([len(name) for name in names])
    rows = np.repeat(np.arange(len(names)), lengths)
    codes = _trigram_codes("".join(f" {name} " for name in names))[np.arange(len(rows)) + 2 * rows]
    known = np.unique(codes)
    entries = np.ones(len(rows), bool), (rows, np.searchsorted(known, codes))
    return known, csc_array(entries, (len(names), len(known) or 1))


def _trigram_codes(text: str) -> np.ndarray:
    letters = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)
    return letters[:-2] << 42 | letters[1:-1] << 21 | letters[2:]


def plain(text: str) -> str:
    """Equal for texts that differ only in case and punctuation. "< 50" is not "50", nor is "2-3" "2.3"."""
    text = text.casefold()
    if not HAS_SIGN.search(text):
        return " ".join(re.findall(r"[^\W_]+", text))
    for written, sign in SIGN_SPELLINGS.items():
        text = text.replace(written, sign)
    words = SIGNED_WORD.findall(re.sub(r"(?<=\d),(?=\d)", ".", text).rstrip(" .:?"))
    return " ".join(word.replace(" ", "").replace("(", "") for word in words)


def trigrams(text: str) -> list[str]:
    padded = f" {text} "
    return [padded[start : start + 3] for start in range(len(text))]


def trigram_similarity(first: str, second: str) -> float:
    ours, theirs = set(trigrams(first)), set(trigrams(second))
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


def lcs_similarity(first: str, second: str, least: float = 0.0) -> float:
    """The longest common substring's share of the longer text, but at least `least`, which shortens the search."""
    longer = max(len(first), len(second))
    longest = int(least * longer)
    for start in range(len(first)):
        while start + longest < len(first) and first[start : start + longest + 1] in second:
            longest += 1
    return max(longest / longer, least)
