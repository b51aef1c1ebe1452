#!/usr/bin/env python3
"""Check vaestream servers against diffusers in fp32, over real sockets.

Starts one server for each OPERATORS:PRECISION. Exits with 1 unless fp32 is within 1e-4 and the
worst frame reaches 60 dB in fp16, 48 dB in bf16 and 40 dB in int8. A pair given twice must give the
same bytes.

Needs torch, diffusers >= 0.38 and the vaestream package: `pip install .`, or client/python on
PYTHONPATH.
Example: compare.py --binary bazel-bin/vaestream --size 832x480 cuda:fp16 cuda:fp16 cuda:bf16
"""

import argparse
import contextlib
import hashlib
import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import ltx2
import vaestream
import wan
from server import Server, ServerError
from vaestream.dropins.published import CONFIGS

LARGEST_FP32_ERROR = 1e-4
LEAST_DECIBELS = {"fp16": 60, "bf16": 48, "int8": 40}

Floats = NDArray[np.float32]


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text} is not WIDTHxHEIGHT")
    return int(match[1]), int(match[2])


def parse_pair(text: str) -> str:
    if not re.fullmatch(r"\w+:(fp32|fp16|bf16|int8)", text):
        raise argparse.ArgumentTypeError(f"{text} is not OPERATORS:fp32, :fp16, :bf16 or :int8")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("pairs", nargs="+", type=parse_pair, metavar="OPERATORS:PRECISION")
    add("--binary", type=Path, required=True, help="the vaestream program")
    seeded = ", ".join([*CONFIGS, *ltx2.CONFIGS])
    add("--model", default="wan2.1", help=f"a diffusers folder; or {seeded}: full-size, seeded")
    add("--loud", action="store_true", help="give a seeded Wan loud channels, a test of int8")
    add("--latents", type=Path, action="append", default=[], help="normalized [1,C,T,H,W] .npy")
    add("--size", type=parse_size, action="append", default=[], help="seeded latents for WxH")
    add("--count", type=int, default=4, help="how many latents a seeded clip has")
    add("--timeout", type=float, default=300, help="seconds for a server's start")
    args = parser.parse_args()
    if not args.latents and not args.size:
        parser.error("give --latents or --size, each as often as you like")
    if args.loud and args.model not in CONFIGS:
        parser.error(f"--loud is for the seeded models {', '.join(CONFIGS)}")
    return args


def make_clips(args: argparse.Namespace, channels: int, stride: int) -> dict[str, Floats]:
    clips = {path.name: np.load(path).astype(np.float32) for path in args.latents}
    for width, height in args.size:
        if width % stride or height % stride:
            raise SystemExit(f"--size is {width}x{height}; this model needs multiples of {stride}")
        shape = (1, channels, args.count, height // stride, width // stride)
        clips[f"{width}x{height}"] = np.random.default_rng(0).standard_normal(shape, np.float32)
    return clips


def decode(server: Server, latents: torch.Tensor) -> tuple[str, Floats]:
    """Normalized [1, C, T, H, W] to the server's OPERATORS:PRECISION and [T, H, W, 3]."""
    model = vaestream.Replicas(server.address).model()
    frames = vaestream.decode(
        server.address, latents, space="normalized", format="float32", resume_seconds=0
    )
    return f"{model.operator_set}:{model.precision}", frames[0]


def judge(pair: str, ran: str, frames: Floats, expected: Floats, first: Floats) -> tuple[bool, str]:
    """Whether `frames` pass, and their figures. `first` came from the pair's first process."""
    if frames.shape != expected.shape:
        return False, f"frames are {frames.shape}, not {expected.shape}"
    error = frames - expected
    largest = np.abs(error).max()
    with np.errstate(divide="ignore"):
        decibels = 10 * np.log10(4 / np.square(error).mean(axis=(1, 2, 3), dtype=np.float64).max())
    digest = hashlib.sha256(frames.tobytes()).hexdigest()[:12]
    figures = f"{decibels:5.1f} dB, largest error {largest:.2e}, sha256 {digest}"
    operators, precision = pair.split(":")
    if operators != "auto" and ran != pair:
        return False, f"{figures}, but the server ran {ran}"
    if frames.tobytes() != first.tobytes():
        return False, f"{figures}, but the pair's first process gave other bytes"
    if precision == "fp32":
        return bool(largest <= LARGEST_FP32_ERROR), figures
    return bool(decibels >= LEAST_DECIBELS[precision]), figures


def compare(args: argparse.Namespace, model: Path, servers: list[Server]) -> bool:
    """Prints a line for each clip and server, and returns whether all passed."""
    is_ltx2 = "LTX2" in json.loads((model / "config.json").read_text()).get("_class_name", "")
    reference = ltx2.Reference(model) if is_ltx2 else wan.Reference(model)
    pool, passed = ThreadPoolExecutor(len(servers)), True
    for name, latents in make_clips(args, reference.channels, reference.stride).items():
        tensor = torch.from_numpy(latents).to(reference.device)  # As a generator holds them.
        expected = reference.decode(latents)  # First, since it may need the whole card.
        results = [pool.submit(decode, server, tensor) for server in servers]
        print(
            f"{name}: {len(expected)} frames from diffusers on {reference.device}, "
            f"std {expected.std():.3f}, {(np.abs(expected) == 1).mean():.1%} clamped",
            flush=True,
        )
        firsts: dict[str, Floats] = {}
        for pair, result in zip(args.pairs, results, strict=True):
            try:
                ran, frames = result.result()
                ok, text = judge(pair, ran, frames, expected, firsts.setdefault(pair, frames))
            except (ServerError, vaestream.Error) as error:
                ok, text = False, str(error)
            print(f"{'ok  ' if ok else 'FAIL'} {name} {pair:9} {text}", flush=True)
            passed &= ok
    return passed


def main() -> int:
    args = parse_arguments()
    with contextlib.ExitStack() as stack:
        model = Path(args.model)
        if args.model in CONFIGS:
            model = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "seeded"
            wan.write_seeded(model, CONFIGS[args.model], args.loud)
        elif args.model in ltx2.CONFIGS:
            model = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "seeded"
            ltx2.write_seeded(model, ltx2.CONFIGS[args.model])
        servers = []
        for pair in args.pairs:
            operators, precision = pair.split(":")
            options = ["--model", model, "--operators", operators, "--precision", precision]
            servers.append(stack.enter_context(Server(args.binary, options, args.timeout)))
        return 0 if compare(args, model, servers) else 1


if __name__ == "__main__":
    raise SystemExit(main())
