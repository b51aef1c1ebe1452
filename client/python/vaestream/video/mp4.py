"""Low-latency H.264 in fragmented MP4."""

import weakref
from types import SimpleNamespace

import av
from av.video.reformatter import ColorRange, Colorspace

from .._arrays import Frame
from ..errors import FailedPreconditionError, InvalidArgumentError
from ._pictures import BT709, frame_rate, to_yuv420p

_MUXER_OPTIONS = {
    "movflags": "empty_moov+default_base_moof+frag_every_frame+skip_trailer+write_colr",
    "flush_packets": "1",
}
_KEYFRAME_SECONDS = 2
_WORST_CRF = 51


class Mp4Encoder:
    """Turns frames into bytes. Joined, they are a file; as they come, a browser can play them.

    Frames play in the order that they are given, whatever their clips and indices. One thread may
    use it at a time.
    """

    # For MediaSource.addSourceBuffer: the High profile. A browser takes the level from the video.
    mime_type = 'video/mp4; codecs="avc1.640028"'

    def __init__(self, frames_per_second: float, *, crf: float = 20) -> None:
        """`crf` is x264's quality, from 1, the best, to 51."""
        rate = frame_rate(frames_per_second)
        if not 1 <= crf <= _WORST_CRF:  # At 0, x264 leaves the profiles that browsers play.
            raise InvalidArgumentError(f"crf is {crf}; give from 1, the best, to {_WORST_CRF}")
        self._written = bytearray()
        self._frames = 0
        sink = SimpleNamespace(write=self._written.extend)
        self._container = av.open(sink, "w", "mp4", _MUXER_OPTIONS)
        # PyAV 16 aborts the process if the garbage collector finds an open container in a cycle.
        self._close = weakref.finalize(self, self._container.close)
        options = {"preset": "veryfast", "tune": "zerolatency", "crf": str(crf)}
        self._track = self._container.add_stream("libx264", rate, options)
        codec = self._track.codec_context
        codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.gop_size = max(round(_KEYFRAME_SECONDS * rate), 1)
        codec.thread_type = "SLICE"  # A thread for each frame would hold as many frames back.

    def encode(self, frame: Frame) -> bytes:
        """The next bytes: the header for the first frame, and then the frame before this one.

        The frame is from a stream with the format "yuv420p", which needs no conversion, or "rgb8".
        """
        if not self._close.alive:
            raise FailedPreconditionError("finish() has been called; make another Mp4Encoder")
        picture, track = to_yuv420p(frame, Colorspace.ITU709), self._track
        if not self._frames:
            track.width, track.height = picture.width, picture.height
        if (picture.width, picture.height) != (track.width, track.height):
            raise InvalidArgumentError(
                f"the frame is {picture.width}x{picture.height}, and the video is "
                f"{track.width}x{track.height}; make an Mp4Encoder for each size"
            )
        picture.pts = self._frames
        self._frames += 1
        self._container.mux(track.encode(picture))
        return self._take()

    def finish(self) -> bytes:
        """The last frame."""
        if self._close.alive and self._frames:
            self._container.mux(self._track.encode(None))
        self._close()
        return self._take()

    def _take(self) -> bytes:
        data = bytes(self._written)
        self._written.clear()
        return data
