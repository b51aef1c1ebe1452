#!/usr/bin/env python3
"""Check that two builds of vaestream give the same bytes in the same time, over real sockets.

For each OPERATORS:PRECISION it starts a server of each build, and streams one clip through both.
Exits with 1 if the float32 frames differ, or if the new build is more than 2% slower. Needs the
vaestream package: `pip install .`, or client/python on PYTHONPATH.

Example: compare_builds.py old/vaestream bazel-bin/vaestream --latents clip.npy --rounds 4 cpu:fp32
"""

import argparse
import hashlib
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import vaestream
from server import Server, ServerError
from vaestream.stream import Format

LARGEST_SLOWDOWN = 1.02
AHEAD = 8  # Latents in flight, so that the server never waits for one.

Clip = NDArray[np.float32]  # Normalized [T, C, H, W].


def stream(server: Server, clip: Clip, pixels: Format) -> Iterator[vaestream.Frame]:
    channels, height, width = clip.shape[1:]
    with vaestream.Stream(
        server.address, (channels, height, width), space="normalized", layout="tchw", format=pixels
    ) as session:
        for latent in clip:
            session.send(latent[None])
            yield from session.frames(behind=AHEAD)
        session.end()
        yield from session


def digest(server: Server, clip: Clip) -> str:
    hasher = hashlib.sha256()
    for frame in stream(server, clip, "float32"):
        hasher.update(frame.data.tobytes())
    return hasher.hexdigest()[:16]


def milliseconds(server: Server, clip: Clip) -> float:
    """For one latent, over the second half of the clip."""
    stride = vaestream.Replicas(server.address).model().temporal_stride
    marks = [time.perf_counter() for one in stream(server, clip, "rgb8") if one.index % stride == 0]
    count = len(marks) // 2
    return 1e3 * (marks[-1] - marks[-1 - count]) / count


def compare(args: argparse.Namespace, pair: str, clip: Clip) -> bool:
    operators, precision = pair.split(":")
    options = ["--model", args.model, "--operators", operators, "--precision", precision]
    with Server(args.old, options, 300) as old, Server(args.new, options, 300) as new:
        before, after = digest(old, clip), digest(new, clip)
        line = f"{args.model} {pair}: {before} and {after}"
        passed = before == after
        if args.rounds > 0:
            long_clip = np.resize(clip, (args.timed_latents, *clip.shape[1:]))
            times: dict[Server, list[float]] = {old: [], new: []}
            # Each goes first as often, since a device slows as it warms.
            for turn in range(args.rounds):
                for server in (old, new) if turn % 2 == 0 else (new, old):
                    times[server].append(milliseconds(server, long_clip))
            was, now = statistics.median(times[old]), statistics.median(times[new])
            line += f"; {was:.2f} and {now:.2f} ms a latent, {now / was - 1:+.1%}"
            passed &= now <= LARGEST_SLOWDOWN * was
    print(f"{line}: {'passed' if passed else 'FAILED'}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("old", type=Path, help="the vaestream program to compare with")
    add("new", type=Path)
    add("pairs", nargs="+", metavar="OPERATORS:PRECISION")
    add("--model", default="synthetic:wan2.1")
    add("--latents", type=Path, required=True, help="normalized [1,C,T,H,W] .npy")
    add("--rounds", type=int, default=0, help="timings of each build; by default, none")
    add("--timed-latents", type=int, default=64, help="in a timing, which repeats the clip")
    args = parser.parse_args()
    clip = np.ascontiguousarray(np.load(args.latents)[0].swapaxes(0, 1), np.float32)
    results = [compare(args, pair, clip) for pair in args.pairs]
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    try:
        main()
    except (ServerError, vaestream.Error) as error:
        raise SystemExit(f"compare_builds.py: {error}") from None
