"""Pretrained text models in a form that a checkpoint can hold, so that they are rebuilt offline."""

import json
from typing import Any, Literal

import torch
from torch import nn

from medanno.checkpoint import harmless_config
from medanno.encoders.lora import add_adapters
from medanno.errors import loading
from medanno.hub import load_network
from medanno.progress import without_loading_bars

Kind = Literal["AutoModelForCausalLM", "AutoModelForSeq2SeqLM"]


class TextModel(nn.Module):
    """A language model with its tokenizer. `definition` is plain data: the network's config, the tokenizer's JSON."""

    def __init__(self, definition: dict[str, Any], network: nn.Module | None = None) -> None:
        import tokenizers
        import transformers

        super().__init__()
        self.definition = definition
        self.tokenizer = tokenizers.Tokenizer.from_str(definition["tokenizer"])
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        config = transformers.AutoConfig.for_model(**harmless_config(definition["config"]))
        builder = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        self.network: Any = network or builder.from_config(config, trust_remote_code=False)
        # A publisher's decoding defaults are not in the config, and would be lost with the checkpoint.
        self.network.generation_config = transformers.GenerationConfig.from_model_config(config)
        self.network.generation_config.update(**definition.get("forced_tokens", {}))
        if rank := definition.get("lora"):
            add_adapters(self.network, rank)

    @classmethod
    def pretrained(cls, name: str, kind: Kind, lora: int = 0) -> "TextModel":
        import transformers

        with loading(f"The language model {name}"), without_loading_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            network, _ = load_network(getattr(transformers, kind), name, dtype=torch.float32)
        config = json.loads(network.config.to_json_string(use_diff=False))
        forced = {
            name: getattr(network.generation_config, name) for name in ("forced_bos_token_id", "forced_eos_token_id")
        }
        definition = {"config": config, "forced_tokens": forced, "tokenizer": tokenizer.backend_tokenizer.to_str()}
        return cls(definition | ({"lora": lora} if lora else {}), network)

    @property
    def end(self) -> int:
        """The end-of-text token."""
        token = self.network.config.eos_token_id
        return token[0] if isinstance(token, list) else token

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: list[int]) -> str:
        return " ".join(self.tokenizer.decode(tokens, skip_special_tokens=True).split())
