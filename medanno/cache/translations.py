"""Translations on disk: a folder for each translator and language, and in it a file for each batch."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from medanno.cache.folder import cache_root, mark_in_use
from medanno.errors import InputError
from medanno.formats.atomic import write_text

CACHE_FORMAT = 1

Batches = Iterable[dict[str, str]]
"""Each batch's translations by text, made only when asked for."""


def cached_translations(
    translator: str, language: str, texts: Sequence[str], translate: Callable[[Sequence[str]], Batches]
) -> dict[str, str]:
    """Calls `translate` on the texts that are new, and stores each batch before it asks for the next.

    A text that `translate` leaves out is left out here too.
    """
    folder = cache_root() / f"translations-v{CACHE_FORMAT}" / _folder_name(translator) / _folder_name(language)
    mark_in_use(folder)
    stored = _read(folder)
    if any(_digest(text) not in stored for text in texts):
        with _locked(folder):  # Ranks that want the same texts wait for the first, and pay nothing.
            stored = _read(folder)
            missing = [text for text in texts if _digest(text) not in stored]
            for batch in translate(missing) if missing else []:
                new = {_digest(text): translation for text, translation in batch.items()}
                write_text(folder / f"{uuid.uuid4().hex}.json", json.dumps(new))
                stored |= new
    return {text: stored[_digest(text)] for text in texts if _digest(text) in stored}


def _locked(folder: Path) -> ExitStack:
    stack = ExitStack()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / "lock"))
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Set MEDANNO_CACHE elsewhere.") from error
    return stack


def _read(folder: Path) -> dict[str, str]:
    stored: dict[str, str] = {}
    for path in sorted(folder.glob("*.json")):
        with suppress(OSError, ValueError, TypeError):  # Damaged, perhaps in a copy. Its texts are translated again.
            stored |= json.loads(path.read_bytes())
    return stored


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w-]", lambda character: f"%{ord(character[0]):02x}", name) or "unstated"
