"""`vaestream.accelerate` gives real pipelines the frames that their own VAEs give."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import accelerate
import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, AutoencoderKLWan, WanPipeline

import vaestream
import wan
from pipelines import settings, tiny_pipeline
from support import DEMO, assert_close, wait_for
from vaestream.dropins.published import CONFIGS


def generate(pipe):
    frames = pipe(prompt="cat walks", **settings()).frames
    assert frames.std() > 0.05
    return frames


def test_two_pipelines_side_by_side_each_with_its_own_weights(tmp_path, caplog):
    wan.write_seeded(tmp_path, CONFIGS["wan2.2"] | {"base_dim": 4, "decoder_base_dim": 8})
    pipes = [
        tiny_pipeline(WanPipeline, wan.Reference(DEMO / "model").vae.cpu()),
        tiny_pipeline(WanPipeline, wan.Reference(tmp_path).vae.cpu(), expand_timesteps=True),
    ]
    pipes[0].vae.decoder.conv_out.weight.data.neg_()  # No file has these weights.
    expected = [generate(pipe) for pipe in pipes]
    decoders = [weakref.ref(pipe.vae.decoder) for pipe in pipes]
    for pipe in pipes:
        pipe.vae = vaestream.accelerate(pipe.vae, device="cpu")
    gc.collect()
    assert [decoder() for decoder in decoders] == [None, None]
    with ThreadPoolExecutor() as threads:
        np.testing.assert_allclose(list(threads.map(generate, pipes)), expected, atol=5e-5, rtol=0)
    assert not [record for record in caplog.records if record.name == "vaestream"]

    sockets = [Path(pipe.vae._remote.replicas.address.removeprefix("unix:")) for pipe in pipes]
    del pipes[0]
    wait_for(lambda: gc.collect() >= 0 and not sockets[0].parent.exists())
    assert sockets[1].exists()


@pytest.mark.parametrize("form", ["offloaded", "channels-last bf16"])
@torch.no_grad()
def test_it_takes_the_weights_however_they_are_kept(form):
    torch.manual_seed(0)
    vae, z = AutoencoderKLWan(base_dim=8).bfloat16().float().eval(), torch.randn(1, 16, 2, 2, 3)
    expected = vae.decode(z).sample
    if form == "offloaded":
        accelerate.cpu_offload(vae, torch.device("cpu"))
    else:
        vae.bfloat16().decoder.conv_in.to(memory_format=torch.channels_last_3d)
    assert_close(vaestream.accelerate(vae, device="cpu").decode(z).sample, expected)


def test_it_says_what_it_takes(server, reference):
    with pytest.raises(vaestream.InvalidArgumentError, match=r"WanPipeline; write pipe\.vae ="):
        vaestream.accelerate(tiny_pipeline(WanPipeline, reference.vae))
    with pytest.raises(vaestream.InvalidArgumentError, match="already decodes on a server"):
        vaestream.accelerate(vaestream.RemoteVAE(server.address))
    with pytest.raises(vaestream.InvalidArgumentError, match=r"to vaestream\.accelerate"):
        vaestream.serve(reference.vae)
    with pytest.raises(vaestream.FailedPreconditionError, match="not an AutoencoderKLWan"):
        vaestream.accelerate(AutoencoderKL(), device="cpu")
