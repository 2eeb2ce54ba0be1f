"""The LightningModule that every system is, and its life cycle in Lightning's hooks."""

import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Callback, EarlyStopping, StochasticWeightAveraging
from pytorch_lightning.loggers import Logger
from torch import nn

from medanno.arguments import check_arguments, is_object, python_only
from medanno.batches import Split
from medanno.distributed import collectives
from medanno.distributed.batch_norm import ActivatedSyncBatchNorm
from medanno.errors import require
from medanno.inputs.sources import DataSource, source_for
from medanno.lists import as_list
from medanno.models import storage
from medanno.models.scoring import Scoring
from medanno.precision import require_float64, require_precision
from medanno.progress import note, warn
from medanno.registry import system_class, system_name


@dataclass(eq=False, repr=False)
class System(Scoring):
    """The base class of every system.

    A subclass's fields are its `--model.*` flags. It fills in the steps that it needs, which run in this order:
    `load_pretrained`, `prepare`, `create_layers`; in `fit`, `start_training` and `training_items`; then `tune` and
    `build`. Loading a checkpoint calls only `create_layers`.
    """

    task: ClassVar[str]
    baseline_system: ClassVar[str | None] = None
    """The name of the task's trivial system, whose scores stand beside this one's."""
    trains: ClassVar[bool] = False
    """It has a training loop."""
    fits_in_build: ClassVar[bool] = False
    """It learns weights in closed form, so both `train` and `evaluate --config` can make it."""
    predicts: ClassVar[bool] = True
    """Its checkpoint gives predictions, and not only an encoder for other systems."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Settings that a flag may change in a checkpoint, because no weight or bank depends on them."""
    remembered: ClassVar[tuple[str, ...]] = ()
    """Attributes of plain data that a checkpoint keeps, beside parameters and buffers."""
    earlier_settings: ClassVar[dict[str, Any]] = {}
    """For settings that were added later, the values that keep a checkpoint without them as it was."""

    def __post_init__(self) -> None:
        Scoring.__init__(self)
        check_arguments(self)
        members = vars(self).pop("members", ())
        self.members: Any = nn.ModuleList(m if isinstance(m, System) else storage.load_system(Path(m)) for m in members)
        self.member_groups = [-1 - place for place in range(len(members))]
        unset = [name for name in python_only(type(self)) if not getattr(self, name)]
        self.save_hyperparameters(ignore=["members", *self.objects(), *unset])
        # A plain list hides frozen encoders from DDP, optimisers, `train()` and casts.
        self.encoders: list[Any] = []
        self.trained_share: float | None = None  # Of the first encoder's layers.
        self.has_pretrained = self.has_layers = self.is_initialised = self.is_built = False
        self.has_own_transform = False  # It has learnt from images that the user's code prepared.
        self.missing_objects: list[str] = []  # Arguments that its checkpoint could not hold.
        self.services: set[str] | None = None  # The remote ones that it may use, if it is from a checkpoint.
        self.seed = 0
        self.split_settings: dict[str, Any] = {}
        self.trained_on: list[str] = []
        self.tuned_on: list[str] = []
        self.run_id: str | None = None  # Of the W&B run that made it.
        self._before_fit = False, False
        self._placeholder = [nn.Parameter(torch.empty(0))]
        self._sync_batch_norm = ActivatedSyncBatchNorm()
        self.register_load_state_dict_pre_hook(storage.before_loading)
        self.register_state_dict_post_hook(storage.drop_parts_extra_state)

    def __setattr__(self, name: str, value: Any) -> None:
        """A network or a loss that is given as an argument stays out of the module tree."""
        if name != "members" and callable(value) and name in (setting.name for setting in fields(self)):
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"source": None}

    # What a subclass fills in

    @property
    def tunes(self) -> bool:
        """It needs a validation split. If it trains, it logs `valid_loss`."""
        return False

    @property
    def needs_other_labels(self) -> bool:
        """It uses the images' concepts as well as their captions, where the data has both."""
        return False

    def check_members(self, tasks: Sequence[str]) -> None:
        """Refuses the wrong number or kind of members, before any of them trains."""
        require(not tasks, "This system takes no members. Remove them from the recipe, or use an ensemble.")

    def load_pretrained(self) -> None:
        """Fills `self.encoders`, and fetches any other pretrained weights."""

    def prepare(self, train: Split[Any]) -> None:
        """Sets what the layers' shapes depend on, such as a vocabulary."""

    def check_labels(self, train: Split[Any]) -> None:
        """Runs in place of `prepare` if it has its layers. It refuses training data that they do not fit."""

    def create_layers(self) -> None:
        """Makes the layers, from the settings and the remembered attributes alone."""

    def start_training(self, train: Split[Any]) -> None:
        """Initialises new layers from the data."""

    def training_items(self, train: Split[Any]) -> Sequence[Any] | None:
        """What our DataModules batch in place of the samples, such as blocks of their text. Each has an `id`."""
        return None

    def learn_inputs(self, train: Split[Any], valid: Split[Any]) -> None:
        """Notes what its inputs are like. It runs before and after any training."""

    def tune(self, valid: Split[Any]) -> None:
        """Tunes once more, in float32 and for the final weights, what each validation epoch has tuned."""

    def build(self, train: Split[Any], valid: Split[Any]) -> None:
        """Makes banks and fits in closed form. Every rank runs it on the whole splits."""

    def use_holdout(self, valid: Split[Any]) -> bool:
        """With --final, after `build`: adds the held-out samples to its banks if it can, and says whether it did."""
        return False

    def create_baseline(self, cls: type["System"]) -> "System":
        return cls()

    def tuned_hparams(self) -> dict[str, Any]:
        """The hyper-parameters that were tuned on the data, for the user and the logs."""
        return {}

    # What it is made of

    def arguments(self) -> dict[str, Any]:
        """The constructor's, less the members and those without a flag."""
        own = [name for name in inspect.signature(type(self)).parameters if name in vars(self)]
        names = [*(setting.name for setting in fields(self)), *own]
        return {name: vars(self)[name] for name in names if name not in ("members", *python_only(type(self)))}

    def settings(self) -> dict[str, Any]:
        """Those arguments that are plain data."""
        return {name: value for name, value in self.arguments().items() if not is_object(value)}

    def objects(self) -> dict[str, Any]:
        """Those that are code, such as a network or a loss."""
        return {name: value for name, value in self.arguments().items() if is_object(value)}

    def walk(self) -> Iterator["System"]:
        """This system and its members, at any depth."""
        yield self
        for member in self.members:
            yield from member.walk()

    def all_encoders(self) -> list[Any]:
        return [encoder for system in self.walk() for encoder in system.encoders]

    @property
    def validates(self) -> bool:
        """It has a validation step of its own, for `fit`."""
        return type(self).validation_step is not Scoring.validation_step

    @property
    def builds_after_training(self) -> bool:
        return type(self).build is not System.build

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        """Until it has layers, a placeholder: LightningCLI makes its `--optimizer` then, and `fit` fills that in."""
        return super().parameters(recurse) if self.has_layers or not self.trains else iter(self._placeholder)

    def train(self, mode: bool = True) -> Self:
        if mode and self.has_layers and self.trained_share and self.encoders[0].frozen:
            self._unfreeze_encoder()
        super().train(mode)
        self.members.eval()
        return self

    # The life cycle

    def load_encoders(self) -> None:
        """Loads the pretrained models, once. They do not shift the seed of what follows."""
        if not self.has_pretrained:
            with collectives.barrier(), torch.random.fork_rng(devices=[]):
                self.load_pretrained()
            self.has_pretrained = True

    def make_layers(self, train: Split[Any] | None = None) -> None:
        """Unless it has them. Without `train`, their shapes must be known."""
        if not self.has_layers:
            self.load_encoders()
            if train is not None:
                self.prepare(train)
            if self.trained_share and self.encoders[0].frozen:
                self._unfreeze_encoder()
            self.create_layers()
            self.has_layers = True

    def configure_callbacks(self) -> list[Callback]:
        """Early stopping after `patience` epochs, unless the Trainer's own callbacks decide when to stop."""
        self.source = None
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks[:] = [_SetupFirst(), *(own for own in callbacks if not isinstance(own, _SetupFirst))]
        if self.trainer.state.fn != "fit":
            return []
        require(self.trains, f"{system_name(self)} is evaluation-only. Call `validate`, `test` or `predict` at once.")
        patience, monitor = getattr(self, "patience", None), getattr(self, "monitor", "valid_loss")
        if not patience or any(isinstance(own, EarlyStopping | StochasticWeightAveraging) for own in callbacks):
            return []
        return [EarlyStopping(monitor, patience=patience, mode=getattr(self, "monitor_mode", "min"), strict=False)]

    def setup(self, stage: str) -> None:
        """Connects to the Trainer's data. For `fit`, it also makes the layers and fills the cache."""
        if self.source:
            return
        require_precision(self.trainer.precision)
        require_float64(self.trainer.strategy.root_device)
        self.check_members([member.task if member.predicts else "encoder" for member in self.members])
        self.source = source_for(self, self.trainer)
        self.start_counting()
        for part in self.walk():
            part._broadcast_own_networks()
        if stage != "fit":
            self.source.connect_evaluation(stage)
            return
        require(
            not self.missing_objects,
            f"It was trained with your own `{'`, `'.join(self.missing_objects)}`, which no checkpoint holds. "
            "Give that to `load_from_checkpoint` too.",
        )
        self.load_encoders()
        self._before_fit = self.is_built, self.has_own_transform
        self.seed, self.is_training, self.is_built = int(os.environ.get("PL_GLOBAL_SEED", 0)), True, False
        self.has_own_transform = False
        self.bind_encoders(False)
        self._unfreeze_encoder()
        if not self._waits_for_loaders():
            self._start_fit()
        self.members.requires_grad_(False)
        self.train()
        self._sync_batch_norm.note(self)

    def on_fit_start(self) -> None:
        self._sync_batch_norm.repair(self)
        for group in (group for optimizer in self.trainer.optimizers for group in optimizer.param_groups):
            if group["params"] and group["params"][0] is self._placeholder[0]:
                group["params"] = [weight for weight in self.parameters() if weight.requires_grad]

    def on_train_start(self) -> None:
        if self._waits_for_loaders():
            self._start_fit()

    def on_fit_end(self) -> None:
        self._sync_batch_norm.revert(self)
        self._build_and_log()
        self.cpu()  # Where Lightning has left it.

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self._start_evaluation()
        elif self.validates:
            self.source.start_evaluation("fit")

    def on_test_start(self) -> None:
        self._start_evaluation()

    def on_predict_start(self) -> None:
        self._start_evaluation()

    def teardown(self, stage: str) -> None:
        if self.source:
            self.source.exits.close()
            if self.is_training and self.trainer.state.fn == "fit" and not self.source.has_started:  # It was refused.
                self.is_training, (self.is_built, self.has_own_transform) = False, self._before_fit
        self.source = None
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        self.trainer.callbacks = [own for own in callbacks if not isinstance(own, _SetupFirst)]  # type: ignore[attr-defined]

    def build_from(self, data: Any, device: torch.device, loggers: Sequence[Logger] = ()) -> None:
        """Builds a system that has no training loop from one of our DataModules, as `test` would."""
        source = DataSource(self, data, device)
        with source.exits:
            self.finish(source)
        self._log_tuned(loggers)

    def finish(self, source: Any, tunes: bool = False) -> None:
        """Ends any training, tunes and makes the banks, unless that has been done. Every rank runs it.

        With `tunes`, it does not learn from the validation split, on which its ensemble tunes.
        """
        if not (self.is_built or self.is_initialised or not self.trains):
            warn(f"{system_name(self)} has not been trained. Call `Trainer.fit` first, or load a checkpoint.")
        if self.is_built or (self.trains and self.has_layers and not source.has_training_data):
            self._freeze_encoder()
            return
        is_new, (train, valid) = not self.has_layers, self._fitting_splits(source, tunes)
        self.make_layers(train)
        with torch.no_grad():
            if is_new and self.trains:
                self.to(source.device).start_training(train)
            storage.require_numbers(self.state_dict(), f"{system_name(self)}: training diverged")
            self._freeze_encoder(source.digests("train"))
            self.learn_inputs(train, valid)
            self.is_training = False
            self.to(source.device).eval()
            if valid.samples:
                self.tune(valid)
            elif self.tunes:
                note(f"{system_name(self)} had no validation data, so nothing was tuned.")
            self.build(train, valid)
            self._record_data(source, train, valid)
            if self.split_settings.get("final") and self.tunes and self.use_holdout(valid):
                self.trained_on = sorted({*self.trained_on, *source.digests("valid")})
        self.is_built = True
        self.bind_encoders()

    def bind_encoders(self, is_bound: bool = True) -> None:
        """From now on, a change to the weights of a user's frozen network is refused."""
        for encoder in self.encoders if "encoder" in self.objects() and not self.trained_share else ():
            encoder.bound_key = encoder.key if is_bound else None

    def _waits_for_loaders(self) -> bool:
        """Plain loaders are best not asked for before Lightning has restored their state."""
        return self.source.datamodule is None and self.has_layers and not self.source.has_started

    def _start_fit(self) -> None:
        train, valid = self._fitting_splits(self.source)
        if self.has_layers:
            self.check_labels(train)
        self.make_layers(train)
        with torch.no_grad():
            self.to(self.source.device)
            if not self.is_initialised:
                self.start_training(train)
            self.learn_inputs(train, valid)
            self._record_data(self.source, train, valid)  # Now, so that each epoch's checkpoint is whole.
        self.is_initialised = True
        self.source.start_training(train, valid, self.training_items(train))

    def _start_evaluation(self) -> None:
        """Lightning has restored any `ckpt_path` by now."""
        stage = self.trainer.state.fn
        with torch.inference_mode(False), torch.no_grad():  # Layers made in inference mode could never train.
            self._build_and_log()
            self.source.start_evaluation(stage)
            self.to(self.source.device).eval()
        self.split_name = self.source.split_name(stage)

    def _build_and_log(self) -> None:
        was_built = self.is_built
        self.finish(self.source)
        if not was_built:
            self._log_tuned(self.trainer.loggers)

    def _fitting_splits(self, source: Any, tunes: bool = False) -> list[Split[Any]]:
        self.load_encoders()
        for member in self.members:
            require(
                member.is_initialised or not member.trains,
                f"The member {system_name(member)} has not been trained. Call `Trainer.fit` on it first.",
            )
            member.finish(source, tunes or self.tunes)
        return source.fitting_splits(self, tunes or self.tunes)

    def _unfreeze_encoder(self) -> None:
        if self.trained_share:
            if self.encoders[0].frozen or "encoder" in self.objects():
                self.encoders[0].unfreeze(self.trained_share, only_adapters=bool(getattr(self, "lora", 0)))
            self.encoders[0].attach_to(self)

    def _freeze_encoder(self, trained_on: Sequence[str] = ()) -> None:
        """From now on, a fine-tuned encoder's vectors are cached."""
        if self.trained_share and not (encoder := self.encoders[0]).frozen:
            encoder.trained_on = sorted({*encoder.trained_on, *trained_on})
            encoder.freeze()

    def _broadcast_own_networks(self) -> None:
        """DDP makes the ranks' weights equal, but never sees a frozen encoder."""
        for network in as_list(self.objects().get("encoder")) if collectives.world_size() > 1 else ():
            if isinstance(network, nn.Module):
                weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
                network.load_state_dict(collectives.on_rank_zero(weights.copy))

    def _record_data(self, source: Any, train: Split[Any], valid: Split[Any]) -> None:
        """Builds the baseline, and notes what the system has seen."""
        if self.baseline_system and self.baseline is None:
            self.baseline = self.create_baseline(system_class(self.baseline_system))
            self.baseline.prepare(train)
            self.baseline.build(train, valid)
            self.baseline.has_pretrained = self.baseline.has_layers = self.baseline.is_built = True
        self.split_settings = source.split_settings()
        parts = [self, *self.members, *self.encoders]
        self.trained_on = sorted({*source.digests("train"), *(digest for part in parts for digest in part.trained_on)})
        tuned_here = source.digests("valid") if self.tunes else []
        self.tuned_on = sorted({*tuned_here, *(digest for part in (self, *self.members) for digest in part.tuned_on)})

    def _log_tuned(self, loggers: Sequence[Logger]) -> None:
        if tuned := self.tuned_hparams():
            for logger in loggers:
                logger.log_hyperparams({"tuned": tuned})
                logger.save()
            note(f"{system_name(self)}: " + ", ".join(f"{name} {value}" for name, value in tuned.items()))

    # Checkpoints

    def get_extra_state(self) -> Any:
        """What makes the `state_dict` whole: the vocabulary, the thresholds and the encoders."""
        return storage.sections(self, {}) if self.has_layers else None

    def set_extra_state(self, state: Any) -> None:
        """`storage.before_loading` has applied it, since layers must exist before their weights are loaded."""

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        storage.complete(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        path = self.trainer.ckpt_path or "The checkpoint"
        if self.is_training and self.trainer.state.fn == "fit":
            storage.resume(self, checkpoint, path)
        else:
            storage.adopt(self, checkpoint, path)
            if self.source:
                self.source.connect_evaluation(self.trainer.state.fn)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, strict: Any = None, weights_only: Any = None, **kwargs: Any
    ) -> Self:
        """Opens any of our checkpoints, or a run folder, on the CPU or on the device `map_location`.

        `kwargs` change settings, and give objects again. The file never runs code, whatever `weights_only` says.
        """
        system: Any = storage.load_system(Path(checkpoint_path), kwargs, cls)
        return system.to(map_location) if isinstance(map_location, str | torch.device) else system


@dataclass(eq=False, repr=False)
class Ensemble(System):
    """A system that joins others."""

    members: Any = field(default_factory=list, kw_only=True)
    """A list of modules, or of the paths of their checkpoints. Those that do not train are built on first use."""


class _SetupFirst(Callback):
    """Runs the module's `setup` before the other callbacks' own, in which they copy or freeze its layers."""

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        System.setup(module, stage)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        System.teardown(module, "")
