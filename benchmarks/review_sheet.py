"""Compares a re-run of `predict --review` with the first run, on a large sheet that a person has decided and saved.

    python benchmarks/review_sheet.py [--rows 15000]

It uses forms/exact, the cheapest system, so that the sheet's own cost shows. Times are the command's CPU seconds.
"""

import argparse
import csv
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl

from medanno.formats.tables.table import write_table

CANDIDATES = 3


def cpu_seconds(folder: Path, *flags: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    inputs = ["--data.terminology", f"{folder}/terms.csv", f"{folder}/form.csv", "--out", f"{folder}/run.csv"]
    before, command = used(), [sys.executable, "-m", "medanno", "predict", "--config", "forms/exact", "--overwrite"]
    subprocess.run([*command, *inputs, *flags], check=True, stdout=subprocess.DEVNULL)
    return used() - before


def accept_first_candidates(sheet: Path) -> None:
    if sheet.suffix == ".xlsx":
        book = openpyxl.load_workbook(sheet)
        headings, *rows = book["review"].rows
        for row in rows[::CANDIDATES]:
            row[[cell.value for cell in headings].index("decision")].value = "accept"
        book.save(sheet)
        return
    headings, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    for row in rows[::CANDIDATES]:
        row[headings.index("decision")] = "accept"
    write_table(sheet, headings, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=15_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder, questions = Path(scratch), [f"Finding number {n}" for n in range(rows // CANDIDATES)]
        names = ((f"X:{n}-{twin}", text) for n, text in enumerate(questions) for twin in range(CANDIDATES))
        write_table(folder / "terms.csv", ["concept_id", "name"], names)
        for sheet in (folder / "review.csv", folder / "review.xlsx"):
            write_table(folder / "form.csv", ["text"], ([text] for text in questions))
            cpu_seconds(folder)  # Reads the terminology into the cache.
            first = cpu_seconds(folder, "--review", str(sheet))
            accept_first_candidates(sheet)
            write_table(folder / "form.csv", ["text"], ([text] for text in ["A new first line", *questions]))
            again = cpu_seconds(folder, "--review", str(sheet))
            print(f"{sheet.name}: {rows:,} rows, first {first:.1f} s, again {again:.1f} s, {again / first:.2f} times")


if __name__ == "__main__":
    main()
