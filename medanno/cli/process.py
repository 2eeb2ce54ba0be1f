"""Settings of the whole process. Only the command line makes them: a script's process is the user's to tune."""

import ctypes
import gc
import logging
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

WARNINGS = (
    ".*does not have many workers",  # Cached vectors need none.
    "The number of training batches .* is smaller than the logging interval",  # Our metrics are logged by the epoch.
    "Checkpoint directory .* exists and is not empty",  # It is the run folder.
    r"Found \d+ module\(s\) in eval mode",  # Frozen layers.
    "Using `DistributedSampler` with the dataloaders",  # Each id is counted once.
    "Total length of `list` across ranks is zero",  # A system without a validation step.
    "You defined a `validation_step` but have no `val_dataloader`",
    "The `srun` command is available on your system but is not used",
    "GPU available but not used",
    "There is a wandb run already in progress",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's use of torch.
    "Passing `no_repeat_ngram_size` with `inputs_embeds`",
)
BANNERS = (
    "[GT]PU available|.{0,3}Tip: |LOCAL_RANK|Initializing distributed|-{20,}\ndistributed_backend|"
    "SLURM auto-requeueing|Loading `train_dataloader` to estimate|"
    r"Using .* Mixed Precision|`Trainer\(\w+=.*\)` was configured|`Trainer.fit` stopped|Restor(ing|ed all) states|"
    "Found current_model_state|You're using the WeightAveraging callback, but saving"
)
LOG_RECORDS = {
    "pytorch_lightning.utilities.rank_zero": BANNERS,
    "pytorch_lightning.accelerators.cuda": BANNERS,
    "pytorch_lightning.trainer.connectors.signal_connector": BANNERS,
    "lightning_fabric.utilities.rank_zero": BANNERS,
    "lightning_fabric.utilities.distributed": BANNERS,
    "transformers.modeling_utils": "(?s).*LOAD REPORT",  # Of heads and poolers that an encoder does not use.
    "huggingface_hub.utils._http": ".*You are sending unauthenticated requests",
}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hides the libraries' messages that concern our code, or only repeat a setting."""
    with warnings.catch_warnings(), ExitStack() as undo:
        for message in WARNINGS:
            warnings.filterwarnings("ignore", message)
        for name, pattern in LOG_RECORDS.items():
            logger, hide = logging.getLogger(name), _Hide(pattern)
            logger.addFilter(hide)
            undo.callback(logger.removeFilter, hide)
        yield


class _Hide(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not re.match(self.name, record.getMessage())


def keep_freed_memory() -> None:
    """Makes glibc keep the memory that tensors free. Faulting its pages in again can take a third of a CPU run."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def collect_garbage_seldom() -> None:
    """Spaces out full collections. Each walks the libraries' million objects, which adds seconds to a short run."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
