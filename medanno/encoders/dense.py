"""Faster dense layers for inference: float32 through oneDNN, which beats torch's default MKL, or int8."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Forward = Callable[[Tensor], Tensor]
# Weights get 7 bits. With 8, sums of two products overflow on a CPU without VNNI, and vectors would differ by CPU.
WEIGHT_STEPS, INPUT_STEPS = 63, 255


@contextmanager
def replaced_dense_layers(model: nn.Module, replacement: Callable[[nn.Linear], Forward]) -> Iterator[None]:
    """The weights stay as they are, so the model's fingerprint does too."""
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]
    try:
        for layer in layers:
            vars(layer)["forward"] = replacement(layer)
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def packed(layer: nn.Linear) -> Forward:
    """With the weights laid out for oneDNN once."""
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), None)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, weight, layer.bias, "none", [], "")


def quantised(layer: nn.Linear) -> Forward:
    """Through oneDNN, with a scale for each output's weights and a range for each token.

    torch's own dynamic int8 has one range for a whole batch, which a few outliers use up: it turns LaBSE's vectors by
    40 degrees, and makes each depend on its batch.
    """
    scales = layer.weight.abs().amax(1).clamp_min(1e-12) / WEIGHT_STEPS
    weight = (layer.weight / scales[:, None]).round_()
    sums, zero_points = weight.sum(1) * scales, torch.zeros(len(scales), dtype=torch.long)
    bias = torch.zeros_like(sums) if layer.bias is None else layer.bias
    weight = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), None)

    def forward(inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, layer.in_features)
        lowest = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - lowest).clamp_min(1e-12) / INPUT_STEPS
        steps = (rows - (lowest - step / 2)).div_(step).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            steps, 1.0, 0, weight, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(bias, products, step, out=products).addcmul_(lowest, sums).view(*inputs.shape[:-1], -1)

    return forward
