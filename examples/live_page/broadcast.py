"""Plays the part of a live generator, and hands each frame to every viewer."""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray

import vaestream

_MOST_FRAMES_DUE = 64  # Beyond this the generator waits for the decoder.
_MOST_FRAMES_QUEUED = 160  # Beyond this a viewer is let go.


class Delivery(NamedTuple):
    frame: vaestream.Frame
    sent_at: float  # When its latent was sent, in seconds since the epoch.
    address: str  # Of the replica that decoded it.


Viewer = asyncio.Queue[Delivery | None]  # None ends it.


class Broadcast:
    def __init__(
        self, stream: vaestream.AsyncStream, latents: NDArray[Any], frames_per_second: float
    ) -> None:
        self.stream = stream
        self.frames_per_second = frames_per_second
        self._latents = latents
        self._viewers: set[Viewer] = set()
        self._sent_at: deque[float] = deque()  # For each frame that is due.

    async def generate(self) -> None:
        """Sends the clip again and again, each latent when a generator in real time would."""
        stride, due = self.stream.opened.model.temporal_stride, time.monotonic()
        for index in itertools.cycle(range(self._latents.shape[1])):
            while len(self._sent_at) > _MOST_FRAMES_DUE:
                await asyncio.sleep(1 / self.frames_per_second)
                due = time.monotonic()
            if index < self.stream.next_latent:
                self.stream.reset()
            frames = stride if index else 1
            self._sent_at.extend([time.time()] * frames)
            self.stream.send(self._latents[:, index : index + 1])
            due += frames / self.frames_per_second
            await asyncio.sleep(due - time.monotonic())

    async def deliver(self) -> None:
        """Nothing here knows of fail-overs: the stream gives each frame once, in order."""
        async for frame in self.stream:
            delivery = Delivery(frame, self._sent_at.popleft(), self.stream.address)
            for viewer in list(self._viewers):
                if viewer.qsize() < _MOST_FRAMES_QUEUED:
                    viewer.put_nowait(delivery)
                else:
                    viewer.put_nowait(None)
                    self._viewers.remove(viewer)

    @contextlib.contextmanager
    def viewer(self) -> Iterator[Viewer]:
        queue: Viewer = asyncio.Queue()
        self._viewers.add(queue)
        try:
            yield queue
        finally:
            self._viewers.discard(queue)
