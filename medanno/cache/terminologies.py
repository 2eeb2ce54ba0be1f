"""A terminology as memory-mapped arrays in one folder, which opens at once however large it is.

Its distinct texts are sorted, and each has a run of entries: the concepts that it names, in the order of their ids.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, repeat, starmap, zip_longest
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np

from medanno.cache.arrays import DAMAGE, Strings, mapped_offsets, save_array, stored_checksum
from medanno.cache.folder import cache_root
from medanno.cache.memos import file_signature, memoised
from medanno.errors import InputError, first_line, require
from medanno.formats.atomic import write_text
from medanno.formats.digests import content_digest
from medanno.formats.forms.objects import names_from
from medanno.formats.terminologies.files import neighbours_read, read_names, release, terminology_format
from medanno.formats.terminologies.loinc import variant_language
from medanno.formats.terminologies.names import Name, TerminologyFilters
from medanno.formats.text import STATED_ENCODING

STORE_FORMAT = 1
READERS_VERSION = 2  # Raise it whenever a reader makes other names of some file.
MANIFEST = "terminology.json"
ENTRY_FIELDS = ("concept_id", "source", "code", "group")
logger = logging.getLogger(__name__)


class DamagedStore(InputError):
    """A terminology's folder lacks a file, or one of its files has changed."""


class Terminology:
    """A store, opened and checked."""

    file_prefix = ""  # Of its indexes.
    paths: Sequence[Path] = ()  # The files that it was read from, unless it was opened as an index.

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.manifest = json.loads((folder / MANIFEST).read_bytes())
            require(self.manifest["format_version"] <= STORE_FORMAT, f"{folder}: is from a newer medanno. Upgrade.")
            self.warnings: list[str] = self.manifest.pop("warnings", [])  # Those of reading its files.
            self.texts = Strings(folder / "texts")
            self.fields = {field: Strings(folder / field) for field in ENTRY_FIELDS}
            self.first_entries = mapped_offsets(folder / "first_entries.npy", len(self.fields["concept_id"]))
        except InputError:
            raise
        except (*DAMAGE, KeyError) as error:
            raise DamagedStore(
                f"{folder}: is not a whole terminology index ({first_line(error)}). Copy it again, or remove it."
            ) from error

    @property
    def release(self) -> str:
        """Each file's name, the release that it states, and the start of its SHA-256."""
        files = self.manifest["files"]
        return "; ".join(" ".join(filter(None, [f["name"], f["release"], f"({f['sha256'][:12]})"])) for f in files)

    def names(self, row: int) -> list[Name]:
        """What the text in that row names."""
        entries, text = range(self.first_entries[row], self.first_entries[row + 1]), self.texts[row]
        return [Name(name=text, **{field: held[entry] for field, held in self.fields.items()}) for entry in entries]

    def all_names(self) -> Iterator[tuple[int, Name]]:
        """Each name with its row, much faster than `names` row by row."""
        sizes, (ids, *details) = np.diff(self.first_entries).tolist(), self.fields.values()
        rows = chain.from_iterable(map(repeat, count(), sizes))
        texts = chain.from_iterable(map(repeat, self.texts, sizes))
        return zip(rows, map(Name, ids, texts, *details), strict=True)

    def concept_ids(self) -> set[str]:
        return set(self.fields["concept_id"])


def open_terminology(paths: Sequence[Path], filters: TerminologyFilters, cache: Path) -> Terminology:
    """Reads the files into the cache, unless their content is there with these filters. A path may be a store too."""
    if len(paths) == 1 and (paths[0] / MANIFEST).is_file():
        require(filters == TerminologyFilters(), f"{paths[0]}: is an index, and is filtered already. Drop the filters.")
        return Terminology(paths[0])
    root = cache / f"terminologies-v{STORE_FORMAT}"
    digests = [_file_digest(path) for path in paths]
    kinds = list(map(terminology_format, paths))
    others = [_file_digest(file) for pair in zip(paths, kinds, strict=True) for file in neighbours_read(*pair, filters)]
    others += [kind for kind in kinds if kind in ("omop", "rf2")]  # A cache may hold them, read as plain tables.
    key = [digests, others, filters.as_stored()]
    folder = root / _folder_name([*key, READERS_VERSION, STATED_ENCODING.get(), list(map(variant_language, paths))])
    files = [{"name": p.name, "release": release(p), "sha256": d} for p, d in zip(paths, digests, strict=True)]
    try:
        terminology = Terminology(folder)
    except DamagedStore:  # Or not there yet.
        _remove_unchecked(folder)
        warnings: list[str] = []
        if not _take_over(root / _folder_name(key), folder, read_names(paths, filters, warnings.append)):
            write_store(folder, read_names(paths, filters, warnings.append))
        write_manifest(folder, files, filters, list(dict.fromkeys(warnings)))
        terminology = Terminology(folder)
    terminology.manifest["files"] = files  # The same bytes may have had another name or release when they were read.
    terminology.paths = paths
    for warning in terminology.warnings:
        logger.warning(warning)
    return terminology


def as_terminology_setting(terminology: Any) -> Any:
    """A mapping from ids to their names becomes the folder of a store in the cache. Anything else stays."""
    if not isinstance(terminology, Mapping):
        return terminology
    names = names_from(terminology)
    digest = hashlib.sha256(json.dumps(sorted(names)).encode()).hexdigest()
    folder = cache_root() / f"terminologies-v{STORE_FORMAT}" / digest[:32]
    try:
        Terminology(folder)
    except DamagedStore:  # Or not there yet.
        _remove_unchecked(folder)
        write_store(folder, names)
        write_manifest(folder, [{"name": "in memory", "release": "", "sha256": digest}], TerminologyFilters())
    return str(folder)


def write_store(folder: Path, names: Iterable[Name]) -> None:
    """Two processes may do this at once: both write the same bytes, and each file appears whole."""
    from medanno.cache.columns import distinct_pairs, spooled_columns, write_rows  # Arrow is slow to import.

    ids, texts, *details = spooled_columns(names, len(Name._fields), folder.parent)
    entries, first_entries = distinct_pairs(texts, ids)
    write_rows(folder / "texts", texts, entries[first_entries])
    for field, column in zip(ENTRY_FIELDS, (ids, *details), strict=True):
        write_rows(folder / field, column, entries)
    save_array(folder / "first_entries.npy", np.append(first_entries, len(entries)))


def write_manifest(
    folder: Path, files: list[dict[str, str]], filters: TerminologyFilters, warnings: Sequence[str] = ()
) -> None:
    """Comes last, and marks the store as whole."""
    manifest = {"format_version": STORE_FORMAT, "files": files, "filters": filters.as_stored(), "warnings": warnings}
    write_text(folder / MANIFEST, json.dumps(manifest))


def _folder_name(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def _take_over(earlier: Path, folder: Path, names: Iterable[Name]) -> bool:
    """Links the arrays and indexes of a store that earlier readers made, if it has exactly these names."""
    from medanno.cache.columns import distinct_pairs, spooled_columns, texts_at

    try:
        held = Terminology(earlier).all_names()
        columns = spooled_columns(names, len(Name._fields), folder.parent)
        entries, _ = distinct_pairs(columns[1], columns[0])
        new = zip(*(texts_at(column, entries) for column in columns), strict=True)
        if not all(starmap(eq, zip_longest((name for _, name in held), new))):
            return False
        folder.mkdir(exist_ok=True)
        for path in earlier.glob("*.npy"):
            os.link(path, folder / path.name)
    except (DamagedStore, OSError):
        return False
    return True


def _remove_unchecked(folder: Path) -> None:
    """An index with no checksum is older than the checks, and may have been built from the damaged names."""
    for path in folder.glob("*.npy"):
        with suppress(*DAMAGE):
            if not stored_checksum(path):
                path.unlink()


def _file_digest(path: Path) -> str:
    """Hashing UMLS takes seconds, so its digest is kept until the file changes in any way."""
    require(path.is_file(), f"{path}: no such terminology file. Check the path.")
    return memoised("digests", file_signature([path]), lambda: content_digest(path))
