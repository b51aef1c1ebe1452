"""Starts a private server through its keeper, follows its log, and starts it again."""

import contextlib
import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path

from .. import errors
from .._forking import forked_error

_log = logging.getLogger("vaestream")
_server_log = logging.getLogger("vaestream.server")

_READY = "vaestream: listening on "
_LOG_LINE = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ \S+\] (.*)")  # Abseil's.
_LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR, "F": logging.ERROR}


def _base_folder() -> str:
    """A socket's path holds 107 bytes, and gRPC reads it as a URL."""
    base = tempfile.gettempdir()
    return base if re.fullmatch(r"[\w/.-]{1,80}", base, re.ASCII) else "/tmp"


class Supervisor:
    """Has a `folder` from the start, and a server from `run` until `close`. Threads may share it.

    A server that dies is started again at once. One that fails to start is tried again only by the
    next `wait_until_ready`, so that a lasting fault makes no loop.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self.pid = 0  # The server's.
        self.lines: deque[str] = deque(maxlen=12)  # The end of its log.
        self._owner = os.getpid()
        self._changed = threading.Condition()
        self._command: list[str] = []
        self._state = "stopped"  # Or starting, ready, closed.
        self._ending = ""  # How the last server ended.
        self._folder = ""
        keeper = Path(__file__).with_name("_keeper.py")
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper, str(self._owner), _base_folder()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,  # Ctrl-C in a notebook or a shell is not meant for the server.
        )
        threading.Thread(target=self._follow, name="vaestream-server", daemon=True).start()

    @property
    def folder(self) -> Path:
        with self._changed:
            self._changed.wait_for(lambda: self._folder or self._state == "closed")
            if not self._folder:
                raise errors.InternalError(self._with_log("cannot make a private server's folder"))
        return Path(self._folder)

    @property
    def address(self) -> str:
        return f"unix:{self.folder}/socket"

    def run(self, command: list[str]) -> None:
        self._command = [*command, "--listen", self.address]
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        if os.getpid() != self._owner:
            raise forked_error("after its parent had started this private server")
        with self._changed:
            # The keeper may not yet have told of a death.
            while self._state == "ready" and not self._is_listening():
                self._changed.wait(0.05)
            if self._state == "stopped":
                self._start()
            self._changed.wait_for(lambda: self._state != "starting")
            if self._state == "closed":
                raise errors.FailedPreconditionError(
                    "the private server has been closed; start another with vaestream.serve"
                )
            if self._state == "stopped":
                text = f"the private server {self._ending} before it was ready"
                raise errors.FailedPreconditionError(self._with_log(text))

    def close(self) -> None:
        """Returns once the server and its files are gone. A forked child leaves them alone."""
        if os.getpid() == self._owner:
            self._state = "closed"
            self._keeper.terminate()
            self._keeper.wait()
            self._remove_folder()

    def _remove_folder(self) -> None:
        """A keeper that was killed has not."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _with_log(self, text: str) -> str:
        return "\n  ".join([f"{text}:", *self.lines]) if self.lines else text

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(f"{self._folder}/socket")
            except ConnectionRefusedError:
                return False
            except OSError:  # Such as a full backlog. gRPC's own attempt will tell.
                pass
        return True

    def _start(self) -> None:
        assert self._keeper.stdin
        self._state = "starting"
        self.lines.clear()
        with contextlib.suppress(BrokenPipeError):  # `_follow` sees that the keeper has gone.
            self._keeper.stdin.write(json.dumps(self._command).encode() + b"\n")
            self._keeper.stdin.flush()

    def _follow(self) -> None:
        assert self._keeper.stdout
        with contextlib.suppress(BrokenPipeError), self._keeper:
            for line in self._keeper.stdout:
                if text := line.decode(errors="replace").strip():
                    with self._changed:
                        self._read(text)
                        self._changed.notify_all()
        self._remove_folder()
        with self._changed:
            self._state = "closed"
            self._changed.notify_all()

    def _read(self, line: str) -> None:
        if event := re.fullmatch(r"keeper: (folder|started|exited) (.+)", line):
            if event[1] == "folder":
                self._folder = event[2]
            elif event[1] == "started":
                self.pid = int(event[2])
            elif self._state != "closed":
                self._note_exit(int(event[2]))
        elif line.startswith(_READY):
            if self._state == "starting":
                self._state = "ready"
        else:
            logged = _LOG_LINE.fullmatch(line)
            level, text = (_LEVELS[logged[1]], logged[2]) if logged else (logging.INFO, line)
            self.lines.append(text)
            _server_log.log(level, text)

    def _note_exit(self, status: int) -> None:
        self._ending = (
            f"exited with status {status}"
            if status >= 0
            else f"was ended by signal {-status} ({signal.strsignal(-status)})"
        )
        if self._state == "ready":
            _log.warning(f"the private server {self._ending}; starting it again")
            self._start()
        else:
            self._state = "stopped"
