"""Times vaestream.video.Mp4Encoder, and counts the frames that it holds back."""

import argparse
import io
import time

import av
import numpy as np
from numpy.typing import NDArray

from vaestream import Frame
from vaestream.video import Mp4Encoder


def moving_frames(width: int, height: int, format: str, count: int) -> list[NDArray[np.uint8]]:
    """A pan over blocks of colour, under fresh grain: harder to encode than generated video."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(40, 216, (height // 8 + 1, (width + 3 * count) // 8 + 1, 3))
    scene = blocks.repeat(8, axis=0).repeat(8, axis=1)[:height]
    views = (scene[:, 3 * i : 3 * i + width] for i in range(count))
    frames = [(view + rng.integers(-8, 9, view.shape)).astype(np.uint8) for view in views]
    if format == "rgb8":
        return frames
    return [av.VideoFrame.from_ndarray(rgb, "rgb24").to_ndarray(format=format) for rgb in frames]


def playable_frames(video: bytes) -> int:
    with av.open(io.BytesIO(video)) as container:
        return sum(1 for _ in container.decode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="832x480", help="WIDTHxHEIGHT")
    parser.add_argument("--frames", type=int, default=160)
    arguments = parser.parse_args()
    width, height = map(int, arguments.size.split("x"))
    for format in ("yuv420p", "rgb8"):
        frames = moving_frames(width, height, format, arguments.frames)
        encoder, start, cpu_start = Mp4Encoder(16), time.perf_counter(), time.process_time()
        video = b"".join(encoder.encode(Frame(i, 0, data)) for i, data in enumerate(frames))
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(
            f"{format}: {len(frames) / seconds:.0f} frames/s, "
            f"{1000 * cpu_seconds / len(frames):.1f} ms of CPU a frame, "
            f"{len(frames) - playable_frames(video)} held back"
        )
        encoder.finish()


if __name__ == "__main__":
    main()
