"""Frames as a track of aiortc's."""

import asyncio
import math
import time
from collections.abc import AsyncIterable
from fractions import Fraction

import av
from aiortc import MediaStreamTrack, RTCPeerConnection, RTCRtpSender
from aiortc.mediastreams import MediaStreamError
from av.video.reformatter import Colorspace

from .._arrays import Frame
from ..errors import FailedPreconditionError
from ._pictures import frame_rate, to_yuv420p

_CLOCK_RATE = 90_000  # RTP's, for video.


class VideoTrack(MediaStreamTrack):
    """Plays `frames`, such as an AsyncStream, at an even pace. It ends when they do.

    aiortc encodes it, and so fits the bit rate to the viewer's network. Add it with `add_track`.
    """

    kind = "video"

    def __init__(self, frames: AsyncIterable[Frame], frames_per_second: float) -> None:
        super().__init__()
        self._interval = 1 / float(frame_rate(frames_per_second))
        self._frames = aiter(frames)
        self._start = time.monotonic()
        self._due = -math.inf  # The time of the frame before.

    async def recv(self) -> av.VideoFrame:
        if self.readyState != "live":
            raise MediaStreamError
        try:
            frame = await anext(self._frames)
        except StopAsyncIteration:
            self.stop()
            raise MediaStreamError from None
        except Exception:
            self.stop()
            raise
        # VP8 has no colour tags: its matrix is always BT.601.
        picture = await asyncio.to_thread(to_yuv420p, frame, Colorspace.ITU601)
        # A late frame delays those after it, so that none is skipped and none comes in a burst.
        self._due = max(self._due + self._interval, time.monotonic())
        await asyncio.sleep(self._due - time.monotonic())
        picture.pts = round((self._due - self._start) * _CLOCK_RATE)
        picture.time_base = Fraction(1, _CLOCK_RATE)
        return picture


def add_track(connection: RTCPeerConnection, track: MediaStreamTrack) -> RTCRtpSender:
    """Adds a VideoTrack, or a relay of one, as VP8. Call it before setting either description.

    aiortc's H.264 has no colour tags, so receivers guess its matrix, and not all alike.
    """
    if connection.remoteDescription or connection.localDescription:
        raise FailedPreconditionError(
            "the connection has chosen its codecs; call add_track before setRemoteDescription "
            "and setLocalDescription"
        )
    transceiver = connection.addTransceiver(track, "sendonly")
    codecs = RTCRtpSender.getCapabilities("video").codecs
    transceiver.setCodecPreferences([codec for codec in codecs if codec.name in ("VP8", "rtx")])
    return transceiver.sender
