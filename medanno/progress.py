"""Progress bars and notes. Both go to stderr, from rank zero only."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, description: str, unit: str, total: int | None = None) -> "tqdm[Any]":
    """Short work shows no bar, and a log file gets a line only every half minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    hidden = not _is_rank_zero()
    return tqdm(items, description, total, unit=unit, delay=1, mininterval=interval, maxinterval=60, disable=hidden)


def note(message: str) -> None:
    if _is_rank_zero():
        tqdm.write(message, file=sys.stderr)


@cache
def note_once(message: str) -> None:
    note(message)


def warn(message: str) -> None:
    note(f"Warning: {message}")


@cache
def warn_once(message: str) -> None:
    """For what every member of an ensemble notices."""
    warn(message)


@cache
def show_logged_warnings() -> None:
    """Readers and translators log theirs. On the command line they look like all others, and come once."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warn_once(record.getMessage())

    logging.getLogger("medanno").addHandler(Handler(logging.WARNING))


@contextmanager
def without_loading_bars() -> Iterator[None]:
    """transformers draws a bar for every model that it reads from disk. Its download bars stay."""
    from transformers.utils import logging

    previous = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


def _is_rank_zero() -> bool:
    # Commands that never import torch, such as `check`, have one process.
    collectives = sys.modules.get("medanno.distributed.collectives")
    return collectives is None or collectives.is_rank_zero()
