"""Checkpoints that lie in W&B: `--ckpt wandb://entity/project/name:alias`."""

import hashlib
import re
from pathlib import Path

from filelock import FileLock

from medanno.cache.folder import cache_root
from medanno.checkpoint import FILE_NAME
from medanno.errors import InputError, first_line, require
from medanno.formats.atomic import write_text
from medanno.progress import note
from medanno.runs.tracking import is_logged_in, wandb_client


def artifact_name(path: Path | str) -> str | None:
    """entity/project/name:alias, if that is what `path` names. A Path has lost one of the two slashes."""
    if not (match := re.fullmatch(r"wandb:/+(.*)", str(path))):
        return None
    require(
        bool(re.fullmatch(r"[^/:]+/[^/:]+/[^/:]+(:[^/]+)?", match[1])),
        f"wandb://{match[1]}: is not an artifact's name. Write wandb://entity/project/name:alias.",
    )
    return match[1] if ":" in match[1] else f"{match[1]}:latest"


def fetch_checkpoint(name: str) -> Path:
    """Into the cache. With W&B set to offline, the name means what it meant when it was last fetched."""
    folder = cache_root() / "artifacts"
    pointer = folder / f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.txt"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(pointer.with_suffix(".lock")):  # Every rank comes here.
            write_text(pointer, _download(name, folder))
    except Exception as error:  # The client, its service process and the network each raise their own kinds.
        if not pointer.is_file():
            raise InputError(
                f"wandb://{name}: cannot be fetched ({first_line(error)}). Check the name and `wandb login`. For an "
                f"offline node, run `medanno download --ckpt wandb://{name}` on one that shares MEDANNO_CACHE."
            ) from error
        require(
            bool(re.search(r":v\d+$", name)) or wandb_client().setup().settings.mode != "online",
            f"wandb://{name}: cannot be looked up ({first_line(error)}), and may mean another checkpoint by now. "
            "Name a version, such as :v3, or set WANDB_MODE=offline to take the copy that was last fetched.",
        )
        note(f"wandb://{name} is the copy that was last fetched.")
    return folder / pointer.read_text(encoding="utf-8") / FILE_NAME


def _download(name: str, folder: Path) -> str:
    wandb = wandb_client()
    require(wandb.setup().settings.mode == "online", "W&B is set to offline or disabled")
    require(is_logged_in(), "you are not logged in")
    artifact = wandb.Api(timeout=20).artifact(name)
    require(FILE_NAME in artifact.manifest.entries, f"it holds no {FILE_NAME}")
    artifact.download(folder / artifact.digest, skip_cache=True, path_prefix=FILE_NAME)
    return artifact.digest
