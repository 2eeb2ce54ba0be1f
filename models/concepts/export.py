"""A tagger as one `torch.export` file, which runs without medanno."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from medanno.batches import Batch
from medanno.errors import require
from medanno.formats.atomic import atomic_path, write_text
from medanno.inputs.sources import require_default_transform


class PixelsToProbabilities(nn.Module):
    """A tagger with its encoders, as one plain module."""

    def __init__(self, system: Any) -> None:
        super().__init__()
        self.system, self.encoders = system, nn.ModuleList(system.encoders)

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = {encoder.key: encoder(pixels) for encoder in self.system.encoders}
        return self.system.probabilities(Batch([], inputs)).float()


def export_tagger(system: Any, path: Path) -> Path:
    """Writes the program to `path`, and returns the JSON file beside it with its concepts and preprocessing."""
    require(hasattr(system, "probabilities"), "Only a tagger exports, such as concepts/strong or concepts/best.")
    require_default_transform(system)
    shapes = {(encoder.preprocessing.size, encoder.preprocessing.interpolation) for encoder in system.encoders}
    require(len(shapes) == 1, "This system's encoders resize images differently, so they cannot share one input.")
    ((size, interpolation),) = shapes
    example = torch.zeros(2, 3, size, size, dtype=torch.uint8)
    network = PixelsToProbabilities(system).cpu().eval().requires_grad_(False)
    program = torch.export.export(network, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        torch.export.save(program, file)
    description = {
        "input": "uint8 RGB, (images, 3, size, size). Resize the whole image with Pillow; the program normalises it.",
        "size": size,
        "interpolation": interpolation,
        "concepts": system.vocabulary,
        "names": system.concept_names,
        "thresholds": getattr(system, "thresholds", None),
    }
    write_text(path.with_suffix(".json"), json.dumps(description, indent=2, ensure_ascii=False) + "\n")
    return path.with_suffix(".json")
