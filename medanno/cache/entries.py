"""What lies in the cache folder. Only what bears one of our names counts, so a user's own files are never removed."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from filelock import FileLock, Timeout

from medanno.cache.folder import NAME_FILE, USE_FILE, unless_in_use
from medanno.cache.terminologies import MANIFEST
from medanno.errors import InputError

HEX = "[0-9a-f]{32}"
SCRATCH = rf"\.{HEX}\.partial"
WRITERS_LOCK = "lock"
LEFTOVER_SECONDS = 3600  # A younger scratch file may have a writer.


class Layout(NamedTuple):
    """Patterns of an entry's folder, below KIND-vN, and of the files in it."""

    folders: tuple[str, ...]
    files: str


_SHARDS = Layout((rf"{HEX}[\w-]*",), rf"{HEX}\.\w+\.npy")
KINDS = {
    "embeddings": _SHARDS,
    "pixels": _SHARDS,
    "images": Layout((HEX,), r"images\.bin"),
    "terminologies": Layout((f"{HEX}|digests",), rf"[\w.-]+\.np[yz]|{MANIFEST}|{HEX}{HEX}"),
    "translations": Layout((r"[\w%-]+", r"[\w%-]+"), rf"{HEX}\.json"),
    "dictionaries": Layout(("ding",), r"de-en\.txt"),
    "memos": Layout((r"[a-z]+",), rf"{HEX}\.json"),
    "artifacts": Layout((HEX,), r"model\.ckpt"),
}


@dataclass(frozen=True)
class Entry:
    """One folder of the cache, which is pruned as a whole."""

    kind: str
    folder: Path
    files: dict[str, os.stat_result]

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.files.values())

    @property
    def last_use(self) -> float:
        """The time of the latest write or read. Reads of the files that give an entry its name do not count."""
        read = [status.st_atime for name, status in self.files.items() if name not in (NAME_FILE, MANIFEST)]
        return max([status.st_mtime for status in self.files.values()] + read)

    @property
    def name(self) -> str:
        """What the entry holds, in words; empty where that is not known."""
        if self.kind == "translations":
            return f"{unquote(self.folder.parent.name)} from {unquote(self.folder.name)}"
        if self.kind == "memos":
            return self.folder.name
        with suppress(OSError, ValueError, LookupError, TypeError):
            if MANIFEST in self.files:
                files = json.loads((self.folder / MANIFEST).read_bytes())["files"]
                return "; ".join(f"{file['name']} {file['release']}".strip() for file in files)
            return "file digests" if self.folder.name == "digests" else (self.folder / NAME_FILE).read_text("utf-8")
        return ""

    def leftovers(self) -> list[str]:
        """The files that killed writes left: scratch files, and shards without their digests."""
        return [
            name
            for name, status in self.files.items()
            if re.fullmatch(SCRATCH, name)
            or (name.endswith(".vectors.npy") and name.replace(".vectors.", ".digests.") not in self.files)
            if time.time() - status.st_mtime > LEFTOVER_SECONDS
        ]

    def remove_files(self, names: list[str]) -> None:
        try:
            for name in names:
                (self.folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{error.filename}: cannot be removed ({error.strerror}). Check its owner.") from error

    def remove(self, dry_run: bool = False) -> bool:
        """Removes the entry and returns True, unless a running job uses it."""
        with unless_in_use(self.folder) as is_free, ExitStack() as stack:
            try:
                if is_free and WRITERS_LOCK in self.files and not dry_run:
                    stack.enter_context(FileLock(self.folder / WRITERS_LOCK, timeout=0))
            except (Timeout, PermissionError):
                return False
            if is_free and not dry_run:
                # What marks the rest as whole goes first, so that a kill now leaves nothing that looks whole.
                self.remove_files(sorted(self.files, key=lambda name: not name.endswith((".digests.npy", MANIFEST))))
                with suppress(OSError):  # Someone else's file keeps the folder.
                    self.folder.rmdir()
            return is_free


def cache_entries(root: Path) -> list[Entry]:
    """All entries below `root`, by kind, and then the latest used first."""
    entries = []
    for kind, layout in KINDS.items():
        top = kind if kind == "artifacts" else rf"{kind}-v\d+"
        folders = [path for path in root.glob(f"{kind}*") if re.fullmatch(top, path.name)]
        for pattern in layout.folders:
            folders = [Path(found.path) for folder in folders for found in _named(folder, pattern) if found.is_dir()]
        ours = f"{layout.files}|{SCRATCH}|{NAME_FILE}|{USE_FILE}|{WRITERS_LOCK}"
        own = [Entry(kind, folder, files) for folder in folders if (files := _files(folder, ours))]
        entries += sorted(own, key=lambda entry: -entry.last_use)
    return entries


def _files(folder: Path, pattern: str) -> dict[str, os.stat_result]:
    files = {}
    for found in _named(folder, pattern):
        with suppress(OSError):  # A writer may have renamed it by now.
            if found.is_file():
                files[found.name] = found.stat()
    return files


def _named(folder: Path, pattern: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        yield from (found for found in listing if re.fullmatch(pattern, found.name) and not found.is_symlink())
