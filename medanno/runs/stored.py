"""A checkpoint, opened with the settings that it is to run under."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from medanno import checkpoint, migrations
from medanno.arguments import is_object
from medanno.config import settings
from medanno.config.flags import Flags
from medanno.config.jobs import with_absolute_paths
from medanno.config.recipes import Recipe
from medanno.datamodules.base import Data
from medanno.datamodules.tasks import DATA_CLASSES
from medanno.distributed import collectives
from medanno.errors import require
from medanno.inputs.services import services_in
from medanno.models.base import System
from medanno.models.storage import restore_system
from medanno.models.systems import system_class, system_name
from medanno.runs.artifacts import artifact_name, fetch_checkpoint


@dataclass
class Stored:
    """A system from a checkpoint, with the settings of the data and the Trainer that it is to meet."""

    path: Path
    system: System
    data: dict[str, Any]
    trainer: dict[str, Any]
    artifact: str | None = None
    data_objects: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"wandb://{self.artifact}" if self.artifact else str(self.path)

    @property
    def system_class(self) -> type[System]:
        return type(self.system)

    def make_data(self) -> Data:
        return DATA_CLASSES[self.system.task](**self.data | self.data_objects).connect_command(self.system)

    def data_with(self, split: str | None) -> tuple[Data, str]:
        """The data with that split loaded and checked, and the split's own name."""
        with collectives.barrier():
            data = self.make_data()
        split = data.split_named(split, is_fitted=True)
        data.load([split], bool(self.system.all_encoders()))
        return data, split

    def as_recipe(self) -> Recipe:
        system = {"system": system_name(self.system), "seed": self.system.seed, "model": self.system.settings()}
        source = self.name if self.artifact else str(self.path.absolute())
        return {"checkpoint": source, **system, "data": self.data, "trainer": self.trainer}


def open_checkpoint(
    path: Path, flags: Flags, given: Mapping[str, Mapping[str, Any]] | None = None, must_predict: bool = True
) -> Stored:
    """`given` has sections of settings from a script. They, and then the flags, go over the checkpoint's own."""
    if artifact := artifact_name(path):
        path = fetch_checkpoint(artifact)
    content, given = checkpoint.read(path), dict(given or {})
    objects: dict[str, dict[str, Any]] = {"model": {}, "data": {}}  # These go past the parser of flags.
    for section, own in objects.items():
        own.update({name: value for name, value in given.get(section, {}).items() if is_object(value)})
        given[section] = {name: value for name, value in given.get(section, {}).items() if name not in own}
    cls = system_class(content["system"]["name"])
    stored = migrations.stored_settings(content["system"], cls)
    if must_predict:
        require_predictions(cls, path)
    model = settings.complete(cls, "model", {**stored, **given.get("model", {})}, flags.model)
    changes = {setting: value for setting, value in model.items() if value != stored.get(setting, value)}
    for setting in (*changes, *objects["model"].keys() - content["system"]["objects"]):
        others = f" With --ckpt, only these can change: {', '.join(cls.adjustable)}." if cls.adjustable else ""
        require(
            setting in cls.adjustable,
            f"--model.{setting} would invalidate what {path} stores. Make a new one with --config instead.{others}",
        )
    require(
        content["system"]["is_built"],
        f"{path}: was saved before its system was built. Use it with a Trainer and its training data.",
    )
    system, data_class = restore_system(content, path, changes | objects["model"]), DATA_CLASSES[cls.task]
    system.services = services_in(
        model.get("translator") if "translator" in {**given["model"], **flags.model} else None
    )
    system.check_members([member.task for member in system.members])
    reused = data_class.reused_settings(system.split_settings, {**given.get("data", {}), **flags.data})
    data = settings.complete(data_class, "data", {**reused, **given.get("data", {})}, flags.data)
    trainer = settings.complete(Trainer, "trainer", given.get("trainer", {}), flags.trainer)
    return Stored(path, system, with_absolute_paths(data_class, data), trainer, artifact, objects["data"])


def require_predictions(cls: type[System], path: Path) -> None:
    require(
        cls.predicts,
        f"{path}: is an encoder only, and predicts nothing. Give it to a recipe: "
        f"--config {cls.task}/{'best' if cls.task == 'forms' else 'nn'} --model.encoder {path}",
    )
