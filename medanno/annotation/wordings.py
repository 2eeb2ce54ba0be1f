"""A terminology's cleaned names and its groups, as memory-mapped arrays beside the terminology's own."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from medanno.annotation.cleanup import SEMANTIC_TAG, clean_name, find_acronyms, without_loinc_axes
from medanno.annotation.prefixes import Prefixes
from medanno.annotation.short_names import MIN_SHARE, RESIDUAL, with_short_names
from medanno.annotation.spelling import SpellingIndex
from medanno.annotation.vocabulary import Vocabulary, words_by_stem
from medanno.cache.arrays import DAMAGE, Strings, mapped, mapped_offsets, save_array
from medanno.cache.columns import as_column, distinct_pairs, numbered, spooled_columns, write_rows
from medanno.cache.memos import memoised
from medanno.cache.terminologies import Terminology
from medanno.errors import require
from medanno.formats.terminologies.names import Name, is_from

LOINC_INSTRUMENT = re.compile(r"\[([^\]]+)\]$")


class Wordings:
    """A terminology's cleaned names and groups.

    A wording is a distinct cleaned name. Wordings, groups and concepts go by number, concepts in id order.

    A change to the clean-up needs a new `version`. Version 2 drops SNOMED CT's tags, such as "(disorder)".
    Version 3 adds a classification's short names. A version that changes nothing shares the files of the one before.
    """

    def __init__(self, terminology: Terminology, version: int = 1) -> None:
        self.terminology, self.folder = terminology, terminology.folder
        # A read-only folder serves with the names that it has.
        can_have_3 = os.access(self.folder, os.W_OK) or any(self.folder.glob("wordings-v3.*"))
        if version == 3 and not (can_have_3 and _share(terminology, RESIDUAL) >= MIN_SHARE):
            version = 2
        if version == 2 and not _share(terminology, SEMANTIC_TAG):
            version = 1
        self.file_prefix = f"wordings-v{version}."
        try:
            self._open()
        except DAMAGE:  # Or not there yet.
            require(
                os.access(terminology.folder, os.W_OK),
                f"{terminology.folder}: has no whole set of cleaned names, and is read-only. Use a copy.",
            )
            _write(terminology, self.file, version)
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


def _share(terminology: Terminology, pattern: re.Pattern[str]) -> float:
    """The share of its texts that have the pattern."""
    texts = terminology.texts

    def search() -> float:
        return pc.match_substring_regex(as_column(texts), pattern.pattern).true_count / max(len(texts), 1)

    return memoised("name-patterns", (terminology.manifest, pattern.pattern) if len(texts) > 100_000 else None, search)


def _write(terminology: Terminology, file: Callable[[str], Path], version: int) -> None:
    """Two processes may do this at once: both write the same bytes, and each file appears whole."""
    acronyms, prefixes = find_acronyms(terminology.texts), Prefixes(terminology.texts)

    def cleaned(name: str, is_from_loinc: bool) -> tuple[str, str]:
        instrument, text = prefixes.split(SEMANTIC_TAG.sub("", name) if version > 1 and name.endswith(")") else name)
        if is_from_loinc:
            instrument = instrument or "".join(LOINC_INSTRUMENT.findall(text))
            text = without_loinc_axes(text) or text
        return clean_name(text, acronyms), instrument

    ids, sources, groups = (as_column(terminology.fields[field]) for field in ("concept_id", "source", "group"))
    is_from_loinc = pc.is_in(sources, pa.array([s for s in sources.unique().tolist() if is_from(s, "LOINC")], ids.type))
    sizes = np.diff(terminology.first_entries)
    names = chain.from_iterable(map(repeat, terminology.texts, sizes.tolist()))
    texts, instruments = spooled_columns(map(cleaned, names, np.array(is_from_loinc).tolist()), 2, terminology.folder)
    id_rows, concepts = numbered(ids)
    write_rows(file("concept_ids"), ids, id_rows)
    Strings.write(file("acronyms"), sorted(acronyms))
    entries = np.arange(len(texts))
    if version > 2:
        positions, wordings = zip(*with_short_names(texts.tolist(), ids.tolist()), strict=True)
        entries, texts = np.array(positions), pa.array(wordings, texts.type)
    kept, starts = distinct_pairs(texts, pa.array(concepts[entries]))  # A concept's first name of each wording.
    write_rows(file("texts"), texts, kept[starts])
    entries, starts = entries[kept], np.append(starts, len(kept))
    _Runs.write(file("concepts"), concepts[entries], starts)
    _Runs.write(file("name_rows"), np.repeat(np.arange(len(sizes)), sizes)[entries], starts)
    members, their_groups = _memberships(concepts, groups, instruments)
    _Runs.write(file("groups"), their_groups, members.searchsorted(np.arange(len(id_rows) + 1)))
    save_array(file("group_sizes.npy"), np.bincount(their_groups))  # Last: marks all as whole.


def _memberships(concepts: np.ndarray, *columns: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of a concept and a group that its entries name. Groups are numbered as they first appear."""
    entries = [np.flatnonzero(pc.not_equal(column, "")) for column in columns]
    named = pa.concat_arrays([column.take(own) for column, own in zip(columns, entries, strict=True)])
    order = np.argsort(rows := np.concatenate(entries), kind="stable")
    groups = named.take(order).dictionary_encode().indices.to_numpy()
    pairs = np.unique(concepts[rows[order]] << 32 | groups)
    return pairs >> 32, pairs & 0xFFFFFFFF
