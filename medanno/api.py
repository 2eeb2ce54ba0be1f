"""What scripts use: `medanno.train`, `medanno.evaluate` and `medanno.load`."""

import json
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from medanno.cache.terminologies import as_terminology_setting
from medanno.callbacks.bertscore import BertScoring
from medanno.config.flags import Flags
from medanno.config.jobs import Job, require_evaluation_only, resolve
from medanno.config.recipes import load_recipe, recipe_names
from medanno.distributed import collectives
from medanno.errors import InputError, require
from medanno.formats.forms.coded import Annotation
from medanno.formats.images.arrays import is_dicom_dataset, is_one_image
from medanno.lists import plain_data
from medanno.precision import require_float64
from medanno.predictions import Embeddings
from medanno.runs.execution import train_job
from medanno.runs.members import Members
from medanno.runs.outputs import score_split, warn_about
from medanno.runs.predicting import batches_of, embed_objects, search_terminology
from medanno.runs.stored import Stored, open_checkpoint, require_predictions
from medanno.runs.tracking import Tracking, tracking_of
from medanno.runs.trainers import start_processes

PathLike = str | os.PathLike[str]
_LOCKS: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()  # Apart from a Predictor, so that it pickles.


class Predictor:
    """A checkpoint, ready to predict. `system` is its LightningModule.

    It keeps nothing from one call to the next, and adds nothing to the cache. Calls from several threads take turns.
    """

    def __init__(self, stored: Stored, device: torch.device) -> None:
        require_float64(device)
        self.system = stored.system.to(device)
        for encoder in self.system.all_encoders() if device.type != "cpu" else ():  # Else each call would move them.
            encoder.to(device)
        self._data, self._path = stored.make_data(), stored.path

    def embed(self, inputs: Iterable[Any]) -> Embeddings:
        """The `ids` and the `vectors` that its encoders give those inputs."""
        require(bool(inputs := _listed(inputs)), "There is nothing to embed.")
        with self._turn():
            return embed_objects(self.system, self._data, inputs)

    def search(self, text: str, count: int = 10) -> list[Annotation]:
        """An annotator's best concepts for a term, or those with that id."""
        require(self.system.task == "forms", f"{self._path}: is for images. `search` needs an annotator of forms.")
        with self._turn():
            return search_terminology(text, count, self._data, lambda: self.system)[0]

    def predict(self, inputs: Iterable[Any]) -> list[Any]:
        """One typed prediction for each input, in their order.

        An image is a path, bytes, an open file, a PIL image, an array, a tensor or a pydicom dataset.
        A question is its text, or a dict with `text` and perhaps `section`, `parent`, `options`, `language` and `id`.
        """
        require_predictions(type(self.system), self._path)
        if not (inputs := _listed(inputs)):
            return []
        with self._turn():
            batches = batches_of(self.system, self._data, inputs)
            return [prediction for batch in batches for prediction in self.system.answers(batch)]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Tokenizers and the encoders' quick paths serve one thread at a time."""
        with _LOCKS.setdefault(self.system, threading.Lock()), collectives.local():
            yield


def load(
    path: PathLike,
    device: str | torch.device | None = None,
    model: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Predictor:
    """Opens a checkpoint or a run folder, or builds a recipe in which nothing trains, on a GPU if there is one.

    `model` and `data` are the dotted flags. A terminology may also be a dict from ids to their names.
    """
    own_device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if path in recipe_names() and not Path(path).exists():
        flags = Flags(model=_as_flags(model or {}), data=_as_flags(_data_settings(data or {})))
        return Predictor(_built(resolve(load_recipe(os.fspath(path)), flags), own_device), own_device)
    sections = {"model": _plain(model or {}), "data": _data_settings(data or {})}
    return Predictor(open_checkpoint(Path(path), Flags(), sections, must_predict=False), own_device)


def train(
    config: PathLike | Mapping[str, Any],
    data: PathLike | Mapping[str, Any],
    out: PathLike,
    model: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    wandb: Mapping[str, Any] | None = None,
    seed: int | None = None,
    final: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    folds: int | None = None,
) -> Path:
    """`medanno train`. Returns the path of model.ckpt.

    `config` is a recipe's name, a YAML file or a recipe as a dict. `data` is a folder, or the `--data.*` flags.
    It uses the current device. If `trainer` names more, Lightning runs the whole script once for each.
    """
    recipe = load_recipe(_plain(config) if isinstance(config, Mapping) else os.fspath(config))
    recipe |= {} if folds is None else {"folds": folds}
    with _devices(recipe.get("trainer", {}), trainer or {}) as trainer:
        sections = {"model": model, "data": _data_settings(data), "trainer": trainer, "wandb": wandb}
        flags = Flags(**{section: _as_flags(given or {}) for section, given in sections.items()})
        return train_job(resolve(recipe, flags, seed, final), tracking_of(recipe, flags), Path(out), resume, overwrite)


def evaluate(
    ckpt: PathLike,
    data: PathLike | Mapping[str, Any],
    split: str | None = None,
    model: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    bertscore: str | None = None,
) -> dict[str, float]:
    """The metrics of `medanno evaluate --ckpt`, with no file written. `data` is a folder, or the `--data.*` flags.

    `bertscore` names the model of `--bertscore`.
    It uses the current device. If `trainer` names more, Lightning runs the whole script once for each.
    """
    with _devices({}, trainer or {}) as trainer:
        sections = {"model": model or {}, "data": _data_settings(data), "trainer": trainer}
        stored = open_checkpoint(Path(ckpt), Flags(), sections)
        if not _is_single(trainer):
            start_processes(stored.trainer)
        datamodule, split = stored.data_with(split)
        require(not bertscore or stored.system.task == "captions", "bertscore scores captions only. Leave it out.")
        callbacks = [BertScoring(bertscore)] if bertscore else []
        metrics = score_split(stored.system, datamodule, split, stored.trainer, callbacks=callbacks)
        warn_about(metrics, split)
    return metrics


@contextmanager
def _devices(recipe: Mapping[str, Any], trainer: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the Trainer's settings, on the current device unless they or the recipe's name others."""
    on_gpu = torch.cuda.is_available() and {**recipe, **trainer}.get("accelerator") != "cpu"
    named = recipe.get("devices", "auto")
    trainer = {"devices": named if named != "auto" else [torch.cuda.current_device()] if on_gpu else 1, **trainer}
    with ExitStack() as stack:
        if _is_single({**recipe, **trainer}):  # The script may be one rank of the user's own job, and keeps its GPU.
            stack.enter_context(collectives.local())
            stack.enter_context(torch.cuda.device(torch.cuda.current_device() if on_gpu else -1))
        yield trainer


def _listed(inputs: Any) -> list[Any]:
    if isinstance(inputs, np.ndarray | torch.Tensor) and is_one_image(tuple(inputs.shape)):
        return [inputs]
    is_one = isinstance(inputs, str | bytes | bytearray | memoryview | Mapping) or hasattr(inputs, "read")
    return [inputs] if is_one or is_dicom_dataset(inputs) or not isinstance(inputs, Iterable) else list(inputs)


def _is_single(trainer: Mapping[str, Any]) -> bool:
    devices = trainer["devices"]
    return trainer.get("num_nodes", 1) == 1 and (len(devices) if isinstance(devices, list) else devices) == 1


def _data_settings(data: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    settings = data if isinstance(data, Mapping) else {"root": data}
    return _plain({k: as_terminology_setting(v) if k == "terminology" else v for k, v in settings.items()})


def _built(job: Job, device: torch.device) -> Stored:
    require_evaluation_only(job)
    with collectives.local(), tempfile.TemporaryDirectory() as scratch:
        data = job.read_data()
        system = Members(Path(scratch), Tracking(mode="disabled"), device).prepare(job, data, [], lambda: None)
        system.seed = job.seed
        system.build_from(data, device)
    return Stored(Path(job.name), system.eval(), job.data, job.trainer)


def _as_flags(settings: Mapping[str, Any]) -> dict[str, str]:
    """As on the command line, so that they reach the same members."""

    def refuse(value: Any) -> None:
        raise InputError(
            f"medanno.train writes its settings to config.yaml, which cannot hold a {type(value).__name__}. "
            'Give it as {"class_path": …, "init_args": {…}}, or use your own Trainer.'
        )

    return {name: v if isinstance(v, str) else json.dumps(v, default=refuse) for name, v in _plain(settings).items()}


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _plain(value) if isinstance(value, Mapping) else plain_data(value) for name, value in settings.items()
    }
