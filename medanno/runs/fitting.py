"""Fits one job's system under a Trainer with the run's checkpoints."""

import signal
from collections.abc import Sequence
from pathlib import Path

import torch
from pytorch_lightning import Callback, seed_everything
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from medanno.config.jobs import Job
from medanno.datamodules.base import Data
from medanno.distributed import collectives
from medanno.distributed.batch_norm import synced_on_cpu
from medanno.formats import run_folder
from medanno.models.base import System
from medanno.progress import note
from medanno.runs.tracking import wandb_log
from medanno.runs.trainers import make_trainer, unusable_settings


def fit(
    job: Job,
    system: System,
    data: Data,
    device: torch.device,
    folder: Path,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
) -> None:
    """Training goes on from the folder's last.ckpt, if there is one. A system without a training loop is only built."""
    seed_everything(job.seed, workers=True, verbose=False)
    system.seed = job.seed
    system.run_id = log.run_id if (log := wandb_log(loggers)) else None
    if not system.trains:
        system.build_from(data, device, loggers)
        return
    last = folder / run_folder.LAST
    resumed = last if collectives.on_rank_zero(last.exists) else None
    trainer = make_trainer(job.trainer, folder, loggers, callbacks, training=system)
    note(_batch_size_text(data.batch_size, trainer.world_size, trainer.accumulate_grad_batches))  # type: ignore[attr-defined]
    try:
        with synced_on_cpu(job.trainer["sync_batchnorm"]):
            trainer.fit(system, data, ckpt_path=resumed, weights_only=True)
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, MisconfigurationException) or "val_check_interval" in str(error):
            raise unusable_settings(error) from error
        raise
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None  # Lightning would exit 0, and `afterok` would go on.


def _batch_size_text(batch_size: int, processes: int, accumulated: int) -> str:
    factors = f" ({batch_size} × {processes} processes × {accumulated} accumulated)" * (processes * accumulated > 1)
    return f"The global batch size is {batch_size * processes * accumulated}{factors}."
