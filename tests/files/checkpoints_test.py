"""Relatives of Wan's VAE: those that decode, and those that are refused by name."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from program import DEMO, assert_rounded, noise
from wan import WEIGHTS, Reference, write_seeded


@pytest.fixture
def decode_with(decode):
    np.save("in.npy", noise(0))
    line = "in.npy --space normalized -o out.npy"
    return lambda model, status=0: decode(line, status, ("--model", model, "--operators", "cpu"))


def seeded(**config):
    """Writes the folder `vae`, and returns diffusers' frames."""
    write_seeded(Path("vae"), config)
    return Reference(Path("vae")).decode(noise(0))


def test_the_2x_upscaling_vae(decode_with):
    patches = torch.from_numpy(seeded(base_dim=8, out_channels=12))
    decode_with("vae")
    frames = torch.pixel_shuffle(patches.movedim(-1, 1), 2).movedim(1, -1)
    assert_rounded(np.load("out.npy"), frames.numpy())


def test_lightvaes_width(decode_with):
    frames = seeded(base_dim=24)
    decode_with("vae")
    assert_rounded(np.load("out.npy"), frames)


@pytest.mark.parametrize("compiled", ["_orig_mod.decoder.", "decoder._orig_mod."])
def test_a_compiled_models_names(decode_with, compiled):
    frames = seeded(base_dim=8)
    weights = load_file(f"vae/{WEIGHTS}")
    renamed = {name.replace("decoder.", compiled): value.clone() for name, value in weights.items()}
    save_file(renamed, f"vae/{WEIGHTS}")
    decode_with("vae")
    assert_rounded(np.load("out.npy"), frames)


def cut_to_2d(name, value):
    return {name: value[:, :, -1] if value.ndim == 5 else value}


def channels_last(name, value):
    return {name: value.movedim(1, -1) if name.endswith(".weight") else value}


def scaled(name, value):
    if not name.endswith(".weight"):
        return {name: value}
    return {name: value.to(torch.float8_e4m3fn), f"{name}_scale": torch.ones(())}


def with_alpha(name, value):
    return {name: torch.cat([value, value[:1]]) if "conv_out" in name else value}


@pytest.mark.parametrize(
    ("convert", "word"),
    [(cut_to_2d, "2D"), (channels_last, "MLX"), (scaled, "8-bit"), (with_alpha, "RGBA")],
)
def test_a_conversion_is_refused_by_name(decode_with, convert, word):
    converted = {}
    for name, value in load_file(DEMO / "model" / WEIGHTS).items():
        converted |= convert(name, value)
    torch.save(converted, "vae.pth")
    assert word in decode_with("vae.pth", status=1)


def test_other_kinds_of_file_are_refused_by_name(decode_with):
    torch.save({f"decoder.{i}.weight": torch.ones(8, 8, 3, 3) for i in (1, "3.conv.0")}, "vae.pth")
    assert "tiny" in decode_with("vae.pth", status=1)
    Path("vae.bin").write_bytes(b"GGUF\3" + bytes(19))
    assert "a GGUF file" in decode_with("vae.bin", status=1)
