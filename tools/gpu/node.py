#!/usr/bin/env python3
"""Check that a server is fit to share a GPU: its idle memory, a picture's peak, seven that start
together, and live streams beside new sizes. Nothing else may be using the card.

Example: PYTHONPATH=client/python:tools/reference tools/gpu/node.py bazel-bin/vaestream
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import vaestream
from server import Server

MODEL = ["--model", "synthetic:wan2.1"]
RELEASE_SECONDS = 2
LATENT_SECONDS = 0.25  # At 16 frames a second.
LIVE_LATENTS = 32


def used_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    return int(subprocess.check_output(query))


def noise(count: int, height: int, width: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((16, count, height, width), np.float32)


def report(what: str, value: float, most: float) -> bool:
    print(f"{what}: {value:.4g}, of at most {most:g}{'' if value <= most else ': FAILED'}")
    return value <= most


def check_memory(binary: Path) -> list[bool]:
    empty = used_mib()
    with Server(binary, [*MODEL, "--release-seconds", RELEASE_SECONDS]) as server:
        address = server.address
        results = [report("MiB before the first session", used_mib() - empty, 1536)]
        # Nothing is given back while the session is open, so this is its peak.
        with vaestream.Stream(address, (16, 166, 166), space="normalized", clip_latents=1) as still:
            still.send(noise(1, 166, 166))
            list(still.frames())
            results.append(report("MiB for a 1328x1328 picture", used_mib() - empty, 4096))
        vaestream.decode(address, noise(3, 90, 160), space="normalized")
        time.sleep(RELEASE_SECONDS + 1)
        return [*results, report("MiB when idle again", used_mib() - empty, 1536)]


def check_start(binary: Path) -> bool:
    start = time.monotonic()
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(binary, MODEL)) for _ in range(7)]
        ready = len([server.address for server in servers])
        return report(f"Seconds to start {ready} servers", time.monotonic() - start, 15)


def late_latents(stream: vaestream.Stream) -> int:
    latent, late, start = noise(1, 60, 104), 0, time.monotonic()
    for index in range(LIVE_LATENTS):
        time.sleep(max(0, start + index * LATENT_SECONDS - time.monotonic()))
        sent = time.monotonic()
        stream.send(latent)
        list(stream.frames())
        late += time.monotonic() - sent > LATENT_SECONDS
    return late


def check_live(binary: Path, operators: str) -> bool:
    with ExitStack() as stack:
        address = stack.enter_context(Server(binary, [*MODEL, "--operators", operators])).address
        streams = [
            vaestream.Stream(address, (16, 60, 104), space="normalized", frames_per_second=16)
            for _ in range(4)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(streams)))
        counts = [pool.submit(late_latents, stack.enter_context(stream)) for stream in streams]
        sizes = 0
        while not all(count.done() for count in counts):
            sizes += 1
            latents = noise(2, 20 + sizes % 37, 30 + sizes % 59)
            vaestream.decode(address, latents, space="normalized")
        late = sum(count.result() for count in counts)
    return report(f"Late latents with {operators}, beside {sizes} new sizes", late, 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary
    os.environ.pop("OMP_WAIT_POLICY", None)
    results = [*check_memory(binary), check_start(binary)]
    results += [check_live(binary, operators) for operators in ("auto", "cuda")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
