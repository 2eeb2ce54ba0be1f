"""A run's data as a module sees it, whether it comes from our DataModules or from the user's own loaders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader
from pytorch_lightning.utilities.model_helpers import is_overridden

from medanno.batches import FITTING_SPLITS, Batch, Split, digests_of
from medanno.datamodules.base import Batching, Data, Needs
from medanno.datamodules.forms import FormData
from medanno.distributed import collectives
from medanno.errors import require, some_of
from medanno.formats.images.folder import ImageSample
from medanno.formats.text import stated_encoding
from medanno.inputs.images import ImageInputs, image_inputs
from medanno.inputs.loaders import is_sized, padded_size, single_pass
from medanno.inputs.questions import QuestionInputs
from medanno.inputs.services import require_named_services
from medanno.inputs.user_batches import SHAPES, PixelEmbedder, UserBatch
from medanno.progress import progress

ENOUGH_TO_START = 10_000  # Samples, for a system that only takes frequencies from them before it trains.


class Source:
    """The splits and batches of one run of `system`, which is the outermost module."""

    has_training_data = True
    has_started = False
    answers_all = False  # No system abstains in this run.
    datamodule: Any = None

    def __init__(self, system: Any, device: torch.device) -> None:
        self.system, self.device, self.embedder = system, device, PixelEmbedder(device)
        self.exits = ExitStack()  # What to undo when the run ends.
        self.valid_samples: list[Any] = []  # Those of `fit`.
        self._counts: dict[tuple[Any, int], int] = {}
        self._last: tuple[Any, Any] = None, None
        self._has_valid_pixels = False

    def fitting_splits(self, part: Any, tunes: bool) -> list[Split[Any]]:
        """The training and validation splits, for the system or one of its members."""
        raise NotImplementedError

    def start_training(self, train: Split[Any], valid: Split[Any], items: Sequence[Any] | None) -> None:
        """Fills the cache, and hands the loaders what they need."""
        self.has_started = True

    def digests(self, split: str) -> list[str]:
        """Of a fitting split's files or questions. A user's own loaders have only what their transforms give."""
        return []

    def split_settings(self) -> dict[str, Any]:
        return {}

    def counts(self) -> dict[str, float]:
        """What the scores say of the evaluated split itself."""
        return {}

    def split_name(self, stage: str) -> str:
        """The prefix of the logged scores."""
        return "valid" if stage == "validate" else "test"

    def connect_evaluation(self, stage: str) -> None:
        """Tells the data what `validate`, `test` or `predict` will need."""

    def start_evaluation(self, stage: str) -> None:
        """Fills the cache for the loaders of `validate`, `test` or `predict`."""

    def batch_of(self, given: Any, index: int, loader: int) -> Batch[Any]:
        """The module's batch for the one that Lightning has handed to a step."""
        if any(given is known for known in self._last):
            return self._last[1]
        if isinstance(given, Batch) and self.system.trainer.training:
            return given
        trainer, size = self.system.trainer, len(given.samples if isinstance(given, Batch) else UserBatch.of(given))
        key = trainer.state.stage, loader
        start = self._counts.get(key, 0) if index else 0
        self._counts[key] = start + size
        # A distributed sampler deals its samples out in turn, and pads the end with the first ones.
        places = [row * collectives.world_size() + collectives.rank() for row in range(start, start + size)]
        length = None if trainer.training else padded_size(_current_loaders(trainer)[loader])
        batch = given
        if not isinstance(given, Batch):
            parts, ids = UserBatch.of(given), [_id(place % length if length else place, loader) for place in places]
            samples = self._samples(parts, ids, needs_targets=trainer.state.fn == "fit")
            batch = self.embedder.batch(samples, parts, self.system.all_encoders())
        batch = replace(batch, loader=loader, padding=sum(place >= length for place in places) if length else 0)
        self._last = given, batch
        return batch

    def _samples(self, given: UserBatch, ids: Sequence[str], needs_targets: bool) -> list[ImageSample]:
        task = self.system.task
        has_columns = task == "concepts" and given.label is not None and given.samples is None
        samples = given.as_samples(ids, self.system.label_columns(given.multi_hot().shape[1]) if has_columns else ())
        has_targets = not needs_targets or all(sample.label(task) is not None for sample in samples)
        target = "a multi-hot tensor" if task == "concepts" else "a string"
        require(has_targets, f"This system learns {task}, so each image's target must be {target}. {SHAPES}")
        return samples

    def _read(self, name: str, loaders: Sequence[Any], encoders: Sequence[Any], most: int | None = None) -> list[Any]:
        """The loaders' samples, sorted by id, from one pass that also caches the frozen encoders' vectors."""

        def batches(number: int, loader: Any) -> Iterator[tuple[list[ImageSample], UserBatch]]:
            places = count(collectives.rank(), collectives.world_size())
            for batch in progress(single_pass(loader, most), f"Reading the {name} data", "batch"):
                given = UserBatch.of(batch)
                ids = [_id(next(places), number) for _ in range(len(given))]
                if name in FITTING_SPLITS:
                    self._note_transform(name, given)
                yield self._samples(given, ids, name in FITTING_SPLITS), given

        samples = []
        for number, loader in enumerate(loaders):
            own = self.embedder.store(batches(number, loader), [encoder for encoder in encoders if encoder.frozen])
            if not is_sized(loader):  # Each rank has read all of it, or a shard of its own.
                own = list({(s.digest or s.id, s.concepts, s.caption): s for s in reversed(own)}.values())
            twice = [id_ for id_, uses in Counter(sample.id for sample in own).items() if uses > 1]
            require(not twice, f"The {name} data gives one `id` to several samples: {some_of(twice)}. Make it unique.")
            samples += own
        return sorted(samples, key=lambda sample: sample.id)

    def _cached_inputs(self, encoders: Sequence[Any]) -> ImageInputs:
        return ImageInputs({encoder.key: self.embedder.caches[encoder.key] for encoder in encoders if encoder.frozen})

    def _note_transform(self, name: str, given: UserBatch) -> None:
        """Systems that learn from a user's floats must get no other pixels later. Validation's are the measure."""
        if name == "valid" or not self._has_valid_pixels:
            self._has_valid_pixels = name == "valid"
            for part in self.system.walk():
                if not part.is_built and part.encoders:
                    part.has_own_transform = any(self._is_transformed(e, given.pixels[0]) for e in part.encoders)

    def _is_transformed(self, encoder: Any, image: torch.Tensor) -> bool:
        return not encoder.preprocessing.could_give(image)


class DataSource(Source):
    """One of our DataModules."""

    def __init__(self, system: Any, data: Any, device: torch.device) -> None:
        super().__init__(system, device)
        self.data = self.datamodule = data
        self.exits.callback(data.disconnect)
        self._inputs: Any = None
        self._checked: dict[str, Any] = {}  # The evaluated samples, with their digests.

    def fitting_splits(self, part: Any, tunes: bool) -> list[Split[Any]]:
        self.data.connect(Needs.of(part, tunes))
        self.data.load(FITTING_SPLITS, bool(part.all_encoders()))
        require_valid_split(part, self.data)
        if part.is_training and part.encoders and getattr(self.data, "train_transform", None):
            image = None if self.data.eval_transform else self.data.training_example()
            self.data.reuses_transform = image is not None and not all(
                e.preprocessing.could_give(image) for e in part.encoders
            )
        return [self._split(name, part) for name in FITTING_SPLITS]

    def digests(self, split: str) -> list[str]:
        return digests_of(self.data.splits[split])

    def split_settings(self) -> dict[str, Any]:
        return self.data.used_split_settings()

    def counts(self) -> dict[str, float]:
        split = self.data.evaluated_split
        return self.data.case_overlap(split, self.system.trained_on) | self.data.counts(split)

    def split_name(self, stage: str) -> str:
        """A command's last look at the validation split must not land on the training curves."""
        own = "final_valid" if self.data.test_split == "valid" else self.data.test_split
        return "valid" if stage == "validate" else own or "test"

    def start_training(self, train: Split[Any], valid: Split[Any], items: Sequence[Any] | None) -> None:
        super().start_training(train, valid, items)
        data, encoders = self.data, self.system.all_encoders()
        has_frozen = any(encoder.frozen for encoder in encoders)

        def batching(split: Split[Any], *transforms: str) -> Batching:
            if not (encoders and any(getattr(data, name, None) for name in transforms)):
                return Batching(split.inputs, reads_pixels=not has_frozen and bool(encoders))
            if has_frozen:
                _ = split.inputs  # Fills the cache.
            return Batching(None)

        data.batching["train"] = (
            batching(train, "train_transform", "eval_transform") if items is None else Batching(Batch, items=items)
        )
        self.valid_samples = valid.samples
        if self.system.validates and valid.samples:
            data.batching["valid"] = batching(valid, "evaluation_transform")

    def connect_evaluation(self, stage: str) -> None:
        """Lightning asks for the loader before the start hook, so its `collate_fn` looks the inputs up later."""
        system = self.system
        tunes = system.tunes and (stage == "validate" or not system.is_built)
        self.data.connect(Needs.of(system, tunes))
        self.data.reuses_transform = any(part.has_own_transform for part in system.walk())
        self.data.batching[stage] = Batching(
            None if getattr(self.data, "evaluation_transform", None) else self._collate
        )

    def start_evaluation(self, stage: str) -> None:
        if stage == "fit":
            return
        self.connect_evaluation(stage)
        name = self.data.evaluated_split
        self.data.load([name], bool(self.system.all_encoders()))
        split = self._split(name, self.system)
        self._checked = {sample.id: sample for sample in split.samples}
        self._inputs = split.inputs

    def _collate(self, samples: list[Any]) -> Batch[Any]:
        return self._inputs([self._checked[sample.id] for sample in samples])

    def _samples(self, given: UserBatch, ids: Sequence[str], needs_targets: bool) -> list[ImageSample]:
        return [self._checked.get(sample.id, sample) for sample in super()._samples(given, ids, needs_targets)]

    def _is_transformed(self, encoder: Any, image: torch.Tensor) -> bool:
        return True

    def _split(self, name: str, part: Any) -> Split[Any]:
        data, samples = self.data, list(self.data.splits[name])

        def inputs() -> Any:
            encoders = part.all_encoders()
            if isinstance(data, FormData):
                require(
                    not (data.lazy and part.trains and name == "train"),
                    "Fine-tuning mines its negatives from the whole index. Leave --data.lazy out.",
                )
                if name not in FITTING_SPLITS:
                    return part.question_inputs(samples, data, self.device)
                require_named_services(self.system)
                with stated_encoding(data.encoding):
                    return QuestionInputs(encoders, samples, data, self.device)
            if data.evaluation_transform and encoders and samples:
                samples[:] = self._read(name, [data.pixel_loader(samples)], encoders)
                return self._cached_inputs(encoders)
            require_default_transform(part)
            return image_inputs(encoders, samples, self.device, data.workers(self.device), data.fast)

        return Split(samples, inputs, data.batch_size, data.names_of_concepts() if name == "train" else {})


class LoaderSource(Source):
    """The user's own DataModule, or plain loaders."""

    def __init__(self, system: Any, trainer: Trainer, datamodule: Any) -> None:
        super().__init__(system, trainer.strategy.root_device)
        self.trainer, self.datamodule = trainer, datamodule
        self.has_training_data = trainer.state.fn == "fit" or self._offers("train_dataloader")
        self._read_samples: dict[str, list[ImageSample]] = {}
        self._embedded: dict[str, set[str]] = {}

    def fitting_splits(self, part: Any, tunes: bool) -> list[Split[Any]]:
        require(
            self.has_training_data,
            f"{type(part).__name__} is made from training data. Give the Trainer a DataModule that has a "
            "`train_dataloader`, in place of plain loaders.",
        )
        train, valid = self._split("train", part), self._split("valid", part)
        require(bool(train.samples), "The training loader gives no samples.")
        require(
            bool(valid.samples) or not part.tunes or part.trains,
            f"{type(part).__name__} tunes on validation data. Give the DataModule a `val_dataloader`.",
        )
        return [train, valid]

    def start_evaluation(self, stage: str) -> None:
        if stage == "fit":
            self.valid_samples = self._split("valid", self.system).samples
        elif all(map(is_sized, loaders := _current_loaders(self.trainer))):
            self._read(stage, loaders, self.system.all_encoders())

    def _split(self, name: str, part: Any) -> Split[Any]:
        def inputs() -> ImageInputs:
            if not self._embedded[name] >= {encoder.key for encoder in part.all_encoders() if encoder.frozen}:
                read()
            return self._cached_inputs(part.all_encoders() if samples else [])

        def read() -> None:
            loaders, frozen = self._loaders(name), [encoder for encoder in self.system.all_encoders() if encoder.frozen]
            is_partial = name == "train" and part.is_training and not (frozen and all(map(is_sized, loaders)))
            # In place, because a random transform may give other digests on another pass.
            samples[:] = self._read(name, loaders, frozen, ENOUGH_TO_START if is_partial else None)
            self._embedded[name] = {encoder.key for encoder in frozen}

        if not (samples := self._read_samples.setdefault(name, [])):
            read()
        return Split(samples, inputs)

    @cached_property
    def _module_loaders(self) -> dict[str, list[Any]]:
        """The DataModule's own. It commonly makes only the datasets of the stage that it was last set up for."""
        stage, hooks = self.trainer.state.fn, {"train": "train_dataloader", "valid": "val_dataloader"}
        if stage != "fit":
            self.datamodule.setup("fit")
        found = {name: getattr(self.datamodule, hook)() for name, hook in hooks.items() if self._offers(hook)}
        if stage != "fit":
            self.datamodule.setup(stage)
        return {name: _listed(found.get(name)) for name in hooks}

    def _loaders(self, name: str) -> list[Any]:
        if self.datamodule is not None:
            return self._module_loaders[name]
        if name == "valid":
            return _listed(self.trainer.val_dataloaders)
        self.trainer.fit_loop.setup_data()
        return _listed(self.trainer.train_dataloader)

    def _offers(self, hook: str) -> bool:
        return self.datamodule is not None and is_overridden(hook, self.datamodule)


def source_for(system: Any, trainer: Trainer) -> Source:
    # A Trainer keeps its last DataModule even when it is given plain loaders. One that it is given learns of it anew.
    data = trainer.datamodule if getattr(trainer.datamodule, "trainer", None) is trainer else None  # type: ignore[attr-defined]
    if isinstance(data, Data) or system.task == "forms":
        require(
            isinstance(data, FormData) == (system.task == "forms"),
            f"A system of {system.task} cannot read this data. Forms need FormData itself, which has the terminology, "
            "and images need ImageData or your own loaders.",
        )
    is_ours = isinstance(data, Data)
    source = DataSource(system, data, trainer.strategy.root_device) if is_ours else LoaderSource(system, trainer, data)
    if data is not None:
        source.exits.callback(setattr, data, "trainer", None)
    if trainer.world_size == 1:  # The script may have a process group from an earlier run.
        source.exits.enter_context(collectives.local())
    return source


def require_default_transform(system: Any) -> None:
    require(
        not any(part.has_own_transform for part in system.walk()),
        "This system has learnt from images that your own transform prepared, and other pixels would give wrong "
        "results. Give the transform again, as in ImageData(root, eval_transform=transform) or "
        'medanno.load(path, data={"eval_transform": transform}); or give `predict` its float tensors.',
    )


def require_valid_split(system: Any, data: Data) -> None:
    require(
        bool(data.splits["valid"]) or not system.tunes,
        "This system tunes on a validation split, and there is none. Add one, or set --data.holdout 0.15.",
    )


def _current_loaders(trainer: Trainer) -> list[Any]:
    if trainer.predicting:
        return _listed(trainer.predict_dataloaders)
    return _listed(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)


def _listed(loaders: Any) -> list[Any]:
    if loaders is None:
        return []
    return (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders, "sequential")).flattened


def _id(place: int, loader: int) -> str:
    return f"{loader}:{place}" if loader else str(place)
