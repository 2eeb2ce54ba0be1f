"""Settings that may name a model or a table on this machine, in place of a pretrained one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from medanno.checkpoint import FILE_NAME
from medanno.config.recipes import map_setting
from medanno.hub import split_weights_file

MODEL_SETTINGS = ("encoder", "language_model", "summariser", "translator", "glossary")
CONFIGS = ("config.json", "modules.json", "open_clip_config.json")


def local_model(name: Any) -> Path | None:
    """The file or the model's folder that the setting names. A run folder stands for its checkpoint."""
    if not isinstance(name, str) or not name:
        return None
    path = (split_weights_file(name)[1] or Path(name).expanduser()).absolute()
    if (path / FILE_NAME).is_file():
        return path / FILE_NAME
    return path if path.is_file() or any((path / config).is_file() for config in CONFIGS) else None


def with_local_models(model: Mapping[str, Any], replacement: Callable[[Path], str]) -> dict[str, Any]:
    def replaced(name: Any) -> Any:
        if not (path := local_model(name)):
            return name
        network, weights = split_weights_file(name)
        return f"{network}@{replacement(path)}" if weights else replacement(path)

    return {name: map_setting(value, replaced) if name in MODEL_SETTINGS else value for name, value in model.items()}
