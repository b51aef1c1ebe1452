"""A `vaestream serve` process on loopback."""

import functools
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path

READY = "vaestream: listening on "


class ServerError(Exception):
    """The server did not start."""


class Server:
    """Starts in the background, within `timeout` seconds, and stops at the end of a `with`."""

    def __init__(self, binary: Path, options: Sequence[object], timeout: float = 60) -> None:
        self._timeout = timeout
        listen = [] if "--listen" in options else ["--listen", "127.0.0.1:0"]
        command = map(str, [binary.absolute(), "serve", *options, *listen])
        self.process = subprocess.Popen(list(command), stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.terminate()
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                print("a server outlived SIGTERM by 10 s and was killed", flush=True)
                self.process.kill()

    @functools.cached_property
    def address(self) -> str:
        """Waits until the server is ready."""
        stdout = self.process.stdout
        if not stdout or not select.select([stdout], [], [], self._timeout)[0]:
            raise ServerError(f"not listening after {self._timeout:g} s")
        line: str = stdout.readline()
        if not line:
            raise ServerError(f"exited with status {self.process.wait()} before listening")
        if not line.startswith(READY):
            raise ServerError(f"printed {line!r} in place of its address")
        return line.removeprefix(READY).strip()
