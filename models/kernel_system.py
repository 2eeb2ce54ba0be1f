"""Systems that regress something of an image's labels on the late layers of frozen encoders."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from medanno.encoders.image import load_image_encoder
from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.lists import as_list
from medanno.models.base import System
from medanno.models.images import ImageBatch, Images
from medanno.models.kernel_ridge import KernelRidge


@dataclass(eq=False, repr=False)
class KernelSystem(System):
    """A system that fits a kernel ridge regression on frozen encoders' late layers."""

    encoder: list[str | nn.Module] | str | nn.Module = "facebook/dinov2-base"
    """A timm name, a Hugging Face name, a local folder or a medanno checkpoint; or a list of them, to be joined.
    In Python, also your own network."""
    image_size: int | None = None
    """The side, in pixels, that images are rescaled to. By default each encoder's own."""
    ridge: float = 0.2
    """The regression's λ."""
    landmarks: int = 4096
    """The most training images that the kernel is built on. With no more images than this, it is exact."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.ridge > 0 and self.landmarks > 1, "--model.ridge must be positive, and --model.landmarks above 1.")
        require(self.encoder not in ([], ""), "--model.encoder must name at least one encoder.")

    def load_pretrained(self) -> None:
        super().load_pretrained()
        self.encoders = [load_image_encoder(name, self.image_size, "layers") for name in as_list(self.encoder)]

    def create_layers(self) -> None:
        super().create_layers()
        self.regression = KernelRidge(sum(encoder.width for encoder in self.encoders))

    def fit_regression(
        self, train: Images, targets: Callable[[Sequence[ImageSample]], Tensor]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Returns blocks of rows of `train`, with their leave-one-case-out scores."""
        return self.regression.fit(
            lambda rows: torch.cat([train.vectors(encoder, rows) for encoder in self.encoders], dim=1),
            lambda rows: targets([train.samples[row] for row in rows]),
            [sample.group for sample in train.samples],
            self.ridge,
            self.landmarks,
        )

    def regress(self, batch: ImageBatch) -> Tensor:
        return self.regression(torch.cat([encoder.vectors(batch) for encoder in self.encoders], dim=1))
