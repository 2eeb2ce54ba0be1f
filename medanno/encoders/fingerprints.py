"""Digests of a model's weights, and a way to know that its files have not changed since the last one."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from torch import Tensor

from medanno.cache.memos import file_signature
from medanno.formats.digests import files_below


def digest_of(definition: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(definition.encode())
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]


def model_file_signature(name: str) -> list[str] | None:
    """It changes with any file of a model's folder, or of its download. None if that cannot be told."""
    if Path(name).is_dir():
        return file_signature(files_below(Path(name)))
    config = try_to_load_from_cache(name, "config.json") if "/" in name else None
    return file_signature(files_below(Path(config).parent)) if isinstance(config, str) else None
