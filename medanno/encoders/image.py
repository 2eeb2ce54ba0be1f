"""An image encoder: a backbone, its preprocessing, and the features that are read from it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from medanno import checkpoint
from medanno.batches import Batch
from medanno.distributed.batch_norm import global_batch_norm
from medanno.encoders.backbones import Backbone, Layer, ModuleBackbone, rebuild_backbone
from medanno.encoders.fingerprints import digest_of
from medanno.encoders.lora import add_adapters
from medanno.encoders.preprocessing import Preprocessing
from medanno.encoders.pretrained import pretrained_backbone
from medanno.errors import InputError, first_line, require
from medanno.precision import full_precision

Features = Literal["pooled", "unit", "layers", "map"]
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
IMAGENET = {"input_size": (3, 224, 224), "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HELD_BACK: WeakKeyDictionary[nn.Module, list[Tensor]] = WeakKeyDictionary()
"""For a user's network, the weights that `unfreeze`, and not the user, has switched off."""
LAYER_DEPTHS = (3 / 6, 4 / 6, 5 / 6, 6 / 6)  # Layers 6, 8, 10 and 12 of twelve.


class ImageEncoder(nn.Module):
    """An image network with its preprocessing.

    Frozen until `unfreeze` is called. `features` is one of:

    - pooled: the network's own summary, (d,); unit: the same at length 1;
    - layers: three summaries of each of up to four late layers, joined;
    - map: the last layer's patches, (positions, d).
    """

    def __init__(self, name: str, backbone: Backbone, preprocessing: Preprocessing, features: Features) -> None:
        super().__init__()
        self.name, self.backbone, self.preprocessing, self.features = name, backbone, preprocessing, features
        self.key = ""
        self._hashed: tuple[object, str] = None, ""
        self.trained_on: list[str] = []  # Digests of the images that its weights have seen in medanno.
        self.bound_key: str | None = None  # What a bank or a head was made with, if the user can change the weights.
        self.freeze()

    def forward(self, pixels: Tensor) -> Tensor:
        """Bytes are resized and normalised. Floats are the network's input as they are."""
        if self.frozen and self.backbone.network.training:  # Another module may share a user's network.
            self.eval()
        if not pixels.is_floating_point():
            pixels = self.preprocessing.normalise(self.preprocessing.resized(pixels))
        with global_batch_norm(pixels.device):
            if self.features == "map":
                return self.backbone.last_patches(pixels)
            if self.features == "layers":
                layers = self.backbone.layers(pixels)
                chosen = sorted({max(round(depth * len(layers)), 1) - 1 for depth in LAYER_DEPTHS})
                return torch.cat([_summarise(layers[index]) for index in chosen], dim=1)
            pooled = self.backbone.pooled(pixels)
        return normalize(pooled) if self.features == "unit" else pooled

    def embed(self, pixels: Tensor) -> Tensor:
        """A frozen encoder's vectors as the cache would hold them, on the device of `pixels`."""
        with torch.no_grad(), full_precision(pixels.device):
            return self.beside(pixels)(pixels).float()

    def beside(self, tensor: Tensor) -> Self:
        """Itself, on that tensor's device. Lightning does not move a frozen encoder."""
        with torch.inference_mode(False):
            return self if self._device() == tensor.device else self.to(tensor.device)

    def vectors(self, batch: Batch[Any]) -> Tensor:
        """From the cache if the encoder is frozen, else computed from the batch's pixels."""
        return batch.inputs[self.key] if self.frozen else self(batch.inputs[self.key])

    @property
    def width(self) -> int:
        return self._probe().shape[-1]

    @property
    def is_users(self) -> bool:
        """Whether its network is an object of the user's, which other code may share."""
        return isinstance(self.backbone, ModuleBackbone)

    def freeze(self) -> None:
        self.frozen = True
        if not self.is_users:
            self.requires_grad_(False)
        self.eval().update_key()

    def add_adapters(self, rank: int) -> None:
        """LoRA's. An encoder from a checkpoint may have them already."""
        if (own := self.backbone.architecture.get("lora")) is None:
            add_adapters(self.backbone.network, rank)
            self.backbone.architecture = {**self.backbone.architecture, "lora": rank}
            self.freeze()
        require(own in (None, rank), f"{self.name} has LoRA adapters of rank {own}. Use --model.lora {own}.")

    def unfreeze(self, share: float = 1.0, only_adapters: bool = False) -> None:
        """Trains that share of the layers, counted from the output."""
        self.frozen, self.key, self.bound_key = False, f"pixels-{self.key.removeprefix('pixels-')}", None
        for weight in _HELD_BACK.pop(self.backbone.network, ()):
            weight.requires_grad_(True)
        allowed = {own for own in self.parameters() if own.requires_grad and self.is_users} or set(self.parameters())
        self.requires_grad_(False)
        modules = [module for name, module in self.named_modules() if ".lora_" in name or not only_adapters]
        layers = [own for module in modules if (own := list(module.parameters(recurse=False)))]
        for layer in layers[-max(1, round(share * len(layers))) :]:
            for parameter in layer:
                parameter.requires_grad_(parameter in allowed)
        # DDP waits for a gradient for every trainable weight, and some, such as DINOv2's mask token, never get one.
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        require(
            bool(trainable), f"The encoder {self.name} has no weights to train in that share. Check --model.finetune."
        )
        with torch.enable_grad():
            gradients = torch.autograd.grad(self._probe().sum(), trainable, allow_unused=True)
        for parameter, gradient in zip(trainable, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        if self.is_users:
            _HELD_BACK[self.backbone.network] = [weight for weight in allowed if not weight.requires_grad]
        self.train()

    def attach_to(self, system: nn.Module) -> None:
        """Makes it a part of that module, and so of its `state_dict`."""
        system.trained_encoder = self

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        for module in self.modules():
            if isinstance(module, BATCH_NORMS) and module.affine and not module.weight.requires_grad:
                module.eval()  # Else a frozen BatchNorm still updates its statistics.
        return self

    def update_key(self) -> None:
        """A frozen encoder's key is a fingerprint of all that decides its vectors. It names their cache."""
        # Hashing a large model takes longer than predicting an image.
        if (checksums := self.checksums()) != self._hashed[0]:
            self._hashed = checksums, digest_of(checksums[0], [*self._tensors(), *self._behaviour()])
        self.key = self._hashed[1]
        require(
            self.bound_key in (None, self.key),
            f"The weights of your {self.name} have changed since this module learnt from its vectors. Fit it again, "
            "and give a module that trains the network a `copy.deepcopy` of it.",
        )

    def checksums(self) -> tuple[str, list[Any]]:
        """Its definition, and enough of its weights to notice that they have changed."""
        return json.dumps(self._definition(), sort_keys=True), list(map(_checksum, self._tensors()))

    def record(self) -> dict[str, Any]:
        """The encoder's section of a checkpoint."""
        weights = {name: tensor.cpu() for name, tensor in self.backbone.state_dict().items()}
        return {"name": self.name, **self._definition(), "weights": weights, "trained_on": self.trained_on}

    def trained_record(self, state: Mapping[str, Any], trained_on: list[str]) -> dict[str, Any]:
        """Its section beside its system's `state`, which may hold averaged weights."""
        prefix = "trained_encoder.backbone."
        weights = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
        seen = self.trained_on if self.frozen else sorted({*self.trained_on, *trained_on})
        return self.record() | {"trained_on": seen} | ({"weights": weights} if weights else {})

    @classmethod
    def from_record(cls, record: dict[str, Any], network: Any = None) -> Self:
        backbone = rebuild_backbone(record["architecture"], network)
        backbone.load_state_dict(record["weights"])
        encoder = cls(record["name"], backbone, Preprocessing(**record["preprocessing"]), record["features"])
        encoder.trained_on = record["trained_on"]
        return encoder

    def _tensors(self) -> list[Tensor]:
        return [tensor for _, tensor in sorted(self.backbone.state_dict().items())]

    def _definition(self) -> dict[str, Any]:
        return {
            "architecture": self.backbone.architecture,
            "preprocessing": asdict(self.preprocessing),
            "features": self.features,
        }

    def _behaviour(self) -> list[Tensor]:
        """A user's network is code too, which its weights do not show. Its answer to some noise does."""
        return [self._probe(noise=1).detach().half()] if self.is_users else []

    def _device(self) -> torch.device | None:
        return next((tensor.device for tensor in chain(self.parameters(), self.buffers())), None)

    def _probe(self, noise: float = 0) -> Tensor:
        """The features of one made-up image."""
        was_training, size = self.training, self.preprocessing.size
        pixels = torch.randn(1, len(self.preprocessing.mean), size, size, generator=torch.Generator().manual_seed(0))
        try:
            return self.eval()((noise * pixels).to(self._device()))
        except InputError:
            raise
        except (RuntimeError, ValueError, AssertionError) as error:
            raise InputError(
                f"The encoder {self.name} does not take {size} × {size} pixels ({first_line(error)}). "
                "Set --model.image_size to a size that it takes."
            ) from error
        finally:
            self.train(was_training)


def load_image_encoder(
    source: str | nn.Module, size: int | None = None, features: Features | None = None
) -> ImageEncoder:
    """`source` is a timm or Hugging Face name, a local folder, a medanno checkpoint or its run folder, or a network."""
    if size is not None and size < 1:
        raise InputError(f"--model.image_size is {size}. It must be a positive number of pixels.")
    if isinstance(source, nn.Module):
        preprocessing = _preprocessing_for(source, size)
        return ImageEncoder(type(source).__name__, ModuleBackbone(source), preprocessing, features or "pooled")
    if checkpoint.names_checkpoint(source):
        encoder = ImageEncoder.from_record(checkpoint.read_only_encoder(Path(source)))
        encoder.features = features or ("unit" if encoder.features == "unit" else "pooled")
        encoder.preprocessing = replace(encoder.preprocessing, size=size or encoder.preprocessing.size)
        encoder.update_key()
    else:
        encoder = ImageEncoder(source, *pretrained_backbone(source, size), features or "pooled")
    if size is not None:
        encoder._probe()
    return encoder


def _preprocessing_for(network: nn.Module, size: int | None) -> Preprocessing:
    """timm's, if the network has one, and else ImageNet's; for the channels of its first convolution."""
    settings: dict[str, Any] = IMAGENET | dict(getattr(network, "pretrained_cfg", None) or {})
    channels = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), 3)
    mean, std = (
        list(values) if len(values) == channels else [sum(values) / len(values)] * channels
        for values in (settings["mean"], settings["std"])
    )
    return Preprocessing(size or settings["input_size"][-1], mean, std, settings.get("interpolation", "bilinear"))


def _checksum(tensor: Tensor) -> tuple[float, bytes]:
    """The sum shows a changed value, and the sample a changed order."""
    return tensor.sum().item(), tensor.flatten()[:: tensor.numel() // 1000 + 1].cpu().numpy().tobytes()


def _summarise(layer: Layer) -> Tensor:
    """The class token (else the mean patch), the patches' spread, and the mean of the middle quarter of them."""
    token, patches = layer
    side = math.isqrt(patches.shape[1])
    middle = slice(side // 4, side - side // 4)
    centre = patches.unflatten(1, (side, side))[:, middle, middle].mean((1, 2))
    return torch.cat([patches.mean(1) if token is None else token, patches.std(1, correction=0), centre], dim=1)
