"""The checkpoint file: plain data and tensors under a format version. It knows no class.

docs/files.md describes the sections.
"""

import os
from pathlib import Path
from typing import Any

import torch

from medanno import __version__, migrations
from medanno.errors import InputError
from medanno.formats.atomic import atomic_path
from medanno.hub import split_weights_file

FORMAT = "medanno-checkpoint"
FORMAT_VERSION = 3
FILE_NAME = "model.ckpt"


def header() -> dict[str, Any]:
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "medanno_version": __version__}


def is_named_only(encoder: dict[str, Any]) -> bool:
    """The file names this frozen pretrained encoder, and lacks its weights."""
    return encoder.get("named_only", False)


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # After a full disk or a signal, torch fails again as it closes the archive.
            raise (error.__context__ or error) from None
        file.flush()
        os.fsync(file.fileno())  # A network file system may report a full disk only now.


def read(path: Path) -> dict[str, Any]:
    """`path` is the file, or the run folder that holds it."""
    path = path / FILE_NAME if path.is_dir() else path
    content = read_tensors(path)
    migrations.require_whole(content, path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path}: is not a medanno checkpoint. Use the {FILE_NAME} of a run folder.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {content['format_version']}, from medanno {content['medanno_version']}; "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade medanno."
        )
    migrations.upgrade_checkpoint(content)
    return content


def read_tensors(path: Path) -> Any:
    """Loads without running any code from the file."""
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint. Check the path, and that the run has finished.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The zip reader and the unpickler raise many kinds.
        raise InputError(
            f"{path}: is truncated or damaged, or is not a medanno checkpoint. Copy it again, or train again."
        ) from error


def read_only_encoder(path: Path) -> dict[str, Any]:
    """The record of the checkpoint's one encoder."""
    held = read(path)["encoders"].values()
    if named := [encoder["name"] for encoder in held if is_named_only(encoder)]:
        raise InputError(f"{path}: only names its frozen encoder. Use --model.encoder {named[0]}.")
    encoders = [encoder for encoder in held if "weights" in encoder]
    if len(encoders) != 1:
        raise InputError(
            f"{path}: holds {len(encoders)} image encoders. --model.encoder needs a checkpoint with exactly one, "
            "such as that of concepts/supcon or concepts/finetune."
        )
    return encoders[0]


def names_checkpoint(source: str) -> bool:
    """Tells one of our checkpoints from the name of a recipe or of a pretrained model."""
    path = Path(source)
    if source.endswith((".yaml", ".yml")) or split_weights_file(source)[1]:
        return False
    return source.endswith(".ckpt") or path.is_file() or (path / FILE_NAME).is_file()


def harmless_config(config: Any) -> Any:
    """A stored transformers config, less such settings as `attn_implementation`, which can name code on the hub."""
    if not isinstance(config, dict):
        return config
    return {key: harmless_config(value) for key, value in config.items() if "_implementation" not in str(key)}
