"""A terminology's cleaned names and its groups, as memory-mapped arrays beside the terminology's own."""

import os
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from medanno.annotation.cleanup import SEMANTIC_TAG, clean_name, find_acronyms, without_loinc_axes
from medanno.annotation.prefixes import Prefixes
from medanno.annotation.spelling import SpellingIndex
from medanno.annotation.vocabulary import Vocabulary, words_by_stem
from medanno.cache.arrays import DAMAGE, Strings, mapped, mapped_offsets, save_array
from medanno.cache.memos import memoised
from medanno.cache.spools import distinct_columns, string_spool
from medanno.cache.terminologies import Terminology
from medanno.errors import require
from medanno.formats.terminologies.names import Name, is_from

LOINC_INSTRUMENT = re.compile(r"\[([^\]]+)\]$")


class Wordings:
    """A terminology's cleaned names and groups.

    A wording is a distinct cleaned name. Wordings, groups and concepts go by number, concepts in id order.

    A change to the clean-up needs a new `version`. Version 2 drops SNOMED CT's tags, such as "(disorder)".
    """

    def __init__(self, terminology: Terminology, version: int = 1) -> None:
        self.terminology, self.folder = terminology, terminology.folder
        if version > 1 and not _has_tags(terminology):  # Then both versions share their files, and their indexes.
            version = 1
        self.file_prefix = f"wordings-v{version}."
        try:
            self._open()
        except DAMAGE:  # Or not there yet.
            require(
                os.access(terminology.folder, os.W_OK),
                f"{terminology.folder}: has no whole set of cleaned names, and is read-only. Use a copy.",
            )
            _write(terminology, self.file, drops_tags=version > 1)
            self._open()

    def file(self, part: str) -> Path:
        return self.folder / f"{self.file_prefix}{part}"

    def _open(self) -> None:
        file = self.file
        self.group_sizes = mapped(file("group_sizes.npy"), np.all)
        self.texts, self.concept_ids = Strings(file("texts")), Strings(file("concept_ids"))
        self.acronyms = set(Strings(file("acronyms")))
        self._concepts, self._name_rows, self._groups = (_Runs(file(p)) for p in ("concepts", "name_rows", "groups"))

    def numbers_of(self, concept_ids: Iterable[str]) -> list[int]:
        """Of those that the terminology has."""
        places = [(bisect_left(self.concept_ids, id_), id_) for id_ in concept_ids]
        return [at for at, id_ in places if at < len(self.concept_ids) and self.concept_ids[at] == id_]

    def concepts_of(self, wordings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a wording and a concept that it names: the position in `wordings`, and the concept."""
        return self._concepts.pairs(wordings)

    def groups_of(self, concepts: np.ndarray) -> csr_array:
        """(concepts, all groups), 1 for a member."""
        positions, groups = self._groups.pairs(concepts)
        return csr_array((np.ones(len(groups)), (positions, groups)), (len(concepts), len(self.group_sizes)))

    def in_groups(self, groups: Collection[int]) -> np.ndarray:
        """The wordings of those groups' members."""
        return self._concepts.rows_with(self._groups.rows_with(groups))

    @cached_property
    def spelling(self) -> SpellingIndex:
        return SpellingIndex(self.texts, self.file)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        inputs = (self.terminology.manifest, self.file_prefix) if len(self.texts) > 100_000 else None
        return Vocabulary(memoised("vocabularies", inputs, lambda: words_by_stem(self.texts)), len(self.texts))

    def name(self, wording: int, concept: int) -> Name:
        """As the terminology has it."""
        row = self._name_rows[wording][np.searchsorted(self._concepts[wording], concept)]
        concept_id = self.concept_ids[concept]
        return next(name for name in self.terminology.names(row) if name.concept_id == concept_id)


class _Runs:
    """Lists of numbers, stored end to end."""

    def __init__(self, path: Path) -> None:
        self._values = mapped(Path(f"{path}.values.npy"), lambda values: len(values) < 2 or values.any())
        self._starts = mapped_offsets(Path(f"{path}.starts.npy"), len(self._values))

    def __getitem__(self, row: int) -> np.ndarray:
        return self._values[self._starts[row] : self._starts[row + 1]]

    def pairs(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = self._starts[rows + 1] - self._starts[rows]
        positions = np.repeat(np.arange(len(rows)), sizes)
        offsets = np.repeat(self._starts[rows] - np.cumsum(sizes) + sizes, sizes)
        return positions, np.asarray(self._values[offsets + np.arange(len(positions))])

    def rows_with(self, values: Collection[int]) -> np.ndarray:
        places = np.flatnonzero(np.isin(self._values, list(values)))
        return np.unique(self._starts.searchsorted(places, "right") - 1)

    @staticmethod
    def write(path: Path, values: ArrayLike, starts: ArrayLike) -> None:
        save_array(Path(f"{path}.values.npy"), np.asarray(values, np.int64))
        save_array(Path(f"{path}.starts.npy"), np.asarray(starts, np.int64))


def _has_tags(terminology: Terminology) -> bool:
    def search() -> bool:
        return any(SEMANTIC_TAG.search(text) for text in terminology.texts if text.endswith(")"))

    return memoised("semantic-tags", terminology.manifest if len(terminology.texts) > 100_000 else None, search)


def _write(terminology: Terminology, file: Callable[[str], Path], drops_tags: bool) -> None:
    """Two processes may do this at once: both write the same bytes, and each file appears whole."""
    acronyms, prefixes = find_acronyms(terminology.texts), Prefixes(terminology.texts)
    numbers = {concept: number for number, concept in enumerate(sorted(terminology.concept_ids()))}
    groups: dict[str, int] = {}
    memberships = array("q")  # A concept and its group, in turn.

    def cleaned() -> Iterator[tuple[str, int, int]]:
        for row, (concept_id, name, source, _, own_group) in terminology.all_names():
            instrument, text = prefixes.split(SEMANTIC_TAG.sub("", name) if drops_tags and name.endswith(")") else name)
            if is_from(source, "LOINC"):
                instrument = instrument or "".join(LOINC_INSTRUMENT.findall(text))
                text = without_loinc_axes(text) or text
            concept = numbers[concept_id]
            for group in filter(None, [own_group, instrument]):
                memberships.extend((concept, groups.setdefault(group, len(groups))))
            yield clean_name(text, acronyms), concept, row

    _write_wordings(cleaned(), file)
    Strings.write(file("concept_ids"), numbers)
    Strings.write(file("acronyms"), sorted(acronyms))
    members, their_groups = np.unique(np.reshape(memberships, (-1, 2)), axis=0).T
    _Runs.write(file("groups"), their_groups, members.searchsorted(np.arange(len(numbers) + 1)))
    save_array(file("group_sizes.npy"), np.bincount(their_groups, minlength=len(groups)))  # Last: marks all as whole.


def _write_wordings(entries: Iterable[tuple[Any, ...]], file: Callable[[str], Path]) -> None:
    """`entries` are triples of a wording, its concept and its name's row. A concept keeps its first row."""
    concepts, rows, starts, folder = array("q"), array("q"), array("q"), file("texts").parent
    with string_spool(file("texts"), folder) as texts:
        for own_texts, own_concepts, own_rows in distinct_columns(entries, itemgetter(0, 1), folder):
            starts.extend(texts.extend_distinct(own_texts, len(concepts)))
            concepts.extend(own_concepts)
            rows.extend(own_rows)
    starts.append(len(concepts))
    _Runs.write(file("concepts"), concepts, starts)
    _Runs.write(file("name_rows"), rows, starts)
