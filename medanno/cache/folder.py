"""Where the cache is, and how a job tells `medanno cache` what an entry holds and that it is in use."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import platformdirs

from medanno.errors import InputError
from medanno.formats.atomic import write_text

NAME_FILE, USE_FILE = "name.txt", "in-use"
MAX_HELD = 128
_held: dict[Path, IO[bytes]] = {}


def cache_root() -> Path:
    return _private_folder(Path(os.environ.get("MEDANNO_CACHE") or platformdirs.user_cache_dir("medanno")).expanduser())


@cache
def _private_folder(folder: Path) -> Path:
    """The cache holds patient data. A team shares it through a folder of its group that is closed to all others."""
    with suppress(OSError):  # A read-only cache, or someone else's.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if (mode := folder.stat().st_mode) & stat.S_IRWXO and not mode & stat.S_ISVTX:  # Not /tmp itself.
            folder.chmod(mode & (0o2770 if mode & stat.S_ISGID else 0o700))
    return folder


def mark_in_use(entry: Path, name: str = "") -> None:
    """Keeps that folder from being pruned until this process ends, however it ends. A read-only cache is fine."""
    with suppress(OSError, InputError):
        entry.mkdir(parents=True, exist_ok=True)
        if name and not (entry / NAME_FILE).exists():
            write_text(entry / NAME_FILE, name.encode(errors="replace").decode())
        if entry not in _held or not (entry / USE_FILE).exists():
            if stale := _held.pop(next(iter(_held)) if len(_held) >= MAX_HELD else entry, None):
                stale.close()
            _held[entry] = (entry / USE_FILE).open("a+b")
        os.utime(entry / USE_FILE)  # Many file systems keep no time of access.
        _lock(_held[entry], exclusive=False)


@contextmanager
def unless_in_use(entry: Path) -> Iterator[bool]:
    """Whether no other process uses that folder. If so, one that starts to must wait for the block's end."""
    with ExitStack() as stack:
        try:
            _lock(stack.enter_context((entry / USE_FILE).open("r+b")), exclusive=True)
            is_free = True
        except (BlockingIOError, PermissionError):
            is_free = False
        except OSError:  # It was never noted, or the file system has no locks.
            is_free = True
        yield is_free


def _lock(file: IO[bytes], exclusive: bool) -> None:
    if sys.platform != "win32":  # filelock's locks are all exclusive.
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
