"""Says what a data folder, label file, run file, form, terminology or checkpoint holds. A fault exits 2.

For a folder of images, it also says what leaks from one split into another.

medanno check DIR [--json]
"""

import argparse
import gc
import json
from pathlib import Path
from typing import Any

from medanno.cli.arguments import add_column_arguments, label_columns, naming_own_flags
from medanno.cli.check_forms import describe_form_file, describe_form_folder
from medanno.cli.check_images import describe_image_folder, describe_label_file, is_label_table
from medanno.errors import InputError, require, some_of
from medanno.formats.images.run_files import FORMATS
from medanno.formats.preview import preview
from medanno.metrics.leaks import LEAK_KINDS

MAX_PAIRS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument("--concept_names", type=Path, metavar="FILE", help="default: cui_mapping.csv beside the labels")
    parser.add_argument("--ids", type=Path, metavar="FILE", help="check a run file against these test ids")
    parser.add_argument("--format", choices=FORMATS[1:], help="with --ids: that year's rules; default: by the file")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="a folder's one table for all splits")
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images' folder, if the labels name another")
    parser.add_argument("--cases", type=Path, metavar="FILE", help="default: metadata.csv beside the labels")
    parser.add_argument(
        "--skip_missing", nargs="?", const="true", choices=("true", "false"), help="go on without missing images"
    )
    add_column_arguments(parser)
    parser.add_argument("--text_column", metavar="NAME", help="the column of a question's text")
    parser.add_argument("--concept_column", metavar="NAME", help="the column of a terminology's ids")
    parser.add_argument("--name_column", metavar="NAME", help="the column of its names")


def run(args: argparse.Namespace) -> None:
    require(args.path.exists(), f"{args.path}: no such file or folder. Check the path.")
    gc.disable()  # A large table is millions of objects that all stay, and searching them takes a third of the time.
    try:
        with naming_own_flags(args):
            facts = _describe(args)
    finally:
        gc.enable()
    print(json.dumps(facts, indent=2, ensure_ascii=False) if args.json else "\n".join(_lines(facts)))
    if facts.get("missing") and args.skip_missing != "true":
        raise InputError(
            f"{len(facts['missing'])} labelled image(s) are missing below {args.path}: {some_of(facts['missing'])}. "
            "Add the files, name their folder with --images, or go on without them with --skip_missing true. "
            "In a run, these are --data.images and --data.skip_missing true."
        )


def _describe(args: argparse.Namespace) -> dict[str, Any]:
    if args.path.suffix == ".ckpt":
        return _describe_checkpoint(args.path)
    named = {name: path for name in ("labels", "images", "cases", "concept_names") if (path := getattr(args, name))}
    columns = label_columns(args)
    if args.path.is_dir():
        skips_missing = args.skip_missing == "true"
        return describe_form_folder(args.path) or describe_image_folder(args.path, named, columns, skips_missing)
    preview(args.path)  # It refuses what is plainly no table.
    is_labels = args.ids or args.label_column or is_label_table(args.path, args)
    facts = None if is_labels else describe_form_file(args.path, args)
    return facts or describe_label_file(args.path, named, columns, args.ids, args.format)


def _describe_checkpoint(path: Path) -> dict[str, Any]:
    from medanno import checkpoint

    content = checkpoint.read(path)
    return {
        "kind": "checkpoint",
        "format_version": content["format_version"],
        "system": content["system"]["name"],
        "settings": content["system"]["settings"],
        "members": len(content["system"]["members"]),
        "encoders": [encoder["name"] for encoder in content["encoders"].values() if encoder["name"]],
    }


def _lines(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in facts.items():
        label = f"{indent}{key.replace('_', ' ')}:"
        if key == "histogram":
            lines.append(f"{label} {', '.join(f'{size}: {count}' for size, count in value.items())}")
        elif key == "pairs" and isinstance(value, list) and len(value) > MAX_PAIRS:
            lines += _lines({key: value[:MAX_PAIRS]}, indent)
            lines.append(f"{indent}  and {len(value) - MAX_PAIRS} more, which --json lists")
        elif value is None and key in LEAK_KINDS:
            lines.append(f"{label} cannot be told from these files")
        elif isinstance(value, dict):
            lines += [label, *_lines(value, indent + "  ")]
        elif isinstance(value, list) and all(isinstance(row, dict) for row in value):
            lines += [label, *(f"{indent}  {'  '.join(map(str, row.values()))}" for row in value)]
        else:
            lines.append(f"{label} {', '.join(map(str, value)) if isinstance(value, list) else value}")
    return lines
