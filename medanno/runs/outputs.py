"""Runs a finished system on a split or on new inputs, and shows its scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from medanno.callbacks import BertScoring, BreakdownWriter, HeatMaps, StudyPooling
from medanno.callbacks.predictions import PredictionWriter
from medanno.callbacks.report import ReportWriter
from medanno.datamodules.base import Data
from medanno.distributed import collectives
from medanno.errors import require
from medanno.formats import run_folder
from medanno.models.base import System
from medanno.progress import warn
from medanno.report.collect import score_warnings
from medanno.runs.trainers import make_trainer

WHOLE_SPLIT = {"limit_test_batches": None, "limit_predict_batches": None, "fast_dev_run": False, "overfit_batches": 0.0}


@dataclass(frozen=True)
class Extras:
    """What an evaluation gives on request."""

    bertscore: str | None = None
    by: Sequence[str] = ()
    heat_maps: int = 0
    pool: str | None = None

    def callbacks(self, task: str, out: Path) -> list[Callback]:
        require(not self.bertscore or task == "captions", f"--bertscore scores captions, not {task}. Leave it out.")
        require(not self.heat_maps or task == "concepts", f"--heat_maps is for concepts, not {task}. Leave it out.")
        require(self.heat_maps >= 0, "--heat_maps is a number of images, such as 20.")
        require(not self.pool or task == "concepts", f"--pool is for concepts, not {task}. Leave it out.")
        require(not (self.pool and self.heat_maps), "--heat_maps are of single images. Leave them out, or --pool.")
        return [
            *([StudyPooling(self.pool)] if self.pool else []),
            *([BertScoring(self.bertscore)] if self.bertscore else []),
            *([BreakdownWriter(out / run_folder.BY_COLUMN, self.by)] if self.by else []),
            *([HeatMaps(count=self.heat_maps)] if self.heat_maps else []),
        ]


def require_columns(data: Data, callbacks: Sequence[Callback]) -> None:
    """Before long work starts."""
    with collectives.barrier():
        for callback in callbacks:
            if isinstance(callback, StudyPooling):
                data.column_values(callback.column, [])
            for column in callback.columns if isinstance(callback, BreakdownWriter) else ():
                data.column_values(column, [])


def score_split(
    system: System,
    data: Data,
    split: str,
    trainer_options: Mapping[str, Any],
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    folder: Path | None = None,
) -> dict[str, float]:
    """`Trainer.test` on any split."""
    data.test_split = split
    make_trainer({**trainer_options, **WHOLE_SPLIT}, folder, loggers, callbacks).test(system, data, verbose=False)
    return system.metrics


def predict_inputs(system: System, data: Data, trainer_options: Mapping[str, Any], writers: Sequence[Callback]) -> None:
    trainer = make_trainer({**trainer_options, **WHOLE_SPLIT}, callbacks=writers)
    trainer.predict(system, data, return_predictions=False)


def folder_writers(out: Path) -> list[Callback]:
    return [PredictionWriter(out / run_folder.PREDICTIONS, details=out / run_folder.DETAILS), ReportWriter(out)]


def warn_about(metrics: Mapping[str, float], split: str) -> None:
    for warning in score_warnings(metrics, split):
        warn(warning)


def show(name: str, metrics: Mapping[str, float], split: str, count: int, callbacks: Sequence[Callback] = ()) -> None:
    warn_about(metrics, split)
    if metrics and collectives.is_rank_zero():
        count = int(metrics.get("pools", count))
        print(f"{name} on {split} (n = {count})\n{'':26}{'score':>6}  {'95% interval':14}  baseline")
        for key, value in metrics.items():
            if not key.startswith("baseline_") and not key.endswith(("_low", "_high")):
                baseline = f"{metrics[f'baseline_{key}']:.3f}" if f"baseline_{key}" in metrics else ""
                print(f"  {key:24}{value:6.3f}  {interval_text(metrics, key):14}  {baseline}".rstrip())
        main = next((key for key in metrics if f"{key}_low" in metrics), next(iter(metrics)))
        for writer in (callback for callback in callbacks if isinstance(callback, BreakdownWriter)):
            for column, rows in groupby(writer.rows, key=itemgetter("by")):
                print(f"{main} by {column}")
                for row in (row for row in rows if row.get(main) is not None):
                    group = row[column] or "(empty)"
                    print(f"  {group:24}{row[main]:6.3f}  {interval_text(row, main):14}  n = {row['count']}")


def interval_text(metrics: Mapping[str, float], key: str) -> str:
    return f"{metrics[f'{key}_low']:.3f} to {metrics[f'{key}_high']:.3f}" if f"{key}_low" in metrics else ""
