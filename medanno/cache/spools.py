"""Sorting and writing more names than fit in memory, through scratch files that vanish with the process."""

import heapq
import marshal
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress, count, groupby, islice
from operator import itemgetter, ne
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from medanno.cache.arrays import save_array, save_blocks
from medanno.errors import InputError, first_line

MAX_SORTED_ROWS, BLOCK_ROWS, BLOCK_BYTES = 500_000, 2_000, 2**24
Row = tuple[Any, ...]


def sorted_on_disk(rows: Iterable[Row], key: Callable[[Row], Any], folder: Path) -> Iterator[Row]:
    """Like `sorted`, and as stable, with at most `MAX_SORTED_ROWS` in memory."""
    rows, runs = iter(rows), []
    with ExitStack() as stack:
        while len(run := sorted(islice(rows, MAX_SORTED_ROWS), key=key)) == MAX_SORTED_ROWS:
            file = stack.enter_context(_scratch_file(folder))
            blocks = (marshal.dumps(run[start : start + BLOCK_ROWS]) for start in range(0, len(run), BLOCK_ROWS))
            runs.append(_rows_in(file, [file.write(block) for block in blocks]))
            run.clear()
        yield from heapq.merge(*runs, run, key=key)


def distinct_columns(rows: Iterable[Row], key: Callable[[Row], Any], folder: Path) -> Iterator[Iterator[Row]]:
    """The columns of the first row with each key, sorted, block by block."""
    firsts = map(next, map(itemgetter(1), groupby(sorted_on_disk(rows, key, folder), key)))
    while block := list(islice(firsts, BLOCK_ROWS)):
        yield zip(*block, strict=True)


class StringSpool:
    """A list of texts that only grows, and keeps only their lengths in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.sizes = file, array("I", [0])
        self._last: str | None = None

    def __len__(self) -> int:
        return len(self.sizes) - 1

    def extend(self, texts: Iterable[str]) -> None:
        self.sizes.extend(map(len, encoded := list(map(str.encode, texts))))
        self.file.write(b"".join(encoded))

    def extend_distinct(self, texts: Sequence[str], start: int) -> Iterator[int]:
        """Adds the texts that differ from the one before, and returns their positions, counted from `start`."""
        is_new, self._last = list(map(ne, texts, (self._last, *texts))), texts[-1]
        self.extend(compress(texts, is_new))
        return compress(count(start), is_new)


@contextmanager
def string_spool(path: Path, scratch: Path) -> Iterator[StringSpool]:
    """If the block ends well, what was appended becomes the files that `Strings(path)` opens. `scratch` is a folder."""
    with _scratch_file(scratch) as file:
        yield (spool := StringSpool(file))
        starts = np.cumsum(spool.sizes, dtype=np.int64)
        file.seek(0)
        blocks = (np.frombuffer(block, np.uint8) for block in iter(lambda: file.read(BLOCK_BYTES), b""))
        save_blocks(Path(f"{path}.bytes.npy"), np.uint8, (int(starts[-1]),), blocks)
        save_array(Path(f"{path}.starts.npy"), starts)


def _rows_in(file: IO[bytes], block_sizes: Iterable[int]) -> Iterator[Row]:
    file.seek(0)
    for size in block_sizes:
        yield from marshal.loads(file.read(size))


@contextmanager
def _scratch_file(folder: Path) -> Iterator[IO[bytes]]:
    """In the cache, because the system's folder for scratch files is often held in memory."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise InputError(f"{folder}: cannot be written ({cause}). Choose another place, or make room.") from error
