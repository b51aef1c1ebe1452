#!/usr/bin/env python3
"""Emulate 8-bit convolutions in diffusers' Wan decoder, and print how far each is from fp32.

Each convolution has one scale for its input, from the largest value of the clip itself, and one
for each filter. Needs torch and diffusers.
Example: emulate.py tests/demo/model tests/demo/latents.npy
"""

import argparse
import functools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import wan

# The convolutions that `--precision int8` rounds, and then those that it leaves in 16 bits.
LARGE = r"conv[12]$"
OTHERS = {"conv_in": "conv_in", "conv_out": "conv_out", "upsamplers": "upsampler"}

Rounding = Callable[[Tensor, Tensor], Tensor]


def to_int8(values: Tensor, largest: Tensor) -> Tensor:
    return (values / largest * 127).round().clamp(-127, 127) * largest / 127


def to_fp8(values: Tensor, largest: Tensor) -> Tensor:
    scaled = (values / largest * 448).clamp(-448, 448)
    return scaled.to(torch.float8_e4m3fn).float() * largest / 448


@functools.cache
def hadamard(width: int) -> Tensor:
    """Orthonormal, for a power of two or 12 times one."""
    if width == 1:
        return torch.ones(1, 1)
    if width == 12:
        squares = {root * root % 11 for root in range(11)}
        signs = [
            [i == 0 or (j > 0 and (j - i) % 11 in squares) for j in range(12)] for i in range(12)
        ]
        return (2 * torch.tensor(signs) - 1) / 12**0.5
    if width % 2:
        raise SystemExit("emulate.py rotates only widths of 1 or 12 times a power of two")
    return torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, hadamard(width // 2))


class Emulated:
    """Stands in for one convolution. Until it is given a rounding, it only measures its input."""

    def __init__(self, conv: torch.nn.Conv2d | torch.nn.Conv3d, rotated: bool) -> None:
        width = conv.in_channels
        self._matrix = (hadamard(width) if rotated else torch.eye(width)).to(conv.weight)
        self._exact = functools.partial(type(conv)._conv_forward, conv)
        self._largest = torch.zeros(()).to(conv.weight)
        self.rounding: Rounding | None = None

    def __call__(self, frames: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        frames, weight = (
            torch.einsum("kc,nc...->nk...", self._matrix, x) for x in (frames, weight)
        )
        if self.rounding is None:
            self._largest = self._largest.maximum(frames.abs().max())
        else:
            frames = self.rounding(frames, self._largest)
            weight = self.rounding(weight, weight.abs().amax(tuple(range(1, weight.dim())), True))
        sums: Tensor = self._exact(frames, weight, bias)
        return sums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path, help="a diffusers folder")
    parser.add_argument("latents", type=Path, help="normalized [1,C,T,H,W] .npy")
    args = parser.parse_args()
    reference, latents = wan.Reference(args.model), np.load(args.latents).astype(np.float32)
    convs = {
        name: module
        for name, module in reference.vae.decoder.named_modules()
        if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d)
    }
    for rotated in (False, True):
        layers = {name: Emulated(conv, rotated) for name, conv in convs.items()}
        for name, layer in layers.items():
            convs[name]._conv_forward = layer
        exact = reference.decode(latents)
        trials = [("int8", to_int8, LARGE), ("fp8", to_fp8, LARGE)]
        if rotated:
            trials += [(f"int8, and {k}", to_int8, f"{LARGE}|{v}") for k, v in OTHERS.items()]
        for title, rounding, pattern in trials:
            for name, layer in layers.items():
                layer.rounding = rounding if re.search(pattern, name) else None
            worst = np.square(reference.decode(latents) - exact).mean(axis=(1, 2, 3)).max()
            print(
                f"{'rotated' if rotated else 'plain':8}{title:22}{10 * np.log10(4 / worst):.1f} dB"
            )


if __name__ == "__main__":
    main()
