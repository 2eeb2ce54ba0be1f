"""The TF-IDF cosine of character 3- and 4-grams, with spellings folded so that cognates meet across languages."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from medanno.annotation.cleanup import WORD
from medanno.cache.arrays import DAMAGE, Strings, mapped, save_array
from medanno.errors import InputError

BITS, BLOCK = 19, 200_000
HASHED_TEXTS = 1000  # At once, so that their letters stay in the CPU's cache.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
FOLDS = {
    "ph": "f",
    "th": "t",
    "rh": "r",
    "ch": "c",
    "ae": "e",
    "oe": "e",
    "qu": "c",
    "k": "c",
    "z": "c",
    "y": "i",
    "j": "i",
}
_FOLDED = re.compile("|".join(FOLDS))
ACCENT, DOUBLED = re.compile("[\u0300-\u036f]"), re.compile(r"([a-z])(?=\1)")


def folded(text: str) -> str:
    """Lower case, without accents or doubled letters. "Hämoptyse" and "haemoptysis" both start with "hemoptis"."""
    return " ".join(filter(None, map(_folded_word, text.split())))


@lru_cache(2**17)
def _folded_word(text: str) -> str:
    text = text.casefold()
    if not (text.isascii() and text.isalnum()):
        text = unicodedata.normalize("NFKD", text.replace("ä", "e").replace("ö", "e"))
        text = " ".join(WORD.findall(ACCENT.sub("", text)))
    return DOUBLED.sub("", _FOLDED.sub(lambda found: FOLDS[found[0]], text))


class SpellingIndex:
    """Inverted lists, memory-mapped beside the terminology. `file` names their parts."""

    def __init__(self, texts: Strings, file: Callable[[str], Path]) -> None:
        self.size, self._blocks = len(texts), []
        for number, start in enumerate(range(0, self.size, BLOCK)):  # A whole UMLS has gigabytes of them.
            paths = [file(f"spelling-v1.{number}.{part}.npy") for part in ("starts", "rows")]
            self._blocks.append(_cached(paths, partial(_inverted_lists, texts, start)))
        self._idf, self._norms = _cached([file(f"spelling-v1.{part}.npy") for part in ("idf", "norms")], self._weights)

    def nearest(self, text: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of at most that many texts that share a gram with this one, best first; and all its `cosines`."""
        cosines = self.cosines(text).round(6)
        least = max(np.partition(cosines, -count)[-count] if count < self.size else 0, 1e-6)
        rows = np.flatnonzero(cosines >= least)
        return rows[np.argsort(-cosines[rows], kind="stable")[:count]], cosines

    def cosines(self, text: str) -> np.ndarray:
        """With every text of the index."""
        grams = (_distinct([_hashed([text])]) >> 32).tolist()
        weights, products = self._idf[grams].astype(float) ** 2, np.zeros(self.size)
        for number, (starts, rows) in enumerate(self._blocks):
            part = products[number * BLOCK : (number + 1) * BLOCK]
            for gram, weight in zip(grams, weights, strict=True):
                np.add.at(part, rows[starts[gram] : starts[gram + 1]], weight)
        return products / self._norms / (np.sqrt(weights.sum()) or 1)

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Each gram's IDF, and the length of each text's vector."""
        uses = sum((np.diff(starts) for starts, _ in self._blocks), np.zeros(2**BITS))
        idf = (np.log((1 + self.size) / (1 + uses)) + 1).astype(np.float32)
        squares = [
            csr_array((np.ones(len(rows), np.float32), rows, starts), (2**BITS, BLOCK)).T @ idf**2
            for starts, rows in self._blocks
        ]
        return idf, np.sqrt(np.concatenate(squares)[: self.size]).clip(min=1)


def _cached(paths: Sequence[Path], compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """The arrays, memory-mapped unless they are new and their folder is read-only."""
    with suppress(*DAMAGE):  # Or not there yet.
        return list(map(mapped, paths))
    arrays = compute()
    with suppress(InputError):
        for path, array in zip(paths, arrays, strict=True):
            save_array(path, array)
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    return arrays


def _inverted_lists(texts: Strings, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each gram's list starts; and the lists, with rows counted from `start`."""
    ats = range(0, min(BLOCK, len(texts) - start), HASHED_TEXTS)
    pairs = _distinct([_hashed(texts.between(start + at, start + min(at + HASHED_TEXTS, BLOCK)), at) for at in ats])
    return pairs.searchsorted(np.arange(2**BITS + 1, dtype=np.uint64) << 32).astype(np.int32), pairs.astype(np.int32)


def _distinct(arrays: Sequence[np.ndarray]) -> np.ndarray:
    (values := np.concatenate(arrays)).sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def _hashed(texts: Iterable[str], first_row: int = 0) -> np.ndarray:
    """Each gram's hash in the upper 32 bits, and its text's row in the lower. scikit-learn takes ten times as long."""
    padded = [f" {folded(text)} " for text in texts]
    letters = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(first_row, first_row + len(padded), dtype=np.uint64), list(map(len, padded)))
    found, hashes = [], letters * MULTIPLIER
    for length in (2, 3, 4):
        hashes = (hashes[:-1] + letters[length - 1 :]) * MULTIPLIER
        if length > 2:
            own = rows[: len(hashes)]
            found.append((hashes >> 64 - BITS << 32 | own)[own == rows[length - 1 :]])
    return np.concatenate(found)
