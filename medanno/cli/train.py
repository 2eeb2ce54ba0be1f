"""Trains a recipe, and its members first, and writes RUN/model.ckpt.

medanno train --config concepts/tagger --data.root DIR --out RUN
"""

import argparse
from pathlib import Path

from medanno.cli.arguments import add_recipe_arguments
from medanno.formats.run_folder import CONFIG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out; do nothing if it is done")
    parser.add_argument("--folds", type=int, metavar="N", help="cross-validate by case, and save the folds' ensemble")
    add_recipe_arguments(parser, takes_checkpoint=False)


def run(args: argparse.Namespace) -> None:
    from medanno.cli.request import requested
    from medanno.config.jobs import Job
    from medanno.runs.execution import train_job

    if args.resume and not args.config and args.out and (args.out / CONFIG).exists():
        args.config = str(args.out / CONFIG)
    if request := requested(args):
        job, tracking = request
        assert isinstance(job, Job)
        train_job(job, tracking, args.out, args.resume, args.overwrite)
