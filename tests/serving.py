"""Runs examples/serve.py for a test, and is its client."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import requests

from tests.run_commands import free_port
from tests.support import ROOT


@contextmanager
def serving(arguments, folder):
    """Yields its URL. It runs in `folder`, which also takes its log, its cache and its temporary files."""
    port = free_port()
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(folder), "MEDANNO_CACHE": str(folder / "cache")}
    command = [sys.executable, ROOT / "examples/serve.py", *arguments, "--port", str(port)]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 300
        while not is_listening(port):
            assert server.poll() is None and time.monotonic() < deadline, (folder / "server.log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
        server.terminate()
        assert (server.wait(60), is_listening(port)) == (0, False)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def post(url, **body):
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        return session.post(f"{url}/predict", timeout=120, **body)
