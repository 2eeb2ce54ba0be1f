"""LoRA adapters, from peft, in any network."""

from typing import Any

import torch
from torch import nn

from medanno.errors import require_extra


def lora_config(network: Any, rank: int) -> Any:
    """For every plain dense or convolutional layer but a language model's output."""
    from peft import LoraConfig

    output = network.get_output_embeddings() if hasattr(network, "get_output_embeddings") else None
    targets = {
        name.removesuffix(".base_layer"): layer
        for name, layer in network.named_modules()
        if _takes_adapter(layer) and layer is not output and ".lora_" not in name
    }
    is_transposed = any(type(layer).__name__ == "Conv1D" for layer in targets.values())
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(targets), fan_in_fan_out=is_transposed)


def add_adapters(network: nn.Module, rank: int) -> None:
    """In place. The adapters start as the identity, alike on every rank, and are the only weights left to train."""
    require_extra("lora", "A model with LoRA adapters")
    from peft import inject_adapter_in_model

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        inject_adapter_in_model(lora_config(network, rank), network)


def _takes_adapter(layer: nn.Module) -> bool:
    is_convolution = type(layer) is nn.Conv2d and layer.groups == 1
    return is_convolution or type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"  # GPT-2's dense layer.
