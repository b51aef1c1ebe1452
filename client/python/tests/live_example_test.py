"""The live example, as its page sees it."""

import asyncio
import io
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import aiohttp
import av
import numpy as np
import pytest

from support import BINARY, ROOT, cpp_frames, seeded

LATENTS = seeded(5, 4, 6)  # 17 frames, each unlike the others.


@contextmanager
def example(folder, latents, *options):
    np.save(folder / "latents.npy", latents)
    command = ["bash", "examples/live_page/run.sh", sys.executable, "--binary", BINARY]
    command += ["--port", "0", "--latents", "latents.npy", *options]
    environment = os.environ | {"BUILD_WORKING_DIRECTORY": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


async def watch_and_kill(url):
    """The video, the replica of each frame, and each state that the first replica went through."""
    video, sources, states = b"", [], []
    async with aiohttp.ClientSession() as session:
        async with session.get(url) as page:
            assert "Kill the replica in use" in await page.text()
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await session.ws_connect(f"{url}live", origin="http://site.invalid")
        async with session.ws_connect(f"{url}live", origin=url) as page:
            while states[-2:] != [False, True]:
                message = await page.receive(60)
                if message.type == aiohttp.WSMsgType.BINARY:
                    video += message.data
                elif frame := message.json().get("frame"):
                    sources.append(frame["address"])
                    if len(sources) == 20:
                        await page.send_str("kill")
                elif replicas := message.json().get("replicas"):
                    states.append(replicas[0]["up"])
    return video, sources, [replica["address"] for replica in replicas]


def test_the_video_goes_on_after_the_kill_with_no_frame_lost_or_repeated(server, tmp_path):
    with example(tmp_path, LATENTS[None], "--no-crop") as process:
        url = next(filter(None, (re.match(r"Open (\S+)", line) for line in process.stdout)))[1]
        video, sources, addresses = asyncio.run(watch_and_kill(url))
    assert process.returncode == 0
    assert list(dict.fromkeys(sources)) == addresses
    with av.open(io.BytesIO(video)) as container:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode()])
    clip = cpp_frames(server, LATENTS, tmp_path).astype(float)
    indices = np.square(frames[:, None] - clip).sum(axis=(2, 3, 4)).argmin(axis=1)
    assert len(indices) > 30
    assert set(np.diff(indices) % len(clip)) == {1}
    for address in addresses:  # It has left no server behind.
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(address.split(":")[1])))


@pytest.mark.parametrize(
    ("latents", "options", "text"),
    [
        (LATENTS, [], r"has the shape \[16, 5, 4, 6\]; give \[1,C,T,H,W\]"),
        (LATENTS[None], ["--model", "/no/such/model"], "live: replica A did not start"),
        (LATENTS[None] * np.nan, [], "live: latent 0 of this block holds nan"),
    ],
)
def test_wrong_input_gets_a_plain_error(tmp_path, latents, options, text):
    with example(tmp_path, latents, *options) as process:
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 1
    assert re.search(text, output)
    assert "Traceback" not in output
