"""Runs the examples of docs/other-languages.md."""

import re

import numpy as np

from support import DEMO, DEMO_LATENTS, ROOT, run


def test_the_examples_give_the_demos_frames(server, tmp_path):
    (tmp_path / "tests/demo").mkdir(parents=True)
    np.save(tmp_path / "tests/demo/latents.npy", DEMO_LATENTS[None, :, :2])  # Of its 13.
    page = (ROOT / "docs/other-languages.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    script = re.sub(r"\b13\b", "2", script).replace("127.0.0.1:50051", server.address)
    assert '"latent_channels": 16' in run("bash", "-euo", "pipefail", "-c", script, cwd=tmp_path)
    frames = np.fromfile(tmp_path / "frames.rgb", np.uint8).reshape(5, 192, 320, 3)
    expected = (np.load(DEMO / "frames.npy")[:5] + 1) * 127.5
    np.testing.assert_allclose(frames[:, ::5, ::5], expected, atol=0.52)
