"""Joins run files of image concepts or of form annotations.

medanno combine a.csv b.csv c.csv --votes 2 --out joined.csv
"""

import argparse
from pathlib import Path

from medanno.cli.check_forms import holds_annotations
from medanno.errors import require
from medanno.formats.forms import annotations
from medanno.formats.images.ids import renamed_to, require_same_ids
from medanno.formats.images.label_table import read_label_table
from medanno.formats.images.labels import label_kind, read_concepts
from medanno.formats.images.marks import without_contradiction
from medanno.formats.images.run_files import FORMATS, NO_ANSWER, require_format, write_run
from medanno.formats.review.sheet import require_no_sheet
from medanno.formats.run_folder import require_new_file
from medanno.retrieval.votes import Rule, vote, vote_on_annotations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_FILE")
    rule = parser.add_mutually_exclusive_group(required=True)
    rule.add_argument("--rule", choices=("union", "intersection", "majority"), help="a majority is more than half")
    rule.add_argument("--votes", type=int, metavar="N", help="keep what at least N of the files give")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument("--format", choices=FORMATS, default="csv", help="2021: id|labels lines; 2025 and 2026: a zip")
    parser.add_argument("--overwrite", action="store_true", help="replace --out")


def run(args: argparse.Namespace) -> None:
    require(len(args.runs) > 1, "Name at least two run files.")
    require(
        args.rule or 1 <= args.votes <= len(args.runs),
        f"--votes must be from 1 to {len(args.runs)}, the number of files.",
    )
    require_no_sheet("--out", args.out)
    require_new_file(args.out, args.overwrite)
    count = (_combine_forms if holds_annotations(args.runs[0]) else _combine_concepts)(args, args.rule or args.votes)
    print(f"Wrote {count} predictions to {args.out}")


def _combine_concepts(args: argparse.Namespace, rule: Rule | int) -> int:
    first, *others = map(read_concepts, args.runs)
    runs = [first, *(renamed_to(first, labels) for labels in others)]
    for path, labels in zip(args.runs, runs, strict=True):
        require(label_kind(read_label_table(path)) == "concepts", f"{path}: holds captions. `combine` joins concepts.")
        require_same_ids(list(runs[0]), args.runs[0], list(labels), path)
    spellings = {c.upper(): c for labels in reversed(runs) for concepts in labels.values() for c in concepts}
    joined = {
        id_: [spellings[concept] for concept in vote([map(str.upper, labels[id_]) for labels in runs], rule)]
        for id_ in runs[0]
    }
    joined = {id_: without_contradiction([c for c in own if c != NO_ANSWER]) for id_, own in joined.items()}
    withheld = {id_ for id_, own in joined.items() if not own and any(NO_ANSWER in labels[id_] for labels in runs)}
    write_run(args.out, "concepts", joined, args.format, withheld)
    return len(joined)


def _combine_forms(args: argparse.Namespace, rule: Rule | int) -> int:
    require_format("forms", args.format)
    runs = [annotations.read_current(path) for path in args.runs]
    for path, questions in zip(args.runs, runs, strict=True):
        require_same_ids(list(runs[0]), args.runs[0], list(questions), path)
    joined = {
        id_: question.label._replace(annotations=vote_on_annotations([other[id_].annotations for other in runs], rule))
        for id_, question in runs[0].items()
    }
    confirmed = {id_: dict(pair for run in runs for pair in run[id_].verdicts.items()) for id_ in joined}
    annotations.write_run(args.out, joined, confirmed if any(confirmed.values()) else None)
    return len(joined)
