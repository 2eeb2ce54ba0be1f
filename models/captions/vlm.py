"""Fine-tuning a vision-language model on captions, as ImageCLEF's winners do. Not in the paper."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from medanno.encoders.lora import lora_config
from medanno.errors import require
from medanno.formats.atomic import atomic_path
from medanno.metrics.factuality import content_words
from medanno.models.captions.generator import IGNORED, Generator, token_losses
from medanno.models.captions.terms import common_terms, term_matrix
from medanno.models.captions.vision_language import VisionLanguageModel, load_vision_language_model
from medanno.models.images import ImageBatch, Images
from medanno.models.kernel_ridge import KernelRidge
from medanno.models.training import Finetuning
from medanno.predictions import CaptionPrediction

MAX_HINTS, MIN_SCORE = 3, 0.15
RIDGE, LANDMARKS = 0.2, 4096


@dataclass(eq=False, repr=False)
class VisionLanguageCaptioner(Finetuning, Generator):
    """A fine-tuned vision-language model.

    The vision tower is frozen, and its features are cached. The connector and the language model train.
    """

    language_model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """An image-text-to-text model, such as SmolVLM, LLaVA or BLIP: a Hugging Face name or a local folder."""
    image_size: int | None = None
    """The side, in pixels, that images are rescaled to. By default the model's own."""
    instruction: str = "Caption this radiology image."
    """What the model is asked. BLIP takes none."""
    lr: float = 5e-4
    """The learning rate. With --model.lora 0, lower it to about 2e-5."""
    no_repeat: int = 3
    """No run of this many tokens is written twice. 0 allows any."""
    concepts: bool = False
    """Put up to three concepts that are predicted from the image into the prompt. Needs train_concepts.csv."""
    rerank: float = 0.0
    """With concepts: add this weight, times the share of their words that a beam has, to its score."""
    lora: int = field(default=16, kw_only=True)
    """Train LoRA adapters of this rank. 0 trains all weights."""

    adjustable = (*Generator.adjustable, "no_repeat", "rerank")
    remembered = ("definition", "concept_names")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.rerank or (self.concepts and self.beams > 1),
            "--model.rerank needs --model.concepts true, and more than one beam.",
        )
        self.definition: dict[str, Any] = {}
        self.concept_names: dict[str, str] = {}
        self._training_hints: dict[str, list[str]] = {}

    @property
    def needs_other_labels(self) -> bool:
        return self.concepts

    def load_pretrained(self) -> None:
        encoder, self.model = load_vision_language_model(
            self.language_model, self.image_size, self.instruction, self.lora
        )
        self.encoders, self.definition = [encoder], self.model.definition

    def prepare(self, train: Images) -> None:
        if self.concepts:
            common = common_terms([s.group for s in train.samples], [s.concepts or () for s in train.samples])
            require(bool(common), "--model.concepts needs train_concepts.csv, with concepts of three cases. Add it.")
            self.concept_names = {c: train.concept_names.get(c, c) for c in common}

    def create_layers(self) -> None:
        if not hasattr(self, "model"):
            self.model = VisionLanguageModel(self.definition)
        if self.concepts:
            self.regression = KernelRidge(self.encoders[0].width)

    def trained_network(self) -> nn.Module:
        return self.model.network

    def training_items(self, train: Images) -> None:
        """An image's hints come from a model that never saw its case, so they are as unsure as a new image's."""
        if self.concepts:
            self.require_image_data()
            with torch.no_grad():
                self._training_hints = self._fit_concepts(train)

    def losses(self, batch: ImageBatch) -> Tensor:
        hints = (
            [self._training_hints[id_] for id_ in batch.ids] if self.training and self.concepts else self._hints(batch)
        )
        prompts, end = list(map(self._prompt, hints)), self.model.end
        captions = [
            [*self.model.encode(f" {self.training_text(s.caption)}"), end][: self.max_length] for s in batch.samples
        ]
        shortest = min(map(len, prompts))
        rows = [[*prompt, *caption[:-1]] for prompt, caption in zip(prompts, captions, strict=True)]
        targets = [[*[IGNORED] * (len(p) - shortest), *caption] for p, caption in zip(prompts, captions, strict=True)]
        logits = self.model.logits(self.encoders[0].vectors(batch), self.padded(rows, end), max(map(len, targets)))
        return token_losses(logits, self.padded(targets, IGNORED))

    def predict_batch(self, batch: ImageBatch) -> list[CaptionPrediction]:
        hints, features, count = self._hints(batch), self.encoders[0].vectors(batch), self.beams if self.rerank else 1
        search = {"num_beams": self.beams, "length_penalty": self.length_penalty} if self.beams > 1 else {}
        search |= {"max_new_tokens": self.max_length, "min_new_tokens": 1, "no_repeat_ngram_size": self.no_repeat}
        by_length, captions = defaultdict(list), {}
        for row, own in enumerate(hints):  # Padding would shift the positions of a model such as BLIP.
            by_length[len(self._prompt(own))].append(row)
        for rows in by_length.values():
            prompts = self.padded([self._prompt(hints[row]) for row in rows], 0)
            texts, scores = self.model.generate(features[rows], prompts, num_return_sequences=count, **search)
            for place, row in enumerate(rows):
                beams = slice(place * count, (place + 1) * count)
                captions[row] = reranked(texts[beams], scores[beams], hints[row], self.rerank)
        return [CaptionPrediction(id_, captions[row]) for row, id_ in enumerate(batch.ids)]

    def save_adapter(self, folder: str | os.PathLike[str]) -> None:
        """In peft's layout, for `PeftModel.from_pretrained` on the pretrained model."""
        from peft import get_peft_model_state_dict

        require(self.lora > 0, "This model was trained in full, so it has no adapter.")
        weights = get_peft_model_state_dict(self.model.network, save_embedding_layers=False)
        with atomic_path(Path(folder, "adapter_model.safetensors")) as scratch:
            save_file(
                {f"base_model.model.{name}": weight.cpu().contiguous() for name, weight in weights.items()}, scratch
            )
        config = lora_config(self.model.network, self.lora)
        config.base_model_name_or_path = self.language_model
        config.save_pretrained(os.fspath(folder))

    def _prompt(self, hints: Sequence[str]) -> list[int]:
        return self.model.prompt(f" Concepts: {', '.join(hints)}." if hints else "")

    def _hints(self, batch: ImageBatch) -> list[list[str]]:
        if not self.concepts:
            return [[] for _ in batch.samples]
        return self._named(self.regression(self.encoders[0].vectors(batch).mean(1)))

    def _fit_concepts(self, train: Images) -> dict[str, list[str]]:
        def vectors(rows: list[int]) -> Tensor:
            blocks = (rows[start : start + 64] for start in range(0, len(rows), 64))  # Feature maps are large.
            return torch.cat([train.vectors(self.encoders[0], block).mean(1) for block in blocks])

        def targets(rows: list[int]) -> Tensor:
            labels = [train.samples[row].concepts or () for row in rows]
            return term_matrix(labels, list(self.concept_names), [1] * len(rows)).to_dense()

        blocks = self.regression.fit(vectors, targets, [sample.group for sample in train.samples], RIDGE, LANDMARKS)
        pairs = (pair for rows, scores in blocks for pair in zip(rows, self._named(scores), strict=True))
        return {train.samples[row].id: hints for row, hints in pairs}

    def _named(self, scores: Tensor) -> list[list[str]]:
        ranked, columns = (
            part[:, :MAX_HINTS].tolist() for part in scores.round(decimals=6).sort(stable=True, descending=True)
        )
        names = list(self.concept_names.values())
        return [
            [names[c] for s, c in zip(*row, strict=True) if s >= MIN_SCORE] for row in zip(ranked, columns, strict=True)
        ]


def reranked(captions: Sequence[str], scores: Sequence[float], concepts: Sequence[str], weight: float) -> str:
    """The beam with the highest score, once each has gained by the share of the concepts' words that it has."""
    wanted = set(content_words(" ".join(concepts)))
    shares = [len(wanted & set(content_words(caption))) / max(len(wanted), 1) for caption in captions]
    return captions[max(range(len(captions)), key=lambda beam: scores[beam] + weight * shares[beam])]
