"""Whole runs: the checks, the folder, the logs and the work of `train` and `evaluate`."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from pytorch_lightning import Callback

from medanno.config.jobs import CrossValidation, Job, require_evaluation_only
from medanno.config.recipes import read_yaml
from medanno.distributed import collectives, stopping
from medanno.errors import require
from medanno.formats import run_folder
from medanno.models.storage import save_system
from medanno.progress import note
from medanno.runs.cross_validation import check_folds, score_folds
from medanno.runs.fitting import fit
from medanno.runs.members import Members, check_translators, config_of, owning, save
from medanno.runs.outputs import Extras, folder_writers, require_columns, score_split, show
from medanno.runs.resuming import input_versions, require_same_run
from medanno.runs.stored import Stored
from medanno.runs.tracking import (
    Tracking,
    described,
    in_sweep,
    loggers,
    report_preemption,
    store_checkpoint,
    tables,
    trial_folder,
    wandb_log,
)
from medanno.runs.trainers import start_processes


def train_job(job: Job, tracking: Tracking, out: Path, resume: bool = False, overwrite: bool = False) -> Path:
    """Returns the path of model.ckpt."""
    require(
        any(part.system_class.trains or part.system_class.fits_in_build for part in job.walk()),
        f"{job.name} is evaluation-only: nothing in it trains. Use `medanno evaluate --config {job.name}`, "
        "which also writes its model.ckpt.",
    )
    require(not (resume and overwrite), "--resume and --overwrite exclude each other. Choose one.")
    require(
        not resume or job.trainer["enable_checkpointing"] is not False,
        "--resume needs last.ckpt, and --trainer.enable_checkpointing false writes none. Leave one of them out.",
    )
    out = trial_folder(out)
    resume |= in_sweep() and not overwrite  # A trial that was preempted comes back with the same command line.
    members = Members(out / "members", tracking, start_processes(job.trainer))
    with owning(out):
        _train(job, members, tracking, out, resume, overwrite)
    return out / run_folder.MODEL


def _train(job: Job, members: Members, tracking: Tracking, out: Path, resume: bool, overwrite: bool) -> None:
    resume = resume and collectives.on_rank_zero((out / run_folder.CONFIG).exists)
    if resume:
        require_same_run(job, members, out)
        if collectives.on_rank_zero(lambda: run_folder.is_finished(out)):
            note(f"{out} is finished: there is nothing to resume.")
            return
    else:
        collectives.on_rank_zero(lambda: run_folder.require_free(out, overwrite, "add --resume to go on with it, "))
        _require_inputs_elsewhere(job, out)
    if isinstance(job, CrossValidation):
        check_folds(job, members)
    data, config = members.data_of(job), {**config_of(job, tracking), "versions": input_versions(job, members)}
    try:
        system = members.prepare(job, data, [], lambda: _start_folder(out, config, resume))
    except stopping.Stopped:
        if in_sweep() and collectives.is_rank_zero() and (out / run_folder.CONFIG).exists():
            report_preemption(out, described(job.as_recipe()), tracking)
        raise
    with loggers(out, described(job.as_recipe()), _grouped(job, tracking, members), "train") as run_loggers:
        fit(job, system, data, members.device, out, run_loggers, tables(tracking))
        if isinstance(job, CrossValidation):
            score_folds(job, system, members, out, run_loggers)
        # model.ckpt marks the run as finished, so it follows the scores. Only a failure to score must not cost it.
        try:
            if system.predicts and (count := len(data.splits["valid"])):
                metrics = score_split(system, data, "valid", job.trainer, run_loggers, tables(tracking), out)
                show(job.name, metrics, "valid", count)
        except Exception:
            if collectives.is_rank_zero() and not stopping.is_requested():
                save_system(system, out / run_folder.MODEL)
                run_folder.mark_finished(out)
            raise
        save(system, out)
        store_checkpoint(tracking, run_loggers, out)
    if collectives.is_rank_zero():
        print(f"Checkpoint: {out / run_folder.MODEL}")


def evaluate_request(
    request: Job | Stored, tracking: Tracking, out: Path, split: str | None, overwrite: bool, extras: Extras
) -> dict[str, float]:
    out = trial_folder(out)
    if isinstance(request, Job):
        require_evaluation_only(request)
        _require_inputs_elsewhere(request, out)
    device = start_processes(request.trainer)
    with owning(out):
        collectives.on_rank_zero(lambda: _require_no_trained_model(out, isinstance(request, Stored)))
        collectives.on_rank_zero(lambda: run_folder.require_free(out, overwrite or in_sweep()))
        callbacks = extras.callbacks(request.system_class.task, out)
        if isinstance(request, Job):
            return evaluate_job(request, Members(out / "members", tracking, device), tracking, out, split, callbacks)
        return evaluate_stored(request, device, tracking, out, split, callbacks)


def evaluate_job(
    job: Job,
    members: Members,
    tracking: Tracking,
    out: Path,
    split: str | None,
    callbacks: Sequence[Callback] = (),
    save_model: bool = True,
) -> dict[str, float]:
    """Builds a system that has no training loop of its own, and evaluates it."""
    data = members.data_of(job)
    split = data.split_named(split, is_fitted=False)
    require_columns(data, callbacks)
    system = members.prepare(
        job, data, [split], lambda: _start_folder(out, config_of(job, tracking), makes_model=save_model)
    )
    config = {**described(job.as_recipe()), "split": split}
    with loggers(out, config, _grouped(job, tracking, members), "evaluate") as run_loggers:
        fit(job, system, data, members.device, out, run_loggers)
        if save_model:
            save(system, out)
            store_checkpoint(tracking, run_loggers, out)
        callbacks = [*callbacks, *tables(tracking), *folder_writers(out)]
        metrics = score_split(system, data, split, job.trainer, run_loggers, callbacks, out)
    show(job.name, metrics, split, len(data.splits[split]), callbacks)
    return metrics


def evaluate_stored(
    stored: Stored,
    device: torch.device,
    tracking: Tracking,
    out: Path,
    split: str | None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, float]:
    data, split = stored.data_with(split)
    require_columns(data, callbacks)
    check_translators(stored.system, data, [split], device)
    config = {**described(stored.as_recipe()), "split": split, "training_run": stored.system.run_id}
    _start_folder(out, {**config, "wandb": asdict(tracking)}, makes_model=False)
    with loggers(out, config, tracking, "evaluate") as run_loggers:
        if stored.artifact and (log := wandb_log(run_loggers)):
            log.use_checkpoint(stored.artifact)
        callbacks = [*callbacks, *tables(tracking), *folder_writers(out)]
        metrics = score_split(stored.system, data, split, stored.trainer, run_loggers, callbacks, out)
    show(stored.name, metrics, split, len(data.splits[split]), callbacks)
    return metrics


def _start_folder(out: Path, config: dict[str, object], keep_results: bool = False, makes_model: bool = True) -> None:
    """Only once the input has passed its checks, so that a refused command neither blocks nor empties a folder."""
    if not keep_results:
        collectives.on_rank_zero(lambda: run_folder.clear(out, makes_model))
    collectives.on_rank_zero(lambda: run_folder.write_config(out, config))


def _grouped(job: Job, tracking: Tracking, members: Members) -> Tracking:
    if job.data.get("folds") and not tracking.group and not job.dependencies():
        # Folds that are run one by one find each other by their settings.
        settings = [job.system, job.model_settings(lambda encoder: encoder.name), job.data | {"fold": 0}]
        group = f"{job.name.replace('/', '-')}-folds-{hashlib.sha256(repr(settings).encode()).hexdigest()[:6]}"
        return replace(tracking, group=group)
    return replace(tracking, group=members.tracking.group) if job.dependencies() else tracking


def _require_no_trained_model(out: Path, from_checkpoint: bool) -> None:
    """Not even --overwrite lets an evaluation destroy a model that it would not write again."""
    config = read_yaml(out / run_folder.CONFIG) if (out / run_folder.CONFIG).exists() else {}
    is_from_train = "labels" in config.get("versions", {}) or (out / run_folder.LAST).exists()
    is_precious = is_from_train or (from_checkpoint and (out / run_folder.MODEL).exists())
    require(not is_precious, f"{out}: already exists, and holds a model. Choose another --out, such as {out / 'eval'}.")


def _require_inputs_elsewhere(job: Job, out: Path) -> None:
    for path in job.local_models():
        is_replaced = path.suffix == ".ckpt" and path.resolve().parent == out.resolve()
        require(not is_replaced, f"{path}: this run reads it, and would replace it. Choose another --out.")
