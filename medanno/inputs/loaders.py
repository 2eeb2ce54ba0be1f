"""A pass over a user's loader that visits each sample once, whatever its sampler and the number of ranks."""

from collections.abc import Iterator
from typing import Any

from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import (
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    WeightedRandomSampler,
)

from medanno.datamodules.pixels import seed_generators
from medanno.distributed import collectives


def is_sized(loader: Any) -> bool:
    """Whether it is a DataLoader that batches a dataset's samples by their indices."""
    is_indexed = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    return is_indexed and loader.batch_sampler is not None


def padded_size(loader: Any) -> int | None:
    """The number of samples that its distributed sampler deals out before it pads. None if it has no such sampler."""
    sampler: Any = _sampler(loader) if is_sized(loader) else None
    return len(sampler.dataset) if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1 else None  # type: ignore[arg-type]


def single_pass(loader: Any, most: int | None = None) -> Iterator[Any]:
    """This rank's batches, of about `most` samples in all. The random state of the training that follows is kept."""
    with isolate_rng(include_cuda=False):
        if not is_sized(loader):
            limit = most and most // (getattr(loader, "batch_size", None) or 64)
            yield from (batch for _, batch in zip(range(limit or 2**63), loader, strict=False))
            return
        rows = _rows(loader)
        rows = rows[:: len(rows) // most + 1] if most else rows
        yield from DataLoader(
            _Seeded(loader.dataset),
            loader.batch_size or getattr(loader.batch_sampler, "batch_size", 32),
            sampler=collectives.shard(rows),
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )


def _rows(loader: DataLoader[Any]) -> list[int]:
    """The indices that it can draw. A sampler may keep the validation images of the same dataset out."""
    sampler = _sampler(loader)
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    if type(sampler) is DistributedSampler:
        return list(range(len(sampler.dataset)))  # type: ignore[arg-type]
    seed_generators(0)
    drawn = sampler if sampler is not None else (row for batch in loader.batch_sampler or () for row in batch)
    return sorted({row for shard in collectives.gather(set(map(int, drawn))) for row in shard})


def _sampler(loader: DataLoader[Any]) -> Any:
    return getattr(loader.batch_sampler, "sampler", None)


class _Seeded(Dataset[Any]):
    """A dataset whose random transforms depend on the index alone, and not on the rank."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, row: int) -> Any:
        seed_generators(row)
        return self.dataset[row]
