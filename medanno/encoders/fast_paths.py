"""The quick ways to run a frozen encoder. Each is checked against the plain way, and gives way to it if they differ."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from medanno.cache.vectors import EmbeddingCache
from medanno.cpu_kernels import int8_session, quantised, replaced_dense_layers, through_onednn
from medanno.distributed import collectives
from medanno.encoders.folding import folded_batch_norms
from medanno.errors import InputError, first_line, require
from medanno.precision import full_precision
from medanno.progress import warn_once

Mode = Literal["exact", "bf16", "fp16", "int8"]
Encode = Callable[[Any], Tensor]
HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
EXACT_ERROR, REDUCED_ERROR = 1e-4, 0.25  # The most that a probe's vector may be off, as a share of its length.
OVERFLOW = "An input is beyond the range of float16. Add --data.fast false."
REDUCED_VERSION = 3  # In the cache's key: raise it with any change to what a reduced mode computes.
# For a served model, whose every call would otherwise check the mode and quantise the weights again.
_sound_modes: WeakKeyDictionary[nn.Module, tuple[str, torch.device]] = WeakKeyDictionary()
_int8_layers: WeakKeyDictionary[nn.Module, tuple[str, Callable[[nn.Linear], Encode]]] = WeakKeyDictionary()


@dataclass
class FastPaths:
    """The quick ways to run one frozen encoder.

    `encode` runs `model` on `device`, for a batch such as `probe`. `fingerprint` names its exact vectors.
    """

    model: nn.Module
    fingerprint: str
    encode: Encode
    probe: Any
    device: torch.device

    def mode(self, fast: bool) -> Mode:
        """The reduced precision that the device runs best, if one is wanted. All ranks call it, and get the same."""
        if not fast:
            return "exact"
        own: Mode = next(filter(self._passes, self._precisions()), "exact")
        modes = set(collectives.gather(own))
        if len(modes) > 1:
            warn_once(
                f"The ranks cannot all run an encoder in one precision ({', '.join(sorted(modes))}). It is exact."
            )
        return modes.pop() if len(modes) == 1 else "exact"

    def cache_key(self, mode: Mode) -> str:
        """Each mode has its own vectors."""
        reduced = hashlib.sha256(f"{self.fingerprint} {mode} {REDUCED_VERSION}".encode()).hexdigest()[:32]
        return self.fingerprint if mode == "exact" else reduced

    @contextmanager
    def quickest(self, mode: Mode, is_long: bool) -> Iterator[Encode]:
        """Yields what to call in place of `encode`. An exact path takes seconds to set up, if the work `is_long`."""
        with self._on_device(), ExitStack() as changes:
            quick = None
            if mode != "exact":
                try:
                    quick = self._set_up(mode, changes)
                except Exception as error:  # It passed the check on another machine, or with another torch.
                    fault = f"An encoder no longer runs in {mode} here ({first_line(error)})."
                    raise InputError(f"{fault} Add --data.fast false.") from error
            elif is_long and self.device.type == "cpu":
                quick, _ = self._tried(mode, changes)
            yield quick or self._in_precision(self.encode, "exact")

    def _precisions(self) -> list[Mode]:
        """The best first."""
        if self.device.type != "cpu":
            return ["fp16", "bf16"]  # They are equally fast, and bfloat16 rounds eight times as coarsely.
        if not self._is_convolutional():
            return ["int8"]
        if torch.cpu.get_capabilities().get("avx512_bf16"):  # In int8, ResNet-50's vectors fall to a cosine of 0.8.
            return ["bf16"]
        warn_once("--data.fast changes nothing for a convolutional encoder on a CPU without bfloat16.")
        return []

    def _passes(self, mode: Mode) -> bool:
        """The check takes seconds, and a cache with vectors in it shows that it was passed."""
        key = self.cache_key(mode)
        if _sound_modes.get(self.model) == (key, self.device) or not EmbeddingCache(key).is_empty():
            return True
        with self._on_device(), ExitStack() as changes:
            _, fault = self._tried(mode, changes)
        if fault:
            warn_once(f"An encoder does not run in {mode} ({fault}), so it runs in another precision.")
        else:
            _sound_modes[self.model] = key, self.device
        return not fault

    def _tried(self, mode: Mode, changes: ExitStack) -> tuple[Encode | None, str]:
        """The path, or what is wrong with it; and then `changes` are undone."""
        expected = self._in_precision(self.encode, "exact")(self.probe).flatten(1)
        try:
            quick = self._set_up(mode, changes)
            off = ((quick(self.probe).flatten(1) - expected).norm(dim=1) / expected.norm(dim=1)).max()
            if off <= (EXACT_ERROR if mode == "exact" else REDUCED_ERROR):
                return quick, ""
            fault = f"its vectors are off by {off:.0%}"
        except Exception as error:  # An unknown model may raise anything.
            fault = first_line(error)
        changes.close()
        return None, fault

    @torch.no_grad()
    def _set_up(self, mode: Mode, changes: ExitStack) -> Encode:
        encode = self.encode
        if mode == "exact" and self._is_convolutional():
            encode = folded_batch_norms(self.model, self.probe[:1])
        elif mode not in HALVES:
            replacement = self._quantiser() if mode == "int8" else through_onednn
            changes.enter_context(replaced_dense_layers(self.model, replacement))
        return self._in_precision(encode, mode)

    def _quantiser(self) -> Callable[[nn.Linear], Encode]:
        if _int8_layers.get(self.model, ("",))[0] != self.fingerprint:
            _int8_layers[self.model] = self.fingerprint, cache(partial(quantised, session=int8_session()))
        return _int8_layers[self.model][1]

    def _in_precision(self, encode: Encode, mode: Mode) -> Encode:
        def run(batch: Any) -> Tensor:
            precision = torch.autocast(self.device.type, HALVES.get(mode), enabled=mode in HALVES)
            with torch.no_grad(), full_precision(self.device), precision:
                vectors = encode(batch).float()
            require(mode != "fp16" or bool(vectors.isfinite().all()), OVERFLOW)
            return vectors

        return run

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        home = next((weight.device for weight in self.model.parameters()), self.device)
        with torch.inference_mode(False):  # Or its weights could never train again.
            self.model.to(self.device)
        try:
            yield
        finally:
            with torch.inference_mode(False):
                self.model.to(home)  # An ensemble's twenty encoders need not share the device.

    def _is_convolutional(self) -> bool:
        layers = list(self.model.modules())
        sizes = [sum(m.weight.numel() for m in layers if isinstance(m, kind)) for kind in (nn.Conv2d, nn.Linear)]
        return sizes[0] > sizes[1]
