"""Run folders: who may write to one, and its config.yaml."""

import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from medanno import __version__
from medanno.errors import require
from medanno.formats.atomic import SCRATCH, exclusive, write_text

CONFIG, MODEL, LAST, BEST = "config.yaml", "model.ckpt", "last.ckpt", "best.ckpt"
METRICS, PREDICTIONS, DETAILS = "metrics.json", "predictions.csv", "details.csv"
EARLIER_CONFIG = "earlier_config.yaml"
"""While it is there, model.ckpt is that of the run that --overwrite is replacing."""
WANDB_ID, LOCK = "wandb_id.txt", ".lock"
REPORT, SAMPLES, PER_CONCEPT = "report.html", "samples.csv", "per_concept.csv"
BY_COLUMN, RANKS = "by_column.csv", "ranks.npz"
OUT_OF_FOLD, PER_FOLD = "out_of_fold.csv", "per_fold.csv"
RESULTS = (
    METRICS,
    PREDICTIONS,
    DETAILS,
    REPORT,
    SAMPLES,
    PER_CONCEPT,
    BY_COLUMN,
    OUT_OF_FOLD,
    PER_FOLD,
    RANKS,
    "breakdown.csv",
    "concepts_per_question.csv",
)
LIBRARIES = (
    "torch",
    "torchvision",
    "pytorch-lightning",
    "timm",
    "transformers",
    "sentence-transformers",
    "numpy",
    "pillow",
)


@contextmanager
def locked(out: Path, file: str = "") -> Iterator[None]:
    """Keeps other jobs out of the folder, or only from that file in it. The system drops the lock when a job dies."""
    require(not out.exists() or out.is_dir(), f"{out}: already exists, and is a file. --out names a folder.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        refusal = f"{out / file}: another job is writing there. Wait for it, or choose another --out."
        with exclusive(out / (f".{file}{LOCK}" if file else LOCK), refusal):
            yield
    finally:
        with suppress(OSError):  # A command that was refused leaves nothing behind.
            for folder in created:
                folder.rmdir()


def require_free(out: Path, overwrite: bool, remedy: str = "") -> None:
    require(
        overwrite or not out.exists() or all(path.match(SCRATCH) or path.name == LOCK for path in out.iterdir()),
        f"{out}: already exists. Choose another --out, {remedy}or add --overwrite to replace its results.",
    )


def require_new_file(out: Path, overwrite: bool) -> None:
    require(not out.is_dir(), f"{out}: is a folder. Name a file, such as {out / PREDICTIONS}.")
    require(overwrite or not out.is_file(), f"{out}: already exists. Choose another name, or add --overwrite.")


@contextmanager
def new_file(out: Path, overwrite: bool) -> Iterator[None]:
    """Like `require_new_file`, and no other job may take that name until the block ends."""
    is_special, file = out.exists() and not out.is_file(), out.resolve() if out.is_symlink() else out
    require(out.parent.is_dir() or not out.parent.exists(), f"{out}: cannot be written, as {out.parent} is a file.")
    with nullcontext() if is_special else locked(file.parent, file.name):  # A pipe or a device needs no lock.
        require_new_file(out, overwrite)
        yield


def is_finished(out: Path) -> bool:
    return (out / MODEL).exists() and not (out / EARLIER_CONFIG).exists()


def mark_finished(out: Path) -> None:
    (out / EARLIER_CONFIG).unlink(missing_ok=True)


def clear(out: Path, makes_model: bool) -> None:
    """Removes an earlier run's results. Its members, which their settings name, and the user's own files stay.

    For a run that makes a model, so does model.ckpt, until the new one takes its place.
    """
    if makes_model and is_finished(out):
        write_text(out / EARLIER_CONFIG, (out / CONFIG).read_text("utf-8") if (out / CONFIG).exists() else "")
    for name in (*(() if makes_model else (MODEL, EARLIER_CONFIG)), LAST, BEST, WANDB_ID, *RESULTS):
        (out / name).unlink(missing_ok=True)
    for checkpoint in out.glob("hpc_ckpt_*.ckpt"):
        checkpoint.unlink()
    for log in out.glob("logs/version_*"):
        shutil.rmtree(log)


def remove_scratch(folder: Path) -> None:
    """Killed writes leave files as large as a checkpoint."""
    for path in folder.glob(SCRATCH):
        path.unlink(missing_ok=True)


def config_text(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=_WithoutAliases, sort_keys=False, allow_unicode=True)


def write_config(folder: Path, config: dict[str, Any]) -> None:
    remove_scratch(folder)
    write_text(folder / CONFIG, config_text(with_versions(config)))


def with_versions(config: dict[str, Any]) -> dict[str, Any]:
    versions = {"medanno": __version__, "python": platform.python_version()}
    versions |= {library: metadata.version(library) for library in LIBRARIES}
    return {**config, "versions": versions | config.get("versions", {})}


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True
