"""Finding images by id: files at any depth, and the rows of Parquet files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from medanno.errors import InputError, require, some_of
from medanno.formats.images.deep import PNG_START, TIFF_STARTS
from medanno.formats.images.ids import IMAGE_SUFFIXES, PathLookup, file_id, is_litter, listed_id, listed_path, path_id
from medanno.formats.images.parquet import ParquetImage, parquet_images
from medanno.formats.text import read_bytes
from medanno.progress import warn_once

StoredImage = Path | ParquetImage
# Spared a look inside: text, and the copies that editors and downloads leave behind.
NEVER_IMAGES = (
    ".csv",
    ".tsv",
    ".txt",
    ".json",
    ".jsonl",
    ".xml",
    ".bak",
    ".old",
    ".orig",
    ".tmp",
    ".part",
    ".crdownload",
    "~",
)
VOLUMES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")


class Entry(NamedTuple):
    id: str
    path: str
    """Relative to the folder that was searched, less the extension."""
    source: StoredImage


class ImageIndex:
    """The images at or below some paths, by id. With a list of `faults`, an unreadable Parquet file is noted there."""

    def __init__(self, places: Sequence[Path], faults: list[str] | None = None) -> None:
        self.parquet_files: list[Path] = []
        """Those that hold images."""
        self.unread: list[Path] = []
        """Volumes, such as NIfTI files."""
        self._faults = faults
        named: dict[str, dict[object, Entry]] = defaultdict(dict)
        for path, relative in self._files(places):
            try:
                for identity, entry in self._entries_in(path, relative):
                    named[entry.id].setdefault(identity, entry)
            except InputError as error:
                if faults is None:
                    raise
                faults.append(str(error))
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entries in (list(held.values()) for held in named.values()):
            goes_by_path = len({entry.path for entry in entries}) > 1 and _differ(entries)  # Copies share an id.
            for entry in (entry._replace(id=entry.path) if goes_by_path else entry for entry in entries):
                self._entries[entry.id].append(entry)

    @property
    def ids(self) -> list[str]:
        return sorted(self._entries)

    def find(self, id_: str) -> StoredImage | None:
        found = self._only(id_, self._entries.get(id_) or self._matches(listed_path(id_)))
        return found and found.source

    def has(self, cell: str) -> bool:
        """Whether any image has that file name."""
        return bool(self._matches(listed_id(cell)))

    def locate(self, cells: Sequence[str], table: Path) -> list[Entry | None]:
        """The image that each of a table's cells means. A path means that path, from whichever folder it starts."""
        paths = list(map(listed_path, cells))
        found = list(map(self._matches, paths))
        claims = Counter(own[0].source for own in dict(zip(paths, found, strict=True)).values() if len(own) == 1)
        located = []
        for cell, path, own in zip(cells, paths, found, strict=True):
            if len(own) != 1 or claims[own[0].source] > 1:  # Then only the path from the table's own folder counts.
                own = self._exactly(table.parent / cell.replace("\\", "/"), path, own) or own * (len(own) > 1)
            located.append(self._only(cell, own))
        return located

    def warn_of_unread(self) -> None:
        if self.unread:
            warn_once(
                f"{len(self.unread)} NIfTI or other volume(s) are not read: {some_of(self.unread, 10)}. "
                "Save their slices as PNG or DICOM."
            )

    def _matches(self, path: str) -> list[Entry]:
        """Unless an image has that very name, `scan` finds scan.dcm.png and scan.img."""
        return self._lookups[0].find(path) or self._lookups[1].find(path)

    @cached_property
    def _lookups(self) -> list[PathLookup[Entry]]:
        entries = [entry for own in self._entries.values() for entry in own]
        spellings = ((e, _other_spellings(e.path) - {e.path}) for e in entries)
        return [PathLookup((e.path, e) for e in entries), PathLookup((p, e) for e, paths in spellings for p in paths)]

    def _exactly(self, file: Path, path: str, candidates: Sequence[Entry]) -> list[Entry]:
        """The image at `file`, which may lie outside the folders that were searched."""
        folder = file.parent.absolute()
        beside = [e for e in candidates if isinstance(e.source, Path) and e.source.parent.absolute() == folder]
        if len(beside) > 1:
            beside = [entry for entry in beside if str(entry.source).endswith(file.name)] or beside
        with suppress(OSError):  # A cell may be too long for a path.
            return beside or [Entry(listed_id(path), path, file)] * (file.is_file() and _may_hold_images(file))
        return beside

    @staticmethod
    def _only(name: str, entries: Sequence[Entry]) -> Entry | None:
        if _differ(entries):
            remedy = "Give its path, or rename" if len({entry.path for entry in entries}) > 1 else "Rename or remove"
            sources = some_of(entry.source for entry in entries)
            raise InputError(f"Different files have the id {listed_path(name)}: {sources}. {remedy} all but one.")
        return entries[0] if entries else None

    def _files(self, places: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
        """Each file, and its path from the folder that all the places share."""
        for place in places:
            require(place.exists(), f"{place}: no such file or folder. Check the path.")
        folders = [Path(os.path.abspath(place if place.is_dir() else place.parent)) for place in places]  # noqa: PTH100
        top = os.path.commonpath(folders) if folders else ""
        for place, folder in zip(places, folders, strict=True):
            start = folder.relative_to(top)
            if not place.is_dir():
                yield from [(place, start / place.name)] * (not place.name.startswith("._"))
                continue
            for path in _walk(place, self._note_unreadable):
                if path.name.lower().endswith(VOLUMES):
                    self.unread.append(path)
                elif _may_hold_images(path):
                    yield path, start / path.relative_to(place)

    def _note_unreadable(self, error: OSError) -> None:
        fault = f"{error.filename}: cannot be read ({error.strerror})."
        if self._faults is None:
            raise InputError(f"{fault} Make it readable, or name a folder of images that does not hold it.")
        self._faults.append(fault)

    def _entries_in(self, path: Path, relative: Path) -> Iterator[tuple[object, Entry]]:
        real = os.path.realpath(path)
        if path.suffix.lower() != ".parquet":
            yield real, Entry(file_id(path), path_id(relative), path)
        elif images := parquet_images(path):
            self.parquet_files.append(path)
            yield from (((real, image.row), Entry(id_, id_, image)) for id_, image in images.items())


def _other_spellings(path: str) -> set[str]:
    """Without a second extension; and without a top folder that, unlike siteB or test, says nothing of its images."""
    return {listed_path(path), re.sub(r"\.[A-Za-z]+$", "", path), re.sub("(?i)^(image|img)s?/(?=[^/]*$)", "", path)}


def _differ(entries: Sequence[Entry]) -> bool:
    return any(stored_bytes(entry.source) != stored_bytes(entries[0].source) for entry in entries[1:])


def stored_bytes(source: StoredImage) -> bytes:
    return source.read_bytes() if isinstance(source, ParquetImage) else read_bytes(source)


def is_dicom(start: bytes) -> bool:
    """By its marker; old files have none, and begin with an element of group 2 or 8."""
    return start[128:132] == b"DICM" or bool(
        re.match(rb"([\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20])([A-Z]{2}|[^\0]\0\0\0)", start)
    )


def _walk(root: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # Links may form a loop.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_litter(name))
        yield from (Path(folder, name) for name in sorted(files) if not is_litter(name))


def _may_hold_images(path: Path) -> bool:
    """Archives name DICOM files as they like, often with no extension, so those are told by their first bytes."""
    name = path.name.lower()
    if name.endswith((*IMAGE_SUFFIXES, ".parquet")):
        return True
    if name.endswith(NEVER_IMAGES) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return True  # Opening it will say why not.
    return is_dicom(start) or start.startswith((b"\xff\xd8\xff", PNG_START, *TIFF_STARTS))
