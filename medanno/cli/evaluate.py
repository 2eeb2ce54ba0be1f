"""Scores a checkpoint, or builds and scores a recipe in which nothing trains.

medanno evaluate --ckpt RUN/model.ckpt --data.root DIR --out EVAL
medanno evaluate --ckpt RUN1 RUN2 --data.root DIR --out EVAL      # a folder for each, and one table
medanno evaluate --config concepts/knn --data.root DIR --out EVAL
"""

import argparse
from pathlib import Path

from medanno.cli.arguments import add_bertscore_argument, add_recipe_arguments
from medanno.errors import require
from medanno.lists import as_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="EVAL", help="the folder for scores, predictions and report.html")
    parser.add_argument("--split", choices=("train", "valid", "dev", "test"), help="default: test, or the only one")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each value or range of a column; repeatable",
    )
    parser.add_argument("--pool", metavar="COLUMN", help="concepts: score the images that share this column as one")
    parser.add_argument("--heat_maps", type=int, default=0, metavar="N", help="concepts: for N images of the report")
    add_bertscore_argument(parser)
    add_recipe_arguments(parser, takes_checkpoint=True, takes_several=True)


def run(args: argparse.Namespace) -> None:
    from medanno.cli.request import requested, require_no_fitting_flags
    from medanno.runs.execution import evaluate_request
    from medanno.runs.outputs import Extras
    from medanno.runs.several_checkpoints import Evaluation, evaluate_several

    paths, extras = as_list(args.ckpt), Extras(args.bertscore, args.by, args.heat_maps, args.pool)
    if len(paths) > 1:
        require(not (args.print_config or args.list_flags), "Settings are shown for one --ckpt at a time.")
        require(args.out is not None, "Say where the results go, with --out.")
        require_no_fitting_flags(args)
        evaluate_several(paths, Evaluation(args.flags, args.out, args.split, args.overwrite, extras))
    else:
        args.ckpt = paths[0]
        if request := requested(args):
            evaluate_request(*request, args.out, args.split, args.overwrite, extras)
