"""A real app server, started as a user starts it, and the browser to look at it with."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

APP = (sys.executable, "-m", "workbench", "app", "--no-browser")
# The headless shell needs a fifth less CPU than the whole browser. With neither, Playwright uses its own download.
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")


def ask(port: int, path: str = "/_stcore/health", **headers: str) -> int | None:
    """The status of the answer, or None if nothing listens."""
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        return connection.getresponse().status
    return None


@contextlib.contextmanager
def serving(folder: Path, *options: str, command: Sequence[str] = APP, **environment: str) -> Iterator[int]:
    """Its port. It runs in the folder, and all that it prints goes to `server.log` there."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with (folder / "server.log").open("w") as log:
        settings = {"cwd": folder, "env": os.environ | environment, "stdout": log, "stderr": log}
        with subprocess.Popen([*command, "--port", str(port), *options], **settings) as server:
            try:
                while ask(port) != 200:
                    if server.poll() is not None:
                        raise RuntimeError(f"The app did not start:\n{(folder / 'server.log').read_text()}")
                    time.sleep(0.05)
                yield port
            finally:
                server.terminate()
