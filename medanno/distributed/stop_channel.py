"""Stop messages between ranks, through the launcher's key-value store, which works while they wait in a collective."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

POLL_SECONDS = 0.1


class Stop(NamedTuple):
    """Why a command ends early."""

    code: int
    message: str


LOST = Stop(1, "The job's first process is gone.")


class StopChannel:
    """The store through which ranks tell each other to stop.

    `children` are the ranks that Lightning started from this process.
    """

    def __init__(self, environment: Any, rank: int, size: int, children: list[Any], timeout: float = 1800) -> None:
        from torch.distributed import PrefixStore, TCPStore

        self.rank, self.size, self._watched_children, self._children = rank, size, children, list(children)
        store = TCPStore(
            environment.main_address,
            environment.main_port,
            is_master=rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
            timeout=timedelta(seconds=timeout),
            wait_for_workers=False,
            multi_tenant=True,  # The process group uses the same port.
        )
        self._store = PrefixStore(f"medanno-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        self._is_lost = False

    @classmethod
    def of_launcher(cls) -> "StopChannel | None":
        """The channel of a process of torchrun or srun that fails before it has joined the process group."""
        size = launched_processes()
        if size == 1:
            return None
        from pytorch_lightning.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

        with suppress(RuntimeError):  # Nobody answers, so this process reports its own error.
            for kind in (TorchElasticEnvironment, SLURMEnvironment):
                if kind.detect():
                    return cls(kind(), kind().global_rank(), size, [], timeout=30)
        return None

    def first_stop(self, own: Stop | None) -> Stop | None:
        """Publishes `own`, and returns the stop that any rank published first."""
        if own:
            self._watched_children.clear()  # Else Lightning kills this process as soon as one of them exits.
            first = self._query(lambda store: store.compare_set("stop", "", json.dumps(own)))
        else:
            first = self._query(lambda store: store.check(["stop"]) and store.get("stop"))
        return Stop(*json.loads(first)) if first else own or (LOST if self._is_lost else None)

    def await_stop(self) -> None:
        self._wait(lambda store: store.check(["stop"]), 90)

    def has_given_up(self) -> bool:
        """Whether some rank has left its work, so that no collective will ever finish."""
        return bool(self._query(lambda store: store.check(["given up"]))) or self._is_lost

    def leave(self, stop: Stop | None, report: Callable[[], None]) -> None:
        """Has rank 0 report before any exit, at which launchers kill the rest, and exit last, as it hosts the store."""
        if stop:
            self._query(lambda store: store.set("given up", "yes"))
        if self.rank == 0:
            report()
            self._query(lambda store: store.set("reported", "yes"))
            self._wait(lambda store: store.add("left", 0) >= self.size - 1 or self._have_children_ended(), 15)
        else:
            if stop and not self._wait(lambda store: store.check(["reported"]), 90):
                report()
            self._query(lambda store: store.add("left", 1))
        for child in self._children if stop else ():
            try:
                child.wait(2)
            except subprocess.TimeoutExpired:
                child.kill()

    def signal_children(self) -> None:
        """Sends SIGTERM to the child ranks, which may not have connected to the store yet."""
        for child in self._children:
            child.terminate()

    def _have_children_ended(self) -> bool:
        return len(self._children) == self.size - 1 and all(child.poll() is not None for child in self._children)

    def _wait(self, request: Callable[[Any], Any], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._query(request):
            if self._is_lost or time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _query(self, request: Callable[[Any], Any]) -> Any:
        try:
            return None if self._is_lost else request(self._store)
        except RuntimeError:
            self._is_lost = True
            return None


def launched_processes() -> int:
    """How many torchrun or srun has started."""
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
