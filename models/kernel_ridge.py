"""RBF kernel ridge regression in Nyström's form, with leave-one-case-out predictions in closed form.

It is exact while there are no more images than landmarks. Beyond that, time grows in step with the images, and memory
not at all, because they are read in blocks.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from medanno.encoders.image import load_image_encoder
from medanno.errors import require
from medanno.formats.images.folder import ImageSample
from medanno.lists import as_list
from medanno.models.base import System
from medanno.models.images import ImageBatch, Images, Standardise
from medanno.precision import full_precision

Rows = Callable[[list[int]], Tensor]
"""Reads those rows of a matrix that may be too large to hold."""
BLOCK = 2048
JITTER = 1e-4  # Keeps the landmarks' kernel invertible where two of them are one image.


class KernelRidge(nn.Module):
    """RBF kernel ridge regression on a set of landmarks."""

    landmarks: Tensor
    coefficients: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.register_buffer("landmarks", torch.empty(0))
        self.register_buffer("coefficients", torch.empty(0))

    def forward(self, vectors: Tensor) -> Tensor:
        """(images, targets), in float64."""
        return self._kernel(vectors) @ self.coefficients.double()

    def fit(
        self, vectors: Rows, targets: Rows, groups: Sequence[str], ridge: float, landmarks: int
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Fits; then returns blocks of rows, each with its scores from a model that never saw the row's group."""
        device = self.standardise.mean.device
        drawn = torch.randperm(len(groups), generator=torch.Generator().manual_seed(0))[:landmarks]
        chosen = vectors(drawn.sort().values.tolist()).to(device)
        self.standardise.fit(chosen)
        self.landmarks = self.standardise(chosen)
        identity = torch.eye(len(chosen), dtype=torch.float64, device=device)
        root = torch.linalg.cholesky(self._kernel(chosen) + JITTER * identity)

        def features(rows: list[int]) -> Tensor:
            return torch.linalg.solve_triangular(root, self._kernel(vectors(rows).to(device)).T, upper=False).T

        blocks = _blocks_of_whole_groups(groups)
        gram, moments = ridge * identity, torch.zeros((), device=device)
        for block in blocks:
            rows = [row for group in block for row in group]
            phi = features(rows)
            gram, moments = gram + phi.T @ phi, moments + phi.T @ targets(rows).to(phi)
        gram_root = torch.linalg.cholesky(gram)
        weights = torch.cholesky_solve(moments, gram_root)
        self.coefficients = torch.linalg.solve_triangular(root.T, weights, upper=True).float()

        def left_out(block: list[list[int]]) -> tuple[list[int], Tensor]:
            rows, sizes = [row for group in block for row in group], [len(group) for group in block]
            phi = features(rows)
            truth = targets(rows).to(phi)
            whitened = torch.linalg.solve_triangular(gram_root, phi.T, upper=False).T
            # With H the hat matrix, a group's left-out residuals are (I − H_gg)⁻¹ times its fitted ones.
            residuals = [
                torch.linalg.solve(torch.eye(len(w), device=device) - w @ w.T, fitted)
                for w, fitted in zip(whitened.split(sizes), (truth - phi @ weights).split(sizes), strict=True)
            ]
            return rows, truth - torch.cat(residuals)

        return map(left_out, blocks)

    def _kernel(self, vectors: Tensor) -> Tensor:
        """Standardised vectors lie 2·d apart on average, in squared distance, which is the kernel's width."""
        points = self.standardise(vectors)
        with full_precision(points.device):
            distances = points.square().sum(1)[:, None] + self.landmarks.square().sum(1) - 2 * points @ self.landmarks.T
        return (distances.double() / (-2 * points.shape[1])).exp()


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


def _blocks_of_whole_groups(groups: Sequence[str]) -> list[list[list[int]]]:
    rows_of = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    blocks: list[list[list[int]]] = []
    size = BLOCK
    for rows in rows_of.values():
        if size >= BLOCK:
            blocks.append([])
            size = 0
        blocks[-1].append(rows)
        size += len(rows)
    return blocks
