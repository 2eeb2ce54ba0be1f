"""A tagger, or the mean of several, as one ONNX or `torch.export` file, which runs without medanno."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from medanno.batches import Batch
from medanno.errors import InputError, first_line, require
from medanno.formats.atomic import atomic_path, write_text
from medanno.inputs.sources import require_default_transform
from medanno.models.concepts.ensemble import ConceptEnsemble
from medanno.registry import system_name

INPUT = "uint8 RGB, (images, 3, size, size). Resize the whole image with Pillow; the program normalises it."
MAX_ONNX_BYTES = 2**31  # Protobuf's limit.


class PixelsToProbabilities(nn.Module):
    """A system with its encoders, as one plain module. An encoder that members share runs once."""

    def __init__(self, system: Any) -> None:
        super().__init__()
        for part in system.walk():
            is_mean = isinstance(part, ConceptEnsemble) and (part.rule == "mean" or part.sensitivity is not None)
            require(
                is_mean or hasattr(part, "probabilities"),
                f"{system_name(part)} cannot be exported. Only a tagger exports, such as concepts/tagger or "
                "concepts/best; and the mean of taggers, which --folds makes.",
            )
        require_default_transform(system)
        encoders = {encoder.key: encoder for encoder in system.all_encoders()}.values()
        self.system = system
        self.encoders: Any = nn.ModuleList(encoders)
        shapes = {(encoder.preprocessing.size, encoder.preprocessing.interpolation) for encoder in encoders}
        require(len(shapes) == 1, "This system's encoders resize images differently, so they cannot share one input.")
        ((self.size, self.interpolation),) = shapes

    def forward(self, pixels: Tensor) -> Tensor:
        return _probabilities(self.system, Batch([], {encoder.key: encoder(pixels) for encoder in self.encoders}))

    def program(self) -> torch.export.ExportedProgram:
        """For any number of images."""
        example = torch.zeros(2, 3, self.size, self.size, dtype=torch.uint8)
        self.cpu().eval().requires_grad_(False)
        return torch.export.export(self, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def export_program(system: Any, path: Path) -> Path:
    """Writes the program to `path`, and returns the JSON file beside it with its concepts and preprocessing."""
    network = PixelsToProbabilities(system)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        torch.export.save(network.program(), file)
    description = {"size": network.size, "concepts": system.vocabulary, **_description(network)}
    write_text(path.with_suffix(".json"), json.dumps(description, indent=2, ensure_ascii=False) + "\n")
    return path.with_suffix(".json")


def export_onnx(system: Any, path: Path) -> None:
    """Writes a model from `pixels` to `probabilities`. Each value of its metadata is JSON."""
    import onnx

    network = PixelsToProbabilities(system)
    size = sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers()))
    require(size < MAX_ONNX_BYTES, f"An ONNX file holds 2 GB, and this model has {size / 2**30:.1f}. Export a .pt2.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            names: Any = {"output_names": ["probabilities"], "dynamic_shapes": ({0: "images"},)}
            model = torch.onnx.export(network.program(), verbose=False, **names).model_proto  # type: ignore[union-attr]
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"This model has a layer that ONNX cannot express ({cause}). Export a .pt2.") from error
    for part in (model.graph, *model.graph.node):  # The exporter's notes hold this machine's paths.
        part.ClearField("metadata_props")
    description = {"image_size": network.size, "vocabulary": system.vocabulary, **_description(network)}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in description.items()})
    with atomic_path(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _description(network: PixelsToProbabilities) -> dict[str, Any]:
    return {
        "input": INPUT,
        "interpolation": network.interpolation,
        "names": network.system.concept_names,
        "thresholds": network.system.thresholds,
    }


def _probabilities(system: Any, batch: Batch[Any]) -> Tensor:
    if not system.members:
        return system.probabilities(batch).float()
    aligned = []
    for member in system.members:
        columns = {concept.upper(): column for column, concept in enumerate(member.vocabulary)}
        padded = nn.functional.pad(_probabilities(member, batch), (0, 1))  # A concept that it lacks counts as 0.
        aligned.append(padded[:, [columns.get(concept.upper(), len(columns)) for concept in system.vocabulary]])
    return torch.stack(aligned).mean(0)
