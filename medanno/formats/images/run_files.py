"""Writers of predictions: our own CSV, and ImageCLEF's submissions under the organisers' rules."""

import re
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from medanno.errors import InputError, require, some_of
from medanno.formats.atomic import atomic_path, write_text
from medanno.formats.forms import annotations
from medanno.formats.tables.table import spreadsheet_text, table_text, write_table

FORMATS = ("csv", "imageclef-2021", "imageclef-2025", "imageclef-2026")
HEADINGS = {"concepts": ["ID", "CUIs"], "captions": ["ID", "Caption"]}
MAX_CONCEPTS, CUI = 100, re.compile(r"C\d+")
NO_ANSWER = "no answer: unfamiliar image"


def write_run(
    path: Path, task: str, labels: Mapping[str, Any], file_format: str = "csv", withheld: Collection[str] = ()
) -> None:
    """`labels` gives each id its caption, its list of concepts, or its annotated question.

    If any ids are `withheld`, a third column marks them, because an empty cell alone means a normal image.
    """
    require_format(task, file_format)
    if task == "forms":
        annotations.write_run(path, labels)
        return
    cells = {id_: ";".join(label) if task == "concepts" else label for id_, label in labels.items()}
    if file_format == "csv":
        width = 3 if withheld else 2
        rows = ([_guarded(id_), _guarded(cell), NO_ANSWER * (id_ in withheld)][:width] for id_, cell in cells.items())
        write_table(path, [*HEADINGS[task], "Note"][:width], rows)
        return
    require(
        not withheld,
        f"A submission answers for every image, and {some_of(sorted(withheld))} have no answer. Predict with "
        "--model.abstain false.",
    )
    if task == "concepts":
        _require_few_concepts(labels, path)
        others = {concept for own in labels.values() for concept in own if not CUI.fullmatch(concept)}
        require(
            not others or file_format != "imageclef-2026",
            f"ImageCLEF 2026 takes only concepts such as C0040405, not {some_of(sorted(others))}. Use --format csv.",
        )
    else:  # A submission has a line for each image, and the 2021 scorer cuts a caption at a pipe.
        pipe = " " if file_format == "imageclef-2021" else "|"
        cells = {id_: " ".join(caption.replace("|", pipe).split()) for id_, caption in cells.items()}
    if file_format == "imageclef-2021":
        if faulty := [id_ for id_ in cells if "|" in id_]:
            raise InputError(f"A 2021 submission cannot hold an id with a pipe: {some_of(faulty)}. Rename the image.")
        write_text(path, "".join(f"{id_}|{cell}\n" for id_, cell in cells.items()))
    else:
        with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("submission.csv", table_text(HEADINGS[task], cells.items()))


def require_format(task: str, file_format: str) -> None:
    require(file_format == "csv" or task != "forms", f"--format {file_format} is for images. Leave it out.")


def require_other_file(flag: str, path: Path, others: Iterable[Path | None]) -> None:
    """An output must not replace an input or another output, under any of its names."""
    for other in filter(None, others):
        is_same = path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
        require(not is_same, f"{flag} {path}: this command reads or writes that file already. Choose another name.")


def _guarded(cell: str) -> str:
    """A number such as -1 is no formula, and scripts join on it."""
    return cell if re.fullmatch(r"[-+]\d+", cell) else spreadsheet_text(cell)


def _require_few_concepts(labels: Mapping[str, Sequence[str]], path: Path) -> None:
    if crowded := [id_ for id_, concepts in labels.items() if len(concepts) > MAX_CONCEPTS]:
        raise InputError(
            f"{path}: ImageCLEF refuses more than {MAX_CONCEPTS} concepts for an image, as for {some_of(crowded)}. "
            "Raise --model.threshold, or ask for more votes."
        )


def write_details(path: Path, predictions: Sequence[Any]) -> None:
    """A table for people to read, from each prediction's `details()`."""
    write_records(path, [row for prediction in predictions for row in prediction.details()])


def write_records(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    cells = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)
    write_table(path, list(rows[0]), cells)
