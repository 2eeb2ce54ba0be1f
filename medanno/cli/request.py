"""From the parsed command line to what it asks for: a job, or a stored system with settings to run it under."""

import argparse
import gc
from dataclasses import asdict

from medanno.config import settings
from medanno.config.jobs import CrossValidation, Job, resolve
from medanno.config.recipes import Recipe, load_recipe
from medanno.datamodules.tasks import DATA_CLASSES
from medanno.errors import require
from medanno.formats.run_folder import config_text
from medanno.runs.stored import Stored, open_checkpoint
from medanno.runs.tracking import Tracking, tracking_of


def requested(args: argparse.Namespace, must_predict: bool = True) -> tuple[Job | Stored, Tracking] | None:
    """None if the user only asked to see the settings, which has happened by then."""
    # Collecting the libraries' objects takes seconds, above all at exit. A user's may hold files to flush.
    if getattr(args, "owns_process", False) and not args.imports:
        gc.freeze()
    recipe: Recipe = {}
    request: Job | Stored
    if getattr(args, "ckpt", None):
        require_no_fitting_flags(args)
        request = open_checkpoint(args.ckpt, args.flags, must_predict=must_predict)
    else:
        remedy = "--ckpt RUN/model.ckpt or --config RECIPE" if "ckpt" in args else "--config RECIPE"
        require(bool(args.config), f"Nothing to run. Add {remedy}; --help lists the recipes.")
        recipe = load_recipe(args.config)
        if getattr(args, "folds", None) is not None:
            recipe["folds"] = args.folds
        request = resolve(recipe, args.flags, args.seed, args.final)
    tracking = tracking_of(recipe, args.flags)
    if args.print_config:
        print(config_text({**request.as_recipe(), "wandb": asdict(tracking)}), end="")
    elif args.list_flags:
        cls = (request.whole if isinstance(request, CrossValidation) else request).system_class
        sections = {"model": cls, "data": DATA_CLASSES[cls.task], "wandb": Tracking}
        print(*(settings.help_text(known, section) for section, known in sections.items()), sep="\n\n")
        print("\n--trainer.* takes every argument of Lightning's Trainer, such as --trainer.devices 4.")
    else:
        require(args.out is not None, "Say where the results go, with --out.")
        return request, tracking
    return None


def require_no_fitting_flags(args: argparse.Namespace) -> None:
    require(args.seed is None and not args.final, "--seed and --final need --config: a checkpoint is fitted already.")
