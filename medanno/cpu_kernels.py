"""Dense layers on a CPU through oneDNN, in float32, or through FBGEMM, in int8.

The int8 path calls torch's quantized operators, which are deprecated; its public modules always halve the inputs'
range. tests/encoders/test_fast_paths.py fails when they change, and pyproject.toml bounds torch's version.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

Forward = Callable[[Tensor], Tensor]
# Weights get 7 bits. With 8, sums of two products overflow on a CPU without VNNI, and vectors would differ by CPU.
WEIGHT_STEPS = 63
MIN_INPUTS = 64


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


def through_onednn(layer: nn.Linear) -> Forward:
    return lambda inputs: products(inputs, layer.weight, layer.bias)


def products(inputs: Tensor, rows: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ rows.T + bias`. Many inputs go through a 1 × 1 convolution, which torch gives to oneDNN.

    On an AMD CPU that is over twice as fast as MKL, which torch uses for a matmul.
    """
    flat = inputs.reshape(-1, inputs.shape[-1])
    if not (inputs.is_cpu and len(flat) >= MIN_INPUTS and torch.backends.mkldnn.is_available()):
        return linear(inputs, rows, bias)
    # The dilation changes no value. Without it, torch does not use oneDNN on one thread.
    outputs = conv2d(flat[None, None].permute(0, 3, 1, 2), rows[:, :, None, None], bias, dilation=2)
    return outputs.permute(0, 2, 3, 1).contiguous().view(*inputs.shape[:-1], len(rows))


def quantised(layer: nn.Linear) -> Forward:
    """Weights have a scale for each output, and inputs a range for each token.

    torch's own dynamic int8 has one range for a whole batch, which a few outliers use up: LaBSE's vectors then keep a
    cosine of only 0.75, and each depends on its batch.
    """
    scales = layer.weight.abs().amax(1).clamp_min(1e-12) / WEIGHT_STEPS
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.quantize_per_tensor, torch.quantize_per_channel")
        weight = torch.quantize_per_channel(
            layer.weight.detach(), scales, torch.zeros_like(scales).long(), 0, torch.qint8
        )
    sums, weight = weight.int_repr().sum(1) * scales, torch.ops.quantized.linear_prepack(weight, None)
    bias = torch.zeros_like(sums) if layer.bias is None else layer.bias

    def forward(inputs: Tensor) -> Tensor:
        lowest = inputs.amin(-1, keepdim=True)
        span = (inputs.amax(-1, keepdim=True) - lowest).clamp_min(1e-12)
        outputs = torch.ops.quantized.linear_dynamic((inputs - lowest).div_(span), weight, reduce_range=False)
        return torch.addcmul(bias, outputs, span, out=outputs).addcmul_(lowest, sums)

    return forward
