"""Whole clips in one call."""

import contextlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._arrays import Latents, axes_of, shape_of, split_latents
from ._journal import first_frame_of
from .errors import InvalidArgumentError
from .replicas import Server
from .stream import Layout, Space, Stream

ArrayFormat = Literal["rgb8", "float16", "float32", "yuv420p"]
Progress = Callable[[int, int], object]

_PROGRESS_SECONDS = 0.1
_HEAD_START_SECONDS = 0.02  # Enough for a server on this host to open a session.


class _ReportingStream(Stream):
    """Calls `report` while it waits, with no lock held."""

    report: Callable[[], object]

    def send_first_clip(self, clip: Latents) -> None:
        """Lets the server begin on one latent, and checks and copies the rest meanwhile."""
        clip = clip if hasattr(clip, "shape") else np.asarray(clip)
        self.send(clip[:1] if self._layout == "tchw" else clip[:, :1])
        with self._session.lock:
            self._session.lock.wait_for(self._session.is_answered, _HEAD_START_SECONDS)
        # All of it, so that a refusal counts latents from the clip's first.
        dtype, latents = split_latents(clip, self._layout, self._shape)
        self._session.send(dtype, latents[1:])

    def wait_until_open(self) -> None:
        self._until(self._session.is_answered)

    def _until(self, holds: Callable[[], bool]) -> None:
        while True:
            with self._session.lock:
                if self._session.lock.wait_for(holds, _PROGRESS_SECONDS):
                    return
            self.report()


def decode(
    server: Server,
    latents: Latents,
    *,
    space: Space,
    layout: Layout = "cthw",
    format: ArrayFormat = "rgb8",
    model: str = "",
    resume_seconds: float = 60,
    progress: Progress = lambda done, total: None,
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Any] = np.empty,
    seed: int = 0,
) -> NDArray[Any]:
    """The frames of a clip, as [frames, height, width, 3]. The options are Stream's.

    Latents with a batch axis in front give frames with one.

    `progress(done, total)` gets counts of frames, after each frame and ten times a second between
    them. `total` is 0 until a replica has accepted. An exception from it cancels the decode.

    `allocate(shape, dtype)` makes the array, with a batch axis, that each frame is written to as it
    arrives.
    """
    shape = shape_of(latents)
    if len(shape) not in (4, 5) or 0 in shape:
        raise InvalidArgumentError(
            f"latents have the shape {shape}; layout={layout!r} needs four axes, "
            "or five with a batch in front, and none empty"
        )
    if str(format) == "jpeg":
        raise InvalidArgumentError("JPEG frames differ in size; read them from a Stream")
    count, *size = (shape[axis - 4] for axis in axes_of(layout))
    batch = latents if len(shape) == 5 else [latents]
    stream = _ReportingStream(
        server,
        size,
        space=space,
        layout=layout,
        format=format,
        model=model,
        clip_latents=count,
        resume_seconds=resume_seconds,
        seed=seed,
    )
    done = total = 0
    stream.report = lambda: progress(done, total)
    with contextlib.closing(stream):
        stream.send_first_clip(batch[0])
        for clip in batch[1:]:
            stream.reset()
            stream.send(clip)
        stream.end()
        stream.wait_until_open()
        frames = first_frame_of(count, stream.opened.model.temporal_stride)
        total = len(batch) * frames
        out: NDArray[Any] = np.empty(0)
        for frame in stream:
            if not done:
                out = allocate((len(batch), frames, *frame.data.shape), frame.data.dtype)
            out[frame.clip, frame.index] = frame.data
            done += 1
            stream.report()
    return out if len(shape) == 5 else out[0]
