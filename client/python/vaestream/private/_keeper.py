"""The process between a Python program and its private server: python _keeper.py PARENT_PID BASE.

A program that is killed cannot clean up, so this does. It makes the server's folder in BASE, and
ends the server and removes the folder once the program has gone, or on SIGTERM.

Each line of stdin is a command to start, as a JSON list. On stdout, which the server shares, it
writes "keeper: folder PATH" once, and then "keeper: started PID" and "keeper: exited STATUS".
It runs with the standard library alone.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def _say(event: str, value: object) -> None:
    # The server may have died in the middle of a line.
    os.write(1, f"\nkeeper: {event} {value}\n".encode())


def _start(command: list[str]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # Should the keeper be killed.
    )


def _keep(parent: int, base: str) -> None:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    server = None
    folder = tempfile.mkdtemp(prefix="vaestream-", dir=base)  # Only its owner may enter it.
    try:
        _say("folder", folder)
        # The end of stdin would not tell: children that the parent has forked hold the pipe too.
        while os.getppid() == parent and not signals:
            if server and server.poll() is not None:
                _say("exited", server.returncode)
                server = None
            if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
                if not (line := sys.stdin.readline()):
                    break
                server = _start(json.loads(line))
                _say("started", server.pid)
    finally:
        if server:  # It has no client left, and nothing to save.
            server.kill()
            server.wait()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        _keep(int(sys.argv[1]), sys.argv[2])
