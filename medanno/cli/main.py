"""`medanno COMMAND …`. A command's module imports torch only once it runs, so that help is instant."""

import argparse
import io
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from pathlib import Path

from medanno import __version__
from medanno.cli.process import collect_garbage_seldom, keep_freed_memory, quiet_libraries
from medanno.config.flags import SECTIONS, Flags, split_flags
from medanno.config.recipes import describe_recipes
from medanno.distributed.stopping import supervise
from medanno.errors import InputError, did_you_mean, require
from medanno.formats.text import stated_encoding
from medanno.progress import show_logged_warnings

COMMANDS = {
    "train": "train a recipe, and write its checkpoint",
    "evaluate": "score a checkpoint, or a recipe that needs no training",
    "predict": "apply a checkpoint to new inputs",
    "embed": "write the vectors of images or questions",
    "search": "look a term or an id up in a terminology",
    "score": "score a run file against gold",
    "check": "say what a data folder or a file holds, and what is wrong with it",
    "compare": "set evaluations side by side, with intervals for their differences",
    "combine": "join run files by union, intersection or votes",
    "export": "write form annotations as SSSOM or into the form; or a model for use without medanno",
    "reproduce": "build every system of a paper's table",
    "download": "fetch the pretrained models that a run needs, for nodes that are offline",
    "cache": "show or prune the cache",
    "demo": "train and evaluate on generated data",
}
TAKE_SETTINGS = ("train", "evaluate", "predict", "embed", "search", "reproduce", "download")
TAKE_ENCODING = ("check", "score", "export", "combine")  # The others have --data.encoding.
TO_GO_ON = {"train": "`train --resume` goes on from here.", "evaluate": "Run it again with --overwrite."}


def main(argv: Sequence[str] | None = None) -> int:
    keep_freed_memory()
    if argv is None:
        collect_garbage_seldom()
    show_logged_warnings()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Batch jobs often run in an ASCII locale.
    words = sys.argv[1:] if argv is None else argv
    name = words[0] if words else ""
    advice = TO_GO_ON.get(name, "Run the same command to go on.")
    return supervise(lambda: run(words, owns_process=argv is None), name in TAKE_SETTINGS, advice)


def run(argv: Sequence[str], owns_process: bool = False) -> None:
    parser = argparse.ArgumentParser("medanno", description="Medical concepts and text for images and forms.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if argv and argv[0] not in COMMANDS and not argv[0].startswith("-") and (hint := did_you_mean(argv[0], COMMANDS)):
        raise InputError(f"{argv[0]} is not a command.{hint}")
    name = parser.parse_args(argv[:1]).command
    command = import_module(f"medanno.cli.{name}")
    parser = argparse.ArgumentParser(
        f"medanno {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    if parser.epilog and name in TAKE_SETTINGS and {"-h", "--help"} & set(argv):  # It reads every recipe's file.
        parser.epilog += f"\n\nrecipes:\n{describe_recipes()}"
    parser.add_argument(
        "--import", dest="imports", action="append", default=[], metavar="FILE", help="first import this file or module"
    )
    if name in TAKE_ENCODING:
        parser.add_argument("--encoding", metavar="NAME", help="that of the text files that are not Unicode")
    rest, flags = split_flags(argv[1:]) if name in TAKE_SETTINGS else (argv[1:], Flags())
    options = re.findall(r"--\w+", parser.format_usage())
    for flag in (word.partition("=")[0] for word in takewhile("--".__ne__, rest) if word.startswith("--")):
        dotted = [f"--{section}.{flag.lstrip('-').split('.', 1)[-1]}" for section in SECTIONS if "." in flag]
        if flag not in options and (hint := did_you_mean(flag, options + dotted * (name in TAKE_SETTINGS))):
            raise InputError(f"{flag} is not a flag of `medanno {name}`.{hint}")
    args = parser.parse_intermixed_args(rest, argparse.Namespace(flags=flags, owns_process=owns_process))
    encoding = args.encoding if name in TAKE_ENCODING else flags.data.get("encoding")
    with quiet_libraries(), stated_encoding(None if encoding == "null" else encoding):
        for source in args.imports:
            _import_user_code(source)
        command.run(args)


def _import_user_code(name: str) -> None:
    """Imports a file under its stem, as a YAML `class_path` names it; or a module, also from the current folder."""
    path = Path(name).expanduser().resolve() if name.endswith(".py") else None
    require(path is None or path.is_file(), f"--import {name}: no such file. Check the path.")
    sys.path.append(str(path.parent if path else Path.cwd()))  # Last, so that nothing there hides a library.
    try:
        module = import_module(path.stem if path else name)
    except ImportError as error:
        missing = f"the module {error.name} is missing" if isinstance(error, ModuleNotFoundError) else error
        raise InputError(f"--import {name}: {missing}. Install it, or check its name.") from error
    if path and Path(getattr(module, "__file__", None) or "").resolve() != path:
        # Such as train.py beside a package of that name.
        raise InputError(f"--import {name}: another module is called {path.stem} too. Rename the file.")
