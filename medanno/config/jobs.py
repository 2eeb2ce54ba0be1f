"""The resolver: from a recipe and flags to a tree of jobs with every setting spelt out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from medanno import checkpoint, migrations
from medanno.config import settings
from medanno.config.flags import Flags
from medanno.config.local_models import local_model, with_local_models
from medanno.config.recipes import Recipe, map_setting, merge
from medanno.cpu_kernels import has_vnni
from medanno.datamodules.base import Data
from medanno.datamodules.tasks import DATA_CLASSES
from medanno.distributed import collectives
from medanno.errors import InputError, require
from medanno.lists import as_list
from medanno.models.base import System
from medanno.models.kernel_ridge import KernelSystem
from medanno.models.systems import system_class
from medanno.progress import note_once

HARDWARE = ("accelerator", "strategy", "devices", "num_nodes", "plugins", "enable_progress_bar")
"""Trainer settings that say where a job runs, not what it learns."""
MEMBER_FLAGS = ("encoder", "image_size", "language_model", "translator", "chat_model", "pooling")
"""The `--model.*` flags that reach every member which has that setting."""
FOLDS = "concepts/folds"


@dataclass
class Job:
    """A system to make, with every setting spelt out.

    A member is a job or a checkpoint's path, and `model["encoder"]` may hold jobs too.
    """

    name: str
    system: str
    seed: int
    model: dict[str, Any]
    data: dict[str, Any]
    trainer: dict[str, Any]
    members: list["Job | str"] = field(default_factory=list)
    group: int | None = None

    @property
    def system_class(self) -> type[System]:
        return system_class(self.system)

    @property
    def data_class(self) -> type[Data]:
        return DATA_CLASSES[self.system_class.task]

    def encoders(self) -> list[Any]:
        return as_list(self.model.get("encoder", []))

    def dependencies(self) -> list["Job"]:
        return [part for part in (*self.encoders(), *self.members) if isinstance(part, Job)]

    def walk(self) -> Iterator["Job"]:
        """Depth first, so each job comes after those that it needs."""
        for dependency in self.dependencies():
            yield from dependency.walk()
        yield self

    def needs_inputs(self) -> bool:
        """It may have an encoder somewhere. A member that is a checkpoint counts as having one."""
        return any("encoder" in part.model or str in map(type, part.members) for part in self.walk())

    def model_settings(self, as_setting: Callable[["Job"], Any]) -> dict[str, Any]:
        """The model's settings, with `as_setting` of each job that makes an encoder."""
        if "encoder" not in self.model:
            return dict(self.model)
        encoder = map_setting(self.model["encoder"], lambda e: as_setting(e) if isinstance(e, Job) else e)
        return {**self.model, "encoder": encoder}

    def bare_system(self) -> System:
        """The system without its parts, to ask about itself."""
        return self.system_class(**self.model_settings(lambda job: job.name))

    def make_data(self) -> Data:
        with collectives.barrier():
            return self.data_class(**self.data).connect_command(self.bare_system())

    def read_data(self) -> Data:
        """Its DataModule, with the labels read."""
        (data := self.make_data()).read_labels()
        return data

    def local_models(self) -> list[Path]:
        """The checkpoints and other local models that it or any member reads."""
        named = [setting for part in self.walk() for setting in (*part.members, *part.encoders())]
        return [path for setting in named if (path := local_model(setting))]

    def as_recipe(self) -> Recipe:
        def nested(job: Job) -> Recipe:  # Without a seed that it only inherits, so that --seed still reaches it.
            return {key: value for key, value in job.as_recipe().items() if key != "seed" or value != self.seed}

        members = [nested(member) if isinstance(member, Job) else member for member in self.members]
        recipe = {**vars(self), "model": self.model_settings(nested), "members": members or None}
        return {key: value for key, value in recipe.items() if value is not None}


@dataclass
class CrossValidation(Job):
    """The ensemble of the copies of `whole`, each of which holds one outer fold out."""

    whole: Job = field(kw_only=True)

    def as_recipe(self) -> Recipe:
        return {**self.whole.as_recipe(), "folds": len(self.members)}


def resolve(recipe: Recipe, flags: Flags, seed: int | None = None, final: bool = False, as_member: bool = False) -> Job:
    """`--data.*` and `--trainer.*` reach every member, and so do `MEMBER_FLAGS`."""
    recipe = {**recipe, "seed": recipe.get("seed", 0) if seed is None else seed}
    require(0 <= recipe["seed"] < 2**32, "--seed must be from 0 to 4294967295.")
    job = _resolve(recipe, replace(flags, data={**flags.data, "final": "true"}) if final else flags, not as_member)
    for name in flags.model.keys() & set(MEMBER_FLAGS):
        require(
            as_member or any(name in part.model for part in job.walk()),
            f"--model.{name}: {job.name} has no use for it.",
        )
    if not as_member and "fast" not in {**recipe.get("data", {}), **flags.data} and _gains_from_int8(job):
        note_once("This CPU has VNNI, so the images are embedded in int8. For float32, add --data.fast false.")
        job.data["fast"] = True
    return _cross_validation(job, recipe["folds"]) if "folds" in recipe else job


def _gains_from_int8(job: Job) -> bool:
    """Only for the systems and the encoder whose scores are known to hold in it. Nodes may differ in their CPUs."""
    is_measured = issubclass(job.system_class, KernelSystem) and job.model["encoder"] == KernelSystem.encoder
    accelerator, is_one_node = job.trainer["accelerator"], job.trainer["num_nodes"] == 1
    return is_measured and is_one_node and has_vnni() and (accelerator == "cpu" or not torch.accelerator.is_available())


def _cross_validation(job: Job, count: int) -> CrossValidation:
    require(count > 1, "--folds must be at least 2.")
    require(
        job.system_class.task == "concepts" and job.system_class.predicts,
        f"--folds needs a recipe that predicts the concepts of images, such as concepts/tagger. {job.name} does not.",
    )
    require(not job.data["final"], "--folds leaves the test split alone, and --final fits on it. Choose one.")
    require(
        not (job.data["folds"] or job.data["outer_folds"]),
        "--folds cuts its own folds. Leave out --data.folds and --data.outer_folds.",
    )
    cuts = {name: job.model[name] for name in ("threshold", "sensitivity") if job.model.get(name) is not None}
    model = settings.complete(system_class(FOLDS), "model", cuts, {})
    folds: list[Job | str] = [_with_data(job, outer_folds=count, outer_fold=fold) for fold in range(count)]
    # A holdout of the ensemble's own would have images that its members have trained on.
    return CrossValidation(
        job.name, FOLDS, job.seed, model, job.data | {"holdout": None}, job.trainer, folds, whole=job
    )


def _with_data(part: Any, **data: Any) -> Any:
    """A job with those settings, in all that it is made of too. A path or a model's name stays as it is."""
    if not isinstance(part, Job):
        return part
    changed = partial(_with_data, **data)
    members = list(map(changed, part.members))
    return replace(part, model=part.model_settings(changed), data=part.data | data, members=members)


def _resolve(recipe: Recipe, flags: Flags, is_root: bool = False) -> Job:
    cls = system_class(recipe["system"])
    data_class = DATA_CLASSES[cls.task]
    require(
        is_root or not ("folds" in flags.data and recipe.get("data", {}).get("folds")),
        "--data.folds cannot be used where members have folds of their own. Change `folds` in the recipe.",
    )
    recipe = {**recipe, "model": migrations.recipe_settings(cls, recipe.get("model", {}))}
    job = Job(
        name=recipe.get("name") or recipe["system"],
        system=recipe["system"],
        seed=recipe["seed"],
        model=with_local_models(_model_settings(cls, recipe.get("model", {}), flags.model, is_root), str),
        data=with_absolute_paths(data_class, settings.complete(data_class, "data", recipe.get("data", {}), flags.data)),
        trainer=settings.complete(Trainer, "trainer", recipe.get("trainer", {}), flags.trainer),
        group=recipe.get("group"),
    )
    encoder = job.model.get("encoder")
    if encoder is not None:  # The system is asked about itself before its encoders' recipes are jobs.
        job.model["encoder"] = map_setting(encoder, lambda e: e["system"] if isinstance(e, dict) else e)
    system = job.bare_system()
    job.data |= data_class(**job.data).implied_settings(cls.task, system.tunes)

    def resolved(part: Any) -> Any:
        return (
            _resolve(_inherit(job, part), flags)
            if isinstance(part, dict)
            else with_local_models({"encoder": part}, str)["encoder"]
        )

    if encoder is not None:
        job.model["encoder"] = map_setting(encoder, resolved)
    job.members = [resolved(member) for member in recipe.get("members", [])]
    classes = [m.system_class if isinstance(m, Job) else _class_in_checkpoint(m) for m in job.members]
    system.check_members([member.task if member.predicts else "encoder" for member in classes])
    return job


def with_absolute_paths(data_class: type[Data], data: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run's config.yaml works from any folder."""

    def absolute(path: str | None) -> str | None:
        return path and str(Path(path).expanduser().absolute())

    return {**data, **{name: map_setting(data[name], absolute) for name in data_class.source_settings}}


def _model_settings(cls: type, given: Mapping[str, Any], flags: Mapping[str, str], is_root: bool) -> Recipe:
    """An encoder flag replaces the root's encoder. Below an ensemble it replaces what training starts from."""
    known = settings.defaults(cls, "model")
    flags = {name: value for name, value in flags.items() if (name in known if name in MEMBER_FLAGS else is_root)}
    encoders = given.get("encoder") if isinstance(given.get("encoder"), list) else [given.get("encoder")]
    recipes = [encoder for encoder in encoders or [] if isinstance(encoder, dict)]
    if not recipes:
        return settings.complete(cls, "model", given, flags)
    others = {name: value for name, value in given.items() if name != "encoder"}
    is_trained = checkpoint.names_checkpoint(flags.get("encoder", "")) and not recipes[0].get("data", {}).get("folds")
    if "encoder" in flags and (is_root or is_trained):
        return settings.complete(cls, "model", others, flags)
    flags.pop("encoder", None)
    return {**settings.complete(cls, "model", others, flags), "encoder": given["encoder"]}


def _inherit(parent: Job, recipe: Recipe) -> Recipe:
    """A member gets its parent's data, splits and hardware. A parent that does not train passes on all it was told."""
    data = settings.changed(parent.data_class, "data", parent.data)
    trainer = settings.changed(Trainer, "trainer", parent.trainer)
    if parent.system_class.trains:
        cls = parent.data_class
        shared = {*cls.source_settings, *cls.reading_settings, *cls.split_settings} - {"folds", "fold"}
        data = {name: value for name, value in data.items() if name in shared}
        trainer = {name: value for name, value in trainer.items() if name in HARDWARE}
    return {"seed": parent.seed, **merge(recipe, {"data": data, "trainer": trainer})}


def _class_in_checkpoint(path: str) -> type[System]:
    return system_class(checkpoint.read(Path(path))["system"]["name"])


def require_evaluation_only(job: Job) -> None:
    if trained := [part.name for part in job.walk() if part.system_class.trains]:
        which = "" if trained[0] == job.name else f", for its member {trained[0]}"
        raise InputError(
            f"{job.name} needs training{which}. Run `medanno train` on it, then use --ckpt RUN/model.ckpt."
        )
