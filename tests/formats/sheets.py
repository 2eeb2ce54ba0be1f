"""Plays the run and the person around a review sheet, without a model."""

import csv

import openpyxl
import yaml

from medanno.formats.forms import Question
from medanno.formats.forms.annotations import Annotation
from medanno.formats.review.decisions import Review
from medanno.formats.review.merging import Merge, Proposal
from medanno.formats.review.writing import sheet_to_extend, write_sheet


def proposal(id_, text, concepts, chosen=1, form="visit", **more):
    candidates = [Annotation(c, f"Name of {c}", "S", c, 0.875 - n / 8) for n, c in enumerate(concepts)]
    return Proposal(Question(id_, text, form, file=f"{form}.csv", **more), candidates[:chosen], candidates, "v1", True)


def run(path, *proposals):
    write_sheet(Merge(Review(sheet_to_extend(path)), proposals).sheet)
    return path


def rows_in(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    headings, *rows = openpyxl.load_workbook(path)["review"].iter_rows(values_only=True)
    return [{h: "" if cell is None else str(cell) for h, cell in zip(headings, row, strict=True)} for row in rows]


def sssom_rows(path):
    lines = path.read_text("utf-8").splitlines(keepends=True)
    metadata = yaml.safe_load("".join(line[1:] for line in lines if line.startswith("#")))
    return metadata, list(csv.DictReader([line for line in lines if not line.startswith("#")], delimiter="\t"))


def save(path, rows, delimiter=",", encoding="utf-8"):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    if path.suffix == ".csv":
        with path.open("w", encoding=encoding, errors="replace", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(table)
        return
    book = openpyxl.Workbook()
    book.active.title = "review"
    for row in table:
        book.active.append(row)
    book.save(path)


def decide(path, decisions, heading="decision"):
    """`decisions` go by question and concept, as in "q1 X:1"; the row that says "no match" is "q1"."""
    rows = rows_in(path)
    by_place = {f"{row['question_id']} {row['concept_id']}".strip(): row for row in reversed(rows)}
    for place, text in decisions.items():
        by_place[place][heading] = text
    save(path, rows)
    return path
