"""Loads a pretrained image network, and the preprocessing that belongs to it. No code is ever loaded."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from torch.random import fork_rng

from medanno.encoders.backbones import Backbone, OpenClipBackbone, TimmBackbone, TransformersBackbone
from medanno.encoders.preprocessing import Preprocessing
from medanno.errors import InputError, did_you_mean, loading, require, some_of
from medanno.hub import load_network, split_weights_file
from medanno.progress import without_loading_bars

SOURCES = (
    "--model.encoder takes a timm name such as resnet50.a1_in1k, a Hugging Face name such as facebook/dinov2-small, "
    "a local folder, a timm name with its weights such as resnet50@weights.pt, or a medanno checkpoint."
)
OPEN_CLIP_CONFIG = "open_clip_config.json"
PROBE_COLOURS = ((0, 0, 0), (255, 255, 255), (40, 120, 200))
Loaded = tuple[Backbone, Preprocessing]


def pretrained_backbone(name: str, size: int | None) -> Loaded:
    """Loads any of `SOURCES` but a checkpoint."""
    # Weights that a publisher left out are random. They must be equal on all ranks, and in all runs.
    with loading(f"The image encoder {name}", f"Check the name and the connection. {SOURCES}"), fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        name, weights = split_weights_file(name)
        if weights or ("/" not in name and not Path(name).is_dir()):
            return _from_timm(_known_timm_name(name), {}, size, _read_weights(weights) if weights else None)
        name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        file = _first_file(name, "config.json", OPEN_CLIP_CONFIG)
        config = json.loads(file.read_bytes())
        if file.name == OPEN_CLIP_CONFIG:
            return _from_open_clip(name, config, size)
        if "model_type" in config and config["model_type"] != "timm_wrapper":
            return _from_transformers(name, size)
        return _from_timm(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", config, size)


def _known_timm_name(name: str) -> str:
    import timm

    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        hint = did_you_mean(name, timm.list_pretrained())
        raise InputError(f"Unknown encoder {name}.{hint} {SOURCES}")
    return name


def _first_file(model: str, *names: str) -> Path:
    """The first of those files that the folder or the hub's repository has."""
    if Path(model).is_dir() or model.startswith(("/", ".", "~")):
        return next((Path(model, name) for name in names if Path(model, name).is_file()), Path(model, names[0]))
    for name in names[:-1]:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(model, name))
    return Path(hf_hub_download(model, names[-1]))


def _read_weights(path: Path) -> dict[str, Tensor]:
    with loading(str(path), "It must be a state_dict of tensors alone, from torch.save or in safetensors."):
        content = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state: Any = next((content[key] for key in ("state_dict", "model") if key in content), content)
        return {name.removeprefix("module."): value for name, value in state.items() if isinstance(value, Tensor)}


def _from_timm(name: str, config: dict[str, Any], size: int | None, weights: dict[str, Tensor] | None = None) -> Loaded:
    import timm

    defaults = config.get("pretrained_cfg", config) if config else timm.get_pretrained_cfg(name).to_dict()
    size = size or defaults["input_size"][-1]
    arguments = {**config.get("model_args", {}), "num_classes": 0}
    channels = arguments.get("in_chans", defaults["input_size"][0])
    channels = next((tensor.shape[1] for tensor in (weights or {}).values() if tensor.dim() == 4), channels)
    if channels != 3:
        arguments["in_chans"] = channels
    if defaults.get("fixed_input_size"):
        arguments["img_size"] = size
    network = timm.create_model(name, pretrained=weights is None, **arguments)
    if weights is not None:
        network.load_state_dict(_renamed(weights, network.state_dict(), name))
    settings = network.pretrained_cfg
    architecture = {"library": "timm", "name": config.get("architecture", name), "arguments": arguments}
    mean, std = (_by_channel(settings[key], channels) for key in ("mean", "std"))
    return TimmBackbone(architecture, network), Preprocessing(size, mean, std, settings["interpolation"])


def _renamed(weights: dict[str, Tensor], wanted: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """By name below any common prefix; else in their order, as RadImageNet's files need. A head is dropped."""
    given, needed = ([key for key in state if not key.endswith("num_batches_tracked")] for state in (weights, wanted))
    prefixes = [key.removesuffix(needed[0]) for key in given if key.endswith(needed[0])]
    prefix = next((prefix for prefix in prefixes if all(prefix + key in weights for key in needed)), None)
    sources = given if prefix is None else [prefix + key for key in needed]
    require(len(given) >= len(needed), f"The weights hold {len(given)} tensors, and {name} needs {len(needed)}.")
    for key, source in zip(needed, sources, strict=False):
        require(
            weights[source].shape == wanted[key].shape and source.rpartition(".")[2] == key.rpartition(".")[2],
            f"The weights are not those of {name}: {source} is {list(weights[source].shape)}, where {key} is "
            f"{list(wanted[key].shape)}. Check the timm name before the @, and --model.image_size.",
        )
    # The weights of a deeper network of the same family include all those of a shallower one.
    kinds, used = {re.sub(r"\d+", "", source) for source in sources[: len(needed)]}, set(sources[: len(needed)])
    spare = [key for key in given if prefix is not None and key not in used and re.sub(r"\d+", "", key) in kinds]
    require(not spare, f"The weights are not those of {name}, which has no {some_of(spare, 2)}. Check the timm name.")
    return wanted | {key: weights[source] for key, source in zip(needed, sources, strict=False)}


def _from_transformers(name: str, size: int | None) -> Loaded:
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    with without_loading_bars():
        network, missing = load_network(AutoModel, name, dtype=torch.float32)
    network = getattr(network, "vision_model", network)  # CLIP and SigLIP hold a text model too.
    config = json.loads(network.config.to_json_string(use_diff=False))
    architecture = {
        "library": "transformers",
        "config": {key: value for key, value in config.items() if key not in ("_name_or_path", "transformers_version")},
        # A classifier's checkpoint, such as ViT's, has no weights for the pooler that AutoModel adds.
        "pooler": not any(key.startswith("pooler.") for key in missing),
    }
    settings, channels = processor.to_dict(), config.get("num_channels", 3)
    shape = settings["crop_size" if settings.get("do_center_crop") and settings.get("crop_size") else "size"]
    mean, std, is_bgr = _pixel_scaling(processor, channels)
    if is_bgr:  # The first layer then reads RGB as it would have read BGR.
        first = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
        first.weight.data = first.weight.data.flip(1)
    interpolation = Image.Resampling(settings["resample"]).name.lower()
    preprocessing = Preprocessing(size or shape.get("height") or shape["shortest_edge"], mean, std, interpolation)
    return TransformersBackbone(architecture, network), preprocessing


def _pixel_scaling(processor: Any, channels: int) -> tuple[list[float], list[float], bool]:
    """The mean and the deviation that the processor in effect applies to pixels from 0 to 1, and whether it gives BGR.

    They are measured on plain colours, because each family of processors has further settings that change them.
    """
    pictures = [Image.new("RGB", (64, 64), colour).convert("L" if channels == 1 else "RGB") for colour in PROBE_COLOURS]
    pixels = processor(pictures, return_tensors="pt")["pixel_values"].double()
    black, white, mixed = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2]
    found = (mixed - black) / (white - black)
    given = torch.tensor(pictures[-1].getpixel((0, 0))).double().view(-1) / 255
    is_rgb, is_bgr = (torch.allclose(found, order, atol=1e-3) for order in (given, given.flip(0)))
    require(is_rgb or is_bgr, f"medanno scales and shifts pixels, and this {type(processor).__name__} does more.")
    measured = torch.stack([-black / (white - black), 1 / (white - black)])
    mean, std = (_by_channel(values, channels) for values in (measured if is_rgb else measured.flip(1)).tolist())
    for stated in ((processor.image_mean, processor.image_std), (0.0, 1.0)):  # Exact, where nothing else has a say.
        exact = [_by_channel(values or 0.0, channels) for values in stated]
        if torch.allclose(torch.tensor(exact).float(), torch.tensor([mean, std]), atol=1e-5):
            return exact[0], exact[1], not is_rgb
    return [float(f"{value:.5g}") for value in mean], [float(f"{value:.5g}") for value in std], not is_rgb


def _from_open_clip(name: str, config: dict[str, Any], size: int | None) -> Loaded:
    model, settings = config["model_cfg"], config["preprocess_cfg"]
    own_size = model["vision_cfg"].get("image_size", 224)
    require(size in (None, own_size), f"{name} takes {own_size} pixels only. Leave --model.image_size out.")
    shape = {"width": model["embed_dim"], "vision": model["vision_cfg"], "quick_gelu": model.get("quick_gelu", False)}
    backbone = OpenClipBackbone({"library": "open_clip", **shape})
    weights = _read_weights(_first_file(name, "open_clip_model.safetensors", "open_clip_pytorch_model.bin"))
    backbone.network.load_state_dict({k[len("visual.") :]: v for k, v in weights.items() if k.startswith("visual.")})
    return backbone, Preprocessing(
        own_size, settings["mean"], settings["std"], settings.get("interpolation", "bicubic")
    )


def _by_channel(values: Any, channels: int) -> list[float]:
    require(channels in (1, 3), f"This encoder takes {channels} channels. medanno gives it 1 or 3.")
    values = [values] if isinstance(values, int | float) else list(values)
    return values if len(values) == channels else [sum(values) / len(values)] * channels
