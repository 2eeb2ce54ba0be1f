"""Lightning Trainers from a job's settings."""

import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    Checkpoint,
    LearningRateMonitor,
    ModelSummary,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from medanno.callbacks.checkpoints import AtomicCheckpointIO, RunCheckpoints
from medanno.callbacks.progress import PredictionProgress, TrainingProgress
from medanno.config import settings
from medanno.distributed import collectives, stopping
from medanno.distributed.lightning_internals import keep_signal_handlers
from medanno.distributed.stop_channel import launched_processes
from medanno.errors import InputError, first_line, require
from medanno.lists import as_list
from medanno.models.base import System
from medanno.precision import require_precision
from medanno.progress import note


def make_trainer(
    options: Mapping[str, Any],
    folder: Path | None = None,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    training: System | None = None,
) -> Trainer:
    """The user's settings, with our defaults where there are none. The user's loggers and callbacks join ours."""
    given = settings.with_objects(Trainer, "trainer", options)
    callbacks, loggers = [*_listed(given["callbacks"]), *callbacks], [*loggers, *_listed(given["logger"])]
    plugins, is_bare = _listed(given["plugins"]), given["barebones"]
    require_precision({"None": "32", "16": "16-mixed", "bf16": "bf16-mixed"}.get(name := str(given["precision"]), name))
    has_bar = _has(callbacks, ProgressBar)
    if not has_bar and given["enable_progress_bar"] is not False and not is_bare:
        callbacks += [TrainingProgress(), PredictionProgress()]
    if training and loggers and not _has(callbacks, LearningRateMonitor):
        callbacks.append(LearningRateMonitor("epoch"))
    if training and folder and given["enable_checkpointing"] is not False and not is_bare:
        # Stochastic weight averaging makes its weights only at the end, so no earlier epoch may replace them.
        has_best = training.tunes and not _has(callbacks, StochasticWeightAveraging)
        monitor, mode = getattr(training, "monitor", "valid_loss"), getattr(training, "monitor_mode", "min")
        callbacks.insert(0, RunCheckpoints(folder, monitor if has_best else None, mode))
    # Lightning would choose Apple's GPU, which lacks the float64 that ranks and thresholds are settled in.
    is_cpu = given["accelerator"] == "cpu" or (given["accelerator"] == "auto" and not torch.cuda.is_available())
    defaults = {
        "enable_checkpointing": _has(callbacks, Checkpoint),
        "enable_model_summary": _has(callbacks, ModelSummary),
        "num_sanity_val_steps": 0,
        # Under SLURM, Lightning loads any hpc_ckpt_N.ckpt that lies there, even to test. This folder is never made.
        "default_root_dir": folder if training else Path(tempfile.gettempdir(), f"medanno-{uuid.uuid4().hex}"),
    }
    ours: dict[str, Any] = {
        **{name: value for name, value in defaults.items() if given[name] is None},
        "accelerator": "cpu" if is_cpu else given["accelerator"],
        "devices": 1 if _takes_one_device(given) else given["devices"],
        "callbacks": callbacks,
        "logger": loggers or False,
        "plugins": plugins if _has(plugins, CheckpointIO) else [*plugins, AtomicCheckpointIO()],
        "enable_progress_bar": has_bar and given["enable_progress_bar"] is not False,
        "sync_batchnorm": given["sync_batchnorm"] and not is_cpu,  # torch's needs a GPU; `synced_on_cpu` stands in.
    }
    if not training:  # Only fit writes checkpoints.
        ours["enable_checkpointing"] = given["enable_checkpointing"] is not False and _has(callbacks, Checkpoint)
    try:
        trainer = Trainer(**(given | ours))
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise unusable_settings(error) from error
    if folder and isinstance(given["profiler"], str):
        trainer.profiler.dirpath, trainer.profiler.filename = given["default_root_dir"] or folder, "profile"  # type: ignore[attr-defined]
    if stopping.is_supervised():
        keep_signal_handlers(trainer)
    return trainer


def unusable_settings(error: Exception) -> InputError:
    return InputError(f"The --trainer.* settings do not work here: {first_line(error)}.")


def start_processes(options: Mapping[str, Any]) -> torch.device:
    """Starts the other ranks, which run the same command line from its beginning. Returns this rank's device."""
    trainer = make_trainer(options)
    if _takes_one_device(options) and trainer.strategy.root_device.type == "cuda" and torch.cuda.device_count() > 1:
        note(f"Using one of {torch.cuda.device_count()} GPUs. For more, add --trainer.devices N, or -1 for all.")
    wanted = trainer.num_devices * trainer.num_nodes
    launched = launched_processes()
    remedy = "Start one task for each device, and give their number as --trainer.devices and --trainer.num_nodes."
    require(
        wanted > 1 or launched == 1 or options["devices"] != "auto",
        f"{launched} processes were launched, but each would run alone. {remedy}",
    )
    try:
        collectives.start(trainer)
    except ValueError as error:
        raise error if isinstance(error, InputError) else InputError(f"{first_line(error)}. {remedy}") from None
    require(trainer.world_size == wanted, f"{trainer.world_size} process(es) run for {wanted} devices. {remedy}")
    return trainer.strategy.root_device


def _takes_one_device(options: Mapping[str, Any]) -> bool:
    """Lightning would take every GPU, and the global batch would grow with them. A launcher has asked for several."""
    return options["devices"] == "auto" and options["num_nodes"] == 1 and launched_processes() == 1


def _has(objects: Sequence[Any], kind: type) -> bool:
    return any(isinstance(one, kind) for one in objects)


def _listed(setting: Any) -> list[Any]:
    if setting is None or isinstance(setting, bool):
        return []
    return as_list(setting)
