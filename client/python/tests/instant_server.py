#!/usr/bin/env python3
"""Answers each latent at once with RGB8 frames of noise, to show how fast a client can receive.

It prints its address, and stops when its standard input ends.
"""

import sys

import numpy as np

from listening import listening
from vaestream import _messages as wire

MODEL = wire.Model(
    name="instant",
    operator_set="none",
    precision="fp16",
    latent_channels=16,
    spatial_stride=8,
    temporal_stride=4,
    history_latents=38,
)
PART_BYTES = 1 << 20


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def decode_call(requests, _):
    opening = next(requests).open
    height, width = 8 * opening.height, 8 * opening.width
    pixels = noise(height, width).tobytes()
    size = len(pixels)
    opened = wire.Opened(
        model=MODEL,
        frame_height=height,
        frame_width=width,
        format=wire.PIXEL_FORMAT_RGB8,
        frame_bytes=size,
    )
    yield wire.DecodeResponse(opened=opened)
    for request in requests:
        latent = request.chunk.first_latent
        for frame in range(max(0, 4 * latent - 3), 4 * latent + 1):
            for at in range(0, size, PART_BYTES):
                data = pixels[at : at + PART_BYTES]
                part = {"frame": frame, "offset": at, "data": data, "frame_bytes": size}
                yield wire.DecodeResponse(frame_part=part)
        yield wire.DecodeResponse(chunk_done=wire.ChunkDone(first_latent=latent, latents=1))


def instant_server():
    return listening(decode_call, [MODEL])


if __name__ == "__main__":
    with instant_server() as address:
        print(address, flush=True)
        sys.stdin.read()
