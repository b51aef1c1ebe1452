"""The clients under test, behind one interface.

Each `run` opens a stream, sends `messages` (a chunk's letters, or "|" for a reset), finishes, and
returns an Outcome.
"""

import asyncio
import contextlib
import logging
import subprocess
from dataclasses import dataclass, field

import numpy as np

import vaestream


@dataclass
class Outcome:
    frames: list[tuple[int, int, str]] = field(default_factory=list)  # Clip, index and content.
    # Each chunk's first latent, or "|". None from a client that does not report them.
    acknowledgements: list[str] | None = None
    warnings: list[str] = field(default_factory=list)
    code: str = "OK"
    message: str = ""


def latents_of(letters):
    return np.array([ord(letter) for letter in letters], np.float32).reshape(1, -1, 1, 1)


class Cpp:
    """A ResumingSession, in a process of scenario_client.cc."""

    def __init__(self, program):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def close(self):
        with self._process:
            self._process.kill()

    def run(self, addresses, messages, resume_seconds, stall_seconds, seek):
        settings = (resume_seconds, stall_seconds, *seek)
        print("open", ",".join(addresses), *settings, file=self._process.stdin)
        for message in messages:
            print("reset" if message == "|" else f"send {message}", file=self._process.stdin)
        print("finish", file=self._process.stdin)
        outcome = Outcome(acknowledgements=[])
        for line in self._process.stdout:
            kind, _, rest = line.rstrip("\n").partition(" ")
            if kind == "frame":
                index, content = rest.split()
                outcome.frames.append((outcome.acknowledgements.count("|"), int(index), content))
            elif kind == "acknowledged":
                outcome.acknowledgements.append(rest)
            elif kind == "warning":
                outcome.warnings.append(rest)
            else:
                outcome.code, _, outcome.message = rest.partition(" ")
                return outcome
        raise AssertionError(f"the C++ client exited with status {self._process.wait()}")


class Blocking:
    """Python's Stream."""

    def run(self, addresses, messages, resume_seconds, stall_seconds, seek):
        def keep(frame):
            outcome.frames.append((frame.clip, frame.index, frame.data.tobytes().decode()))

        outcome = Outcome()
        options = {"server": addresses, "shape": (1, 1, 1), "space": "raw"}
        options |= {"first_latent": seek[0], "first_wanted_latent": seek[1]}
        options |= {"resume_seconds": resume_seconds, "stall_seconds": stall_seconds}
        earlier_warnings = _WARNINGS.count()
        try:
            self._decode(options, messages, keep)
        except vaestream.Error as error:
            outcome.code, outcome.message = error.code, str(error)
        outcome.warnings = _WARNINGS.about(addresses, earlier_warnings)
        return outcome

    def _decode(self, options, messages, keep):
        with vaestream.Stream(**options) as stream:
            _send_and_end(stream, messages)
            for frame in stream:
                keep(frame)


class Asyncio(Blocking):
    """Python's AsyncStream."""

    def _decode(self, options, messages, keep):
        async def main():
            async with vaestream.AsyncStream(**options) as stream:
                _send_and_end(stream, messages)
                async for frame in stream:
                    keep(frame)

        asyncio.run(main())


def _send_and_end(stream, messages):
    with contextlib.suppress(vaestream.Error):  # Reading raises it again, after the frames.
        for message in messages:
            if message == "|":
                stream.reset()
            else:
                stream.send(latents_of(message))
    stream.end()


class _Warnings(logging.Handler):
    """Streams that run side by side share the logger, so their addresses tell them apart."""

    def __init__(self):
        super().__init__()
        self._texts = []
        logging.getLogger("vaestream").addHandler(self)

    def emit(self, record):
        self._texts.append(record.getMessage())

    def count(self):
        return len(self._texts)

    def about(self, addresses, start):
        return [text for text in self._texts[start:] if any(one in text for one in addresses)]


_WARNINGS = _Warnings()
