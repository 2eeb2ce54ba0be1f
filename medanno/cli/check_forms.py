"""`medanno check` for forms, terminologies, annotation files and their folders."""

import argparse
import re
from pathlib import Path
from typing import Any

from medanno.formats.forms import describe_form, form_format
from medanno.formats.forms.annotations import ANNOTATION_COLUMNS, ANNOTATION_REQUIRED, read_annotations
from medanno.formats.forms.folder import find_table
from medanno.formats.preview import preview
from medanno.formats.review.decisions import read_review
from medanno.formats.review.sheet import REVIEW_FORMAT, is_review_sheet
from medanno.formats.terminologies import describe_terminology, terminology_format
from medanno.metrics.label_statistics import spread


def describe_form_folder(root: Path) -> dict[str, Any] | None:
    stems = ["terminology", *(f"{kind}.{split}" for split in ("dev", "test") for kind in ("questions", "gold"))]
    files = {stem: describe_form_file(path) for stem in stems if (path := find_table(root, stem))}
    return {"kind": "form folder", **files} if files else None


def describe_form_file(path: Path, args: argparse.Namespace | None = None) -> dict[str, Any] | None:
    """None for what may be a label file of images. `args` may name its columns."""
    if args and (args.concept_column or args.name_column):
        return {"kind": "terminology", **describe_terminology(path, args.concept_column, args.name_column)}
    if args and args.text_column:
        return {"kind": "form", **describe_form(path, args.text_column, args.id_column)}
    if is_review_sheet(path):
        return _describe_sheet(path)
    if holds_annotations(path):
        annotations = list(read_annotations(path).values())
        return {
            "kind": "gold or run file of forms",
            "questions": len(annotations),
            "pairs": sum(map(len, annotations)),
            "concepts_per_question": spread([len(concepts) for concepts in annotations]),
        }
    if terminology_format(path):
        return {"kind": "terminology", **describe_terminology(path)}
    kind = form_format(path)
    is_form = bool(kind) and not (kind == "text" and _has_ids_and_labels(path))
    return (
        {"kind": "form", **describe_form(path)}
        if is_form or path.suffix.lower() == ".xml" or '"resourceType"' in preview(path).text
        else None
    )


def holds_annotations(path: Path) -> bool:
    return preview(path).has(ANNOTATION_COLUMNS, ANNOTATION_REQUIRED)


def _describe_sheet(path: Path) -> dict[str, Any]:
    review = read_review(path)
    current = [question for question in review.questions if not question.is_outdated]
    decided = [question for question in current if question.confirmed]
    return {
        "kind": "review sheet",
        "format_version": max((int(row["review_format"][:1] or 1) for row in review.sheet.rows), default=REVIEW_FORMAT),
        "questions": len(current),
        "decided": len(decided),
        "undecided": len(current) - len(decided),
        "no_concept": sum(not question.annotations for question in decided),
        "confirmed_pairs": sum(len(question.annotations) for question in decided),
        "unchecked_ids": len(review.unchecked_ids(current)),
        "outdated": len(review.questions) - len(current),
    }


def _has_ids_and_labels(path: Path) -> bool:
    """Tells a label file from a question on each line: most of its lines are one word, then a delimiter."""
    lines = [line for line in preview(path).text.split("\n") if line.strip()]
    return sum(bool(re.match(r"[^\s,;|]+(\t|\||[,;]\S)", line)) for line in lines) >= len(lines) / 2
