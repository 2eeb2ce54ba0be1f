"""Every use of what Lightning keeps private: two attributes, and the layout of a checkpoint's loop progress.

tests/test_lightning_internals.py fails when one of them changes, and pyproject.toml bounds Lightning's version.
"""

from typing import Any

from pytorch_lightning import Trainer


def spawns_or_forks(trainer: Trainer) -> bool:
    return getattr(trainer.strategy, "_start_method", "popen") != "popen"


def keep_signal_handlers(trainer: Trainer) -> None:
    """Lightning's SIGTERM handler starts a collective that the other ranks do not expect, and has no switch."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def finished_epochs(checkpoint: dict[str, Any]) -> int:
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]


def restart_validation(checkpoint: dict[str, Any]) -> None:
    """Marks the validation as begun, with no batch done. Lightning would skip it on resuming."""
    progress = checkpoint["loops"]["fit_loop"]["epoch_loop.val_loop.batch_progress"]
    nothing = dict.fromkeys(progress["current"], 0)
    progress.update(total={**nothing, "ready": 1, "started": 1}, current=nothing, is_last_batch=False)


def restart_epoch(checkpoint: dict[str, Any]) -> None:
    """Marks the first unfinished epoch as not begun. With max_steps, Lightning would end the last one a second time."""
    loop = checkpoint["loops"]["fit_loop"]
    for counts in loop["epoch_progress"].values():
        counts.update(dict.fromkeys(counts, counts["processed"]))
    for name in ("epoch_loop.batch_progress", "epoch_loop.val_loop.batch_progress"):
        loop[name].update(current=dict.fromkeys(loop[name]["current"], 0), is_last_batch=False)
    validated = loop["epoch_loop.val_loop.batch_progress"]["total"]
    validated.update(dict.fromkeys(validated, 0))
