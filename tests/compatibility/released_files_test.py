"""The release's Python package and checkpoints, with this build's server."""

from pathlib import Path

import numpy as np
import pytest

import interface
import vaestream
from server import Server

BINARY = Path("vaestream").absolute()
RELEASE = Path.cwd().parent / "release"  # Where Bazel puts the files of @release.
DEMO = Path("tests/demo")


@pytest.fixture(scope="module")
def server():
    # Were this the present package, the tests would pass and show nothing.
    assert Path(vaestream.__file__).is_relative_to(RELEASE)
    with Server(BINARY, interface.ON_THE_CPU) as running:
        yield running


def test_its_checkpoints_keep_their_digests():
    lister = interface.checkpoint_digests
    released = interface.released_file(lister).read_text().splitlines()
    assert sorted(lister(BINARY, RELEASE / "decoder/testdata")) == released


def test_its_package_gets_diffusers_frames(server):
    latents = np.load(DEMO / "latents.npy")[0, :, :2]
    frames = vaestream.decode(server.address, latents, space="normalized", format="float32")
    # The file has every fifth row and column.
    np.testing.assert_allclose(frames[:, ::5, ::5], np.load(DEMO / "frames.npy")[:5], atol=1e-4)


def test_its_package_resumes_after_a_sigkill_with_the_same_bytes(server):
    # The break comes after the history, so that the replay begins in mid-clip.
    before = vaestream.Replicas(server.address).model().history_latents + 6
    latents = np.random.default_rng(0).standard_normal((16, before + 6, 2, 3), np.float32)
    options = {"space": "normalized", "format": "float32"}
    unbroken = vaestream.decode(server.address, latents, **options)
    with (
        Server(BINARY, interface.ON_THE_CPU) as doomed,
        vaestream.Stream([doomed.address, server.address], (16, 2, 3), **options) as stream,
    ):
        stream.send(latents[:, :before])
        frames = list(stream.frames(behind=2))
        assert stream.address == doomed.address
        doomed.process.kill()
        doomed.process.wait()
        stream.send(latents[:, before:])
        stream.end()
        frames += stream
        assert stream.address == server.address
    assert [frame.index for frame in frames] == list(range(1 + 4 * (latents.shape[1] - 1)))
    assert np.stack([frame.data for frame in frames]).tobytes() == unbroken.tobytes()
