"""A Hugging Face image-text-to-text model, cut into a frozen vision tower and the rest, which reads its features."""

import json
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from medanno.checkpoint import harmless_config
from medanno.encoders.backbones import VisionTower
from medanno.encoders.image import ImageEncoder
from medanno.encoders.lora import add_adapters
from medanno.encoders.preprocessing import Preprocessing
from medanno.errors import loading, require
from medanno.hub import load_network
from medanno.progress import without_loading_bars

TOWER_NAMES = ("vision_model", "vision_tower")
HINT = "\ue000"  # Where the prompt is cut. No text holds this character.


class CachedTower(nn.Module):
    """A stand-in for the vision tower, which returns cached features.

    Each image's first pixel is its row in `features`, counted from 1.

    So the model may repeat or reorder its images, as beam search does, without knowing of the cache.
    """

    features: Tensor

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def forward(self, pixel_values: Tensor, *_: Any, **__: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        features = self.features[pixel_values[:, 0, 0, 0].long() - 1]
        layers = (features,) * (self.config.num_hidden_layers + 1)
        return BaseModelOutputWithPooling(
            last_hidden_state=features, pooler_output=features[:, 0], hidden_states=layers
        )


class VisionLanguageModel(nn.Module):
    """An image-text-to-text model without its vision tower.

    `definition` is plain data: the config, the tokenizer's JSON, and the prompt's tokens before and after a hint.
    """

    def __init__(self, definition: dict[str, Any], network: nn.Module | None = None) -> None:
        import tokenizers
        from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig

        super().__init__()
        self.definition, self.end = definition, definition["end"]
        self.tokenizer = tokenizers.Tokenizer.from_str(definition["tokenizer"])
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        config = AutoConfig.for_model(**harmless_config(definition["config"]))
        self.network: Any = network or AutoModelForImageTextToText.from_config(config, trust_remote_code=False)
        self.network.generation_config = GenerationConfig.from_model_config(config)
        self.network.set_submodule(definition["tower"], tower := CachedTower(config.vision_config))
        self._towers = [tower]
        if definition["lora"]:
            add_adapters(self.network, definition["lora"])

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: list[int]) -> str:
        return " ".join(self.tokenizer.decode(tokens[: [*tokens, self.end].index(self.end)]).split())

    def prompt(self, hint: str = "") -> list[int]:
        return [*self.definition["before"], *self.encode(hint), *self.definition["after"]]

    def logits(self, features: Tensor, tokens: Tensor, keep: int) -> Tensor:
        """For the last `keep` of `tokens`, which are padded on the right."""
        options = {} if self._is_blip else {"use_cache": False}
        inputs = self._inputs(features, tokens)
        return self.network(**inputs, logits_to_keep=keep, **options).logits[:, -keep:]

    def generate(self, features: Tensor, prompts: Tensor, **search: Any) -> tuple[list[str], list[float]]:
        """Captions after prompts of one length, and their beams' scores."""
        length = prompts.shape[1]
        if self._is_blip:  # Its `generate` drops the last token, and knows its own end.
            inputs = self._inputs(features, torch.cat([prompts, prompts[:, -1:]], dim=1))
        else:
            inputs = self._inputs(features, prompts) | {"eos_token_id": self.end, "pad_token_id": self.end}
        ranks = search.get("num_return_sequences", 1) > 1
        output = self.network.generate(**inputs, **search, return_dict_in_generate=True, output_scores=ranks)
        captions = [self.decode(row[length:]) for row in output.sequences.tolist()]
        return captions, output.sequences_scores.tolist() if ranks else [0.0] * len(captions)

    @property
    def _is_blip(self) -> bool:
        return self.network.config.model_type == "blip"

    def _inputs(self, features: Tensor, tokens: Tensor) -> dict[str, Any]:
        self._towers[0].features, shape = features, self.definition["pixels"]
        rows = torch.arange(1, len(features) + 1, device=features.device, dtype=torch.float32)
        pixels = rows.view(-1, *[1] * len(shape)).expand(-1, *shape)
        return {"pixel_values": pixels, "input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def load_vision_language_model(
    name: str, size: int | None, instruction: str, lora: int
) -> tuple[ImageEncoder, VisionLanguageModel]:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    with loading(f"The vision-language model {name}"), without_loading_bars():
        processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        network, _ = load_network(AutoModelForImageTextToText, name, dtype=torch.float32)
    towers = [own for own, _ in network.named_modules() if own.rpartition(".")[2] in TOWER_NAMES]
    vision: Any = getattr(network.config, "vision_config", None)
    require(
        bool(towers) and isinstance(getattr(vision, "image_size", None), int),
        f"{name} has no vision tower of a fixed size. captions/vlm takes models such as SmolVLM, LLaVA and BLIP.",
    )
    size = size or vision.image_size
    before, after, pixels = _prompt(processor, network.config, size, instruction)
    images = processor.image_processor
    architecture = {
        "library": "vision_tower",
        "config": _plain(network.config),
        "path": towers[0],
        "layer": getattr(network.config, "vision_feature_layer", None),
    }
    resampling = Image.Resampling(images.resample).name.lower()
    preprocessing = Preprocessing(size, list(images.image_mean), list(images.image_std), resampling)
    encoder = ImageEncoder(name, VisionTower(architecture, network.get_submodule(towers[0])), preprocessing, "map")
    tokenizer = processor.tokenizer
    definition = {
        "config": architecture["config"],
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "end": network.config.text_config.sep_token_id
        if network.config.model_type == "blip"
        else tokenizer.eos_token_id,
        **{"tower": towers[0], "before": before, "after": after, "pixels": pixels, "lora": lora},
    }
    return encoder, VisionLanguageModel(definition, network)


def _prompt(processor: Any, config: Any, size: int, instruction: str) -> tuple[list[int], list[int], list[int]]:
    """The tokens before and after a hint, and the shape of one image's pixels as the model wants them."""
    own, tokenizer = config.vision_config.image_size, processor.tokenizer
    if config.model_type == "blip":  # It takes no instruction: a caption follows its start token.
        return [config.text_config.bos_token_id], [], [3, size, size]
    options = {"do_image_splitting": False} if hasattr(processor.image_processor, "do_image_splitting") else {}
    if size != own:
        step = config.vision_config.patch_size * getattr(config, "scale_factor", 0)
        require(bool(step), f"This model takes {own} pixels only. Leave --model.image_size out.")
        require(size % step == 0, f"--model.image_size must be a multiple of {step} for this model.")
        # Else the patches get unevenly spaced positions.
        require(
            own % size == 0, f"The model would be nearly blind at {size} pixels. --model.image_size must divide {own}."
        )
        processor.image_seq_len = (size // step) ** 2
    turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": instruction + HINT}]}]
    before, _, after = processor.apply_chat_template(turn, add_generation_prompt=True).partition(HINT)
    inputs = processor(text=before, images=[Image.new("RGB", (own, own))], add_special_tokens=False, **options)
    shape = [*torch.as_tensor(inputs["pixel_values"][0]).shape[:-2], size, size]
    return list(inputs["input_ids"][0]), tokenizer(after, add_special_tokens=False)["input_ids"], shape


def _plain(config: Any) -> dict[str, Any]:
    settings = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in settings.items() if key not in ("_name_or_path", "transformers_version")}
