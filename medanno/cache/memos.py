"""Small results that took long to compute, such as a large file's digest, kept until their inputs change."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from medanno.cache.folder import cache_root
from medanno.errors import InputError
from medanno.formats.atomic import write_text
from medanno.formats.digests import file_identity

MEMO_FORMAT = 1
LARGE_BYTES = 2**24  # A smaller file is read in a few milliseconds.
SETTLED_SECONDS = 2  # A file system's clock may be this coarse, so a younger file could change unseen.
T = TypeVar("T")


def memoised(topic: str, inputs: object, compute: Callable[[], T]) -> T:
    """`compute()`, which must be JSON data that `repr(inputs)` decides. With None for `inputs`, nothing is kept."""
    if inputs is None:
        return compute()
    name = hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    path = cache_root() / f"memos-v{MEMO_FORMAT}" / topic / f"{name}.json"
    with suppress(OSError, ValueError):  # Absent or damaged.
        return json.loads(path.read_bytes())
    result = compute()
    with suppress(OSError, InputError):  # A read-only cache is fine.
        write_text(path, json.dumps(result))
    return result


def file_signature(files: Iterable[Path]) -> list[str] | None:
    """Inputs for `memoised` that change with any write to `files`. None if they are small, or were just written."""
    statuses = {file: file.stat() for file in files}
    is_large = sum(status.st_size for status in statuses.values()) >= LARGE_BYTES
    is_settled = all(time.time() - status.st_ctime >= SETTLED_SECONDS for status in statuses.values())
    return [f"{file.name} {file_identity(file)}" for file in statuses] if is_large and is_settled else None
