"""Logging to CSV and to Weights & Biases."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger, Logger

from medanno.callbacks.wandb_log import PredictionTable, WandbLog, suppress_wandb_errors
from medanno.config import settings
from medanno.config.flags import Flags
from medanno.config.recipes import Recipe
from medanno.distributed import collectives
from medanno.distributed.stopping import PREEMPTED, Stopped, is_preempted
from medanno.errors import first_line, require
from medanno.formats import run_folder
from medanno.formats.atomic import write_text
from medanno.formats.text import read_text
from medanno.lists import as_list
from medanno.progress import warn

INIT_SECONDS, FINISH_SECONDS, UPLOAD_SECONDS = 30, 60, 1200
"""How long an outage may delay a run's start, its end, and the end of one that uploads files."""


@dataclass
class Tracking:
    """Weights & Biases. It gets settings and scores, and no image, text or checkpoint unless you ask for them."""

    mode: Literal["online", "offline", "disabled"] | None = None
    """By default as the W&B client is set: online if you are logged in, else offline. There is never a prompt."""
    project: str | None = None
    """By default WANDB_PROJECT, else medanno."""
    entity: str | None = None
    """The team or user that owns the runs."""
    name: str | None = None
    """The run's name. By default the name of its folder."""
    group: str | None = None
    """By default, an ensemble and its members form a group named after its folder."""
    predictions: int = 0
    """Log a table of this many predictions, with their images or questions, gold, neighbours and attention maps."""
    checkpoints: bool = False
    """Log model.ckpt as the artifact model-RUN_ID. A retrieval bank in it holds training labels or captions."""
    tags: list[str] | str = field(default_factory=list)
    """Tags for the run and its members, such as [baseline,resnet]."""

    def __post_init__(self) -> None:
        is_sound = len(self.project or "") <= 128 and not set(self.project or "") & set("/\\#?%:")
        require(is_sound, "--wandb.project must be at most 128 characters, without any of / \\ # ? % :")
        for tag in as_list(self.tags):
            require(0 < len(tag) <= 64, f"--wandb.tags: W&B takes tags of 1 to 64 characters, and not {tag!r}.")
        require(self.predictions >= 0, "--wandb.predictions is a number of rows, such as 100.")


def tracking_of(recipe: Recipe, flags: Flags) -> Tracking:
    return Tracking(**settings.complete(Tracking, "wandb", recipe.get("wandb", {}), flags.wandb))


@contextmanager
def loggers(folder: Path, config: dict[str, Any], tracking: Tracking, job_type: str) -> Iterator[list[Logger]]:
    """The CSV and W&B loggers of a run. A folder has one W&B run, however often it is resumed."""
    if config["trainer"]["logger"] is False or config["trainer"]["barebones"]:
        require(tracking.mode in (None, "disabled"), "--wandb.mode needs a logger, and --trainer.logger is false.")
        yield []
        return
    run = None
    with collectives.barrier(), suppress_wandb_errors("start"):
        if collectives.is_rank_zero():
            run = _start_run(folder, run_folder.with_versions(config), tracking, job_type)
    exit_code = 1
    try:
        if run_id := collectives.gather(run and run.id)[0]:
            collectives.on_rank_zero(lambda: write_text(folder / run_folder.WANDB_ID, f"{run_id}\n"))
        yield [CSVLogger(folder, "logs"), *([WandbLog(run, run_id, folder)] if run_id else [])]
        exit_code = 0
    except Stopped:
        exit_code = PREEMPTED.code if is_preempted() else 1
        raise
    finally:
        if run is not None:
            with suppress_wandb_errors(
                "finish its upload", f"`wandb sync --include-online {Path(run.dir).parent}` sends the rest."
            ):
                _finish(run, exit_code)  # Else the next logger would write into this run.


def report_preemption(folder: Path, config: dict[str, Any], tracking: Tracking) -> None:
    """For a sweep's trial that was stopped before its run began, as while its members trained."""
    with suppress_wandb_errors("mark the trial as preempted"):
        if is_preempted() and (run := _start_run(folder, config, tracking, "train")):
            _finish(run, PREEMPTED.code)


def _finish(run: Any, exit_code: int) -> None:
    if exit_code == PREEMPTED.code:
        run.mark_preempting()  # A sweep then queues it again.
    run.finish(exit_code)


def described(recipe: dict[str, Any]) -> dict[str, Any]:
    """With `data_set`, to filter runs by: the name of the data's folder, or else of its test file or form."""
    places = ("root", "test_concepts", "test_captions", "questions", "images")
    place = next(filter(None, map(recipe["data"].get, places)), None)
    return {**recipe, "data_set": place and Path(os.path.normpath(place)).name}


def wandb_log(run_loggers: Sequence[Logger]) -> WandbLog | None:
    return next((logger for logger in run_loggers if isinstance(logger, WandbLog)), None)


def tables(tracking: Tracking) -> list[Callback]:
    """The callback that logs predictions, if the user has asked for it."""
    return [PredictionTable(tracking.predictions)] if tracking.predictions else []


def store_checkpoint(tracking: Tracking, run_loggers: Sequence[Logger], folder: Path) -> None:
    if tracking.checkpoints and (log := wandb_log(run_loggers)):
        log.log_checkpoint(folder / run_folder.MODEL)


def in_sweep() -> bool:
    return bool(os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID"))


def trial_folder(out: Path) -> Path:
    """`wandb agent` gives every trial the same command line, so each gets a folder of its own below --out."""
    return out / os.environ["WANDB_RUN_ID"] if in_sweep() else out


def wandb_client() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def _start_run(folder: Path, config: dict[str, Any], tracking: Tracking, job_type: str) -> Any:
    if (tracking.mode or os.environ.get("WANDB_MODE")) == "disabled":
        return None
    wandb = wandb_client()
    mode = tracking.mode or wandb.setup().settings.mode  # From WANDB_MODE, or from `wandb offline`.
    if mode == "disabled":
        return None
    earlier = read_text(folder / run_folder.WANDB_ID).strip() if (folder / run_folder.WANDB_ID).is_file() else None
    given = None if job_type == "member" else os.environ.get("WANDB_RUN_ID")
    patience = UPLOAD_SECONDS if tracking.checkpoints or tracking.predictions else FINISH_SECONDS
    options: dict[str, Any] = {
        "id": earlier or given or secrets.token_hex(5),
        "project": tracking.project or os.environ.get("WANDB_PROJECT", "medanno"),
        "entity": tracking.entity,
        "name": tracking.name or os.environ.get("WANDB_NAME") or folder.absolute().name,
        "group": tracking.group,
        "tags": as_list(tracking.tags) or None,
        "job_type": "train" if job_type == "member" else job_type,
        "config": config,
        "allow_val_change": True,
        "dir": folder,
        # Offline too: `wandb sync` then appends to the earlier turns. A sweep's trial may have had one elsewhere.
        "resume": "allow" if earlier or in_sweep() else None,
        "reinit": "create_new",
        # The console may show ids and captions, so it is not captured.
        "settings": wandb.Settings(
            console="off", silent=True, init_timeout=INIT_SECONDS, finish_timeout=patience, finish_timeout_raises=True
        ),
    }
    if mode == "online" and is_logged_in():
        try:
            return _with_step_axis(wandb.init(mode="online", **options))
        except wandb.Error as error:
            warn(f"W&B cannot be reached ({first_line(error)}). This run is logged offline, for `wandb sync`.")
            wandb.teardown()  # Else the client's service keeps the id for the failed start, and writes nothing.
    elif tracking.mode == "online":
        warn("You are not logged in to W&B, so this run is logged offline. Run `wandb login`, then `wandb sync`.")
    return _with_step_axis(wandb.init(mode="offline", **options))


def _with_step_axis(run: Any) -> Any:
    """Curves follow the optimiser's steps, which go on where a resumed run left off."""
    run.define_metric("trainer/global_step")
    run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    return run


def is_logged_in() -> bool:
    """Looks where the client does, but asks neither the user nor the server."""
    from requests.utils import get_netrc_auth

    client = wandb_client().setup().settings
    return bool(client.api_key or client.identity_token_file or get_netrc_auth(client.base_url))
