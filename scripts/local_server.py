"""Starts a server on loopback, for the scripts beside this file."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
Server = tuple[subprocess.Popen[str], int]


@contextmanager
def serving(command: list[str], log: int = subprocess.DEVNULL) -> Iterator[Server]:
    """Runs `command` with a free port in place of PORT, once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.replace("PORT", str(port)) for word in command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log, text=True) as process:
        try:
            while process.poll() is None:
                try:
                    HTTP.open(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.05)
            yield process, port
        finally:
            process.kill()
