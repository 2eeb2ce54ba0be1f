"""Every collective. With one process, each of these does the obvious local thing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from pytorch_lightning import Trainer
from torch import Tensor

from medanno.distributed import stopping
from medanno.distributed.lightning_internals import spawns_or_forks
from medanno.distributed.stop_channel import StopChannel
from medanno.errors import InputError, ReportedElsewhere

Item = TypeVar("Item")
Key = TypeVar("Key", str, tuple[int, str])
_is_local = ContextVar("is_local", default=False)
_long_timeout_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
LONG_TIMEOUT = timedelta(days=2)


def start(trainer: Trainer) -> None:
    """Starts the trainer's processes now, so that they can share the work that comes before its loops."""
    if spawns_or_forks(trainer):
        raise InputError("Strategies that spawn or fork need your own Trainer. Here, use --trainer.strategy ddp.")
    if trainer.strategy.launcher is not None and not dist.is_initialized():
        strategy: Any = trainer.strategy
        strategy.launcher.launch(lambda: None, trainer=trainer)
        strategy.set_world_ranks()
        if trainer.world_size > 1:
            children = strategy.launcher.procs
            stopping.join(
                lambda: StopChannel(strategy.cluster_environment, trainer.global_rank, trainer.world_size, children)
            )
    trainer.strategy.setup_environment()


@contextmanager
def local() -> Iterator[None]:
    """Within it, this process ignores the others: a user's own distributed script may predict on one rank only."""
    token = _is_local.set(True)
    try:
        yield
    finally:
        _is_local.reset(token)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() and not _is_local.get() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() and not _is_local.get() else 1


def is_rank_zero() -> bool:
    return rank() == 0


def shard(items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: world_size()]


def gather(item: Item) -> list[Item]:
    """Every rank's item, on every rank. Tensors in it belong on the CPU."""
    if world_size() == 1:
        return [item]
    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item, _long_timeout_group())
    return items


def _long_timeout_group() -> Any:
    """A process group that outlasts long work on one rank. Lightning's own times out after 30 minutes."""
    if dist.group.WORLD not in _long_timeout_groups:
        group: Any = dist.new_group(timeout=LONG_TIMEOUT)
        _long_timeout_groups[dist.group.WORLD] = group
        dist.all_gather_object([None] * world_size(), None, group)  # NCCL connects at the first use.
    return _long_timeout_groups[dist.group.WORLD]


def any_rank(is_true: bool, device: torch.device) -> bool:
    """Whether it is true on any rank. This waits for the device, so in a training step use `DeferredAllReduce`."""
    if world_size() == 1:
        return is_true
    count = torch.tensor(int(is_true), device=device)
    dist.all_reduce(count)
    return bool(count)


class DeferredAllReduce:
    """An all-reduce of a flag whose answer comes one call late.

    `any_rank` of the call before. The device has this step's work queued while the last one's answer is read.
    """

    def __init__(self) -> None:
        self._pending: tuple[Tensor, Any] | None = None

    def __call__(self, is_true: bool, device: torch.device) -> bool:
        if world_size() == 1:
            return is_true
        count = torch.full((), int(is_true), device=device)
        dist.all_reduce(count)
        earlier = self._pending
        self._pending = count.to("cpu", non_blocking=True), torch.get_device_module(device).Event()
        self._pending[1].record()
        if earlier is None:
            return False
        answer, arrival = earlier
        arrival.synchronize()
        return bool(answer)


def gather_by_id(records: Mapping[Key, Item]) -> dict[Key, Item]:
    """One record for each id, sorted by id: the repeats that pad a distributed sampler drop out."""
    merged = {id_: record for part in reversed(gather(dict(records))) for id_, record in part.items()}
    return {id_: merged[id_] for id_ in sorted(merged)}


@contextmanager
def barrier() -> Iterator[None]:
    """Waits for all ranks at the block's end. An input error on any of them is raised on all."""
    error = None
    if world_size() > 1:
        _long_timeout_group()  # While no rank is busy yet.
    try:
        yield
    except InputError as caught:
        error = caught
    if messages := [message for message in gather(error and str(error)) if message]:
        raise (InputError if rank() == 0 else ReportedElsewhere)(messages[0]) from error


def on_rank_zero(work: Callable[[], Item]) -> Item:
    """Rank 0 does the work, such as writing a file; all ranks wait for it and get its result."""
    results = []
    with barrier():
        if rank() == 0:
            results.append(work())
    return gather(results)[0][0]


def gather_with_gradients(rows: Tensor) -> Tensor:
    """All ranks' rows, equally many from each. A loss over them has the gradients of a single process."""
    if world_size() == 1:
        return rows
    return sum_with_gradients(
        torch.cat([rows if own == rank() else torch.zeros_like(rows) for own in range(world_size())])
    )


def sum_with_gradients(tensor: Tensor) -> Tensor:
    return _AllReduce.apply(tensor)


class _AllReduce(torch.autograd.Function):
    """A sum over the ranks that gradients flow through. torch has deprecated its public one."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        dist.all_reduce(total := tensor.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _AllReduce.apply(gradient)
