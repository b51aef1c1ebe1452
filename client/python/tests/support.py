"""The demo model, real servers, and clients that the tests share."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import vaestream
from server import Server

ROOT = Path(__file__).parents[3]
BINARY = Path(os.getenv("VAESTREAM_BINARY", ROOT / "bazel-bin/vaestream"))
PROGRAMS = Path(sys.executable).parent
DEMO = ROOT / "tests/demo"
DEMO_LATENTS = np.load(DEMO / "latents.npy")[0]


def serve(*options, model=DEMO / "model"):
    return Server(BINARY, ["--model", model, "--operators", "cpu", *options])


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_script(path, *arguments):
    path_first = {**os.environ, "PYTHONPATH": str(ROOT / "client/python")}
    return run(sys.executable, ROOT / path, *arguments, env=path_first)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def seeded(count, height=2, width=3, seed=0):
    return np.random.default_rng(seed).standard_normal((16, count, height, width), np.float32)


def has_room(server):
    try:
        return vaestream.decode(server.address, seeded(1), space="raw").size
    except vaestream.ResourceExhaustedError:
        return False


def assert_close(actual, expected, error=1e-4):
    """Of two tensors."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual.cpu(), expected.cpu(), atol=error, rtol=0)


def cpp_frames(server, latents, folder):
    """What the C++ client gets in an unbroken run."""
    np.save(folder / "in.npy", latents[None])
    options = ["--server", server.address, "--space", "normalized", "-o", folder / "out.npy"]
    run(BINARY, "decode", folder / "in.npy", *options)
    return np.load(folder / "out.npy")


def open_stream(server, kind=vaestream.Stream, shape=(16, 2, 3), **options):
    return kind(server, shape, **{"space": "normalized", **options})


# Each runs `steps`, a generator function of the stream, and returns every frame. Whenever that
# yields a number, it reads until so many latents are left to decode.


def blocking(server, steps, **options):
    frames = []
    with open_stream(server, **options) as stream:
        for behind in steps(stream):
            frames += stream.frames(behind)
        stream.end()
        return frames + list(stream)


def asynchronous(server, steps, **options):
    async def main():
        frames = []
        async with open_stream(server, vaestream.AsyncStream, **options) as stream:
            for behind in steps(stream):
                frames += [frame async for frame in stream.frames(behind)]
            stream.end()
            return frames + [frame async for frame in stream]

    return asyncio.run(main())


def assert_clips(frames, *clips):
    places = [(number, index) for number, clip in enumerate(clips) for index in range(len(clip))]
    assert [(frame.clip, frame.index) for frame in frames] == places
    np.testing.assert_array_equal([frame.data for frame in frames], np.concatenate(clips))
