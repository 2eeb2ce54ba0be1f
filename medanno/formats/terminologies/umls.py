"""UMLS's MRCONSO.RRF, and the files beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from medanno.errors import InputError
from medanno.formats.terminologies.lines import beside, numbered_lines
from medanno.formats.terminologies.names import Name, Scan

MRCONSO_ROW = re.compile(r"\w+\|[A-Z]{3}\|(?:[^|\n]*\|){15}")
CUI, LAT, SAB, CODE, STR, SUPPRESS, MRCONSO_FIELDS = 0, 1, 11, 13, 14, 16, 18


def read_umls(path: Path, scan: Scan) -> Iterator[Name]:
    typed = _concepts_of_types(path, scan) if scan.types else None
    for number, line in numbered_lines(path):
        cells = line.split("|")
        if MRCONSO_FIELDS <= len(cells) <= MRCONSO_FIELDS + 1:  # A row ends in a bar.
            is_kept = scan.keeps(cells[SAB], cells[LAT], cells[SUPPRESS] in ("O", "E", "Y"))
            if is_kept and cells[STR] and (typed is None or cells[CUI].lstrip() in typed):
                yield Name(cells[CUI].lstrip(), cells[STR], cells[SAB], cells[CODE])
        elif line.strip():
            raise InputError(
                f"{path}, line {number}: is not a row of MRCONSO.RRF, which has {MRCONSO_FIELDS} fields. "
                "Copy the file again; if it came in parts, join them first, as with cat."
            )


def _concepts_of_types(mrconso: Path, scan: Scan) -> set[str]:
    """The concepts that MRSTY.RRF gives a wanted semantic type, as a TUI or by name."""
    path = semantic_types_file(mrconso)
    if path is None:
        raise InputError(f"{mrconso}: --data.semantic_types needs MRSTY.RRF in the same folder. Copy it there.")
    concepts: set[str] = set()
    for number, line in numbered_lines(path):
        if len(cells := line.split("|")) > 4:
            if scan.keeps_type(cells[1], cells[3]):
                concepts.add(cells[0])
        elif line.strip():
            raise InputError(f"{path}, line {number}: is not a row of MRSTY.RRF. Copy the file again.")
    return concepts


def umls_release(path: Path) -> str:
    folder = path.absolute().parent
    for notes in filter(None, [beside(path, "MRDOC.RRF"), beside(path, "release.dat"), beside(folder, "release.dat")]):
        for _, line in numbered_lines(notes):
            if found := re.search(r"umls\.release\.name\b.*?(\d{4}A[A-Z])", line):
                return found[1]
    found = re.search(r"\d{4}A[A-D]", f"{path.name} {folder.name} {folder.parent.name}")  # As in 2019AB/META.
    return found[0] if found else ""


def semantic_types_file(mrconso: Path) -> Path | None:
    return beside(mrconso, "MRSTY.RRF")
