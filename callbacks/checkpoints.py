"""last.ckpt and best.ckpt: written whole, also on a signal, and resumed to the weights of an unbroken run."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, WeightAveraging
from pytorch_lightning.plugins import TorchCheckpointIO
from torch import Tensor

from medanno import checkpoint, migrations
from medanno.distributed import collectives, lightning_internals, stopping
from medanno.errors import require
from medanno.formats.run_folder import BEST, LAST
from medanno.progress import note, warn


class AtomicCheckpointIO(TorchCheckpointIO):
    """A Trainer plugin that writes a local checkpoint whole or not at all, and reads one without running code."""

    def save_checkpoint(self, content: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(content, path, storage_options)
        else:
            checkpoint.write_tensors(Path(path), content)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.read_tensors(Path(path))


class RunCheckpoints(ModelCheckpoint):
    """Keeps last.ckpt and, with a `monitor`, best.ckpt, whose weights the module has when `fit` returns.

    last.ckpt also holds each rank's random state. When a command is told to stop, it is written in mid-epoch.
    """

    def __init__(self, dirpath: str | os.PathLike[str], monitor: str | None = "valid_loss", mode: str = "min") -> None:
        super().__init__(
            os.fspath(dirpath),
            Path(BEST).stem,
            monitor,
            mode=mode,
            save_top_k=1 if monitor else 0,
            save_on_train_epoch_end=False,
            enable_version_counter=False,
        )
        self.last, self.best = (Path(os.path.realpath(dirpath), name) for name in (LAST, BEST))
        self._batches = 0  # That this rank has done of the current epoch.
        self._random: list[Tensor] = []
        self._had_best = False  # When the checkpoint that is resumed was written.
        self._position: dict[str, Any] | None = None
        self._any_rank = collectives.DeferredAllReduce()

    # Resuming

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, content: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or "position" not in content:
            return
        position, epoch = content["position"], lightning_internals.finished_epochs(content)
        if len(position["random"]) == trainer.world_size:  # Else batches differ, and the epoch starts again.
            self._batches, self._random = position["batches"], position["random"][trainer.global_rank]
        if self._batches:
            state = {"epoch": epoch, "batches": self._batches, "ranks": trainer.world_size}
            migrations.add_loader_state(content, state)
            note(f"Resuming in epoch {epoch + 1}, after batch {self._batches}.")
        else:
            lightning_internals.restart_epoch(content)
            note(f"Resuming after epoch {epoch}.")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The best score comes from best.ckpt itself: the folder may have moved, or a kill have left it ahead."""
        self._had_best = bool(state_dict.get("best_model_path"))

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        has_best = bool(trainer.ckpt_path and self.monitor and collectives.on_rank_zero(self.best.exists))
        require(
            has_best or not (self._had_best and self.monitor and Path(trainer.ckpt_path or "").resolve() == self.last),
            f"{self.best}: is missing, and held the best epoch so far. Restore it, or start again with --overwrite.",
        )
        if has_best:
            self.best_model_score = self.kth_value = torch.tensor(collectives.on_rank_zero(self._best_score))
            self.best_model_path = self.kth_best_model_path = str(self.best)
            self.best_k_models = {self.best_model_path: self.best_model_score}
        # Lightning forgets that it had stopped early, and would train one more epoch.
        trainer.should_stop = any(callback.stopping_reason.value for callback in trainer.early_stopping_callbacks)
        _set_random_state(self._random, trainer.strategy.root_device)  # The loader draws its seed next.

    def _best_score(self) -> float:
        return migrations.best_score(checkpoint.read_tensors(self.best), self.state_key)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        if self._batches:
            _set_random_state(self._random, module.device)
        stopping.defer(True)

    # Saving

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if collectives.any_rank(stopping.is_requested(), module.device):
            raise stopping.Stopped  # Only now, when the epoch that last.ckpt holds is in the logs too.

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._batches, self._random = batch_idx + 1, _random_state(module.device)
        is_last = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if not is_last and not self._may_validate_next(trainer):  # Resuming would skip that validation.
            self._stop_if_asked(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # While weight averaging validates, the module and its average have changed places.
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not _has(trainer, WeightAveraging):
            self._stop_if_asked(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.monitor in trainer.callback_metrics:
            super().on_validation_end(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._batches, self._random = 0, _random_state(module.device)
        self._save_last(trainer)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, content: dict[str, Any]) -> None:
        if self._position:
            content["position"] = self._position
            if trainer.validating:
                lightning_internals.restart_validation(content)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        stopping.defer(False)
        if stopping.is_requested():
            raise stopping.Stopped

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.best_model_path:
            best = checkpoint.read_tensors(self.best)
            if not _is_finite(module.parameters()) or not _is_finite(
                [trainer.callback_metrics.get(self.monitor or "")]
            ):
                warn(
                    f"Training diverged: after epoch {trainer.current_epoch}, the weights or {self.monitor} are NaN or "
                    f"infinite. Epoch {best['epoch'] + 1} is kept. A lower --model.lr may give a better model."
                )
            module.load_state_dict(best["state_dict"])

    def _may_validate_next(self, trainer: Trainer) -> bool:
        by_steps = trainer.check_val_every_n_epoch is None
        done = trainer.fit_loop.total_batch_idx + 1 if by_steps else self._batches
        return trainer.enable_validation and done % (trainer.val_check_batch or math.inf) == 0

    def _stop_if_asked(self, trainer: Trainer) -> None:
        """Half-accumulated gradients cannot be stored."""
        has_stepped = self._batches % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        if has_stepped and self._any_rank(stopping.is_requested(), trainer.strategy.root_device):
            self._save_last(trainer)
            raise stopping.Stopped

    def _save_last(self, trainer: Trainer) -> None:
        self._position = {"batches": self._batches, "random": collectives.gather(self._random)}
        self.last_model_path = str(self.last)
        trainer.save_checkpoint(self.last, weights_only=False)
        self._position = None


def _is_finite(tensors: Iterable[Tensor | None]) -> bool:
    return all(tensor is None or bool(tensor.isfinite().all()) for tensor in tensors)


def _has(trainer: Any, kind: type) -> bool:
    return any(isinstance(callback, kind) for callback in trainer.callbacks)


def _random_state(device: torch.device) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def _set_random_state(state: list[Tensor], device: torch.device) -> None:
    if state:
        torch.set_rng_state(state[0])
    if len(state) > 1 and device.type == "cuda":
        torch.cuda.set_rng_state(state[1], device)
