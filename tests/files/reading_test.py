"""Latents in the forms that trainers, pipelines and ComfyUI save, against diffusers' frames."""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import QwenImagePipeline
from PIL import Image
from safetensors.torch import save_file

from program import BINARY, assert_rounded, names_in, noise

NORMALIZED = "--space normalized"


@pytest.fixture
def check(decode, reference):
    """Holds a command's frames to those of normalized latents, and returns its warnings."""

    def run(line, latents):
        stderr = decode(f"{line} -o out.npy")
        assert_rounded(np.load("out.npy"), reference.decode(latents))
        return "\n".join(line for line in stderr.splitlines() if "warning" in line)

    return run


@pytest.fixture
def statistics(reference):
    config = reference.vae.config
    return {name: torch.tensor(config[name]) for name in ("latents_mean", "latents_std")}


@pytest.fixture
def raw(statistics):
    mean, std = (values.view(-1, 1, 1, 1) for values in statistics.values())
    return lambda latents: torch.from_numpy(latents) * std + mean


def inspect(line):
    command = [BINARY, "inspect", *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def save_comfy(tensor, *chains):
    """Each chain is of nodes that feed one another, from a maker of latents to a saver."""
    graph = {}
    for chain in chains:
        for i, node in enumerate([*chain, "SaveLatent"]):
            kind, _, direction = node.partition(" ")
            inputs = {"direction": direction} | ({"samples": [str(len(graph) - 1), 0]} if i else {})
            graph[str(len(graph))] = {"class_type": kind, "inputs": inputs, "is_changed": [np.nan]}
    tensors = {"latent_tensor": tensor.contiguous(), "latent_format_version_0": torch.tensor([])}
    save_file(tensors, "in.latent", metadata={"prompt": json.dumps(graph)})


@pytest.mark.parametrize(
    ("chain", "space"),
    [
        (["KSampler"], "raw"),
        (["WanVideoSampler"], "normalized"),
        (["WanVideoEncode", "LatentCut"], "normalized"),
        (["WanVideoSampler", "WanVideoLatentReScale wrapper_to_comfy"], "raw"),
        (["KSampler", "WanVideoLatentReScale comfy_to_wrapper"], "normalized"),
        (["WanVideoNAG", "KSamplerAdvanced", "TrimVideoLatent"], "raw"),
    ],
)
def test_a_workflow_tells_the_space(check, raw, chain, space):
    clip = noise(0)
    save_comfy(raw(clip) if space == "raw" else torch.from_numpy(clip), chain)
    assert not check("in.latent", clip)
    assert not check("in.latent --default-space normalized", clip)
    assert f"{space}, as ComfyUI" in inspect("in.latent")


def test_a_workflow_that_saves_both_spaces_leaves_a_doubt(check, raw):
    clip = noise(0)
    save_comfy(raw(clip), ["KSampler"], ["WanVideoSampler"])
    assert "--space normalized" in check("in.latent", clip)
    assert not check("in.latent --space raw", clip)


def test_a_flag_overrides_a_file_aloud(check):
    clip = noise(0)
    save_comfy(torch.from_numpy(clip), ["KSampler"])
    assert "--default-space" in check(f"in.latent {NORMALIZED}", clip)


@pytest.mark.parametrize("latents", [3, 16])
def test_a_mean_and_a_log_variance(check, decode, raw, statistics, latents):
    clip = noise(0, latents, 1, 2)
    mean = raw(clip)
    narrow, wide = (torch.cat([mean, torch.full_like(mean, level)], 1) for level in (-20, 0))
    torch.save({"latents": wide} | statistics, "beside_statistics.pt")
    torch.save(narrow, "by_its_values.pt")
    for name in ("beside_statistics.pt", "by_its_values.pt"):
        assert "log-variance" in check(name, clip)
    torch.save(wide, "bare.pt")
    assert not check("bare.pt --moments", clip)
    assert "--moments" in decode("bare.pt --space raw -o out.npy", status=int(latents != 16))


def test_32_latents_before_their_channels_are_still_a_clip(check):
    clip = noise(0, 32, 1, 1)
    np.save("in.npy", clip.swapaxes(1, 2))
    assert "--moments" in check(f"in.npy {NORMALIZED}", clip)
    assert not check(f"in.npy {NORMALIZED} --layout btchw", clip)


def test_a_reference_latent_is_dropped(check, decode):
    clip = noise(0, 4)
    np.save("in.npy", clip)
    check(f"in.npy {NORMALIZED} --drop-latents 1", clip[:, :, 1:])
    assert "from 0 to 3" in decode(f"in.npy {NORMALIZED} --drop-latents 4 -o out.npy", status=1)


def test_four_axes_from_comfyui_are_another_familys_images(decode):
    save_comfy(torch.zeros(1, 16, 2, 3))
    assert "Flux" in decode("in.latent -o out.png")
    assert "Flux" in inspect("in.latent")
    save_comfy(torch.zeros(16, 4, 2, 3))
    assert "4 channels" in decode("in.latent --item 0 -o out.png", status=1)


def test_a_refusal_has_the_true_channels(decode):
    np.save("in.npy", np.zeros((1, 4, 8, 8), np.float32))
    assert "4 channels" in decode("in.npy --space raw -o out.png", status=1)


def test_a_file_for_another_model_is_not_bent_to_fit(decode):
    np.save("in.npy", np.zeros((1, 48, 16, 1, 1), np.float32))
    assert "--layout btchw would fit" in decode("in.npy --space raw -o out.npy", status=1)


@pytest.mark.parametrize("order", ["C", "F"])
def test_items_are_counted_over_all_leading_axes(check, decode, order):
    clips = noise(0, batch=6)
    np.save("in.npy", np.asarray(clips.swapaxes(1, 2).reshape(2, 3, 2, 16, 2, 3), order=order))
    check(f"in.npy {NORMALIZED} --item 4", clips[4:5])
    assert "from 0 to 5" in decode(f"in.npy {NORMALIZED} -o out.npy", status=1)


def test_a_layout_says_that_layers_are_images(decode, reference):
    layers = noise(0, latents=1, batch=3)
    np.save("in.npy", layers.reshape(1, 3, 16, 2, 3))
    decode(f"in.npy {NORMALIZED} --layout bchw --all-items --format npy -o out")
    for i, layer in enumerate(layers):
        assert_rounded(np.load(f"out/in.{i}.npy"), reference.decode(layer[None]))


@pytest.mark.parametrize("batch", [1, 16])
def test_packed_tokens(check, decode, batch):
    images = noise(0, 1, 4, 6, batch)
    torch.save(QwenImagePipeline._pack_latents(torch.from_numpy(images), batch, 16, 4, 6), "in.pt")
    line = f"in.pt {NORMALIZED} --item {batch - 1}"
    assert not check(f"{line} --size 48x32", images[-1:])
    assert "1 of 48x32" in inspect("in.pt --size 48x32")
    assert "6 packed tokens" in decode(f"{line} --size 64x32 -o out.npy", status=1)
    # Sixteen rows of 64 values are also an image that is 512 pixels wide.
    assert "packed" in decode(f"in.pt {NORMALIZED} -o out.npy", status=int(batch != 16))


def test_an_image_as_wide_as_a_token(check):
    image = noise(0, 1, 1, 64)
    np.savez("in.npz", latents_1x64=image[0, :, 0])
    assert not check(f"in.npz {NORMALIZED}", image)
    np.save("in.npy", image[0, :, 0])
    assert "packed" in check(f"in.npy {NORMALIZED}", image)
    assert not check(f"in.npy {NORMALIZED} --size 512x8", image)


def test_a_cache_of_npz_files_whose_keys_hold_their_sizes(decode, reference):
    Path("in").mkdir()
    images = {f"{height}x3": noise(height, 1, height) for height in (2, 4)}
    for (size, image), save in zip(images.items(), (np.savez, np.savez_compressed), strict=True):
        arrays = {"latents": image[0], "latents_flipped": image[0, ..., ::-1], "crop": [0, 0]}
        save(f"in/{size}.npz", **{f"{name}_{size}": array for name, array in arrays.items()})
    line = f"in {NORMALIZED} --format npy -o out"
    assert "choose one with --key" in decode(line, status=1)
    decode(f"{line} --key latents_[0-9]*")
    assert len(names_in("out")) == 2
    for size, image in images.items():
        assert_rounded(np.load(f"out/{size}.npy"), reference.decode(image))


def test_foreign_objects_are_passed_over_and_never_run(check):
    class Command:
        def __reduce__(self):
            return Path.touch, (Path("ran").absolute(),)

    clip = noise(0)
    shared = {
        "input_video": [Image.new("RGB", (24, 16))],
        "arguments": argparse.Namespace(rate=np.float32(0.5), output=Path("runs")),
        "hook": Command(),
        "noise": torch.from_numpy(noise(1)),
        "input_latents": torch.from_numpy(clip),
    }
    torch.save((shared, {"prompt": "a kite"}), "in.pth")
    check(f"in.pth {NORMALIZED} --key 0.input_latents", clip)
    assert not Path("ran").exists()
    torch.load("in.pth", weights_only=False)
    assert Path("ran").exists()
