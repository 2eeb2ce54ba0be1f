"""The results of `train --folds`: each fold's predictions and scores on the images that it held out."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pytorch_lightning.loggers import Logger

from medanno import checkpoint
from medanno.batches import FITTING_SPLITS, digests_of
from medanno.config.jobs import CrossValidation
from medanno.distributed import collectives
from medanno.errors import require
from medanno.formats import run_folder
from medanno.formats.atomic import write_text
from medanno.formats.images.run_files import HEADINGS, write_records
from medanno.formats.tables.table import spreadsheet_text, write_table
from medanno.runs.members import Members
from medanno.runs.outputs import score_split, warn_about
from medanno.runs.tracking import described, loggers
from medanno.splits import HELD_OUT


def check_folds(job: CrossValidation, members: Members) -> None:
    """Refuses data that cannot be cut, and any checkpoint among the parts that has learnt from the training images."""
    members.data_of(job.dependencies()[0]).load(FITTING_SPLITS)
    for path in dict.fromkeys(path for path in job.local_models() if checkpoint.names_checkpoint(str(path))):
        (data := members.data_of(job)).load(FITTING_SPLITS, needs_inputs=True)
        content = checkpoint.read(path)
        is_member = any(str(path) in part.members for part in job.walk())
        parts = [content["system"]["remembered"]] if is_member else content["encoders"].values()
        seen = {digest for part in parts for name in ("trained_on", "tuned_on") for digest in part.get(name, ())}
        require(
            seen.isdisjoint(digests_of(data.splits["train"])),
            f"{path}: has learnt from these training images, so no fold could hold them out. "
            "Put its recipe in its place, and each fold trains its own.",
        )


def score_folds(
    job: CrossValidation, ensemble: Any, members: Members, out: Path, run_loggers: Sequence[Logger]
) -> None:
    """Logs each fold's scores to its own run, and writes the results of all of them into `out`."""
    scores, outcomes, fold_of = [], [], dict[str, int]()
    for number, (fold, system) in enumerate(zip(job.dependencies(), ensemble.members, strict=True)):
        with loggers(members.folder_of(fold), described(fold.as_recipe()), members.tracking_for(True), "member") as own:
            abstain, system.abstain = system.abstain, False  # No training image is strange to the ensemble.
            metrics = score_split(system, members.data_of(fold), HELD_OUT, fold.trainer, own)
            system.abstain = abstain
        scores.append({name: value for name, value in metrics.items() if not name.endswith(("_low", "_high"))})
        outcomes += [one._replace(prediction=ensemble.with_all_concepts(one.prediction)) for one in system.outcomes]
        fold_of |= {outcome.sample.id: number for outcome in system.outcomes}
    ensemble.outcomes = sorted(outcomes, key=lambda outcome: outcome.sample.id)
    # A fold may lack a score, such as an AUROC without a positive case.
    values = {name: [own[name] for own in scores if name in own] for name in chain(*scores)}
    spreads = {name: {"mean": fmean(own), "std": stdev(own)} for name, own in values.items() if len(own) > 1}
    summary = {f"{name}_{kind}": value for name, spread in spreads.items() for kind, value in spread.items()}

    def write() -> None:
        _write_predictions(out / run_folder.OUT_OF_FOLD, ensemble, fold_of)
        per_fold = [{"fold": number} | dict.fromkeys(values) | own for number, own in enumerate(scores)]
        write_records(out / run_folder.PER_FOLD, per_fold)
        for name, rows in ensemble.tables().items():  # These predictions met their folds' thresholds.
            write_records(out / name, [row | {"threshold": None} for row in rows])
        write_text(out / run_folder.METRICS, json.dumps(summary, indent=2) + "\n")
        for logger in run_loggers:
            logger.log_metrics({f"{HELD_OUT}_{name}": value for name, value in summary.items()})
        _show(f"{job.name} in {len(scores)} folds (n = {len(outcomes)})", spreads)

    collectives.on_rank_zero(write)


def _show(title: str, spreads: Mapping[str, Mapping[str, float]]) -> None:
    warn_about({name: spread["mean"] for name, spread in spreads.items()}, "held-out")
    print(f"{title}\n{'':26}{'mean':>6}{'std':>7}  baseline")
    for name, spread in spreads.items():
        if not name.startswith("baseline_"):
            baseline = f"{spreads[f'baseline_{name}']['mean']:.3f}" if f"baseline_{name}" in spreads else ""
            print(f"  {name:24}{spread['mean']:6.3f}{spread['std']:7.3f}  {baseline}".rstrip())


def _write_predictions(path: Path, ensemble: Any, fold_of: Mapping[str, int]) -> None:
    """A run file, with further columns for the case, the fold and each concept's probability."""
    rows = (
        [
            *map(spreadsheet_text, (sample.id, ";".join(prediction.concepts), sample.case)),
            fold_of[sample.id],
            *(f"{score:.6g}" for score in prediction.all_scores),
        ]
        for sample, prediction, _ in ensemble.outcomes
    )
    write_table(path, [*HEADINGS["concepts"], "Case", "Fold", *map(spreadsheet_text, ensemble.vocabulary)], rows)
