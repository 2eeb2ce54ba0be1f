"""Sentence encoders from sentence-transformers, with their own pooling, another, or SBERT-WK."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import accumulate, chain, count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from medanno.cache.memos import memoised
from medanno.cache.vectors import EmbeddingCache
from medanno.encoders.embedding import Batches, batch_size, fill_cache, finite, open_cache
from medanno.encoders.fast_paths import FastPaths
from medanno.encoders.fingerprints import digest_of, model_file_signature
from medanno.encoders.wk import MIN_STATES, wk_pool
from medanno.errors import loading, require, some_of
from medanno.hub import NO_HUB_CODE, load_network
from medanno.precision import full_precision
from medanno.progress import note, progress, warn_once, without_loading_bars

Pooling = Literal["default", "mean", "cls", "max", "wk"]
CPU_BATCH, DEVICE_BATCH = 64, 256  # Texts of 16 tokens; more of shorter ones, and fewer of longer ones.
MAX_PADDING, CPU_PARTS = 1 / 32, 4
LONG_WORK = 2000  # Tokens.
SETTLED_SECONDS, SLOW_SECONDS = 5, 600
PROBE = ["Body weight", "Wie oft hatten Sie in den letzten 7 Tagen Kopfschmerzen?"]


class SentenceEncoder:
    """A sentence-transformers model with its cache.

    `key` is a fingerprint of the weights, the tokenizer and the pooling, and is the same on every machine.

    `learnt` has the weights that fine-tuning has changed in the pretrained model.
    """

    def __init__(self, name: str, pooling: Pooling = "default", learnt: Mapping[str, Tensor] | None = None) -> None:
        from sentence_transformers import SentenceTransformer

        self.name, self.pooling = name, pooling
        remedy = "--model.encoder takes a sentence-transformers model: a Hugging Face name or a local folder."
        with loading(f"The sentence encoder {name}", remedy), without_loading_bars():
            random_state = torch.get_rng_state()
            self.model: Any = SentenceTransformer(name, device="cpu", model_kwargs=dict(NO_HUB_CODE)).float().eval()
            network = getattr(self.model[0], "auto_model", None)
            # Weights were drawn at random. sentence-transformers does not say which, but a second loading does.
            if network is not None and not torch.equal(random_state, torch.get_rng_state()):
                load_network(type(network), network.name_or_path, config=network.config)
        self.learnt = dict(learnt or {})
        unknown = self.model.load_state_dict(self.learnt, strict=False).unexpected_keys if learnt else []
        require(not unknown, f"{name} has no weight {some_of(unknown, 1)}, which was fine-tuned. Has it changed?")
        if pooling == "wk":
            layers = self.model[0].auto_model.config.num_hidden_layers
            require(layers + 1 >= MIN_STATES, f"SBERT-WK needs 6 layers or more, and {name} has {layers}.")
        elif pooling != "default":
            for module in self.model:
                if hasattr(module, "pooling_mode"):
                    module.pooling_mode = pooling
        elif not _has_own_pooling(self.model.tokenizer.name_or_path):
            (mode,) = [module.pooling_mode for module in self.model if hasattr(module, "pooling_mode")]
            warn_once(
                f"{name} states no pooling of its own, so it gets {mode} pooling. Say which it was trained with: "
                "--model.pooling mean, or for a model such as SapBERT, --model.pooling cls."
            )
        self.key = self._fingerprint()

    def digests(self, texts: Sequence[str]) -> list[str]:
        """Of the tokens, so that texts which the model cannot tell apart get the very same vector, and tie."""
        digests = []
        for start in range(0, len(texts), 10_000):
            block = [text.strip() for text in texts[start : start + 10_000]]
            rows = self.model.tokenizer(block, truncation=True, max_length=self.model.max_seq_length)["input_ids"]
            # The length comes first, so that sorted digests make batches with no padding.
            digests += [f"{len(row):04}{hashlib.sha256(str(row).encode()).hexdigest()[:28]}" for row in rows]
        return digests

    def vectors_key(self, device: torch.device, fast: bool = False) -> str:
        paths = self._paths(device)
        return paths.cache_key(paths.mode(fast))

    def embed(
        self,
        texts: Sequence[str],
        device: torch.device,
        fast: bool = False,
        if_slow: str = "",
        passes: int = 1,
        stores: bool = True,
    ) -> tuple[EmbeddingCache, list[str]]:
        """The cache, filled by all ranks together, and each text's digest in it.

        `if_slow` is shown if the wait is long for `passes` encoders like this one.
        """
        digests, paths = self.digests(texts), self._paths(device)
        text_of, mode = dict(zip(digests, texts, strict=True)), paths.mode(fast)
        cache = open_cache(paths.cache_key(mode), self.name if mode == "exact" else f"{self.name}, {mode}", stores)

        def embed_missing(missing: Sequence[str]) -> Batches:
            if not missing:
                return
            # Counted in tokens, or the long texts at the end would belie the time estimate.
            tokens = sum(map(_length, missing))
            with (
                paths.quickest(mode, is_long=tokens > LONG_WORK) as encode,
                progress(None, f"Embedding {len(missing)} texts with {self.name}", "token", tokens) as bar,
            ):
                began, done, advice = time.monotonic(), 0, if_slow
                for batch in _batches(missing, 16 * batch_size(device, CPU_BATCH, DEVICE_BATCH)):
                    yield batch, finite(encode([text_of[digest] for digest in batch]), self.name)
                    bar.update(size := sum(map(_length, batch)))
                    done, seconds = done + size, time.monotonic() - began
                    wait = seconds * passes * tokens / done
                    if advice and seconds > SETTLED_SECONDS and wait > SLOW_SECONDS:
                        note(f"Embedding all names will take about {wait / 60:.0f} minutes. {advice}")
                        bar.set_postfix_str(advice)
                        advice = ""

        fill_cache(cache, sorted(text_of), embed_missing)
        return cache, digests

    @torch.no_grad()
    def encode(self, texts: list[str], device: torch.device) -> np.ndarray:
        """One batch, in float32, past the cache."""
        with full_precision(device):
            return self._vectors(texts, device).cpu().numpy()

    @torch.no_grad()
    def token_means(self, texts: Sequence[str]) -> Tensor:
        """The mean of each text's own token embeddings, on the CPU. No layer runs, so it is very cheap."""
        numbers: dict[str, int] = defaultdict(count().__next__)  # Words repeat, and tokenising is most of the work.
        words = [list(map(numbers.__getitem__, text.split())) for text in texts]
        options = {"add_special_tokens": False, "return_attention_mask": False, "return_token_type_ids": False}
        tokens = self.model.tokenizer([*numbers, ""], truncation=True, max_length=64, **options)["input_ids"]
        sums = _summed_rows(self.model[0].auto_model.get_input_embeddings().weight, tokens).cpu()
        sizes = torch.tensor(list(map(len, tokens)), dtype=sums.dtype)[:, None]
        return _summed_rows(sums, words) / _summed_rows(sizes, words).clamp(min=1)

    def forward(self, texts: list[str], device: torch.device) -> Tensor:
        """With gradients. Dropout stays off, so that the number of processes does not change them."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        # Padded to their longest, a batch of names is mostly padding. A GPU would rather have one large batch.
        parts = np.array_split(order, min(len(texts), CPU_PARTS) if device.type == "cpu" else 1)
        prompt, vectors = self.model.prompts.get(self.model.default_prompt_name), []
        for part in parts:
            features = self.model.preprocess([texts[at] for at in part], prompt=prompt)
            moved = {k: v.to(device, non_blocking=True) if isinstance(v, Tensor) else v for k, v in features.items()}
            vectors.append(self.model(moved)["sentence_embedding"])
        return torch.cat(vectors)[torch.from_numpy(order.argsort()).to(device, non_blocking=True)]

    def unfreeze(self, share: float) -> list[nn.Parameter]:
        """The weights to train: that share of the transformer's layers, counted from its output, and all above."""
        count = self.model[0].auto_model.config.num_hidden_layers
        stacks = [m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == count]
        require(bool(stacks), f"{self.name} has no plain stack of layers, and cannot be fine-tuned here.")
        self.model.requires_grad_(False)
        parts = [*stacks[0][-max(1, round(share * count)) :], *list(self.model)[1:]]
        return [weight.requires_grad_() for part in parts for weight in part.parameters()]

    def freeze(self) -> None:
        self.model.cpu()
        self.learnt |= {name: weight.data for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.model.requires_grad_(False)
        self.key = self._fingerprint()

    def _paths(self, device: torch.device) -> FastPaths:
        return FastPaths(self.model, self.key, partial(self._vectors, device=device), PROBE, device)

    def _vectors(self, texts: list[str], device: torch.device) -> Tensor:
        if self.pooling != "wk":
            options = {"device": str(device), "show_progress_bar": False, "convert_to_tensor": True}
            return self.model.encode(texts, batch_size=len(texts), **options)
        options = {"padding": True, "truncation": True, "max_length": self.model.max_seq_length}
        inputs = self.model.tokenizer([text.strip() for text in texts], return_tensors="pt", **options).to(device)
        inputs.pop("token_type_ids", None)
        states = self.model[0].auto_model.to(device)(**inputs, output_hidden_states=True).hidden_states
        with full_precision(device):
            return wk_pool(states, inputs["attention_mask"])

    def _fingerprint(self) -> str:
        modules = [(type(module).__name__, getattr(module, "pooling_mode", None)) for module in self.model]
        prompt, probe = self.model.prompts.get(self.model.default_prompt_name), self.digests(["Größe, 1.5 m? Éa 字"])
        weights = sorted(self.model.state_dict().items())
        tensors = [tensor for name, tensor in weights if ".pooler." not in name]  # Unused, and random if left out.

        def fingerprint() -> str:
            tokens = probe, sorted(self.model.tokenizer.get_vocab().items())
            facts = [modules, self.pooling == "wk", self.model.max_seq_length, tokens, prompt]
            return digest_of(json.dumps(facts), tensors)

        files = None if self.learnt else model_file_signature(self.name)
        settings = [modules, self.pooling, self.model.max_seq_length, probe, prompt, version("sentence-transformers")]
        return memoised("sentence-encoders", files and [files, settings], fingerprint)


def _has_own_pooling(name: str) -> bool:
    """Whether a loaded model was saved by sentence-transformers."""
    if Path(name).is_dir():
        return any((folder / "modules.json").is_file() for folder in (Path(name), Path(name).parent))
    return isinstance(try_to_load_from_cache(name, "modules.json"), str)


def _summed_rows(table: Tensor, bags: Sequence[Sequence[int]]) -> Tensor:
    rows = torch.from_numpy(np.fromiter(chain.from_iterable(bags), np.int64))
    starts = torch.tensor([0, *accumulate(map(len, bags))][:-1])
    return nn.functional.embedding_bag(rows.to(table.device), table, starts.to(table.device), mode="sum")


def _length(digest: str) -> int:
    return int(digest[:4])


def _batches(digests: Sequence[str], tokens: int) -> Iterator[list[str]]:
    """`digests` rise in length. A batch holds at most that many tokens, of which little is padding."""
    batch: list[str] = []
    filled = 0
    for digest in digests:
        padded = (len(batch) + 1) * _length(digest)
        if batch and (padded > tokens or padded - filled - _length(digest) > MAX_PADDING * tokens):
            yield batch
            batch, filled = [], 0
        batch.append(digest)
        filled += _length(digest)
    yield batch
