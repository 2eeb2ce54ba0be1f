"""The TF-IDF cosine of character 3- and 4-grams, with spellings folded so that cognates meet across languages."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from medanno.cache.arrays import DAMAGE, Strings, mapped, save_array
from medanno.errors import InputError

BITS, BLOCK = 19, 200_000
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


def folded(text: str) -> str:
    """Lower case, without accents or doubled letters. "Hämoptyse" and "haemoptysis" both start with "hemoptis"."""
    return " ".join(filter(None, map(_folded_word, text.split())))


@lru_cache(2**17)
def _folded_word(text: str) -> str:
    text = unicodedata.normalize("NFKD", text.casefold().replace("ä", "e").replace("ö", "e"))
    text = " ".join(re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", text)))
    return re.sub(r"([a-z])\1+", r"\1", _FOLDED.sub(lambda found: FOLDS[found[0]], text))


class SpellingIndex:
    """Inverted lists, memory-mapped beside the terminology. `file` names their parts."""

    def __init__(self, texts: Strings, file: Callable[[str], Path]) -> None:
        self.size, parts = len(texts), ("starts", "rows", "weights")
        paths = [[file(f"spelling-v1.{n}.{part}.npy") for part in parts] for n in range(-(-self.size // BLOCK))]
        try:
            self.idf = mapped(file("spelling-v1.idf.npy"))
            self.blocks = [tuple(map(mapped, own)) for own in paths]
        except DAMAGE:  # Or not there yet.
            # Each block goes to disk at once: a whole UMLS has gigabytes of them. Weights must wait for the idf.
            remaining, lists = iter(texts), []
            for own in paths:
                grams, rows = _grams(list(islice(remaining, BLOCK)))
                starts = grams.searchsorted(np.arange(2**BITS + 1, dtype=np.int32)).astype(np.int32)
                lists.append((_stored(own[0], starts), _stored(own[1], rows)))
            uses = sum(np.diff(starts).astype(np.int64) for starts, _ in lists)
            self.idf = (np.log((1 + self.size) / (1 + uses)) + 1).astype(np.float32)
            self.blocks = [
                (starts, rows, _stored(own[2], _unit_weights(np.repeat(self.idf, np.diff(starts)), rows)))
                for (starts, rows), own in zip(lists, paths, strict=True)
            ]
            _stored(file("spelling-v1.idf.npy"), self.idf)

    def nearest(self, text: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of at most that many texts that share a gram with this one, best first; and all its `cosines`."""
        cosines = self.cosines(text).round(6)
        least = max(np.partition(cosines, -count)[-count] if count < self.size else 0, 1e-6)
        rows = np.flatnonzero(cosines >= least)
        return rows[np.argsort(-cosines[rows], kind="stable")[:count]], cosines

    def cosines(self, text: str) -> np.ndarray:
        """With every text of the index."""
        grams, owners = _grams([text])
        query, cosines = _unit_weights(self.idf[grams], owners), np.zeros(self.size)
        for number, (starts, rows, weights) in enumerate(self.blocks):
            part = cosines[number * BLOCK : (number + 1) * BLOCK]
            for gram, weight in zip(grams.tolist(), query, strict=True):
                own = slice(starts[gram], starts[gram + 1])
                part[rows[own]] += weight * weights[own]
        return cosines


def _unit_weights(idfs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The IDF of each gram, over the length of its row's vector."""
    return idfs / np.sqrt(np.bincount(rows, idfs**2)).astype(np.float32)[rows]


def _stored(path: Path, array: np.ndarray) -> np.ndarray:
    """The array, memory-mapped unless its folder is read-only."""
    try:
        save_array(path, array)
    except InputError:
        return array
    return mapped(path)


def _grams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct pair of a hashed gram and its text's row, sorted. scikit-learn takes ten times as long."""
    padded = [f" {folded(text)} " for text in texts]
    letters = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), list(map(len, padded)))
    found, hashes = [], letters
    for length in (2, 3, 4):
        hashes = hashes[:-1] * np.uint64(0x9E3779B97F4A7C15) + letters[length - 1 :]
        if length > 2:
            is_whole = owners[: len(hashes)] == owners[length - 1 :]
            grams = hashes * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - BITS)
            found.append((grams << np.uint64(32) | owners[: len(hashes)])[is_whole])
    pairs = np.sort(np.concatenate(found))
    pairs = np.concatenate([pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]]])
    return (pairs >> np.uint64(32)).astype(np.int32), pairs.astype(np.int32)
