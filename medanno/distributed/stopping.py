"""How a command ends early: on all its processes, within seconds, with one message and one exit code.

SIGTERM or SIGUSR1 raises `Stopped` wherever the command is, as Ctrl-C would, and so does an error on another rank.
Only training has something to save first, and asks for that with `defer`. A thread ends a process that cannot be
interrupted, because it waits in a collective or for a server.
"""

import errno
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from medanno.distributed.stop_channel import POLL_SECONDS, Stop, StopChannel
from medanno.errors import InputError, ReportedElsewhere, first_line

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
PREEMPTED = Stop(143, "Stopped by a signal. What was embedded is kept.")
GRACE_SECONDS = 5
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Stopped(BaseException):
    """The interruption of a command that has been told to stop.

    Not an Exception, so that no library takes it for a failure of its own.
    """


class _Supervisor:
    def __init__(self, advice: str) -> None:
        self.advice = advice
        self.stop: Stop | None = None
        self.channel: StopChannel | None = None
        self.is_deferring = False
        self.is_interruptible = False
        self._pid, self._exit_lock = os.getpid(), threading.Lock()

    def is_deferred(self) -> bool:
        return self.is_deferring and self.stop == PREEMPTED

    def interrupt(self, *_: Any) -> None:
        self.stop = self.stop or PREEMPTED
        if self.is_interruptible and not self.is_deferred() and os.getpid() == self._pid:
            self.is_interruptible = False
            raise Stopped

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        # Python's handlers wait while the main thread is in C code. The wakeup socket gets a signal at once.
        wakeup_reader, wakeup_writer = socket.socketpair()
        wakeup_writer.setblocking(False)
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(wakeup_reader, done), daemon=True)
        previous_socket = signal.set_wakeup_fd(wakeup_writer.fileno(), warn_on_full_buffer=False)
        previous = {number: signal.signal(number, self.interrupt) for number in SIGNALS}
        watcher.start()
        try:
            yield
        finally:
            done.set()
            wakeup_writer.send(b"\0")
            watcher.join()
            signal.set_wakeup_fd(previous_socket)
            for number, handler in previous.items() if not (self.stop and self.channel) else ():
                signal.signal(number, handler)
            wakeup_reader.close()
            wakeup_writer.close()

    def _watch(self, wakeup_reader: socket.socket, done: threading.Event) -> None:
        deadline = None
        while not done.is_set():
            received = wakeup_reader.recv(1024) if select.select([wakeup_reader], [], [], 2 * POLL_SECONDS)[0] else b""
            if set(received) & set(SIGNALS):
                self.stop = self.stop or PREEMPTED
            if self.channel and (first := self.channel.first_stop(self.stop)):
                self.stop = first
            if not self.stop or done.is_set():
                continue
            if deadline is None:
                if self.channel and self.stop == PREEMPTED:
                    self.channel.signal_children()
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            if deadline is None or (self.is_deferred() and not (self.channel and self.channel.has_given_up())):
                deadline = time.monotonic() + GRACE_SECONDS
            if time.monotonic() > deadline:
                os._exit(self.end(self.stop))

    def end(self, stop: Stop | None) -> int:
        def report() -> None:
            if stop and stop.message:
                print(f"medanno: {stop.message} {self.advice * (stop == PREEMPTED)}".rstrip(), file=sys.stderr)
            sys.stderr.flush()

        with self._exit_lock:
            if self.channel is None:
                report()
                return stop.code if stop else 0
            stop = stop and self.channel.first_stop(stop)
            self.channel.leave(stop, report)
            if stop:  # A process group that was left in mid-collective may never shut down.
                sys.stdout.flush()
                os._exit(stop.code)
            return 0


_supervisor: _Supervisor | None = None


def supervise(command: Callable[[], None], is_long: bool, advice: str = "") -> int:
    """Runs the command, and returns its exit code. A long one may be preempted, and `advice` says how to go on."""
    global _supervisor
    supervisor, stop = _Supervisor(advice), None
    handles_signals = is_long and os.name == "posix" and threading.current_thread() is threading.main_thread()
    with supervisor.handling_signals() if handles_signals else nullcontext():
        try:
            try:
                _supervisor, InputError.on_command_line = supervisor if handles_signals else None, True
                supervisor.is_interruptible = True
                if supervisor.stop:
                    raise Stopped
                command()
                sys.stdout.flush()
            finally:
                supervisor.is_interruptible, _supervisor = False, None
        except ReportedElsewhere as error:
            stop = Stop(2, str(error))
            if supervisor.channel:  # Rank 0 has it too, and may first close its logs.
                supervisor.channel.await_stop()
        except (Exception, Stopped, KeyboardInterrupt) as error:
            stop = supervisor.stop or _stop_for(error, supervisor.channel)  # After a stop, errors are only its effects.
        finally:
            InputError.on_command_line = False
    supervisor.stop = stop
    if stop and stop.code == 2 and is_long:
        supervisor.channel = supervisor.channel or StopChannel.of_launcher()
    if stop and supervisor.channel and handles_signals:
        for number in SIGNALS:  # torchrun sends SIGTERM once the first rank has exited.
            signal.signal(number, signal.SIG_IGN)
    return supervisor.end(stop)


def _stop_for(error: BaseException, channel: StopChannel | None) -> Stop:
    if isinstance(error, InputError):
        return Stop(2, str(error).rpartition("errors.InputError: ")[2].strip())  # A worker's comes in its traceback.
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return Stop(2, f"{error.filename or 'A file'}: cannot be written ({error.strerror}). Make room, and run again.")
    if isinstance(error, KeyboardInterrupt):
        return Stop(130, "")
    if isinstance(error, BrokenPipeError) and channel is None:  # As in `medanno check FILE | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Stop(141, "")
    if channel is None:
        raise error
    traceback.print_exception(error)
    return Stop(1, f"Rank {channel.rank} failed ({first_line(error)}).")


def is_supervised() -> bool:
    return _supervisor is not None


def join(connect: Callable[[], StopChannel]) -> None:
    """Connects this rank to the others, so that from now on a stop of one stops all."""
    if _supervisor and not _supervisor.channel:
        _supervisor.channel = connect()


def is_requested() -> bool:
    return bool(_supervisor and _supervisor.stop)


def is_preempted() -> bool:
    """Whether a signal has stopped the command, and not another rank's error."""
    return bool(_supervisor and _supervisor.stop == PREEMPTED)


def defer(is_deferred: bool) -> None:
    """While stops are deferred, a signal only makes `is_requested` true. The caller saves, then raises `Stopped`."""
    if _supervisor:
        _supervisor.is_deferring = is_deferred


def shield_worker(_: int) -> None:
    """A DataLoader's `worker_init_fn`. SLURM signals every process, and a dead worker would prevent the saving."""

    def exit_on_parents_sigterm() -> None:  # Ignoring that one too would hang the parent's exit.
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        threading.Thread(target=exit_on_parents_sigterm, daemon=True).start()
