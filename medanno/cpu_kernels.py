"""Dense layers on a CPU: in float32 through oneDNN, or in int8 through ONNX Runtime."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

Forward = Callable[[Tensor], Tensor]
# Weights get 7 bits. With 8, sums of two products overflow on a CPU without VNNI, and vectors would differ by CPU.
WEIGHT_STEPS = 63
MIN_INPUTS = 64
# Each token is rounded to 255 steps above its lowest value. `sums` holds the sum of each output's weights.
INT8_LAYER = """
    <ir_version: 8, opset_import: ["" : 17]>
    layer (float[M, K] tokens, int8[K, N] weight, float[N] scales, float[1, N] sums, float[N] bias) => (float[M, N] out)
    <float steps = {255.0}, float tiny = {1e-12}, int64[1] last = {1}> {
        lowest = ReduceMin <axes = [1]> (tokens)
        shifted = Sub(tokens, lowest)
        span = ReduceMax <axes = [1]> (shifted)
        positive = Max(span, tiny)
        step = Div(positive, steps)
        flat = Squeeze(step, last)
        levels = QuantizeLinear <axis = 0> (shifted, flat)
        integers = MatMulInteger(levels, weight)
        floats = Cast <to = 1> (integers)
        by_output = Mul(floats, scales)
        by_token = Mul(by_output, step)
        offsets = Gemm(lowest, sums, bias)
        out = Add(by_token, offsets)
    }
"""


def has_vnni() -> bool:
    """Whether the CPU has instructions for sums of int8 products."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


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


def int8_session() -> Any:
    """An ONNX Runtime session of `INT8_LAYER`. The weights are inputs, so all layers share one pool of threads.

    torchao's int8 layers were 30 times as slow as float32 on a CPU without VNNI.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import. By default it reports to Microsoft.
    import onnxruntime
    from onnx.parser import parse_model

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between two layers, torch needs the cores.
    model = parse_model(INT8_LAYER).SerializeToString()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def quantised(layer: nn.Linear, session: Any) -> Forward:
    """The layer in int8, with a scale for each output and a range for each token. `session` is an `int8_session`.

    The usual dynamic quantisation has one range for a whole batch, which a few outliers use up: LaBSE's vectors then
    keep a cosine of only 0.75, and each depends on its batch.
    """
    scales = layer.weight.abs().amax(1).clamp_min(1e-12) / WEIGHT_STEPS
    levels = (layer.weight / scales[:, None]).round()
    tensors = {
        "weight": levels.to(torch.int8).T.contiguous(),
        "scales": scales,
        "sums": (levels.sum(1) * scales)[None],
        "bias": torch.zeros_like(scales) if layer.bias is None else layer.bias,
    }
    arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}

    def forward(inputs: Tensor) -> Tensor:
        (outputs,) = session.run(None, {"tokens": inputs.reshape(-1, layer.in_features).numpy(), **arrays})
        return torch.from_numpy(outputs).view(*inputs.shape[:-1], layer.out_features)

    return forward
