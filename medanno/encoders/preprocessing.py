"""From a picture to an encoder's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from medanno.errors import require
from medanno.formats.images.pictures import ImageSource, open_image


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes an encoder's input.

    As in the paper, the whole image is rescaled to a square. A crop would cut findings off at the edge.
    """

    size: int
    mean: list[float]
    std: list[float]
    interpolation: str

    def read(self, source: ImageSource) -> Tensor:
        """Its `pixels`. Most scans are grey, and resizing one channel gives the same bytes as resizing three."""
        return self.pixels(open_image(source, keep_grey=True))

    def pixels(self, image: Image.Image) -> Tensor:
        """(3, size, size) bytes, a quarter of what floats would take on their way to the device."""
        resized = image.resize((self.size, self.size), Image.Resampling[self.interpolation.upper()])
        return torch.from_numpy(np.array(resized.convert("RGB"))).permute(2, 0, 1)

    def stacked(self, images: Tensor | Sequence[Tensor], device: torch.device) -> Tensor:
        """A user's images as one batch: floats as they are, and bytes as `resized` gives them."""
        if isinstance(images, Tensor):
            return self.resized(images.to(device))
        parts = [self.resized(image[None].to(device)) for image in images]
        require(len({part.shape for part in parts}) == 1, "Images of floats must have one size. Resize them.")
        return torch.cat(parts)

    def resized(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from bytes of any size, grey or in colour. Floats stay as they are."""
        if pixels.is_floating_point():
            return pixels.float()
        require(pixels.dtype == torch.uint8, f"Images must be floats or uint8, not {pixels.dtype}. Convert them.")
        if pixels.dim() == 3:
            pixels = pixels[:, None]
        elif pixels.shape[1] not in (1, 3):
            pixels = pixels.movedim(-1, 1)
        require(pixels.dim() == 4 and pixels.shape[1] in (1, 3), "An image of uint8 must have one channel or three.")
        if pixels.shape[2:] != (self.size, self.size):
            from torchvision.transforms.v2 import InterpolationMode, functional

            mode = InterpolationMode.BILINEAR if self.interpolation == "bilinear" else InterpolationMode.BICUBIC
            pixels = functional.resize(pixels, [self.size, self.size], mode)
        return pixels.expand(-1, 3, -1, -1)

    def could_give(self, image: Tensor) -> bool:
        """Whether a user's image is bytes, or bytes of this size that were normalised in this way."""
        if not image.is_floating_point():
            return True
        if image.shape != (len(self.mean), self.size, self.size):
            return False
        mean, std = torch.tensor([self.mean, self.std])[..., None, None]
        values = 255 * (image.cpu() * std + mean)
        return bool((values - values.round().clamp(0, 255)).abs().max() < 0.01)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Takes (batch, 3, size, size) from 0 to 255. A network of one channel gets their luma."""
        if len(self.mean) == 1:
            pixels = 0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]
        # Made on the device, they would wait there for all earlier work.
        mean, std = torch.tensor([self.mean, self.std]).to(pixels.device, non_blocking=True)[..., None, None]
        return ((pixels / 255 - mean) / std).contiguous(memory_format=torch.channels_last)
