"""Ranks for tests. They are forked from a server that has imported the libraries, which is the slow part of a launch."""

import multiprocessing
import os
import pkgutil
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from medanno.cli.main import run
from medanno.distributed.stopping import supervise

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = ["medanno.runs.execution", "nltk", "sentence_transformers", "timm", "torch._dynamo", "wandb"]
CONTEXT.set_forkserver_preload(PRELOADED)


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@dataclass
class Trap:
    """On that rank, `action` comes before the numbered call of `target`, a function's or a method's dotted name."""

    target: str
    call: int
    action: Callable[[], object]
    rank: int = 0

    def set(self, patch=setattr):
        owner, _, name = self.target.rpartition(".")
        owner, calls = pkgutil.resolve_name(owner), count(1)
        original = getattr(owner, name)

        def trapped(*arguments, **options):
            if next(calls) == self.call:
                self.action()
            return original(*arguments, **options)

        patch(owner, name, trapped)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(ranks, lines, trap=None, cwd=".", **environment):
    """Runs the command lines one after another on each rank, in the environment that torchrun would give it.

    In place of the lines, a function stands for a user's script.
    """
    devices = ["--trainer.devices", str(ranks), "--trainer.accelerator", "cpu"]
    argvs = lines if callable(lines) else [[*line.split(), *devices] for line in lines]
    job = {"TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GROUP_RANK": 0}
    with tempfile.TemporaryDirectory() as logs:
        processes = []
        for rank in range(ranks):
            place = {**job, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "RANK": rank, "LOCAL_RANK": rank}
            variables = {**os.environ, **(place if ranks > 1 else {}), **environment}
            own_trap = trap if trap and trap.rank == rank else None
            arguments = argvs, own_trap, Path(cwd).absolute(), variables, f"{logs}/{rank}"
            processes.append(CONTEXT.Process(target=_be_rank, args=arguments))
            processes[-1].start()
        for process in processes:
            process.join(600)
            process.kill()
        texts = [[Path(f"{logs}/{rank}.{number}").read_text() for number in (1, 2)] for rank in range(ranks)]
        return [Ended(process.exitcode, *text) for process, text in zip(processes, texts, strict=True)]


def _be_rank(argvs, trap, cwd, variables, log):
    for number, stream in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"{log}.{number}", os.O_WRONLY | os.O_CREAT), number)
        setattr(sys, stream, os.fdopen(number, "w", buffering=1, closefd=False))
    os.setpgid(0, 0)  # So that a test can signal this rank with its workers, as SLURM does.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    multiprocessing.set_start_method("fork", force=True)  # For DataLoaders.
    if trap:
        trap.set()
    if callable(argvs):
        argvs()
        sys.exit(0)
    sys.exit(supervise(lambda: [run(argv) for argv in argvs], is_long=True))
