"""Loaders that batch alike on any number of ranks, and go on in the middle of an epoch."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from pytorch_lightning.utilities import suggested_max_num_workers
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler

from medanno.distributed import collectives
from medanno.errors import require


class ResumingSampler(DistributedSampler[int]):
    """A distributed sampler that can go on in the middle of an epoch.

    It skips `done` samples of `resumed_epoch`. Its length stays a whole epoch's, because Lightning counts on.
    With a user's `own` sampler, it deals that one's draws out to the ranks.
    """

    resumed_epoch = done = 0

    def __init__(self, dataset: Any, ranks: int, rank: int, shuffle: bool, seed: int, own: Any = None) -> None:
        is_sharded = isinstance(own, DistributedSampler)
        size = len(dataset) if own is None else len(own) * (ranks if is_sharded else 1)
        super().__init__(range(size), ranks, rank, shuffle, seed)  # type: ignore[arg-type]
        self.own = own

    def __iter__(self) -> Iterator[int]:
        rows = super().__iter__() if self.own is None else self._drawn()
        return islice(rows, self.done if self.epoch == self.resumed_epoch else 0, None)

    def _drawn(self) -> Iterator[int]:
        if hasattr(self.own, "set_epoch"):
            self.own.set_epoch(self.epoch)
        with isolate_rng(include_cuda=False):
            torch.default_generator.manual_seed(self.seed + self.epoch)  # Alike on all ranks, and after resuming.
            rows = list(self.own)
        if isinstance(self.own, DistributedSampler):
            return iter(rows)
        return islice(cycle(rows), self.rank, self.total_size, self.num_replicas)


def balanced_sampler(samples: Sequence[Any]) -> WeightedRandomSampler:
    """Draws an image in inverse proportion to the uses of its rarest concept. Having none counts as a concept."""
    require(any(sample.concepts for sample in samples), "--data.sampler balanced needs concepts to balance.")
    labels = [[concept.upper() for concept in sample.concepts or ("",)] for sample in samples]
    uses = Counter(concept for own in labels for concept in own)
    return WeightedRandomSampler([1 / min(map(uses.__getitem__, own)) for own in labels], len(samples))


class StatefulLoader(DataLoader[Any]):
    """A loader whose position Lightning saves in a checkpoint. It needs a `ResumingSampler` and a generator."""

    sampler: ResumingSampler
    batch_size: int
    batches = 0

    def __iter__(self) -> Any:
        # One draw for each epoch, as a plain loader makes, so that persistent workers do not shift dropout's numbers.
        self.generator.manual_seed(int(torch.empty((), dtype=torch.int64).random_()))
        is_resumed = self.sampler.epoch == self.sampler.resumed_epoch
        self.batches = self.sampler.done // self.batch_size if is_resumed else 0
        return self._counted(super().__iter__())

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self.batches += 1
            yield batch

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.sampler.epoch, "batches": self.batches, "ranks": self.sampler.num_replicas}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if state["ranks"] == self.sampler.num_replicas:  # Else the shards differ.
            self.sampler.resumed_epoch, self.sampler.done = state["epoch"], state["batches"] * self.batch_size


def worker_count(local_ranks: int | None) -> int:
    """One for each of this rank's cores, less the training loop's. SLURM has divided the cores among the ranks."""
    is_divided = "SLURM_CPUS_PER_TASK" in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    local_ranks = local_ranks or min(collectives.world_size(), torch.cuda.device_count()) or 1
    if is_divided:
        return max(1, int(os.environ["SLURM_CPUS_PER_TASK"]) - 1)
    return suggested_max_num_workers(local_ranks)
