"""Supervised contrastive pre-training of an encoder (section 3.1.1)."""

import math
import random
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from medanno.distributed import collectives
from medanno.encoders.image import Features
from medanno.errors import require
from medanno.models.augmentation import EncoderFinetuning
from medanno.models.concepts.base import ConceptSystem
from medanno.models.concepts.neighbours import NeighbourConcepts
from medanno.models.encoder_system import EncoderSystem
from medanno.models.images import OneEncoder

Positives = Literal["same", "any", "overlap"]
BANDS = 4
VIEWS = 1 + BANDS


@dataclass(eq=False, repr=False)
class SupCon(EncoderFinetuning, EncoderSystem, OneEncoder, ConceptSystem):
    """An encoder trained with the supervised contrastive loss, for another system's `encoder`. Its probe is 1-NN."""

    projection: int = 128
    """The width of the dense projection that the loss sees."""
    temperature: float = 0.1
    """The loss's τ."""
    positives: Positives = "overlap"
    """Two images are of one class if they have the same concepts, share any, or overlap by more than min_overlap."""
    min_overlap: float = 0.3
    """Shared concepts over all concepts of two images."""
    lr: float = 1e-3
    """The learning rate."""
    finetune: float = 1.0
    """The share of the encoder's layers that train, counted from its output."""
    max_rotation: float = 10.0
    """In degrees, either way."""
    blur: float = 0.015
    """The σ of a band's Gaussian blur, as a share of the image's height."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.projection, self.temperature, self.lr) > 0,
            "--model.projection, temperature and lr must be positive.",
        )
        require(0 < self.finetune <= 1, "--model.finetune is a share of the layers, above 0 and at most 1.")
        require(0 <= self.min_overlap < 1, "--model.min_overlap must be at least 0, and below 1.")
        require(0 < self.blur < 0.25, "--model.blur is a share of the height, above 0 and below 0.25.")
        self.trained_share = self.finetune
        if self.vocabulary:
            self.make_layers()

    def features(self) -> Features:
        return "unit"

    def create_probe(self) -> NeighbourConcepts:
        return NeighbourConcepts(k=1)

    def create_layers(self) -> None:
        self.project = nn.Linear(self.encoders[0].width, self.projection)

    def forward(self, pixels: Tensor) -> Tensor:
        """The images' vectors, at length 1."""
        self.load_encoders()
        return self.encoders[0].beside(pixels)(pixels)

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        batch, encoder = self.batch_of(batch, batch_index), self.encoders[0]
        with torch.autocast(self.device.type, enabled=False):
            pixels = views(given := batch.inputs[encoder.key], self.seeds(batch), self.max_rotation, self.blur)
            pixels = pixels if given.is_floating_point() else encoder.preprocessing.normalise(pixels)
        projections = self.project(encoder(pixels)).float()
        with torch.autocast(self.device.type, enabled=False):
            labels = collectives.gather_with_gradients(self.marks(batch.samples))
            is_same = same_class(labels, self.positives, self.min_overlap)
            is_same = is_same.repeat_interleave(VIEWS, 0).repeat_interleave(VIEWS, 1)
            loss = supcon_loss(collectives.gather_with_gradients(projections), is_same, self.temperature)
        self.log_training("train_loss", loss, batch)
        return loss

    def configure_optimizers(self) -> Any:
        return self.optimise((self.parameters(), self.lr))


def views(pixels: Tensor, seeds: list[str], max_rotation: float, blur: float) -> Tensor:
    """(images × 5, 3, h, w): each image, then with each horizontal band blurred, all flipped and rotated at random.

    An image's views depend on its seed alone, not on its batch or its process. `blur` is σ as a share of the height.
    """
    from torchvision.transforms.v2 import functional as transforms

    pixels, (height, width) = pixels.float(), pixels.shape[-2:]
    sigma = blur * height
    side = 2 * max(1, round(2 * sigma)) + 1
    blurred = transforms.gaussian_blur(transforms.gaussian_blur(pixels, [side, 1], [sigma]), [1, side], [sigma])
    band_of_row = torch.arange(height, device=pixels.device)[:, None] * BANDS // height
    variants = torch.stack([pixels, *(torch.where(band_of_row == band, blurred, pixels) for band in range(BANDS))], 1)
    variants = variants.flatten(0, 1)
    moves = [_random_move(rng, max_rotation, height / width) for rng in map(random.Random, seeds) for _ in range(VIEWS)]
    grid = affine_grid(
        torch.tensor(moves).to(pixels.device, non_blocking=True), list(variants.shape), align_corners=False
    )
    return grid_sample(variants, grid, align_corners=False)


def _random_move(rng: random.Random, max_rotation: float, aspect: float) -> list[list[float]]:
    """A flip, then a rotation: the matrix that says where each pixel comes from, with both sides from -1 to 1."""
    flip = -1 if rng.random() < 0.5 else 1
    angle = math.radians(rng.uniform(-max_rotation, max_rotation))
    cos, sin = math.cos(angle), math.sin(angle)
    return [[flip * cos, -flip * sin * aspect, 0], [sin / aspect, cos, 0]]


def same_class(labels: Tensor, positives: Positives, min_overlap: float) -> Tensor:
    """Which images are of one class: (images, images), from multi-hot labels.

    Each is of its own class, and so are two normal images. A concept that is -1 in either image is left out.
    """
    present, known = (labels > 0).float(), (labels >= 0).float()
    shared, sizes = present @ present.T, present @ known.T
    united = sizes + sizes.T - shared
    is_normal = present.sum(1) == 0
    rules = {"same": shared == united, "any": shared > 0, "overlap": shared > min_overlap * united}
    return (
        rules[positives]
        | (is_normal[:, None] & is_normal)
        | torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    )


def supcon_loss(projections: Tensor, is_same_class: Tensor, temperature: float) -> Tensor:
    """The SupCon loss over explicit pairs. `is_same_class` is (views, views). 0 without a positive or a negative."""
    from pytorch_metric_learning.losses import SupConLoss  # It is slow to import.

    is_itself = torch.eye(len(projections), dtype=torch.bool, device=projections.device)
    pairs = *torch.where(is_same_class & ~is_itself), *torch.where(~is_same_class)
    return SupConLoss(temperature)(projections, indices_tuple=pairs)
