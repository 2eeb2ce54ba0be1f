"""A sequence-to-sequence model on this machine."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from medanno.cache.translations import Batches, cached_translations
from medanno.errors import InputError, loading
from medanno.formats.digests import content_digest
from medanno.formats.languages import base_language
from medanno.hub import load_network
from medanno.progress import progress, without_loading_bars
from medanno.translators.base import Translator

BATCH_SIZE = 16
MAX_TOKENS = 512
# Sentence splitters cut "Syst. Blutdruck" and "28. SSW". Here a full stop must follow a word of four letters that is
# the third or a later one, and two more words must follow it.
SENTENCE = re.compile(
    r"\S.*?(?:[?!؟](?=\s)|[。？！]|\s\S+\s\S*[^\W\d]{4}\)?\.(?=\s+[^\sa-zß-ÿа-яα-ω]\S*\s+\S)|$)", re.DOTALL
)
OPUS = "Helsinki-NLP/opus-mt-"
OPUS_GROUPS = {  # For languages that have no opus-mt-xx-en of their own.
    "ROMANCE": "pt ro",
    "gmq": "fo nb nn no",
    "grk": "el",
    "zls": "bs hr sl sr",
    "zle": "be",
    "dra": "kn ta te",
    "inc": "as gu or si",
    "trk": "kk ky tt uz",
    "tc-big-he": "he",
    "tc-big-lt": "lt",
}


class Seq2Seq(Translator):
    """A local model, loaded only while there is something to translate. `opus-mt` picks one for each language."""

    def __init__(self, name: str, device: str | torch.device = "cpu") -> None:
        super().__init__(name)
        self.device = device

    def model_name(self, source_language: str) -> str:
        if self.name != "opus-mt":
            return self.name
        if not (code := base_language(source_language)):
            raise InputError("opus-mt has a model for each language, and the form states none. Set --data.language.")
        group = next((group for group, codes in OPUS_GROUPS.items() if code in codes.split()), code)
        return f"{OPUS}{group}-en"

    def check(self, source_language: str | None = None) -> None:
        if self.name != "opus-mt" or base_language(source_language or "en") != "en":
            _load("AutoConfig", self.model_name(source_language or ""))

    def _translations(self, texts: Sequence[str], language: str) -> dict[str, str]:
        name = self.model_name(language)
        # opus-mt learnt from single sentences, and drops some of a longer text. The cache holds sentences too.
        parts = {text: SENTENCE.findall(text) for text in texts}
        sentences = list(dict.fromkeys(sentence for own in parts.values() for sentence in own))
        english = cached_translations(_fingerprint(name), language, sentences, lambda new: self._generate(name, new))
        return {text: " ".join(english[sentence] for sentence in own) for text, own in parts.items()}

    def _generate(self, name: str, texts: Sequence[str]) -> Batches:
        tokenizer = _load("AutoTokenizer", name)
        if hasattr(tokenizer, "src_lang"):
            raise InputError(f"{name}: needs language tokens, as NLLB and mBART do. Name a model into English only.")
        model = _load("AutoModelForSeq2SeqLM", name).to(self.device).eval()
        prompt = "Translate to English: " if model.config.model_type == "t5" else ""
        most = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        texts = sorted(texts, key=len)
        for start in progress(range(0, len(texts), BATCH_SIZE), "Translating", "batch"):
            batch = texts[start : start + BATCH_SIZE]
            prompts = [prompt + text for text in batch]
            tokens = tokenizer(prompts, padding=True, truncation=True, max_length=most, return_tensors="pt")
            ids, mask = tokens["input_ids"].to(self.device), tokens["attention_mask"].to(self.device)
            limit = min(most, 3 * ids.shape[1] + 16)  # Stops a model that repeats itself.
            output = model.generate(input_ids=ids, attention_mask=mask, do_sample=False, max_length=limit)
            yield dict(
                zip(batch, map(str.strip, tokenizer.batch_decode(output, skip_special_tokens=True)), strict=True)
            )


def load_model(name: str) -> tuple[Any, Any]:
    """Its tokenizer and its network."""
    return _load("AutoTokenizer", name), _load("AutoModelForSeq2SeqLM", name)


def _load(auto_class: str, name: str) -> Any:
    import transformers  # It is slow to import, and cached translations do not need it.

    remedy = "Check the name and the network, or give --model.translator a folder that holds the model."
    if name.startswith(OPUS):
        remedy = (
            "opus-mt may have no model for this language alone. Give --model.translator one for a group of "
            f"languages, such as {OPUS}mul-en, or a table of translations."
        )
    with loading(f"The translation model {name}", remedy), without_loading_bars():
        if auto_class == "AutoModelForSeq2SeqLM":
            return load_network(transformers.AutoModelForSeq2SeqLM, name)[0]
        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False)


def _fingerprint(name: str) -> str:
    """A folder is known by its content, because its weights may be replaced."""
    return content_digest(Path(name)) if Path(name).is_dir() else name
