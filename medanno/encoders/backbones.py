"""Image networks from timm, transformers and open_clip behind one interface.

An `architecture` is plain data from which a network is built again offline, without its weights.
"""

import inspect
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from medanno.checkpoint import harmless_config
from medanno.encoders.lora import add_adapters
from medanno.errors import InputError, require, require_extra

Architecture = dict[str, Any]
Layer = tuple[Tensor | None, Tensor]
"""A layer's class token (batch, d), if it has one, and its patches (batch, positions, d)."""


class TimmBackbone(nn.Module):
    def __init__(self, architecture: Architecture, network: nn.Module | None = None) -> None:
        import timm

        super().__init__()
        if not timm.is_model(architecture["name"]):
            raise InputError(f"This version of timm does not know {architecture['name']}. Upgrade timm.")
        self.architecture = architecture
        self.network: Any = network or timm.create_model(architecture["name"], **architecture["arguments"])

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.network(pixels)

    def last_patches(self, pixels: Tensor) -> Tensor:
        features = self.network.forward_features(pixels)
        if features.dim() == 3:
            return features[:, getattr(self.network, "num_prefix_tokens", 0) :]
        channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return features.flatten(1, 2) if channels_last else _patches(features)

    def layers(self, pixels: Tensor) -> list[Layer]:
        if not hasattr(self.network, "forward_intermediates"):
            return [(None, self.last_patches(pixels))]
        if "return_prefix_tokens" not in inspect.signature(self.network.forward_intermediates).parameters:
            return [(None, _patches(m)) for m in self.network.forward_intermediates(pixels, intermediates_only=True)]
        layers = self.network.forward_intermediates(pixels, intermediates_only=True, return_prefix_tokens=True)
        return [(x[1][:, 0], _patches(x[0])) if isinstance(x, tuple) else (None, _patches(x)) for x in layers]


class ModuleBackbone(TimmBackbone):
    """A user's own network, from pixels to (images, width) or to a feature map. A checkpoint cannot build it again."""

    def __init__(self, network: nn.Module) -> None:
        nn.Module.__init__(self)
        self.network, self.architecture = network, {"library": "module", "name": type(network).__name__}
        if adapters := getattr(network, "peft_config", None):
            self.architecture["lora"] = next(iter(adapters.values())).r

    def pooled(self, pixels: Tensor) -> Tensor:
        features = self._run(pixels)
        return features.mean((2, 3)) if features.dim() == 4 else features

    def last_patches(self, pixels: Tensor) -> Tensor:
        if hasattr(self.network, "forward_features"):
            return super().last_patches(pixels)
        features = self._run(pixels)
        return _patches(features) if features.dim() == 4 else features[:, None]

    def _run(self, pixels: Tensor) -> Tensor:
        features = self.network(pixels.contiguous())  # Its code may `view` them.
        require(
            isinstance(features, Tensor) and features.dim() in (2, 4),
            f"The encoder {type(self.network).__name__} must give a tensor of (images, width), or a feature map.",
        )
        return features


class TransformersBackbone(nn.Module):
    def __init__(self, architecture: Architecture, network: nn.Module | None = None) -> None:
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        super().__init__()
        is_masking = "mask_ratio" in architecture["config"]  # ViT-MAE drops and shuffles patches in eval mode too.
        if is_masking:
            architecture = {**architecture, "config": {**architecture["config"], "mask_ratio": 0.0}}
        self.architecture = architecture
        config = harmless_config(architecture["config"])
        if network is None:
            with no_init_weights():  # Drawing them takes longer than loading the real ones.
                network = AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
        self.network: Any = network
        if not architecture["pooler"]:
            self.network.pooler = None
        if is_masking:
            self.network.config.update({"mask_ratio": 0.0})  # type: ignore[union-attr, operator]
        self._arguments = set(inspect.signature(self.network.forward).parameters)

    def pooled(self, pixels: Tensor) -> Tensor:
        output = self._run(pixels)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        token, patches = _split_tokens(output.last_hidden_state)
        return patches.mean(1) if token is None else token

    def last_patches(self, pixels: Tensor) -> Tensor:
        return _split_tokens(self._run(pixels).last_hidden_state)[1]

    def layers(self, pixels: Tensor) -> list[Layer]:
        return [_split_tokens(state) for state in self._run(pixels, output_hidden_states=True).hidden_states[1:]]

    def _run(self, pixels: Tensor, **options: Any) -> Any:
        if "interpolate_pos_encoding" in self._arguments:
            options["interpolate_pos_encoding"] = True
        if "noise" in self._arguments:  # ViT-MAE sorts its patches by this.
            patches = (pixels.shape[-1] // self.network.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return self.network(pixel_values=pixels, **options)


class OpenClipBackbone(nn.Module):
    """The image tower of an open_clip model, such as BiomedCLIP."""

    def __init__(self, architecture: Architecture) -> None:
        require_extra("open-clip", "An open_clip encoder")
        import open_clip

        super().__init__()
        self.architecture = architecture
        vision = {**architecture["vision"], "timm_model_pretrained": False}
        no_text = {"vocab_size": 1, "width": 8, "heads": 1, "layers": 1}
        self.network: Any = open_clip.CLIP(architecture["width"], vision, no_text, architecture["quick_gelu"]).visual

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.network(pixels)

    def last_patches(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels)[-1][1]

    def layers(self, pixels: Tensor) -> list[Layer]:
        trunk = getattr(self.network, "trunk", self.network)
        has_token = hasattr(trunk, "class_embedding") or bool(getattr(trunk, "num_prefix_tokens", 0))
        found = self.network.forward_intermediates(pixels, intermediates_only=True, output_extra_tokens=has_token)
        tokens = [prefix[:, 0] for prefix in found["image_intermediates_prefix"]] if has_token else repeat(None)
        return list(zip(tokens, map(_patches, found["image_intermediates"]), strict=False))


class VisionTower(nn.Module):
    """The image half of a vision-language model. Its patches are all that the language half reads."""

    def __init__(self, architecture: Architecture, network: nn.Module | None = None) -> None:
        from transformers import AutoConfig, AutoModelForImageTextToText

        super().__init__()
        self.architecture = architecture
        if network is None:
            config = AutoConfig.for_model(**harmless_config(architecture["config"]))
            with torch.device("meta"):  # Only to learn the tower's class, which has no Auto class in every family.
                whole = AutoModelForImageTextToText.from_config(config, trust_remote_code=False)
            tower = whole.get_submodule(architecture["path"])
            network = type(tower)(tower.config)
        self.network: Any = network

    def last_patches(self, pixels: Tensor) -> Tensor:
        layer = self.architecture["layer"]
        resizes = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        options = {"interpolate_pos_encoding": True} if resizes else {}
        output = self.network(pixel_values=pixels, output_hidden_states=layer is not None, **options)
        return output.last_hidden_state if layer is None else output.hidden_states[layer]

    def pooled(self, pixels: Tensor) -> Tensor:
        return self.last_patches(pixels).mean(1)

    def layers(self, pixels: Tensor) -> list[Layer]:
        return [_split_tokens(self.last_patches(pixels))]


Backbone = TimmBackbone | TransformersBackbone | OpenClipBackbone | VisionTower
LIBRARIES: dict[str, Any] = {
    "timm": TimmBackbone,
    "transformers": TransformersBackbone,
    "open_clip": OpenClipBackbone,
    "vision_tower": VisionTower,
}


def rebuild_backbone(architecture: Architecture, network: Any = None) -> Backbone:
    """`network` is the user's own, if the architecture is one of those."""
    if architecture["library"] == "module":
        require(
            isinstance(network, nn.Module),
            f"This checkpoint's encoder is your own {architecture['name']}, whose code it does not hold. Give that "
            'again, as in load_from_checkpoint(path, encoder=net) or medanno.load(path, model={"encoder": net}).',
        )
        backbone = ModuleBackbone(network)
    else:
        backbone = LIBRARIES[architecture["library"]](architecture)
    if (rank := architecture.get("lora")) and not hasattr(backbone.network, "peft_config"):
        add_adapters(backbone.network, rank)
        backbone.architecture = architecture
    return backbone


def _patches(feature_map: Tensor) -> Tensor:
    return feature_map.flatten(2).transpose(1, 2)


def _split_tokens(state: Tensor) -> Layer:
    """Inputs are square, so the tokens beyond a square number are the class token and the registers."""
    if state.dim() == 4:
        return None, _patches(state)
    prefix = state.shape[1] - int(state.shape[1] ** 0.5) ** 2
    return (state[:, 0] if prefix else None), state[:, prefix:]
