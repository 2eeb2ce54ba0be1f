"""Predictions, vectors and searches for new inputs, without a Trainer. Nothing here changes the system or the data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from medanno.annotation.cleanup import wording_key
from medanno.batches import Batch, Split
from medanno.datamodules.forms import FormData
from medanno.datamodules.pixels import as_tensor
from medanno.errors import require
from medanno.formats.forms.coded import Annotation
from medanno.formats.images.folder import ImageSample
from medanno.formats.images.pictures import open_image
from medanno.formats.text import stated_encoding
from medanno.inputs.images import image_inputs
from medanno.inputs.services import require_named_services
from medanno.inputs.sources import require_default_transform
from medanno.inputs.user_batches import PixelEmbedder, UserBatch
from medanno.models.base import System
from medanno.predictions import Embeddings
from medanno.retrieval.lookup import concepts_with_id

IMAGES_AT_ONCE = 2048  # Their vectors are held in memory.


def batches_of(system: Any, data: Any, inputs: Sequence[Any]) -> Iterator[Batch[Any]]:
    """For a script's own objects, on the system's device. The cache is read, and no vector is added to it."""
    encoders, device = system.all_encoders(), system.device
    has_floats = any(part.has_own_transform for part in system.walk()) and all(map(_is_floats, inputs))
    if encoders and (has_floats or getattr(data, "eval_transform", None)):
        yield from _transformed_batches(system, data, inputs)
        return
    require_default_transform(system)
    samples, is_form = data.samples_from(inputs), isinstance(data, FormData)
    for some in [samples] if is_form else _in_parts(samples, IMAGES_AT_ONCE):
        if is_form:
            made: Any = system.question_inputs(some, data, device, stores=False)
        else:
            made = image_inputs(encoders, some, device, data.workers(device) * (len(some) > 64), data.fast, False)
        yield from (made(part).to(device) for part in _in_parts(some, data.batch_size))


def _transformed_batches(system: System, data: Any, inputs: Sequence[Any]) -> Iterator[Batch[Any]]:
    if data.eval_transform:
        samples = data.samples_from(inputs)
    else:
        samples = [ImageSample(str(place)) for place in range(len(inputs))]
    for pairs in _in_parts(list(zip(samples, inputs, strict=True)), data.batch_size):
        images = [data.eval_transform(open_image(sample.image)) if sample.image else own for sample, own in pairs]
        given = UserBatch(list(map(as_tensor, images)))
        yield PixelEmbedder(system.device).batch([sample for sample, _ in pairs], given, system.all_encoders())


def embed_objects(system: System, data: Any, inputs: Sequence[Any]) -> Embeddings:
    encoders = _with_vectors(system.all_encoders())
    if isinstance(data, FormData):
        require_named_services(system)
        return embed_samples(encoders, data, data.samples_from(inputs), system.device, stores=False)
    parts = [
        (batch.ids, _joined([batch.inputs[encoder.key].cpu().numpy() for encoder in encoders]))
        for batch in batches_of(system, data, inputs)
    ]
    return Embeddings([id_ for ids, _ in parts for id_ in ids], np.concatenate([vectors for _, vectors in parts]))


def embed_samples(
    encoders: Sequence[Any], data: Any, samples: Sequence[Any], device: torch.device, stores: bool = True
) -> Embeddings:
    """Questions are embedded as they are worded, which needs no terminology."""
    encoders = _with_vectors(encoders)
    if isinstance(data, FormData):
        with stated_encoding(data.encoding):
            parts = [own.embed_questions(own.texts(samples, device), device, data.fast, stores) for own in encoders]
    else:
        split = Split(list(samples), lambda: image_inputs(encoders, samples, device, data.workers(device), data.fast))
        parts = [split.vectors(encoder).numpy() for encoder in encoders]
    return Embeddings([sample.id for sample in samples], _joined(parts))


def search_terminology(text: str, count: int, data: Any, annotator: Callable[[], Any]) -> tuple[list[Annotation], str]:
    """The concepts with that id, or else an annotator's best and its English reading of the text, if it has one.

    An id needs no model, so `annotator` makes it.
    """
    require(count > 0, "The number of results must be at least 1.")
    data.samples_from([text])  # Refuses an empty one.
    if found := concepts_with_id(data.concepts, text):
        return found[:count], ""
    with torch.no_grad():
        batch: Any = next(batches_of(system := annotator(), data, [text]))
        queries = [query for reading in batch.readings for query in reading.queries if query.words]
        english = dict.fromkeys(query.english for query in queries if wording_key(query.english) != wording_key(text))
        return system.annotate(batch, [count])[0][count], "; ".join(english)


def _with_vectors(encoders: Sequence[Any]) -> list[Any]:
    found = [own for own in {encoder.key: encoder for encoder in encoders}.values() if getattr(own, "sentences", True)]
    require(bool(found), "This system has no encoder, so it has no vectors.")
    return found


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Several encoders' vectors side by side. A feature map is averaged."""
    return np.concatenate([part.mean(1) if part.ndim == 3 else part for part in parts], axis=1)


def _in_parts(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _is_floats(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_floating_point()
