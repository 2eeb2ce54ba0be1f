"""The arguments that several commands share."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from medanno.errors import InputError
from medanno.formats.images.label_table import LabelColumns, Uncertain
from medanno.metrics.caption_text import BERTSCORE_MODEL


def add_recipe_arguments(parser: argparse.ArgumentParser, takes_checkpoint: bool, takes_several: bool = False) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="RECIPE", help="a shipped recipe's name, or a YAML file")
    if takes_several:
        source.add_argument("--ckpt", type=Path, nargs="+", action="extend", help="checkpoints, or their run folders")
    elif takes_checkpoint:
        source.add_argument("--ckpt", type=Path, help="a checkpoint, or the run folder of a model.ckpt")
    add_fitting_arguments(parser)
    parser.add_argument("--print_config", action="store_true", help="print every setting as YAML, and stop")
    parser.add_argument("--list_flags", action="store_true", help="explain the recipe's dotted flags, and stop")
    parser.add_argument("--overwrite", action="store_true", help="replace the results that are in --out")
    parser.epilog = (
        "--model.*, --data.*, --trainer.* and --wandb.* change the recipe, in any order.\n"
        "--config RECIPE --list_flags explains them."
    )


def add_fitting_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="the seed of weights, batches and augmentation (default: 0)")
    parser.add_argument("--final", action="store_true", help="fit on all labelled data, less 15%% if anything is tuned")


def add_bertscore_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bertscore",
        nargs="?",
        const=BERTSCORE_MODEL,
        metavar="MODEL",
        help=f"for captions, also BERTScore (default model: {BERTSCORE_MODEL}, 3 GB)",
    )


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    """The `--data.*` flags that say how a table is read, for the commands that have no DataModule."""
    group = parser.add_argument_group("columns")
    group.add_argument("--id_column", metavar="NAME", help="an image's id or path, or a question's id")
    group.add_argument(
        "--label_column",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the concepts or the caption; or one for each concept",
    )
    group.add_argument("--split_column", metavar="NAME", help="train, valid or test")
    group.add_argument("--case_column", metavar="NAME", help="the patient")
    group.add_argument("--uncertain", choices=get_args(Uncertain), help="what -1 in a concept's column means")
    group.add_argument(
        "--label_separator", metavar="CHARACTER", help="what separates a cell's concepts, besides ; and |"
    )


@contextmanager
def naming_own_flags(args: argparse.Namespace) -> Iterator[None]:
    """Adds this command's spelling of the `--data.*` flags that a reader's error names."""
    try:
        yield
    except InputError as error:
        names = dict.fromkeys(re.findall(r"--data\.(\w+)", str(error)))
        if flags := [f"--{name}" for name in names if name in args and f"--{name}" not in str(error)]:
            raise InputError(f"{error} On this command, write {' and '.join(flags)}.") from error
        raise


def label_columns(args: argparse.Namespace) -> LabelColumns:
    names: Any = args.label_column
    if names and len(names) == 1:
        is_list = names[0].startswith("[") and names[0].endswith("]")
        names = [name.strip(" '\"") for name in names[0][1:-1].split(",")] if is_list else names[0]
    return LabelColumns(
        args.id_column, names, args.split_column, args.case_column, args.uncertain, args.label_separator
    )
