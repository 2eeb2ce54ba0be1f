"""An image's id is its file name less the extension; or its relative path, where names repeat."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from medanno.errors import InputError, some_of
from medanno.formats.text import decode, plain_cell

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".gif",
    ".jfif",
    ".jp2",
    ".dcm",
    ".dicom",
    ".ima",
)
ID_HEADINGS = (
    "ID",
    "image_id",
    "image",
    "image_name",
    "file_name",
    "file",
    "figure_id",
    "img",
    "image_path",
    "file_path",
    "image_file",
    "img_id",
    "dicom_id",
    "path",
    "Image Index",
)
Value = TypeVar("Value")
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "thumbs.db", "dicomdir"}


def image_id(name: str) -> str:
    """Only an image's extension goes, because ids such as `1.2.840.1` have dots of their own."""
    name = plain_cell(name).replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0].rstrip() if name.lower().endswith(IMAGE_SUFFIXES) else name


def listed_id(name: str) -> str:
    """For a table's cell, which may call the file scan.dcm.png by that name, by its id scan.dcm, or just scan."""
    while (shorter := image_id(name)) != name:
        name = shorter
    return name


def file_id(path: Path) -> str:
    """Always text that can be written, whatever bytes the file's name is made of."""
    return image_id(_writable(path.name))


def path_id(relative: Path) -> str:
    return "/".join([*(plain_cell(_writable(folder)) for folder in relative.parent.parts), file_id(relative)])


def _writable(name: str) -> str:
    """A name may be in another encoding than the locale's, as from an old Windows archive."""
    return decode(os.fsencode(name), Path(name)) if re.search("[\udc80-\udcff]", name) else name


def listed_path(cell: str) -> str:
    """The cell's folders, if it has any, and its `listed_id`."""
    *folders, name = plain_cell(cell).replace("\\", "/").split("/")
    return "/".join([folder for folder in folders if folder not in ("", ".")] + [listed_id(name)])


def table_ids(cells: Sequence[str]) -> list[str]:
    """The ids that a table's cells give, with no images to look at."""
    paths = list(map(listed_path, cells))
    uses = Counter(path.rpartition("/")[2] for path in set(paths))
    return [path if uses[name := path.rpartition("/")[2]] > 1 else name for path in paths]


class PathLookup(Generic[Value]):
    """Finds values by paths that start from other folders: two paths match if one is the end of the other."""

    def __init__(self, entries: Iterable[tuple[str, Value]]) -> None:
        self._whole: dict[str, list[Value]] = defaultdict(list)
        self._ends: dict[str, list[Value]] = defaultdict(list)
        for path, value in entries:
            self._whole[path].append(value)
            for end in _ends(path):
                self._ends[end].append(value)

    def find(self, path: str) -> list[Value]:
        shorter = (self._whole[end] for end in _ends(path) if end in self._whole)
        return self._ends[path] if path in self._ends else next(shorter, [])


def renamed_to(ids: Iterable[str], by_id: Mapping[str, Value]) -> dict[str, Value]:
    """`by_id`, with each key that means exactly one of `ids` spelt as that is."""
    lookup = PathLookup((listed_path(id_), id_) for id_ in ids)
    found = {key: lookup.find(listed_path(key)) for key in by_id}
    exact = {key: [key] for key, own in found.items() if len(own) > 1 and key in own}
    found |= exact
    uses = Counter(own[0] for own in found.values() if len(own) == 1)
    return {own[0] if len(own) == 1 and uses[own[0]] == 1 else key: by_id[key] for key, own in found.items()}


def require_same_ids(expected: Sequence[str], source: object, found: Sequence[str], run: object) -> None:
    """The competition's rule: a run has each expected id, and no other."""
    wanted, given = set(expected), set(renamed_to(expected, dict.fromkeys(found)))
    missing, unknown = sorted(wanted - given), sorted(given - wanted)
    faults = [f"lacks {len(missing)} id(s) of {source}: {some_of(missing)}"] if missing else []
    faults += [f"has {len(unknown)} id(s) that are not in {source}: {some_of(unknown)}"] if unknown else []
    if faults:
        raise InputError(f"{run} {'; and '.join(faults)}. Both must list the same ids.")


def _ends(path: str) -> list[str]:
    """The longest first."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def is_litter(name: str) -> bool:
    """What operating systems, office programs and DICOM discs leave beside the user's files."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER
