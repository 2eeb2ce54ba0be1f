"""The flags that every system with a training loop shares, and those of one that fine-tunes a pretrained network."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Callback, EMAWeightAveraging, WeightAveraging
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LinearLR, LRScheduler, ReduceLROnPlateau

from medanno.batches import Batch
from medanno.errors import did_you_mean, require
from medanno.models.base import System

Schedule = Literal["constant", "cosine", "plateau"]


@dataclass(eq=False, repr=False, kw_only=True)
class Training(System):
    """A system with a training loop. A subclass calls `optimise` from `configure_optimizers`."""

    optimizer: str | Callable[..., Any] = "adam"
    """Any of timm's optimisers, such as adamw, sgd or lamb. In Python, also a class, or a function of the weights."""
    weight_decay: float = 0.0
    """Biases and norm layers get none."""
    schedule: Schedule = "constant"
    """cosine falls to 0 at the last step. plateau divides the rate by 10 when `monitor` has stalled."""
    plateau_patience: int = 0
    """How many validations without progress a plateau lets pass."""
    warmup: float = 0.0
    """The share of all steps over which the learning rate rises from 0."""
    weight_averaging: float | None = None
    """Validate and save a moving average of the weights with this decay for each step, such as 0.99."""
    compile_model: bool = False
    """Run the training steps' network through torch.compile."""
    monitor: str = "valid_loss"
    """The metric that picks the epoch and stops training, such as valid_f1 or valid_rouge1."""

    trains = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.weight_decay, self.plateau_patience) >= 0,
            "--model.weight_decay and plateau_patience must not be negative.",
        )
        require(0 <= self.warmup < 1, "--model.warmup is a share of the steps: at least 0, and below 1.")
        require(0 < (self.weight_averaging or 0.5) < 1, "--model.weight_averaging is a decay between 0 and 1.")
        if isinstance(self.optimizer, str) and self.optimizer != "adam":
            _require_timm_optimiser(self.optimizer)
        self._compiled: Any = None

    @property
    def monitor_mode(self) -> str:
        return "min" if "loss" in self.monitor else "max"

    def trained_network(self) -> nn.Module:
        """The network that takes most of a step's time."""
        raise NotImplementedError

    def learning_rate_scales(self) -> dict[Tensor, float]:
        """For each weight that learns more slowly than its group."""
        return {}

    def optimise(self, *groups: tuple[Iterable[Tensor], float]) -> Any:
        """What `configure_optimizers` returns, for groups of weights with their learning rates."""
        scales, split = self.learning_rate_scales(), defaultdict(list)
        for number, (weights, lr) in enumerate(groups):
            for weight in (weight for weight in weights if weight.requires_grad):
                split[number, lr * scales.get(weight, 1), self.weight_decay * (weight.dim() > 1)].append(weight)
        settings = [{"params": own, "lr": lr, "weight_decay": decay} for (_, lr, decay), own in split.items()]
        optimizer = create_optimiser(self.trainer, self.optimizer, settings)
        chosen = _chosen_by(self.optimizer, optimizer)
        for (number, lr, _), group in zip(split, optimizer.param_groups, strict=False):
            if "lr" in chosen and number == 0:
                group["lr"] = chosen["lr"] * (lr / groups[0][1])
            group["weight_decay"] = chosen.get("weight_decay", group.get("weight_decay", 0))
        schedulers = self._schedulers(optimizer)
        return ([optimizer], schedulers) if schedulers else optimizer

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Lightning steps a plateau only after the epoch's checkpoint, so that a resumed run would miss the step."""
        if not isinstance(scheduler, ReduceLROnPlateau):
            super().lr_scheduler_step(scheduler, metric)

    def log_validation(self, **scores: float) -> None:
        """Logs an epoch's scores as valid_NAME, and shows `monitor` to a plateau."""
        self.log_dict({f"valid_{name}": score for name, score in scores.items()}, sync_dist=True)
        watched = scores.get(self.monitor.removeprefix("valid_"))
        if watched is not None and self.is_training and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(watched)

    def on_validation_end(self) -> None:
        if self.is_training and not self.trainer.sanity_checking and self.monitor != "valid_loss":
            logged = sorted(name for name in self.trainer.callback_metrics if name.startswith("valid"))
            require(self.monitor in self.trainer.callback_metrics, f"--model.monitor must be one of {logged}.")

    def configure_callbacks(self) -> list[Callback]:
        callbacks: Sequence[Callback] = self.trainer.callbacks  # type: ignore[attr-defined]
        is_averaged = any(isinstance(callback, WeightAveraging) for callback in callbacks)
        if self.trainer.state.fn != "fit" or not self.weight_averaging or is_averaged:
            return super().configure_callbacks()
        return [EMAWeightAveraging(decay=self.weight_averaging), *super().configure_callbacks()]

    def on_train_batch_start(self, batch: Batch[Any], batch_idx: int) -> None:
        if self.compile_model:  # For the step alone, so that checkpoints, averages and validation see a plain network.
            network = self.trained_network()
            vars(network)["forward"] = self._compiled = self._compiled or torch.compile(network.forward)

    def on_train_batch_end(self, outputs: Any, batch: Batch[Any], batch_idx: int) -> None:
        if self.compile_model:
            vars(self.trained_network()).pop("forward", None)

    def on_train_end(self) -> None:
        self._compiled = None

    def _schedulers(self, optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
        schedulers: list[dict[str, Any]] = []
        if self.warmup or self.schedule == "cosine":
            schedulers.append({"scheduler": self._step_scheduler(optimizer), "interval": "step"})
        if self.schedule == "plateau":
            require(self.tunes, "--model.schedule plateau needs a validation score, and this system has none.")
            mode: Any = self.monitor_mode
            plateau = ReduceLROnPlateau(optimizer, mode, factor=0.1, patience=self.plateau_patience)
            schedulers.append({"scheduler": plateau, "monitor": self.monitor, "strict": False})
        return schedulers

    def _step_scheduler(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        """Counting the steps starts the loader, which would then miss a checkpoint's position.

        So a resumed run counts them only when it steps. Until then, the checkpoint's rates replace those set here.
        """

        def steps_and_rise(step: int) -> tuple[float, int]:
            steps = 1 if step == 0 and self.trainer.ckpt_path else self.trainer.estimated_stepping_batches
            require(0 < steps < math.inf, "A warm-up or a cosine needs an end. Set --trainer.max_epochs.")
            return steps, max(1, round(self.warmup * steps))

        def cosine(step: int) -> float:
            steps, rise = steps_and_rise(step)
            fallen = min(1, (step + 1 - rise) / (steps + 1 - rise))
            return (step + 1) / rise if step < rise else (1 + math.cos(math.pi * fallen)) / 2

        if self.schedule == "cosine":
            return LambdaLR(optimizer, cosine)
        _, rise = steps_and_rise(0)
        return LinearLR(optimizer, 1 / (rise + 1), total_iters=rise)


@dataclass(eq=False, repr=False, kw_only=True)
class Finetuning(Training):
    """Training in which `trained_network` is a pretrained one."""

    lora: int = 0
    """Train LoRA adapters of this rank, in place of the pretrained weights."""
    layer_decay: float = 1.0
    """Each layer of the pretrained network learns at this share of the rate of the one above it."""
    gradient_checkpointing: bool = False
    """Compute activations again in the backward pass, to save memory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.lora >= 0, "--model.lora is a rank, such as 8. 0 switches it off.")
        require(0 < self.layer_decay <= 1, "--model.layer_decay must be above 0, and at most 1.")

    def pretrained_network(self) -> Any:
        """timm's or transformers' own module."""
        return self.trained_network()

    def learning_rate_scales(self) -> dict[Tensor, float]:
        if self.layer_decay == 1:
            return {}
        from timm.optim import param_groups_layer_decay

        groups = param_groups_layer_decay(self.pretrained_network(), layer_decay=self.layer_decay)
        return {weight: group["lr_scale"] for group in groups for weight in group["params"]}

    def on_train_start(self) -> None:
        super().on_train_start()
        if not self.gradient_checkpointing:
            return
        network = self.pretrained_network()
        if hasattr(network, "set_grad_checkpointing"):
            network.set_grad_checkpointing()
        else:
            is_possible = getattr(network, "supports_gradient_checkpointing", False)
            require(
                is_possible, "This network has no gradient checkpointing. Leave --model.gradient_checkpointing out."
            )
            network.gradient_checkpointing_enable({"use_reentrant": False})


def create_optimiser(trainer: Trainer, kind: Any, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
    """`kind` is one of timm's names, or the user's own callable. Each group has its learning rate and weight decay."""
    # Lightning cannot clip a fused optimiser's mixed-precision gradients.
    is_clipped = bool(trainer.gradient_clip_val) and "mixed" in trainer.precision
    fused = trainer.strategy.root_device.type in ("cpu", "cuda") and not is_clipped
    if callable(kind):
        return kind(groups)
    if kind == "adam":
        return torch.optim.Adam(groups, fused=fused or None)
    from timm.optim import create_optimizer_v2

    return create_optimizer_v2(
        groups, kind, lr=groups[0]["lr"], **({"fused": True} if kind == "adamw" and fused else {})
    )


def _require_timm_optimiser(name: str) -> None:
    from timm.optim import list_optimizers

    known = list_optimizers(exclude_filters=["bnb*", "fused*", "adahessian"])  # Those need more than we give them.
    require(name in known, f"--model.optimizer {name} is none of timm's, such as adamw.{did_you_mean(name, known)}")


def _chosen_by(maker: Any, optimizer: torch.optim.Optimizer) -> dict[str, float]:
    """The rate and the decay that a user's function has set itself. They win over the module's."""
    if isinstance(maker, str | type):
        return {}
    usual, named = inspect.signature(type(optimizer)).parameters, getattr(maker, "keywords", {})
    return {
        name: optimizer.defaults[name]
        for name in optimizer.defaults.keys() & {"lr", "weight_decay"}
        if name in named or name not in usual or optimizer.defaults[name] != usual[name].default
    }
