"""Batches and splits, as modules see them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

from medanno.cache.terminologies import Terminology
from medanno.formats.forms import Question

FITTING_SPLITS = ("train", "valid")


class Identified(Protocol):
    @property
    def id(self) -> str: ...


Sample = TypeVar("Sample", bound=Identified)


class NoTensors(list[Any]):
    """A list that Lightning does not search for tensors to move. It would refuse our frozen dataclasses."""

    def to(self, *_: Any, **__: Any) -> Self:
        return self


@dataclass
class Batch(Generic[Sample]):
    """Samples, and what the encoders need of them.

    `inputs` has one entry for each encoder's key: its vectors if it is frozen, else pixels.
    """

    samples: list[Sample]
    inputs: dict[str, Tensor] = field(default_factory=dict)
    loader: int = field(default=0, kw_only=True)
    """Lightning's `dataloader_idx`."""
    padding: int = field(default=0, kw_only=True)
    """How many of the last samples are repeats, with which a distributed sampler has padded this rank's shard."""

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self.samples]

    @property
    def keys(self) -> list[tuple[int, str]]:
        """What tells samples apart across a run's loaders."""
        return [(self.loader, sample.id) for sample in self.samples]

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        inputs = {key: value.to(device, non_blocking=non_blocking) for key, value in self.inputs.items()}
        return replace(self, inputs=inputs)

    def pin_memory(self) -> Self:
        return replace(self, inputs={key: value.pin_memory() for key, value in self.inputs.items()})


@dataclass(kw_only=True)
class FormBatch(Batch[Question]):
    """A batch of questions, with the terminology to search.

    By an encoder's key: `texts` are the questions as it reads them, `indexes` its vectors of the terminology.

    The index of an encoder that cleans has the rows of `wordings_of` it. `with_whole_forms` gives a batch that has all
    the questions of this one's forms, form by form, and their numbers in `form_sizes`. Encoders that clean give each
    question a `Reading`, and `query_vectors` has, by their keys, the vectors of its queries.
    """

    texts: dict[str, list[str]]
    terminology: Terminology
    indexes: dict[str, Any]
    wordings: Any = None
    with_whole_forms: Any = None
    form_sizes: Sequence[int] = ()
    readings: Sequence[Any] = ()
    query_vectors: Mapping[str, Any] = field(default_factory=dict)

    def wordings_of(self, encoder: Any) -> Any:
        return self.wordings[encoder.cleans]


@dataclass
class Split(Generic[Sample]):
    """A whole split, the same on every rank.

    Its first batch or vectors start the embedding pass, which the ranks share. So every rank must ask for them.
    """

    samples: list[Sample]
    make_inputs: Callable[[], Any]
    batch_size: int = 64
    concept_names: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> Any:
        """The callable from some of the samples to their batch."""
        return self.make_inputs()

    def vectors(self, encoder: Any, rows: Sequence[int] | None = None) -> Tensor:
        """A frozen encoder's vectors for those samples, or for all, on the CPU."""
        return self.inputs.vectors(encoder.key, self.samples if rows is None else [self.samples[row] for row in rows])

    def batches(self) -> Iterator[Batch[Sample]]:
        for start in range(0, len(self.samples), self.batch_size):
            yield self.inputs(self.samples[start : start + self.batch_size])


def digests_of(samples: Sequence[Any]) -> list[str]:
    """Those that name a file's or a question's content."""
    return sorted({digest for sample in samples if (digest := sample.digest) and not is_of_pixels(digest)})


def is_of_pixels(digest: str) -> bool:
    """Whether it names the output of a user's transform, which says nothing about the image that went in."""
    return digest.startswith("px")


def vocabulary_of(concepts: Sequence[str]) -> list[str]:
    """Each concept once, sorted, in its first spelling. Letter case does not tell concepts apart."""
    return sorted({concept.upper(): concept for concept in reversed(concepts)}.values())
