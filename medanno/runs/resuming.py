"""Checks that `--resume` meets the settings, data and local models that its run was started with."""

from pathlib import Path
from typing import Any

from medanno import migrations
from medanno.config.flags import Flags
from medanno.config.jobs import CrossValidation, Job, resolve
from medanno.config.local_models import MODEL_SETTINGS, local_model
from medanno.config.recipes import load_recipe
from medanno.distributed import collectives
from medanno.errors import require
from medanno.formats import run_folder
from medanno.formats.digests import content_digest
from medanno.lists import as_list
from medanno.models.kernel_ridge import KernelSystem
from medanno.runs.members import Members

FREE_SETTINGS = ("num_workers", "case_rules", "lazy", "abstain")
"""They change nothing that is learnt. The labels' digest covers the cases."""


def input_versions(job: Job, members: Members) -> dict[str, Any]:
    """Digests of what the job reads, for `versions` in its config.yaml."""
    named = [
        setting
        for part in job.walk()
        for setting in (*part.members, *(one for name in MODEL_SETTINGS for one in as_list(part.model.get(name, []))))
    ]
    paths = sorted({path for setting in named if (path := local_model(setting))})
    models = collectives.on_rank_zero(lambda: {str(path): content_digest(path) for path in paths})
    return {"labels": members.signature(job), "models": models}


def require_same_run(job: Job, members: Members, out: Path) -> None:
    """The Trainer's settings may change, so that a run can move to other devices or get more epochs."""
    recipe = load_recipe(str(out / run_folder.CONFIG))
    remedy = "or choose another --out."
    before, now = _settings(resolve(recipe, Flags())), _settings(job)
    for name, value in now.items():
        require(
            value == before.get(name),
            f"{out}: was started with {name} {before.get(name)}, not {value}. Resume it with that, {remedy}",
        )
    stored, versions = recipe.get("versions", {}), input_versions(job, members)
    labels = members.signature(job, by_size=migrations.has_signature_by_size(stored))
    require(
        stored.get("labels", labels) == labels,
        f"{out}: was started with other labels or images. Resume it with those, {remedy}",
    )
    for path, digest in stored.get("models", {}).items():
        require(versions["models"].get(path) == digest, f"{path}: has changed since {out} began. Restore it, {remedy}")


def _settings(job: Job, owner: str = "") -> dict[str, Any]:
    """Those of the job and of all its parts, by the names that a message gives them."""
    if isinstance(job, CrossValidation):
        return _settings(job.whole) | {"--folds": len(job.members)}
    free = (*job.data_class.source_settings, *FREE_SETTINGS)
    if issubclass(job.system_class, KernelSystem):  # It is fitted in one go, and its default goes by the CPU.
        free += ("fast",)
    members = [member.name if isinstance(member, Job) else member for member in job.members]
    found = {"--folds": None, "system": job.system, "seed": job.seed, "members": members, "group": job.group}
    for section, values in {"model": job.model_settings(lambda encoder: encoder.name), "data": job.data}.items():
        found |= {f"--{section}.{name}": value for name, value in values.items() if name not in free}
    found = {owner + name: value for name, value in found.items()}
    for number, part in enumerate(job.dependencies(), 1):
        found |= _settings(part, f"{owner}part {number}'s ")
    return found
