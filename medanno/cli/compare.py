"""Sets evaluations side by side, with paired bootstrap intervals for their differences from the first.

medanno compare EVAL… [--format text|json|csv]
"""

import argparse
import json
from pathlib import Path

from medanno.errors import require
from medanno.formats.run_folder import METRICS
from medanno.progress import warn
from medanno.report.paired_table import CHECKPOINTS, COMPARISON, as_csv, as_records, as_text, compare
from medanno.report.results import leak_warnings, read_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="EVAL", help="an evaluation, or a folder of them")
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text", help="default: text")
    parser.add_argument("--json", action="store_const", const="json", dest="format", help="the same as --format json")
    parser.add_argument("--without_leaks", action="store_true", help="leave out each image that leaked for any of them")


def run(args: argparse.Namespace) -> None:
    folders = list(dict.fromkeys(folder for path in args.folders for folder in _evaluations_at(path)))
    require(bool(folders), f"{args.folders[0]}: is not an evaluation. Name the folders that hold a {METRICS}.")
    results = [read_result(folder, str(folder)) for folder in folders]
    rows = compare(results, args.without_leaks)
    if args.format == "text":
        print(as_text(rows))
        for result in [] if args.without_leaks else results:
            if any(leak_warnings(result.metrics, "")):
                warn(f"{result.name} was trained on some of what it is scored on. --without_leaks leaves that out.")
        return
    print(as_csv(rows) if args.format == "csv" else json.dumps(as_records(rows), indent=2) + "\n", end="")
    for row in rows:
        if row["note"]:
            warn(f"{row['evaluation']}: {row['note']}")


def _evaluations_at(path: Path) -> list[Path]:
    require(path.exists(), f"{path}: no such folder. Name the --out of `medanno evaluate`.")
    if path.name in (COMPARISON, CHECKPOINTS):  # They come along with OUT/*.
        return []
    folder = path.parent if path.name == METRICS else path
    found = [folder] if (folder / METRICS).is_file() else sorted(file.parent for file in folder.glob(f"*/{METRICS}"))
    require(bool(found), f"{path}: holds no {METRICS}, so it is no finished evaluation. Run `medanno evaluate` first.")
    return found
