"""A server on loopback that can be killed, and then comes back as an orchestrator would see to."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

_READY = "vaestream: listening on "
_DOWN_SECONDS = 4


class Replica:
    def __init__(self, name: str, binary: str, model: str) -> None:
        self.name = name
        self.address = "127.0.0.1:0"  # It keeps the port that it first gets.
        self.up = False
        self._command = [binary, "serve", "--model", model]
        self._process: asyncio.subprocess.Process | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Replica"]:
        try:
            await self._start()
            yield self
        finally:
            await self._stop()

    async def kill_and_restart(self) -> None:
        if self.up:
            await self._stop()
            await asyncio.sleep(_DOWN_SECONDS)
            await self._start()

    async def _start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *self._command, "--listen", self.address, stdout=asyncio.subprocess.PIPE
        )
        assert self._process.stdout
        line = (await self._process.stdout.readline()).decode()
        if not line.startswith(_READY):
            raise ChildProcessError(f"replica {self.name} did not start; its own message is above")
        self.address, self.up = line.removeprefix(_READY).strip(), True

    async def _stop(self) -> None:
        self.up = False
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()
