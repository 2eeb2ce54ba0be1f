"""Images inside Parquet files, as in Hugging Face's copy of ROCOv2.

Parquet can only be read a row group at a time, so each file's images are copied once into the cache, back to back and
followed by their offsets. From there one image takes two small reads.
"""

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from medanno.cache.folder import cache_root, mark_in_use
from medanno.errors import InputError
from medanno.formats.atomic import atomic_path
from medanno.formats.digests import file_identity
from medanno.formats.images.ids import ID_HEADINGS
from medanno.formats.images.labels import rows_by_id
from medanno.formats.tables.table import read_table

UNPACKED_FORMAT = 1
_failures: dict[Path, str] = {}  # So that a damaged file is not unpacked anew for each of its rows.


@dataclass(frozen=True)
class ParquetImage:
    path: Path
    row: int
    """From 0."""
    key: str
    """Changes with the file."""

    def __str__(self) -> str:
        return f"{self.path}, row {self.row + 1}"

    def read_bytes(self) -> bytes:
        unpacked = cache_root() / f"images-v{UNPACKED_FORMAT}" / self.key / "images.bin"
        if (content := _read(unpacked, self.row)) is None:
            self._unpack(unpacked)
            if (content := _read(unpacked, self.row)) is None:
                raise InputError(f"{self}: changed while it was read. Run the command again.")
        return content

    def _unpack(self, unpacked: Path) -> None:
        from medanno.formats.tables.parquet import read_images

        try:
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(unpacked.with_name("lock")):  # All ranks and threads want the same file at first.
                if unpacked not in _failures and _read(unpacked, self.row) is None:
                    with atomic_path(unpacked) as scratch, scratch.open("wb") as file:
                        offsets = [0]
                        for content in read_images(self.path):
                            offsets.append(offsets[-1] + file.write(content))
                        file.write(struct.pack(f"<{len(offsets) + 1}Q", *offsets, len(offsets)))
        except InputError as error:
            _failures[unpacked] = str(error)
        except OSError as error:
            _failures[unpacked] = f"{unpacked}: cannot be written ({error.strerror}). Set MEDANNO_CACHE elsewhere."
        if unpacked in _failures:
            raise InputError(_failures[unpacked])


def parquet_images(path: Path) -> dict[str, ParquetImage]:
    """By id. Empty for a Parquet file that is only a table."""
    from medanno.formats.tables.parquet import image_column

    if image_column(path) is None:
        return {}
    table = read_table(path, {"id": ID_HEADINGS}, ["id"], header_optional=True)
    if "id" not in table.positions:
        raise InputError(f"{path}: holds images, but no ids. Add a column image_id.")
    key = hashlib.sha256(os.fsencode(file_identity(path))).hexdigest()[:32]
    mark_in_use(cache_root() / f"images-v{UNPACKED_FORMAT}" / key, path.name)
    return {id_: ParquetImage(path, row.line - 1, key) for id_, row in rows_by_id(table)}


def _read(unpacked: Path, row: int) -> bytes | None:
    """None if the file is absent, or was cut short."""
    try:
        with unpacked.open("rb", buffering=0) as file:
            end = file.seek(-16, os.SEEK_END)
            size, count = struct.unpack("<2Q", file.read(16))
            if size + 8 * (count - 1) != end or row >= count - 1:
                return None
            file.seek(size + 8 * row)
            start, stop = struct.unpack("<2Q", file.read(16))
            file.seek(start)
            return file.read(stop - start)
    except OSError:
        return None
