"""Arrays and lists of texts on disk, to be memory-mapped.

Each is a NumPy file with the CRC-32 of its data at the end, where NumPy's own reader does not look.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import DTypeLike

from medanno import migrations
from medanno.cache.memos import file_signature, memoised
from medanno.formats.atomic import atomic_path

DAMAGE = (OSError, ValueError, EOFError, TokenError)
"""What `mapped` raises for a file that is absent, cut short or changed. NumPy parses a header as Python."""
DECODED_TEXTS = 100_000


class Strings:
    """A list of texts, as UTF-8 bytes and the offsets at which each starts."""

    def __init__(self, path: Path) -> None:
        self.content = mapped(Path(f"{path}.bytes.npy"), np.all)
        self.starts = mapped_offsets(Path(f"{path}.starts.npy"), len(self.content))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> str:
        return self.content[self.starts[row] : self.starts[row + 1]].tobytes().decode()

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.between(at, at + DECODED_TEXTS) for at in range(0, len(self), DECODED_TEXTS))

    def between(self, start: int, end: int) -> Iterator[str]:
        starts = self.starts[start : end + 1]
        content, offsets = self.content[starts[0] : starts[-1]].tobytes(), (starts - starts[0]).tolist()
        return map(bytes.decode, map(content.__getitem__, map(slice, offsets, offsets[1:])))

    @staticmethod
    def write(path: Path, texts: Iterable[str]) -> None:
        encoded = [text.encode() for text in texts]
        save_array(Path(f"{path}.bytes.npy"), np.frombuffer(b"".join(encoded), np.uint8))
        save_array(Path(f"{path}.starts.npy"), np.cumsum([0, *map(len, encoded)]))


def mapped(path: Path, looks_whole: Callable[[np.ndarray], object] = lambda _: True) -> np.ndarray:
    """The checked array. `looks_whole` judges a file that has no checksum."""
    inputs, array = file_signature([path]), np.load(path, mmap_mode="r")

    def is_whole() -> bool:
        if checksum := stored_checksum(path):
            return checksum == zlib.crc32(array).to_bytes(4)
        return bool(looks_whole(array))

    if not memoised("checks", inputs, is_whole):
        raise ValueError(f"{path.name} is damaged")
    return np.asarray(array)  # A plain array's small slices are cheaper than a memmap's.


def mapped_offsets(path: Path, end: int) -> np.ndarray:
    """A checked array of offsets that rise to `end`."""
    return mapped(path, lambda offsets: migrations.offsets_look_whole(offsets, end))


def mapped_rows(path: Path) -> np.ndarray:
    """A checked array with a vector or an image in each row."""
    return mapped(path, migrations.rows_look_whole)


def stored_checksum(path: Path) -> bytes:
    """The CRC-32 at the file's end; empty if it has none."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        file.seek(file.tell() + math.prod(shape) * dtype.itemsize)
        return file.read()


def save_array(path: Path, array: np.ndarray) -> None:
    save_blocks(path, array.dtype, array.shape, [array])


def save_blocks(path: Path, dtype: DTypeLike, shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    """Writes an array that may not fit in memory, from consecutive blocks of its rows."""
    header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        checksum = 0
        for block in blocks:
            content = np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data
            file.write(content)  # Writing to a file itself, NumPy can overlook a full disk.
            checksum = zlib.crc32(content, checksum)
        file.write(checksum.to_bytes(4))
