"""Runs the examples of docs/python.md, in their order."""

import re
import shutil

import numpy as np
import torch
from diffusers import WanPipeline

import wan
from pipelines import settings, tiny_pipeline
from support import DEMO, DEMO_LATENTS, ROOT


def test_examples(server, secure_server, secrets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    latents = DEMO_LATENTS[:, :2]
    np.save("latents.npy", latents[None])
    shutil.copytree(secrets, ".", dirs_exist_ok=True)
    vae = wan.Reference(DEMO / "model").vae
    tiny_pipeline(WanPipeline, vae).save_pretrained("Wan2.1-T2V-1.3B-Diffusers")
    shown = []
    names = {
        "denoise": lambda: torch.from_numpy(latents).split(1, dim=1),
        "show": shown.append,
        "settings": settings(),
    }
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    videos = []
    for example in examples:
        example = re.sub(r"gpu-\w:50051", secure_server.address, example)
        exec(example.replace("127.0.0.1:50051", server.address), names)
        videos += [tuple(names.pop("video").shape)] if "video" in names else []
    assert videos == [(9, 32, 64, 3), (9, 32, 64, 3), (3, 5, 192, 320), (1, 4, 3, 192, 320)]
    assert [frame.index for frame in names["take"]] == [1, 2, 3, 4]
    expected = (np.load(DEMO / "frames.npy")[:5] + 1) * 127.5
    for frames in (names["frames"], shown[:5], shown[5:]):
        np.testing.assert_allclose(np.array(frames)[:, ::5, ::5], expected, atol=0.52)


def test_examples_of_a_private_server(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    np.save("latents.npy", DEMO_LATENTS[None, :, :2])
    pipe = tiny_pipeline(WanPipeline, wan.Reference(DEMO / "model").vae)
    pipe.save_pretrained("Wan2.1-T2V-1.3B-Diffusers")
    names = {"settings": settings()}
    page = (ROOT / "docs/private-server.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    own = pipe("A cat walks on the grass", **settings()).frames[0]
    np.testing.assert_allclose(names["video"], own, atol=5e-5)
    expected = (np.load(DEMO / "frames.npy")[:5] + 1) * 127.5
    np.testing.assert_allclose(names["frames"][:, ::5, ::5], expected, atol=0.52)
    names.clear()
