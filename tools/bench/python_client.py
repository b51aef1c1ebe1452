#!/usr/bin/env python3
"""Time the Python client against a running server, as `vaestream bench` times the C++ one.

It sends seeded latents flat out, twice for as long as --seconds, and times the second half.
Example: PYTHONPATH=client/python python_client.py 127.0.0.1:50051 --size 832x480
"""

import argparse
import asyncio
import itertools
import re
import time
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

import vaestream
from vaestream.stream import Format

AHEAD = 8  # Latents in flight, so that the server never waits for one.


class Clock:
    """Notes when the last frame of each latent arrives."""

    def __init__(self, stream: vaestream.Stream | vaestream.AsyncStream, seconds: float) -> None:
        self._stride = stream.opened.model.temporal_stride
        self._end = time.perf_counter() + 2 * seconds
        self._marks: list[tuple[float, float, int]] = []
        self._bytes = 0

    def latents(self, shape: tuple[int, int, int]) -> Iterator[Any]:
        seeded = np.random.default_rng(0).standard_normal((7, 1, *shape), np.float32)
        return itertools.takewhile(lambda _: self._goes_on(), itertools.cycle(seeded))

    def _goes_on(self) -> bool:
        return time.perf_counter() < self._end or len(self._marks) < 4

    def note(self, frame: vaestream.Frame) -> None:
        self._bytes += frame.data.nbytes
        if frame.index % self._stride == 0:
            self._marks.append((time.perf_counter(), time.process_time(), self._bytes))

    def report(self) -> str:
        count = len(self._marks) // 2
        wall, cpu, size = np.subtract(self._marks[-1], self._marks[-1 - count])
        return (
            f"{1e3 * wall / count:.2f} ms a latent, {self._stride * count / wall:.1f} frames/s, "
            f"{size / wall / 1e6:.0f} MB/s, {1e3 * cpu / count:.2f} ms of client CPU a latent"
        )


def blocking(seconds: float, options: dict[str, Any]) -> str:
    with vaestream.Stream(**options) as stream:
        clock = Clock(stream, seconds)
        for latent in clock.latents(options["shape"]):
            stream.send(latent)
            for frame in stream.frames(behind=AHEAD):
                clock.note(frame)
    return clock.report()


async def asynchronous(seconds: float, options: dict[str, Any]) -> str:
    async with vaestream.AsyncStream(**options) as stream:
        clock = Clock(stream, seconds)
        for latent in clock.latents(options["shape"]):
            stream.send(latent)
            async for frame in stream.frames(behind=AHEAD):
                clock.note(frame)
    return clock.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("server", help="HOST:PORT")
    parser.add_argument("--size", required=True, help="the frames' WIDTHxHEIGHT")
    parser.add_argument("--seconds", type=float, default=3, help="of each timing, and its warm-up")
    parser.add_argument("--format", choices=get_args(Format), default="rgb8")
    parser.add_argument("--name", default="", help="the model, if the server has several")
    args = parser.parse_args()
    model = vaestream.Replicas(args.server).model(args.name)
    stride = model.spatial_stride
    size = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", args.size)
    if not size or int(size[1]) % stride or int(size[2]) % stride:
        parser.error(f"--size is {args.size}; give WIDTHxHEIGHT in multiples of {stride}")
    options = {
        "server": args.server,
        "shape": (model.latent_channels, int(size[2]) // stride, int(size[1]) // stride),
        "space": "normalized",
        "layout": "tchw",
        "format": args.format,
        "model": model.name,
    }
    print(f"{model.name}, {model.operator_set} in {model.precision}, {args.size} {args.format}")
    print("blocking:", blocking(args.seconds, options), flush=True)
    print("asyncio: ", asyncio.run(asynchronous(args.seconds, options)))


if __name__ == "__main__":
    try:
        main()
    except vaestream.Error as error:
        raise SystemExit(f"python_client.py: {error}") from None
