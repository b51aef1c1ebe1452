#!/usr/bin/env python3
"""Time a whole `vae.decode` in stock diffusers and after `vaestream.accelerate`, on one GPU.

It needs the two wheels, torch and diffusers, and nothing of the checkout. The weights are seeded.
A timing runs from latents on the GPU to frames on the GPU. The server's own time is what it reports
as its device's time on the same decodes. Exits with 1 unless `accelerate` is at least 5 times as
fast as diffusers, and adds at most 10% to the server's own time.

Example: whole_decode.py --size 832x480 --frames 81
"""

import argparse
import re
import socket
import statistics
import time
import urllib.request
from collections.abc import Callable

import torch
from diffusers import AutoencoderKLWan

import vaestream

LEAST_GAIN = 5
MOST_ADDED = 0.10


def timings(decode: Callable[[], object], rounds: int) -> list[float]:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        decode()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def device_seconds(metrics: str) -> float:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{metrics}/metrics") as page:
        sums = re.findall(r"^vaestream_step_seconds_sum\S* (\S+)", page.read().decode(), re.M)
    return sum(map(float, sums))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--size", default="832x480", help="the frames' WIDTHxHEIGHT")
    add("--frames", type=int, default=81)
    add("--dtype", choices=["bfloat16", "float32"], default="bfloat16", help="of diffusers' VAE")
    add("--rounds", type=int, default=8, help="timings of each, after as many to warm up")
    add("--width", type=int, default=96, help="of the decoder; Wan 2.1's by default")
    args = parser.parse_args()
    size = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", args.size)
    if not size or int(size[1]) % 8 or int(size[2]) % 8:
        parser.error(f"--size is {args.size}; give WIDTHxHEIGHT in multiples of 8")
    if args.frames < 1 or args.frames % 4 != 1 or args.rounds < 1:
        parser.error("--frames must be 1 more than a multiple of 4, and --rounds at least 1")
    args.shape = (1, 16, 1 + args.frames // 4, int(size[2]) // 8, int(size[1]) // 8)
    return args


@torch.no_grad()
def main() -> None:
    args = parse_arguments()
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, args.dtype)
    torch.manual_seed(0)
    stock = AutoencoderKLWan(base_dim=args.width).eval().to(device)
    z = torch.randn(args.shape, device=device).to(dtype)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 is no finer than fp16.
        expected = stock.to(dtype).float().decode(z.float()).sample
    stock.to(dtype)
    before = statistics.median(timings(lambda: stock.decode(z), 2 * args.rounds)[args.rounds :])

    metrics, start = free_address(), time.perf_counter()
    fast = vaestream.accelerate(stock, flags=["--metrics", metrics])
    starting = time.perf_counter() - start
    first, *_ = timings(lambda: fast.decode(z), args.rounds)
    own = -device_seconds(metrics)
    after = statistics.mean(timings(lambda: fast.decode(z), args.rounds))
    own = (own + device_seconds(metrics)) / args.rounds
    error = (fast.decode(z.float())[0] - expected).square().mean(dim=(0, 1, 3, 4)).max()

    gain, added = before / after, after / own - 1
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"{args.frames} frames of {args.size} on {name}, torch {torch.__version__}")
    print(f"diffusers in {args.dtype}: {before:.3f} s")
    print(f"accelerate: {after:.3f} s, {gain:.2f} times as fast (at least {LEAST_GAIN})")
    print(f"the server's own time: {own:.3f} s, so {added:.1%} is added (at most {MOST_ADDED:.0%})")
    print(f"the call to accelerate: {starting:.1f} s; the first decode: {first:.3f} s")
    print(f"the worst frame against diffusers in fp32: {10 * torch.log10(4 / error):.1f} dB")
    raise SystemExit(0 if gain >= LEAST_GAIN and added <= MOST_ADDED else 1)


if __name__ == "__main__":
    try:
        main()
    except vaestream.Error as error:
        raise SystemExit(f"whole_decode.py: {error}") from None
