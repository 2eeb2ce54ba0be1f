"""Runs a job's members, depth first, each once, into folders that their settings and data name."""

import gc
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from medanno import checkpoint, migrations
from medanno.batches import FITTING_SPLITS, digests_of
from medanno.config import settings
from medanno.config.jobs import HARDWARE, Job
from medanno.config.local_models import with_local_models
from medanno.datamodules.base import Data
from medanno.distributed import collectives
from medanno.formats import run_folder
from medanno.formats.digests import content_digest
from medanno.formats.text import stated_encoding
from medanno.inputs.services import require_named_services, services_in
from medanno.inputs.sources import require_valid_split
from medanno.models.base import System
from medanno.models.storage import load_system, save_system
from medanno.progress import note
from medanno.runs.fitting import fit
from medanno.runs.tracking import Tracking, described, in_sweep, loggers, store_checkpoint

CPU = torch.device("cpu")
REPORTING = (
    "log_every_n_steps",
    "logger",
    "profiler",
    "enable_model_summary",
    "default_root_dir",
    "num_sanity_val_steps",
)
"""Trainer settings that change what a run shows, not what it learns."""


class Members:
    """A folder of members. Only a table's need artifacts of their own: an ensemble's checkpoint holds its members."""

    def __init__(
        self, folder: Path, tracking: Tracking, device: torch.device = CPU, stores_checkpoints: bool = False
    ) -> None:
        self.folder, self.device, self.stores_checkpoints = folder, device, stores_checkpoints
        self.tracking = replace(tracking, name=None, group=tracking.group or folder.absolute().parent.name)
        self._signatures: dict[str, tuple[str, str]] = {}
        self._last_data: tuple[str, Data] | None = None
        self._folders: dict[Path, Path] = {}
        self._keys: dict[tuple[str, bool], str] = {}

    def folder_of(self, job: Job) -> Path:
        """A folder under an earlier key serves if it was made from these images."""
        fold = "".join(f"-fold{job.data[name]}" for name in ("outer_fold", "fold") if job.data.get(f"{name}s"))
        name = f"{job.name.replace('/', '-')}{fold}"
        own, earlier = (self.folder / f"{name}-{self.key(job, as_before)}" for as_before in (False, True))
        if own not in self._folders:
            serves = own != earlier and collectives.on_rank_zero(lambda: not own.exists() and _still_fits(earlier, job))
            self._folders[own] = earlier if serves else own
        return self._folders[own]

    def key(self, job: Job, as_before: bool = False) -> str:
        """Equal for jobs that make the same system from the same data, wherever that lies and whatever runs them.

        `as_before` gives the earlier key, of `migrations.signature_by_size`.
        """
        if (asked := (repr(job), as_before)) not in self._keys:  # A table asks for each member's key many times.
            self._keys[asked] = self._key(job, as_before)
        return self._keys[asked]

    def _key(self, job: Job, as_before: bool) -> str:
        key = partial(self.key, as_before=as_before)
        where = (*job.data_class.source_settings, *job.data_class.split_settings, "num_workers")
        ignored = HARDWARE if as_before else (*HARDWARE, *REPORTING)
        model = settings.without_unused_options(job.system_class, "model", job.model_settings(key))
        facts: dict[str, Any] = {
            "system": job.system,
            "model": with_local_models(model, content_digest),
            "members": [[key(m), m.group] if isinstance(m, Job) else content_digest(Path(m)) for m in job.members],
            "labels": self.signature(job, by_size=as_before),
        }
        if job.data["fast"]:
            facts["fast"] = True
        if job.system_class.trains:
            data = settings.without_unused_options(job.data_class, "data", job.data)
            trainer = settings.changed(Trainer, "trainer", job.trainer)
            facts["seed"] = job.seed
            facts["data"] = {name: value for name, value in data.items() if name not in where}
            facts["trainer"] = {name: value for name, value in trainer.items() if name not in ignored}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]

    def made_from(self, job: Job, split: str, as_before: bool = False) -> str:
        """Names an evaluation of the job on that split."""
        return f"{self.key(job, as_before)} {self.signature(job, (split,), as_before)[:10]}\n"

    def is_finished(self, job: Job) -> bool:
        return collectives.on_rank_zero((self.folder_of(job) / run_folder.MODEL).exists)

    def checkpoint_of(self, job: Job) -> Path:
        """Fits it, unless it is there."""
        if not self.is_finished(job):
            with owning(self.folder_of(job)):
                self._fit(job, self.folder_of(job))
            gc.collect()  # A Trainer lives in reference cycles, and the next member's workers would inherit it.
        return self.folder_of(job) / run_folder.MODEL

    def _fit(self, job: Job, folder: Path) -> None:
        system, data = self.assemble(job), self.data_of(job)
        note(f"Fitting {folder}")
        _load_splits(system, data, [], bool(system.all_encoders()))
        collectives.on_rank_zero(lambda: run_folder.write_config(folder, config_of(job, self.tracking)))
        tracking = self.tracking_for(system.trains)
        with loggers(folder, described(job.as_recipe()), tracking, "member") as run_loggers:
            fit(job, system, data, self.device, folder, run_loggers)
            save(system, folder)
            store_checkpoint(tracking, run_loggers, folder)

    def tracking_for(self, has_own_run: bool) -> Tracking:
        """A member's. In a sweep, the client would put everything into the trial's one run."""
        tracking = self.tracking if has_own_run and not in_sweep() else replace(self.tracking, mode="disabled")
        return replace(tracking, predictions=0, checkpoints=tracking.checkpoints and self.stores_checkpoints)

    def assemble(self, job: Job) -> System:
        """The job's system with its encoders and members, yet to be trained and built."""
        paths = [self.checkpoint_of(member) if isinstance(member, Job) else Path(member) for member in job.members]
        model = job.model_settings(lambda encoder: str(self.checkpoint_of(encoder)))
        with collectives.barrier():
            system = job.system_class(**model)
            system.members.extend(map(load_system, paths))
        system.services = set().union(*(services_in(part.model.get("translator")) for part in job.walk()))
        system.load_encoders()
        system.member_groups = [m.group or 0 if isinstance(m, Job) else -1 - i for i, m in enumerate(job.members)]
        return system

    def prepare(self, job: Job, data: Data, splits: list[str], when_checked: Callable[[], None]) -> System:
        """Like `assemble`, but it checks all encoders and images, and says so, before the first member trains."""
        if not job.dependencies():
            system = self.assemble(job)
            _load_splits(system, data, splits, bool(system.all_encoders()))
            check_translators(system, data, splits, self.device)
            when_checked()
            return system
        _load_splits(job.bare_system(), data, splits, job.needs_inputs())
        for part in pretrained_parts(job.walk()):
            check_translators(part, data, splits, self.device)
        when_checked()
        return self.assemble(job)

    def data_of(self, job: Job) -> Data:
        """Its DataModule, with the labels read. The last one is kept, since a job is named before it runs."""
        wanted = json.dumps([job.system, job.model_settings(lambda encoder: encoder.name), job.data])
        if not self._last_data or self._last_data[0] != wanted:
            self._last_data = wanted, job.read_data()
        return self._last_data[1]

    def signature(self, job: Job, splits: tuple[str, ...] = FITTING_SPLITS, by_size: bool = False) -> str:
        selection = {name: value for name, value in job.data.items() if name not in ("batch_size", "num_workers")}
        same_data = json.dumps([splits, job.system_class.task, job.bare_system().needs_other_labels, selection])
        if same_data not in self._signatures:
            data = self.data_of(job)
            both = collectives.on_rank_zero(
                lambda: (data.signature(splits), migrations.signature_by_size(data, splits))
            )
            self._signatures[same_data] = both
        return self._signatures[same_data][by_size]


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Rank 0 holds the folder's lock."""
    with ExitStack() as stack:
        collectives.on_rank_zero(lambda: stack.enter_context(run_folder.locked(folder)))
        yield


def _still_fits(folder: Path, job: Job) -> bool:
    def digests(split: str) -> set[str]:
        with collectives.local():
            (data := job.read_data()).load(FITTING_SPLITS, needs_inputs=True)
        return set(digests_of(data.splits[split]))

    return migrations.member_still_fits(folder, checkpoint.read, digests)


def check_translators(system: System, data: Data, splits: Iterable[str], device: torch.device) -> None:
    """Translates into the cache before long work starts: nothing else finds every missing key, model or row."""
    require_named_services(system)
    for encoder, split in product(system.all_encoders(), splits):
        if getattr(encoder, "translator", None):
            with stated_encoding(data.encoding):
                encoder.texts(data.splits[split], device)


def pretrained_parts(jobs: Iterable[Job]) -> Iterator[System]:
    """Loads, one at a time, each different system among the jobs that starts from pretrained models alone."""
    for job in {json.dumps(job.model): job for job in jobs if not job.dependencies() and not job.members}.values():
        system = job.bare_system()
        system.load_encoders()
        yield system


def _load_splits(system: System, data: Data, splits: list[str], needs_inputs: bool) -> None:
    data.load(list(dict.fromkeys([*FITTING_SPLITS, *splits])), needs_inputs)
    require_valid_split(system, data)


def config_of(job: Job, tracking: Tracking) -> dict[str, Any]:
    return {**job.as_recipe(), "wandb": asdict(tracking)}


def save(system: System, folder: Path) -> None:
    collectives.on_rank_zero(lambda: save_system(system, folder / run_folder.MODEL))
    collectives.on_rank_zero(lambda: run_folder.mark_finished(folder))
