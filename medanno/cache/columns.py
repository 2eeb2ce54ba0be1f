"""Columns of texts that may not fit in memory, as Arrow arrays over memory-mapped files."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medanno.cache.arrays import Strings, save_array, save_blocks
from medanno.errors import InputError, first_line

BLOCK_ROWS = 2_000


def as_column(strings: Strings) -> pa.Array:
    return _column(strings.starts, strings.content)


def spooled_columns(rows: Iterable[Sequence[str]], width: int, folder: Path) -> list[pa.Array]:
    """The rows' columns, in scratch files that vanish with them."""
    rows = iter(rows)
    with ExitStack() as stack:
        spools = [(stack.enter_context(_scratch_file(folder)), array("I", [0])) for _ in range(width)]
        while block := list(islice(rows, BLOCK_ROWS)):
            for (file, sizes), texts in zip(spools, zip(*block, strict=True), strict=True):
                column = pa.array(texts, pa.large_string())
                file.write(_content(column).data)
                sizes.frombytes(_sizes(column).astype(np.uint32).tobytes())
        for file, _ in spools:
            file.write(b"\0")  # An empty file cannot be mapped.
            file.flush()
        return [_column(np.cumsum(sizes, dtype=np.int64), np.memmap(file, mode="r")) for file, sizes in spools]


def distinct_pairs(texts: pa.Array, ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each pair of a text and an id, sorted; and the places among those where a new text starts."""
    order = pc.sort_indices(pa.record_batch({"t": texts, "i": ids}), [("t", "ascending"), ("i", "ascending")])
    order = order.to_numpy().view(np.int64)
    has_new_text = _changes(texts, order)
    is_new = has_new_text | _changes(ids, order)
    return order[is_new], np.flatnonzero(has_new_text[is_new])


def numbered(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """A row for each distinct text, sorted; and each row's number among those."""
    order = pc.sort_indices(texts).to_numpy().view(np.int64)
    is_new, numbers = _changes(texts, order), np.empty(len(order), np.int64)
    numbers[order] = is_new.cumsum() - 1
    return order[is_new], numbers


def write_rows(path: Path, column: pa.Array, rows: np.ndarray) -> None:
    """Writes those of its texts as the files that `Strings(path)` opens."""
    starts = np.append(0, _sizes(column)[rows].cumsum())
    save_blocks(Path(f"{path}.bytes.npy"), np.uint8, (int(starts[-1]),), map(_content, _blocks(column, rows)))
    save_array(Path(f"{path}.starts.npy"), starts)


def texts_at(column: pa.Array, rows: np.ndarray) -> Iterator[str]:
    return chain.from_iterable(block.tolist() for block in _blocks(column, rows))


def _blocks(column: pa.Array, rows: np.ndarray) -> Iterator[pa.Array]:
    return (column.take(rows[at : at + BLOCK_ROWS]) for at in range(0, len(rows), BLOCK_ROWS))


def _changes(column: pa.Array, order: np.ndarray) -> np.ndarray:
    """Whether each of those rows differs from the one before."""
    is_new = np.ones(len(order), bool)
    for at in range(1, len(order), BLOCK_ROWS):
        block = column.take(order[at - 1 : at + BLOCK_ROWS])
        is_new[at : at + BLOCK_ROWS] = pc.not_equal(block[1:], block[:-1])
    return is_new


def _column(starts: np.ndarray, content: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(content))


def _sizes(column: pa.Array) -> np.ndarray:
    return pc.binary_length(column).to_numpy()


def _content(column: pa.Array) -> np.ndarray:
    """The bytes of a column that is no slice."""
    return np.frombuffer(column.buffers()[2], np.uint8, _sizes(column).sum())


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
