"""Runs rivals in turn, each in a process of its own, and prints their medians, ratios and peak memory. Linux only."""

import ctypes
import io
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import torch

from medanno.cli.main import main
from medanno.cli.process import keep_freed_memory
from medanno.cpu_kernels import through_onednn
from medanno.formats.images import checks as image_checks

Side = Callable[[], Callable[[], Any]]
"""Sets up, untimed, and returns the work to time."""


@dataclass
class Setting:
    device: torch.device
    rounds: int
    scale: float
    scratch: Path
    terminology: Path | None
    images: Path | None
    release: Path | None
    peak: float = 0.0

    def size(self, count: int) -> int:
        return max(8, round(count * self.scale))

    def embedded(self, count: int) -> int:
        """How many inputs to embed. A GPU would finish a CPU's number before it was timed."""
        return self.size(count if self.device.type == "cpu" else 20 * count)

    @property
    def device_flags(self) -> str:
        devices = 1 if self.device.index is None else f"[{self.device.index}]"
        return f"--trainer.accelerator {self.device.type} --trainer.devices {devices}"


@dataclass
class Timing:
    seconds: list[float]
    result: Any = None
    gib: float = 0.0
    device_gib: float = 0.0

    @property
    def median(self) -> float:
        return median(self.seconds)

    @property
    def memory(self) -> str:
        return f"{self.gib:5.2f} GiB" + f", {self.device_gib:.2f} on the device" * bool(self.device_gib)


def race(
    sides: Mapping[str, Side], setting: Setting, rounds: int | None = None, cache: Path | None = None
) -> dict[str, Timing]:
    """The parent never computes, so that forking is safe with OpenMP and CUDA. With no `cache`, each run's is cold."""
    context, pipes, timings = multiprocessing.get_context("fork"), {}, {}
    try:
        for name, side in sides.items():
            pipes[name], theirs = context.Pipe()
            context.Process(target=_serve, args=(side, theirs, setting, cache)).start()
            theirs.close()
            pipes[name].recv()
            timings[name] = Timing([])
        for _ in range(rounds or setting.rounds):
            for name, pipe in pipes.items():
                pipe.send(True)
                timing = timings[name]
                seconds, gib, timing.device_gib, timing.result = pipe.recv()
                timing.seconds.append(seconds)
                timing.gib = max(timing.gib, gib)
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
    return timings


def alone(work: Callable[[], Any], setting: Setting, cache: Path | None = None) -> Timing:
    return race({"": lambda: work}, setting, 1, cache)[""]


def with_our_allocator(side: Side) -> Side:
    """As under medanno's command line. Peers get it too."""

    def tuned() -> Callable[[], Any]:
        keep_freed_memory()
        return side()

    return tuned


def medanno(line: str, setting: Setting) -> None:
    keep_freed_memory()
    with redirect_stdout(io.StringIO()), redirect_stderr(messages := io.StringIO()):
        code = main(f"{line} --wandb.mode disabled --overwrite {setting.device_flags}".split())
    if code:
        raise RuntimeError(messages.getvalue())


def show(
    title: str,
    timings: Mapping[str, Timing],
    peers: list[str],
    setting: Setting,
    flops: float = 0,
    agreement: Callable[[Any, Any], str] | None = None,
) -> None:
    """Ratios are to the fastest of `peers`."""
    peer = min((timings[name] for name in peers), key=lambda timing: timing.median)
    print(f"\n{title}")
    for name, timing in timings.items():
        share = f"{flops / timing.median / setting.peak:4.0%} of peak" if flops else ""
        agrees = agreement(timing.result, peer.result) if agreement and name not in peers else ""
        spread = f"({min(timing.seconds):.2f}–{max(timing.seconds):.2f})"
        ratio = f"{peer.median / timing.median:6.2f}×"
        print(f"  {name:36}{timing.median:8.2f} s {spread:16}{ratio} {timing.memory}  {share}  {agrees}", flush=True)


def matmul_peak(setting: Setting) -> float:
    """Float32 operations a second: the best of many products, so that a neighbour on a shared machine misses one."""

    def best() -> float:
        rows = 2048 if setting.device.type == "cpu" else 16_384
        layer, seconds = torch.nn.Linear(2048, 2048, device=setting.device).requires_grad_(False), []
        inputs = torch.randn(rows, 2048, device=setting.device)
        for product in [layer, through_onednn(layer) if inputs.is_cpu else layer] * 30:
            start = time.perf_counter()
            product(inputs)[0, 0].item()
            seconds.append(time.perf_counter() - start)
        return 2 * rows * 2048**2 / min(seconds)

    return race({"": with_our_allocator(lambda: best)}, setting, 1)[""].result


def _serve(side: Side, pipe: Connection, setting: Setting, cache: Path | None) -> None:
    ctypes.CDLL(None).malloc_trim(0)  # Else it would fill what the parent has freed, and seem to need nothing.
    inherited = private_gib()
    work = side()
    pipe.send(None)
    while pipe.recv():
        with tempfile.TemporaryDirectory(dir=setting.scratch) as cold, _watched_memory() as readings:
            os.environ["MEDANNO_CACHE"] = str(cache or cold)
            image_checks._sound_digests.clear()
            start = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - start
        on_device = torch.cuda.max_memory_allocated(setting.device) if setting.device.type == "cuda" else 0
        pipe.send((seconds, max(readings) - inherited, on_device / 2**30, result))


@contextmanager
def _watched_memory() -> Iterator[list[float]]:
    readings, done = [private_gib()], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            readings.append(private_gib())

    threading.Thread(target=watch, daemon=True).start()
    yield readings
    done.set()


def private_gib(process: int | str = "self") -> float:
    """Without mapped files, such as an index or weights, whose pages the system shares and may drop."""
    return int(Path(f"/proc/{process}/status").read_text().partition("RssAnon:")[2].split()[0]) / 2**20
