"""`vaestream verify`, and the short form that a server runs."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from replica import DEMO, noise, run, wait_for

LAYER = "up_blocks.1.resnets.0.conv1"
CONFORMANCE = ["wan21_diffusers", "wan21_original.pth", "wan22_diffusers"]
CONFORMANCE += ["wan22_original.safetensors"]


def verify(*flags, model=DEMO / "model"):
    return run("verify", "--model", model, "--operators", "cpu", *flags)


def figure(result, pattern):
    return float(re.search(pattern, result.stdout)[1])


def psnr(result):
    return figure(result, r"worst frame +(\S+) dB")


def with_scaled(folder, factors):
    """The demo model, with its tensors in fp32 and those of these layers multiplied."""
    data = (DEMO / "model/diffusion_pytorch_model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), b""
    header.pop("__metadata__", None)
    for name, entry in header.items():
        values = np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.float16)
        assert entry["dtype"] == "F16"
        values = values.astype(np.float32) * np.float32(
            factors.get(name.removeprefix("decoder.").rpartition(".")[0], 1)
        )
        entry |= {"dtype": "F32", "data_offsets": [len(body), len(body) + values.nbytes]}
        body += values.tobytes()
    text = json.dumps(header).encode()
    folder.mkdir()
    shutil.copy(DEMO / "model/config.json", folder)
    file = folder / "diffusion_pytorch_model.safetensors"
    file.write_bytes(len(text).to_bytes(8, "little") + text + body)
    return folder


# The last two are what tests/tier_test.cc holds a GPU to, against diffusers.
@pytest.mark.parametrize(("precision", "least"), [("fp32", 120), ("fp16", 77), ("bf16", 58)])
def test_the_demo_passes(precision, least):
    result = verify("--precision", precision, "--size", "64x48")
    assert (result.returncode, result.stderr) == (0, "")
    assert psnr(result) >= least
    assert precision == "fp32" or psnr(result) < least + 5
    assert re.findall(r"^ +(\d+)x ", result.stdout, re.MULTILINE) == ["1", "2", "4", "8"]


@pytest.mark.parametrize("name", CONFORMANCE)
def test_the_conformance_models_pass(name):
    folder = Path(os.getenv("VAESTREAM_CONFORMANCE") or "absent")
    if not folder.is_dir():
        pytest.skip("VAESTREAM_CONFORMANCE is not set")
    latents = ("--latents", folder / f"{name[:5]}.latents.npy", "--space", "normalized")
    result = verify(*latents, "--precision", "fp16", "--count", 2, model=folder / name)
    assert result.returncode == 0, result.stderr
    assert 66 < psnr(result) < 80


def test_the_figure_and_the_picture_are_those_of_two_decodes(tmp_path):
    np.save(tmp_path / "in.npy", np.load(DEMO / "latents.npy")[:, :, :3, 8:16, 14:26])
    frames = []
    for precision in ("fp32", "int8"):
        model = ("--model", DEMO / "model", "--operators", "cpu", "--precision", precision)
        output = ("--bits", 32, "-o", tmp_path / "out.npy")
        run("decode", tmp_path / "in.npy", "--space", "normalized", *model, *output)
        frames.append(np.load(tmp_path / "out.npy"))
    right, ours = frames
    each = 10 * np.log10(4 / np.square(ours - right, dtype=float).mean((1, 2, 3)))

    # The same latents, as the middle of the whole file.
    latents = ("--latents", DEMO / "latents.npy", "--space", "normalized", "--count", 3)
    result = verify(*latents, "--size", "96x64", "--precision", "int8", "-o", tmp_path / "pair.png")
    assert result.returncode == 0, result.stderr
    assert psnr(result) == pytest.approx(each.min(), abs=0.051)
    worst = each.argmin()
    assert figure(result, r"at frame (\d+)") == worst
    assert figure(result, r"int8 clips +(\S+)%") < 0.01
    panels = [right[worst], ours[worst], np.clip(32 * (ours - right)[worst], -1, 1)]
    expected = (np.concatenate(panels, axis=1) / 2 + 0.5) * 255
    assert np.abs(np.asarray(Image.open(tmp_path / "pair.png")) - expected).max() < 0.55


def test_a_model_that_overflows_fp16_fails_with_the_layer_and_the_mend(tmp_path):
    # A norm follows this layer, so its scale changes nothing in fp32.
    model = with_scaled(tmp_path / "large", {LAYER: 2**17})
    small = ("--size", "32x32", "--count", 2)
    failed = verify("--precision", "fp16", *small, model=model)
    assert failed.returncode == 1
    assert re.search(f"fp16 overflows: {LAYER} reaches .*--precision bf16", failed.stderr)
    mended = verify("--precision", "bf16", *small, model=model)
    assert (mended.returncode, mended.stderr) == (0, "")

    warned = verify(*small, model=with_scaled(tmp_path / "larger", {LAYER: 2**19}))
    assert warned.returncode == 0
    assert f"may overflow: {LAYER} reaches" in warned.stderr
    headroom = [figure(result, rf"(\S+)x +{LAYER}") for result in (failed, warned)]
    assert headroom[0] < 1
    assert headroom[0] == pytest.approx(4 * headroom[1], rel=2e-3)


def test_a_server_exports_its_figure_and_warns_of_a_precision_under_its_bar(serve, plain, tmp_path):
    assert plain.metric('verified_psnr_db{model="demo",precision="fp32"}') > 120
    assert "misses its bar" not in plain.log()
    # Its branches are so strong that their rounding is not lost beside the residual stream.
    factors = {f"up_blocks.{i}.resnets.{j}.conv2": 100 for i in range(4) for j in range(3)}
    model = with_scaled(tmp_path / "harsh", factors | {"conv_out": 4})
    server = serve("--precision", "int8", model=model)
    assert 0 < server.metric('verified_psnr_db{model="demo",precision="int8"}') < 40
    wait_for(lambda: re.search("misses its bar.*serve with --precision fp16", server.log()))
    assert verify("--precision", "int8", "--size", "32x32", model=model).returncode == 1


def test_bad_input_is_named(tmp_path):
    np.save(tmp_path / "wide.npy", np.tile(noise(1), (1, 3, 1, 1, 1)))
    for flags, words in [
        (("--latents", tmp_path / "wide.npy", "--space", "raw"), "has 48 channels"),
        (("--latents", tmp_path / "wide.npy"), "--space normalized"),
        (("--latents", tmp_path / "absent.npy"), "No such file"),
        (("-o", tmp_path / "pair.mp4"), "name a .png"),
    ]:
        result = verify(*flags)
        assert (result.returncode, result.stdout) == (1, "")
        assert words in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["wide.npy"]
