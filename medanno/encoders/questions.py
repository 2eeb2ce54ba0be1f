"""How an annotator reads a question: perhaps through a translator, and perhaps into a sentence vector."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from medanno import checkpoint
from medanno.distributed import collectives
from medanno.encoders.sentence import Pooling, SentenceEncoder
from medanno.errors import require
from medanno.formats.forms import Question
from medanno.progress import warn
from medanno.translators import load_translator
from medanno.translators.chat import Chat, Rewrite


class QuestionEncoder:
    """An annotator's translator and sentence encoder.

    A checkpoint names these models, and holds what fine-tuning changed in them. It never holds a translator's key.

    `name` may be a checkpoint of forms/finetune. With `cleans`, it reads questions and names after that version of
    their clean-up, and its annotator may set `glossary`, `finds_structure` and `english_share`, the weight of a
    question's English reading in its vector. `prompts` go before each question and each name.
    """

    def __init__(
        self,
        translator: str | None,
        name: str | None = None,
        pooling: Pooling = "default",
        cleans: int = 0,
        learnt: Mapping[str, Tensor] | None = None,
        prompts: Sequence[str] = ("", ""),
    ) -> None:
        if translator:
            load_translator(translator)  # A mistyped name fails before a model is downloaded.
        self.trained_on: list[str] = []
        if name and checkpoint.names_checkpoint(name):
            record = _finetuned_in(Path(name))
            name, learnt, self.trained_on = record["name"], record["learnt"], record["trained_on"]
            if pooling != "default":
                warn(f"{name} was fine-tuned with its own pooling, not with {pooling}. Add --model.pooling default.")
        self.translator, self.name, self.pooling, self.cleans = translator, name, pooling, int(cleans)
        self.query_prompt, self.name_prompt = prompts
        self.sentences: Any = SentenceEncoder(name, pooling, learnt) if name else None
        self.glossary: Sequence[str] = ("none",)
        self.finds_structure, self.english_share = False, 0.0
        self.frozen = True
        self._trained: list[nn.Parameter] = []

    @property
    def key(self) -> str:
        reading = self.sentences.key if self.sentences else "text"
        prompts = f" {self.query_prompt!r} {self.name_prompt!r}" if self.query_prompt or self.name_prompt else ""
        is_plain = "none" in self.glossary and not self.finds_structure
        english = "" if is_plain else f" {self.english_share} {list(self.glossary)} {self.finds_structure}"
        return f"{self.translator or 'untranslated'} {reading}{' cleaned' * self.cleans}{prompts}{english}"

    def texts(self, questions: Sequence[Question], device: torch.device) -> list[str]:
        pairs = zip(questions, self.rewrites(questions, device), strict=True)
        return [rewrite.translation if rewrite else question.text for question, rewrite in pairs]

    def rewrites(self, questions: Sequence[Question], device: torch.device) -> list[Rewrite | None]:
        """Only the first rank translates, so that nothing is paid for twice. Only a chat model gives terms."""
        if not (name := self.translator):
            return [None] * len(questions)
        if isinstance(chat := load_translator(name), Chat):
            return collectives.on_rank_zero(lambda: chat.rewrite(questions))
        return [
            Rewrite(text, "") for text in collectives.on_rank_zero(lambda: translated(name, questions, str(device)))
        ]

    def embed_questions(
        self, texts: Sequence[str], device: torch.device, fast: bool = False, stores: bool = True
    ) -> np.ndarray:
        cache, digests = self.sentences.embed([self.query_prompt + text for text in texts], device, fast, stores=stores)
        return cache.read(digests)

    def embed_names(self, texts: Sequence[str], device: torch.device, fast: bool = False) -> np.ndarray:
        cache, digests = self.sentences.embed([self.name_prompt + text for text in texts], device, fast)
        return cache.read(digests)

    def to(self, device: torch.device) -> None:
        if self.sentences:
            self.sentences.model.to(device)

    def unfreeze(self, share: float, only_adapters: bool = False) -> None:
        self.frozen, self._trained = False, self.sentences.unfreeze(share)

    def freeze(self) -> None:
        self.frozen = True
        self.sentences.freeze()

    def attach_to(self, system: Any) -> None:
        """Makes the weights that train a part of that module. The others stay out of its checkpoints."""
        if not self._trained:
            self.unfreeze(system.trained_share)
        system.trained_weights = nn.ParameterList(self._trained)

    def trained_record(self, state: Mapping[str, Any], trained_on: list[str]) -> dict[str, Any]:
        """Its section beside its system's `state`, which may hold averaged weights."""
        names = {weight: name for name, weight in self.sentences.model.named_parameters()}
        learnt = {names[own]: state.get(f"trained_weights.{n}", own.data) for n, own in enumerate(self._trained)}
        record = self.record() | {"learnt": self.sentences.learnt | learnt, "trained_on": trained_on}
        return record if self.frozen else record | {"fingerprint": None}

    def record(self) -> dict[str, Any]:
        fingerprint = self.sentences and self.sentences.key
        models = {"translator": self.translator, "name": self.name, "pooling": self.pooling}
        record = {"kind": "questions", **models, "fingerprint": fingerprint, "cleans": self.cleans}
        record["prompts"] = [self.query_prompt, self.name_prompt]
        learnt = self.sentences and self.sentences.learnt
        return record | ({"learnt": learnt, "trained_on": self.trained_on} if learnt else {})

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        models = record["translator"], record["name"], record["pooling"]
        encoder = cls(*models, record.get("cleans", False), record.get("learnt"), record.get("prompts", ("", "")))
        encoder.trained_on = record.get("trained_on", [])
        if record["fingerprint"] not in (None, encoder.record()["fingerprint"]):  # None while it trains.
            warn(f"{record['name']} has changed since this checkpoint was made, so its results may differ.")
        return encoder


def _finetuned_in(path: Path) -> dict[str, Any]:
    records = [record for record in checkpoint.read(path)["encoders"].values() if "learnt" in record]
    require(
        len(records) == 1,
        f"{path}: holds {len(records)} fine-tuned sentence encoders. For forms, --model.encoder takes a "
        "sentence-transformers model or the checkpoint of forms/finetune.",
    )
    return records[0]


def translated(translator: str, questions: Sequence[Question], device: str = "cpu") -> list[str]:
    return load_translator(translator, device).translate_questions(questions)
