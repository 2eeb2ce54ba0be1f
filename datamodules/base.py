"""What the DataModules of all tasks share: the connection to a module, and the loaders."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from medanno.arguments import check_arguments, is_object
from medanno.batches import FITTING_SPLITS, NoTensors
from medanno.datamodules.loaders import ResumingSampler, StatefulLoader
from medanno.distributed import collectives, stopping
from medanno.formats.text import stated_encoding

Method = TypeVar("Method", bound=Callable[..., Any])


def reads_text(method: Method) -> Method:
    """Makes a DataModule's method read files in its `encoding`."""

    @wraps(method)
    def reading(self: "Data", *arguments: Any, **named: Any) -> Any:
        with stated_encoding(self.encoding):
            return method(self, *arguments, **named)

    return cast(Method, reading)


BATCHING = ("batch_size", "num_workers")


class Needs(NamedTuple):
    """What a system needs of the data."""

    task: str
    other_labels: bool = False
    tunes: bool = False
    trains: bool = False

    @classmethod
    def of(cls, system: Any, tunes: bool) -> Self:
        return cls(system.task, system.needs_other_labels, tunes, system.trains)


class Batching(NamedTuple):
    """How a system wants a loader's samples batched. `items` take their place, such as blocks of their text.

    Without a `collate_fn`, it wants the pixels that the user's transform gives.
    """

    collate_fn: Callable[[list[Any]], Any] | None
    reads_pixels: bool = False
    items: Sequence[Any] | None = None


@dataclass(eq=False, repr=False)
class Data(LightningDataModule):
    """The base class of our DataModules, which read, split and batch samples.

    A subclass's fields are its `--data.*` flags.
    """

    fast: bool = field(default=False, kw_only=True)
    """Embed in the reduced precision that the device runs best. These vectors are cached apart."""
    encoding: str | None = field(default=None, kw_only=True)
    """The encoding of the text files that are not Unicode, such as cp1250. Windows-1252 rarely needs it."""

    source_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that name files."""
    reading_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that say how those files are read."""
    split_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a checkpoint records, and that `evaluate` reuses."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        check_arguments(self)
        self.save_hyperparameters(ignore=[own.name for own in fields(self) if is_object(getattr(self, own.name))])
        self.needs: Needs | None = None  # None unless one of our systems is connected.
        self.batching: dict[str, Batching] = {}  # The system's, for train, valid, validate, test and predict.
        self.splits: dict[str, list[Any]] = {}
        self.test_split: str | None = None  # What `test` and `predict` run on, if not the default.
        self.evaluated_split = "test"  # What the last `validate`, `test` or `predict` ran on.
        self.keeps_samples = False  # Else each run of a Trainer reads the files again, which may have changed.
        self.skips_unreadable = False  # If so, unreadable inputs are left out of the split `predict`.
        self.failures: list[str] = []  # A message for each input that was left out, equal on all ranks.
        self._inputs: list[Any] = []
        self._read_for: Any = None
        self._cut_for: Any = None
        self._has_inputs: dict[str, bool] = {}  # For each loaded split, whether its inputs were checked.

    # Samples

    def connect(self, needs: Needs) -> None:
        """From now on, labels are read and splits are cut for such a system."""
        self.needs = needs

    def connect_command(self, system: Any) -> Self:
        """For a command, which reads each file once however many Trainers it runs."""
        self.keeps_samples = True
        self.connect(Needs.of(system, system.tunes and not system.is_built))
        return self

    def disconnect(self) -> None:
        self.batching = {}
        if not self.keeps_samples:
            self.needs = self._read_for = self._cut_for = None

    @reads_text
    def read_labels(self) -> None:
        """Unless that has been done for these settings."""
        needs = self.needs or Needs(self.default_task(), other_labels=True)
        if (wanted := (needs.task, needs.other_labels, self._settings())) != self._read_for:
            with collectives.barrier() if self.needs else nullcontext():
                self.read(needs.task, needs.other_labels)
            self._read_for = wanted

    @reads_text
    def load(self, splits: Sequence[str], needs_inputs: bool = False) -> None:
        """Adds those to `self.splits`, unless they are there. With `needs_inputs`, images are checked and hashed."""
        if set(splits) != {"predict"}:
            self.read_labels()
        wanted = self._read_for, self._settings(), self.needs and self.needs.trains, self.implied
        if wanted != self._cut_for:
            self.splits, self._has_inputs, self._cut_for = {}, {}, wanted
        if any(self._has_inputs.get(name) not in (True, needs_inputs) for name in splits):
            with nullcontext() if self.needs else collectives.local():
                self.splits |= self.select(splits, needs_inputs)
            self._has_inputs |= dict.fromkeys(splits, needs_inputs)

    @property
    def implied(self) -> dict[str, Any]:
        """The settings whose defaults depend on the system, as they are in force."""
        needs = self.needs or Needs(self.default_task())
        return self.implied_settings(needs.task, needs.tunes)

    def used_split_settings(self) -> dict[str, Any]:
        return {name: self.implied.get(name, getattr(self, name)) for name in self.split_settings}

    def _settings(self) -> list[Any]:
        return [getattr(self, setting.name) for setting in fields(self) if setting.name not in BATCHING]

    # What a subclass fills in

    def default_task(self) -> str:
        raise NotImplementedError

    def implied_settings(self, task: str, tunes: bool) -> dict[str, Any]:
        """Defaults that depend on the system. A job writes them out, so that members split as their parent does."""
        return {}

    @classmethod
    def reused_settings(cls, stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a checkpoint's split settings that hold beside what the user has given."""
        return dict(stored)

    def read(self, task: str, with_other_labels: bool = False) -> None:
        """Reads and checks the labels. Quick, and without collectives."""
        raise NotImplementedError

    def read_inputs(self, paths: Sequence[Path]) -> list[str]:
        """Makes those files and folders the split `predict`, and returns its ids."""
        raise NotImplementedError

    def checked_inputs(self) -> list[Any]:
        """The samples that `read_inputs` has found."""
        return self._inputs

    def samples_from(self, inputs: Sequence[Any]) -> list[Any]:
        """A sample for each of a script's own objects, in their order. It changes nothing."""
        raise NotImplementedError

    def split_named(self, name: str | None, is_fitted: bool) -> str:
        """The split that the user's `--split` means, or the default one."""
        raise NotImplementedError

    def select(self, splits: Sequence[str], needs_inputs: bool) -> dict[str, list[Any]]:
        """Those splits' samples."""
        raise NotImplementedError

    def signature(self, splits: Sequence[str]) -> str:
        """A digest of those splits, which tells whether a finished run was made from them."""
        raise NotImplementedError

    def column_values(self, column: str, samples: Sequence[Any]) -> dict[str, str]:
        """Each sample's value, by its id, to break scores down by."""
        raise NotImplementedError

    def names_of_concepts(self) -> dict[str, str]:
        return {}

    def counts(self, split: str) -> dict[str, float]:
        """What metrics.json says of the split itself."""
        return {}

    def case_overlap(self, split: str, trained_on: Sequence[str]) -> dict[str, float]:
        """The share of the split whose case has another sample with one of those digests, if that can be told."""
        return {}

    def loader_options(self, samples: list[Any], batching: Batching | None, is_training: bool) -> dict[str, Any]:
        """The DataLoader's `dataset`, `collate_fn` and whatever else it needs."""
        dataset = batching.items if batching and batching.items is not None else samples
        return {"dataset": dataset, "collate_fn": batching.collate_fn if batching else NoTensors}

    def own_sampler(self, dataset: Any) -> Any:
        """What draws the training samples, if not a plain shuffle."""
        return None

    # Lightning's hooks

    def teardown(self, stage: str) -> None:
        self.disconnect()

    def train_dataloader(self) -> DataLoader[Any]:
        self.load(FITTING_SPLITS)
        return self._loader("train", self.batching.get("train"), StatefulLoader, is_training=True)

    def val_dataloader(self) -> Any:
        if self.trainer and self.trainer.state.fn == "validate" and self.trainer.state.status == "running":
            return self._evaluation_loader("validate")
        if self.batching:
            return self._loader("valid", self.batching["valid"], StatefulLoader) if "valid" in self.batching else []
        self.load(FITTING_SPLITS)
        return self._loader("valid", None, DataLoader) if self.splits["valid"] else []

    def test_dataloader(self) -> DataLoader[Any]:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._evaluation_loader("predict")

    def _evaluation_loader(self, stage: str) -> DataLoader[Any]:
        self.evaluated_split = self._split_of(stage)
        self.load([self.evaluated_split])
        return self._loader(self.evaluated_split, self.batching.get(stage), DataLoader)

    def _split_of(self, stage: str) -> str:
        if stage == "predict" and self._inputs:
            return "predict"
        if stage == "validate":
            return self.split_named("valid", is_fitted=True)
        only = self.test_split or self.split_named(None, is_fitted=True)
        return "test" if only == "train" and not self.test_split else only

    def _loader(self, split: str, batching: Batching | None, cls: Any, is_training: bool = False) -> DataLoader[Any]:
        options = self.loader_options(self.splits[split], batching, is_training)
        options |= {"batch_size": self.batch_size, "persistent_workers": bool(options.get("num_workers"))}  # type: ignore[attr-defined]
        if getattr(self.trainer, "overfit_batches", 0) and cls is StatefulLoader:  # Lightning wants its own sampler.
            return DataLoader(**options)
        # The same sampler with one process as with many, so that an equal global batch holds the same samples.
        ranks = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        own = self.own_sampler(options["dataset"]) if is_training else None
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        sampler = ResumingSampler(options["dataset"], *ranks, is_training, seed, own)
        sampler.set_epoch(self.trainer.current_epoch if self.trainer else 0)  # Workers start before Lightning sets it.
        if cls is StatefulLoader and self.trainer is None:  # Nobody would tell the sampler of a new epoch.
            return DataLoader(**options, sampler=own, shuffle=own is None)
        return cls(**options, sampler=sampler, worker_init_fn=stopping.shield_worker, generator=torch.Generator())
