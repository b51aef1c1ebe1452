"""Latents in, frames out: blocking, and for asyncio."""

import asyncio
import contextlib
import math
import operator
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Literal, TypeVar, get_args

from . import _messages as wire
from ._arrays import Frame, Latents, axes_of, split_latents
from ._call import MISSED_HEARTBEATS
from ._forking import forked_error
from ._journal import Journal
from ._session import Origin, Session
from .errors import FailedPreconditionError, InvalidArgumentError
from .replicas import Server, as_replicas

Space = Literal["normalized", "raw"]
Layout = Literal["cthw", "tchw"]
Format = Literal["rgb8", "float16", "float32", "yuv420p", "jpeg"]

_UNTIL_THE_END = -1

_Self = TypeVar("_Self", bound="_Stream")


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    """The end of its name in the protocol."""
    if value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; use {', '.join(map(repr, choices))}")
    return value.upper()


def _unsigned(name: str, value: int, bits: int) -> int:
    if not 0 <= operator.index(value) < 1 << bits:
        raise InvalidArgumentError(f"{name} is {value}; it must be from 0 to 2^{bits} - 1")
    return int(value)


def _heartbeat_ms(stall_seconds: float) -> int:
    if not stall_seconds >= 0:
        raise InvalidArgumentError(f"stall_seconds is {stall_seconds}; it must be 0 or more")
    return math.ceil(min(stall_seconds / MISSED_HEARTBEATS, 3600) * 1000)


def _cancel(session: Session, process: int) -> None:
    if os.getpid() == process:  # A forked child shares its parent's socket, and must leave it be.
        session.cancel()


class _Stream:
    def __init__(
        self,
        server: Server,
        shape: Sequence[int],
        *,
        space: Space,
        layout: Layout = "cthw",
        format: Format = "rgb8",
        jpeg_quality: int = 0,
        model: str = "",
        frames_per_second: float = 0,
        first_latent: int = 0,
        first_wanted_latent: int = 0,
        clip_latents: int = 0,
        resume_seconds: float = 60,
        stall_seconds: float = 10,
        buffer_bytes: int = 512 << 20,
        rewind_latents: int = 0,
        seed: int = 0,
    ) -> None:
        """Begins to open the stream; entering it waits for a replica to accept.

        Args:
            server: Replicas, or their addresses.
            shape: One latent's channels, height and width.
            space: "normalized" as a diffusion model gives latents, "raw" as a VAE takes them.
            layout: The order of the axes of what `send` gets.
            format: What `Frame.data` holds.
            jpeg_quality: From 1 to 100, or 0 for the server's default.
            model: Its name, if the server has several.
            frames_per_second: The rate to reserve; 0 for an offline job.
            first_latent: The index within the clip of the first latent that will be sent.
            first_wanted_latent: The latents before this one only rebuild the decoder's state.
            clip_latents: The most latents that any clip will have, if known. 1 saves much memory.
            resume_seconds: How long to look for a replica after losing one; 0 fails at once.
            stall_seconds: A replica that is silent for this long is lost; 0 waits for it.
            buffer_bytes: Decoding pauses while more than this of frames waits to be read.
            rewind_latents: How far `rewind` and `fork` may go back from the furthest latent sent.
            seed: Of the noise that a diffusion decoder starts each clip from.
        """
        if len(shape) != 3:
            raise InvalidArgumentError(
                f"shape is {list(shape)}; give one latent's channels, height and width"
            )
        axes_of(layout)
        channels, height, width = (_unsigned("a side of shape", side, 32) for side in shape)
        opening = wire.Open(
            model=model,
            channels=channels,
            height=height,
            width=width,
            space="LATENT_SPACE_" + _choice("space", space, get_args(Space)),
            format="PIXEL_FORMAT_" + _choice("format", format, get_args(Format)),
            frames_per_second=float(frames_per_second),
            clip_latents=_unsigned("clip_latents", clip_latents, 64),
            chunk_latents=1,
            # A stream that cannot resume gains nothing by leaving a replica that may yet recover.
            heartbeat_ms=_heartbeat_ms(stall_seconds) if resume_seconds > 0 else 0,
            first_latent=_unsigned("first_latent", first_latent, 64),
            first_wanted_latent=_unsigned("first_wanted_latent", first_wanted_latent, 64),
            jpeg_quality=_unsigned("jpeg_quality", jpeg_quality, 32),
            seed=_unsigned("seed", seed, 64),
        )
        journal = Journal(opening, _unsigned("rewind_latents", rewind_latents, 64))
        buffer_bytes = _unsigned("buffer_bytes", buffer_bytes, 64)
        origin = Origin(as_replicas(server), journal, float(resume_seconds), buffer_bytes)
        self._begin(origin, (channels, height, width), layout)

    def _begin(self, origin: Origin, shape: tuple[int, int, int], layout: Layout) -> None:
        self._shape = shape
        self._layout = layout
        self._process = os.getpid()
        self._own_session = Session(origin)
        # A forgotten stream would hold a server's memory until it expired.
        weakref.finalize(self, _cancel, self._own_session, self._process)

    @property
    def _session(self) -> Session:
        if os.getpid() != self._process:
            raise forked_error("after the stream was opened")
        return self._own_session

    @property
    def opened(self) -> wire.Opened:
        """The first replica's answer: the model and the size of the frames."""
        return self._check_open()

    @property
    def address(self) -> str:
        """The replica that accepted the stream last."""
        return self._session.address

    @property
    def next_latent(self) -> int:
        """The index within the clip that the next latent sent will have."""
        return self._session.next_latent

    def send(self, latents: Latents) -> None:
        """Queues a copy of the next latents, and returns without waiting for the server.

        They are a numpy array or a torch tensor on any device, in any floating-point type.
        A block that is refused, for its shape or its values, leaves the stream as it was.
        """
        self._session.send(*split_latents(latents, self._layout, self._shape))

    def reset(self, *, discard: bool = False) -> None:
        """Ends the clip after the latents sent so far, and starts another of the same size.

        With `discard`, latents that are not yet decoded and frames that are not yet read are
        dropped, so the next frame is the new clip's first.
        """
        if discard:
            self._check_open()
            self._session.discard()
        else:
            self._session.reset()

    def rewind(self, latent: int) -> None:
        """Takes back the clip's latents from index `latent` on, as if they had not been sent.

        Unread frames that depend on them are dropped. Those that were read come again, with the
        same indices, from the latents that are sent next.
        """
        self._check_open()
        self._session.rewind(_unsigned("latent", latent, 64))

    def fork(self: _Self, latent: int | None = None) -> _Self:
        """Begins to open another stream, whose clip has this one's latents before `latent`.

        `latent` is `next_latent` by default. The fork gives the frames that depend on what it is
        sent. This stream is unchanged, and may have ended or failed.
        """
        return self._prepare_fork(latent)()

    def end(self) -> None:
        """Ends the clip and the input, so that iteration stops after the last frame."""
        self._session.end()

    def ready(self) -> Iterator[Frame]:
        """The frames that have arrived. It never waits."""
        while frame := self._session.take():
            yield frame

    def close(self) -> None:
        """Frees the server's session, and drops any frames that were not read."""
        _cancel(self._own_session, self._process)

    def _check_open(self) -> wire.Opened:
        if not self._session.opened:
            raise FailedPreconditionError("the stream is not open; enter it with `with` first")
        return self._session.opened

    def _prepare_fork(self: _Self, latent: int | None = None) -> Callable[[], _Self]:
        """A function that makes such a fork at any later time. It keeps no hold on this stream."""
        self._check_open()
        latent = self.next_latent if latent is None else _unsigned("latent", latent, 64)
        kind, origin = type(self), self._session.fork(latent)
        shape, layout = self._shape, self._layout

        def fork() -> _Self:
            stream = kind.__new__(kind)
            stream._begin(origin, shape, layout)
            return stream

        return fork


class Stream(_Stream):
    """One decoding session, which moves to another replica if it loses its own.

    Each frame arrives once and in order. An error is raised after the frames that came before it.
    One thread may send while another reads.
    """

    def __enter__(self) -> "Stream":
        try:
            self._until(self._session.is_answered)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        """Every frame, until `end` has been called and the last has come."""
        return self._frames(_UNTIL_THE_END)

    def frames(self, behind: int = 0) -> Iterator[Frame]:
        """Frames, until at most `behind` of the latents sent so far are still to be decoded.

        If the model's frames lag (`opened.model.lookahead_latents`), those of the last latents
        come only with later latents, or once `end` or `reset` has ended the clip.
        """
        return self._frames(_unsigned("behind", behind, 64))

    def _frames(self, behind: int) -> Iterator[Frame]:
        while True:
            self._until(lambda: self._session.can_take(behind))
            if not (frame := self._session.take()):
                return
            yield frame

    def _until(self, holds: Callable[[], bool]) -> None:
        with self._session.lock:
            self._session.lock.wait_for(holds)


class AsyncStream(_Stream):
    """A Stream for `async with` and `async for`. Its other methods never wait for the server."""

    async def __aenter__(self) -> "AsyncStream":
        try:
            await self._until(self._session.is_answered)
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[Frame]:
        """Every frame, until `end` has been called and the last has come."""
        return self._frames(_UNTIL_THE_END)

    def frames(self, behind: int = 0) -> AsyncIterator[Frame]:
        """As Stream.frames."""
        return self._frames(_unsigned("behind", behind, 64))

    async def _frames(self, behind: int) -> AsyncIterator[Frame]:
        while True:
            await self._until(lambda: self._session.can_take(behind))
            if not (frame := self._session.take()):
                return
            yield frame

    async def _until(self, holds: Callable[[], bool]) -> None:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        with self._session.lock:
            self._session.listeners.add(wake)
        try:
            while not holds():
                await changed.wait()
                changed.clear()
        finally:
            with self._session.lock:
                self._session.listeners.remove(wake)
