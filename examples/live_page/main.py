"""Streams recorded latents through two replicas at their real pace, and shows them on a page."""

import argparse
import asyncio
import contextlib
import math
import signal
import sys
import time
from typing import Any

import numpy as np
from aiohttp import web
from numpy.typing import NDArray

import vaestream
import website
from broadcast import Broadcast
from replica import Replica

_HEADROOM = 1.6  # The decoder's speed over real time, with which it catches up after a kill.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="live", description=__doc__)
    parser.add_argument("--binary", required=True, help="the vaestream program")
    parser.add_argument("--model", required=True, help="as for `vaestream serve`")
    parser.add_argument("--latents", required=True, help="a .npy of normalized [1,C,T,H,W]")
    parser.add_argument("--port", type=int, default=8765, help="of the page; 0 for any free one")
    parser.add_argument("--fps", type=float, default=16, help="frames a second (16)")
    parser.add_argument("--no-crop", action="store_true", help="whole frames, even if they stutter")
    arguments = parser.parse_args()
    if not 1 <= arguments.fps <= 120:
        parser.error(f"--fps is {arguments.fps:g}; give from 1 to 120")
    if not 0 <= arguments.port <= 65535:
        parser.error(f"--port is {arguments.port}; give from 0 to 65535")
    return arguments


def load(path: str) -> NDArray[Any]:
    latents: NDArray[Any] = np.load(path)
    shape = list(np.shape(latents))
    if len(shape) != 5 or shape[0] != 1 or shape[2] < 2:
        raise ValueError(f"{path} has the shape {shape}; give [1,C,T,H,W] with T at least 2")
    return latents.squeeze(0)


def crop_to_real_time(address: str, latents: NDArray[Any], fps: float) -> NDArray[Any]:
    """The middle of the picture, as large as the server decodes in real time."""
    channels, _, height, width = latents.shape
    with vaestream.Stream(address, (channels, height, width), space="normalized") as stream:
        for block in (latents[:, :2], latents[:, -2:]):  # The first warms the server up.
            start = time.monotonic()
            stream.send(block)
            speed = len(list(stream.frames())) / (time.monotonic() - start)
        stride = stream.opened.model.spatial_stride
    scale = math.sqrt(speed / (fps * _HEADROOM))
    if scale >= 1:
        return latents
    rows, columns = (max(int(side * scale), 1) for side in (height, width))
    print(
        f"This machine decodes {width * stride}x{height * stride} at {speed:.0f} frames a second, "
        f"so the page shows the middle {columns * stride}x{rows * stride}."
    )
    top, left = (height - rows) // 2, (width - columns) // 2
    return latents[:, :, top : top + rows, left : left + columns]


async def run(arguments: argparse.Namespace) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    latents = load(arguments.latents)
    async with contextlib.AsyncExitStack() as stack:
        replicas = [Replica(name, arguments.binary, arguments.model) for name in "AB"]
        for replica in replicas:
            await stack.enter_async_context(replica.running())
        addresses = [replica.address for replica in replicas]
        if not arguments.no_crop:
            latents = crop_to_real_time(addresses[0], latents, arguments.fps)
        shape = (len(latents), *latents.shape[2:])
        stream = vaestream.AsyncStream(addresses, shape, space="normalized", format="yuv420p")
        broadcast = Broadcast(await stack.enter_async_context(stream), latents, arguments.fps)
        tasks = asyncio.TaskGroup()

        def kill() -> None:
            tasks.create_task(replicas[addresses.index(stream.address)].kill_and_restart())

        runner = web.AppRunner(website.application(broadcast, replicas, kill), shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", arguments.port).start()
        async with tasks:
            print(f"Open http://127.0.0.1:{runner.addresses[0][1]}/ (Ctrl-C stops)", flush=True)
            tasks.create_task(broadcast.generate())
            tasks.create_task(broadcast.deliver())


if __name__ == "__main__":
    try:
        asyncio.run(run(parse_arguments()))
    except* (KeyboardInterrupt, asyncio.CancelledError):
        pass
    except* (vaestream.Error, OSError, ValueError) as group:
        print(f"live: {group.exceptions[0]}", file=sys.stderr)
        raise SystemExit(1) from None
