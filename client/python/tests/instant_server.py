#!/usr/bin/env python3
"""Answers each latent at once with RGB8 frames of noise, to show how fast a client can receive.

It prints its address, and stops when its standard input ends.
"""

import sys

import numpy as np

from relay import listening
from vaestream import _messages as wire

MODEL = wire.Model("instant", "wan2.1", "sha256:0", "none", "fp16", 16, 8, 4, 38)
PART_BYTES = 1 << 20


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def decode_call(requests, _):
    opening = next(requests).open
    height, width = 8 * opening.height, 8 * opening.width
    pixels = memoryview(noise(height, width).tobytes())
    size = len(pixels)
    yield wire.DecodeResponse(wire.Opened("", MODEL, height, width, wire.PixelFormat.RGB8, size))
    for request in requests:
        latent = request.chunk.first_latent
        for frame in range(max(0, 4 * latent - 3), 4 * latent + 1):
            for at in range(0, size, PART_BYTES):
                part = wire.FramePart(frame, at, pixels[at : at + PART_BYTES], size)
                yield wire.DecodeResponse(frame_part=part)
        yield wire.DecodeResponse(chunk_done=wire.ChunkDone(latent, 1))


def instant_server():
    return listening(decode_call, [MODEL])


if __name__ == "__main__":
    with instant_server() as address:
        print(address, flush=True)
        sys.stdin.read()
