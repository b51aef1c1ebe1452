"""Real pipelines give, with RemoteVAE, the frames that they give with their own VAE."""

import copy
import gc
import re
import weakref
from types import SimpleNamespace

import accelerate
import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLQwenImage, AutoencoderKLWan, WanImageToVideoPipeline, WanPipeline
from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify
from PIL import Image

import vaestream
import wan
from pipelines import settings, tiny_pipeline
from support import DEMO, assert_close, open_stream, serve
from vaestream.dropins.published import CONFIGS


@pytest.fixture(scope="module", params=["wan2.1", "wan2.2"])
def served(request, tmp_path_factory):
    """The demo model and a narrow Wan 2.2, each with statistics of its own."""
    folder, is_ti2v = DEMO / "model", request.param == "wan2.2"
    if is_ti2v:
        folder = tmp_path_factory.mktemp("wan22")
        wan.write_seeded(folder, CONFIGS["wan2.2"] | {"base_dim": 4, "decoder_base_dim": 8})
    with serve(model=folder) as server:
        yield SimpleNamespace(address=server.address, folder=folder, is_ti2v=is_ti2v)


@pytest.fixture
def pipe(served):
    vae = wan.Reference(served.folder).vae
    return tiny_pipeline(WanPipeline, vae, expand_timesteps=served.is_ti2v)


def generate(pipe, prompt="cat walks", **options):
    frames = pipe(prompt=prompt, **settings(), **options).frames
    assert frames.shape[1:] == (9, 32, 64, 3)
    assert frames.std() > 0.05
    return frames


def enable_offload(pipe, kind):
    if kind == "model":
        pipe.enable_model_cpu_offload(device="cpu")
    else:  # What enable_sequential_cpu_offload does to each part; it fails with no accelerator.
        accelerate.cpu_offload(pipe.vae, torch.device("cpu"))


def assert_same(frames, expected):
    np.testing.assert_allclose(frames, expected, atol=5e-5, rtol=0)  # 1e-4 of [-1, 1].


@pytest.mark.parametrize("keep_local", [False, True])
def test_text_to_video_with_a_batch_of_two(pipe, served, keep_local):
    expected = generate(pipe, ["cat walks", "dog"])
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    decoder = weakref.ref(pipe.vae.decoder)
    pipe.vae = vaestream.RemoteVAE(served.address, pipe.vae if keep_local else None)
    gc.collect()
    assert decoder() is None
    assert_same(generate(pipe.to("cpu"), ["cat walks", "dog"]), expected)


def test_passed_as_vae(pipe, served, tmp_path):
    pipe.save_pretrained(tmp_path)
    vae = vaestream.RemoteVAE(served.address)
    assert_same(generate(WanPipeline.from_pretrained(tmp_path, vae=vae)), generate(pipe))
    assert_same(generate(WanPipeline.from_pipe(pipe, vae=vae)), generate(pipe))
    with pytest.raises(vaestream.FailedPreconditionError, match="no decoder to save"):
        vae.save_pretrained(tmp_path)


@pytest.mark.parametrize("offload", [None, "model", "sequential"])
def test_image_to_video_keeps_its_encoder(served, offload):
    vae = wan.Reference(served.folder).vae
    # Wan 2.1's transformer also takes a mask and the image's latents.
    extra = 0 if served.is_ti2v else 20
    pipe = tiny_pipeline(WanImageToVideoPipeline, vae, extra, expand_timesteps=served.is_ti2v)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8))
    expected = generate(pipe, image=image)
    pipe.vae = vaestream.RemoteVAE(served.address)
    with pytest.raises(vaestream.FailedPreconditionError, match=r"RemoteVAE\(server, vae\)"):
        generate(pipe, image=image)
    pipe.vae = vaestream.RemoteVAE(served.address, vae)
    if offload:
        enable_offload(pipe, offload)
    assert_same(generate(pipe, image=image), expected)


@pytest.mark.parametrize("offload", ["model", "sequential"])
def test_offloading_with_no_local_vae(pipe, served, offload):
    expected = generate(pipe)
    pipe.vae = vaestream.RemoteVAE(served.address)
    enable_offload(pipe, offload)
    assert_same(generate(pipe), expected)


@pytest.mark.parametrize("keep_local", [False, True])
def test_it_follows_the_pipelines_type_and_device(pipe, served, keep_local):
    local = pipe.vae
    pipe.vae = vaestream.RemoteVAE(served.address, local if keep_local else None)
    for name in ("z_dim", "scale_factor_spatial", "scale_factor_temporal", "temperal_downsample"):
        assert pipe.vae.config[name] == local.config[name]
    pipe.vae.enable_tiling()
    assert pipe.to(torch.bfloat16).vae.dtype == torch.bfloat16
    assert generate(pipe).shape == (1, 9, 32, 64, 3)
    assert pipe.to("meta").vae.device.type == "meta"


@pytest.mark.parametrize(("format", "error"), [("float16", 5e-4), ("rgb8", 4.2e-3)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_frames_are_contiguous_in_the_latents_type(pipe, served, format, error, dtype):
    z = torch.randn(1, pipe.vae.config.z_dim, 2, 3, 2).to(dtype)
    with torch.no_grad():
        expected = pipe.vae.decode(z.float()).sample
    sample = vaestream.RemoteVAE(served.address, format=format).decode(z).sample
    assert (sample.dtype, sample.is_contiguous()) == (dtype, True)
    torch.testing.assert_close(sample.float(), expected, atol=error, rtol=0)


def test_decode_takes_raw_latents(pipe, served):
    z = torch.randn(1, pipe.vae.config.z_dim, 2, 3, 2)
    with torch.no_grad():
        expected = pipe.vae.decode(z).sample
    for local in [pipe.vae, None]:
        vae = vaestream.RemoteVAE(served.address, local)
        for name in ("latents_mean", "latents_std"):
            np.testing.assert_array_equal(*np.float32([vae.config[name], pipe.vae.config[name]]))
        torch.testing.assert_close(vae.decode(z).sample, expected, atol=1e-4, rtol=0)
        assert vae.decode(z.bfloat16(), return_dict=False)[0].dtype == torch.bfloat16


@torch.no_grad()
def test_it_stands_in_for_qwen_images_vae_and_may_be_copied(tmp_path):
    torch.manual_seed(0)
    local = AutoencoderKLQwenImage(base_dim=8).eval()
    local.save_pretrained(tmp_path)
    image = torch.rand(1, 3, 1, 16, 24)
    z = local.encode(image).latent_dist.mode()
    with serve(model=tmp_path) as server:
        vae = copy.deepcopy(vaestream.RemoteVAE(server.address, local))
        torch.testing.assert_close(vae.encode(image).latent_dist.mode(), z)
        torch.testing.assert_close(vae.decode(z).sample, local.decode(z).sample, atol=1e-4, rtol=0)


def test_every_way_to_decode_gives_the_frames(pipe, served):
    z, patch = torch.randn(1, pipe.vae.config.z_dim, 3, 3, 2), pipe.vae.config.patch_size
    with torch.no_grad():
        expected = pipe.vae.decode(z).sample
    vae = vaestream.RemoteVAE(served.address)
    assert_close(vae.tiled_decode(z).sample, expected)
    assert_close(vae._decode(z, return_dict=False)[0], expected)
    # As vLLM-Omni's streaming decoder does.
    cache = [None] * vae._cached_conv_counts["decoder"]
    parts = [
        vae.decoder(vae.post_quant_conv(latent), feat_cache=cache, feat_idx=[0], first_chunk=not i)
        for i, latent in enumerate(z.split(1, dim=2))
    ]
    assert_close(unpatchify(torch.cat(parts, dim=2), patch or 1), expected)
    with pytest.raises(vaestream.FailedPreconditionError, match=r"call vae\.decode"):
        vae.decoder(z)


@pytest.mark.parametrize("keep_local", [False, True])
def test_from_pipe_after_the_swap(pipe, served, keep_local):
    expected = generate(pipe)
    pipe.vae = vaestream.RemoteVAE(served.address, pipe.vae if keep_local else None)
    other = WanPipeline.from_pipe(pipe)
    assert other.vae is pipe.vae
    assert_same(generate(other), expected)


@pytest.mark.parametrize("keep_local", [False, True])
def test_the_swap_after_sequential_offloading(pipe, served, keep_local, caplog):
    expected = generate(pipe)
    for part in (pipe.text_encoder, pipe.transformer, pipe.vae):
        accelerate.cpu_offload(part, torch.device("cpu"))
    pipe.vae = vaestream.RemoteVAE(served.address, pipe.vae if keep_local else None)
    assert pipe._execution_device.type == "cpu"
    assert_same(generate(pipe), expected)
    assert not warnings_in(caplog)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "vaestream"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_only_other_weights_and_statistics_are_warned_of(served, dtype, caplog):
    local, state = wan.Reference(served.folder).vae.to(dtype), torch.get_rng_state()
    vaestream.RemoteVAE(served.address, local)
    assert not warnings_in(caplog)
    assert torch.equal(torch.get_rng_state(), state)
    local.register_to_config(latents_mean=[7, *local.config.latents_mean[1:]])
    local.decoder.conv_in.weight.data.neg_()
    accelerate.cpu_offload(local, torch.device("cpu"))
    vaestream.RemoteVAE(served.address, local)
    statistics, weights = warnings_in(caplog)
    assert re.search(r"other latent statistics.* mean of channel 0 .* local one 7;", statistics)
    assert re.search(r"\(sha256:\w+\) has other weights than the local VAE", weights)


def test_a_full_server_cannot_be_compared(reference, caplog):
    with serve("--max-sessions", 1) as server, open_stream(server.address):
        vaestream.RemoteVAE(server.address, reference.vae)
    assert "could not check that the server has the local VAE's weights" in caplog.text


def test_other_output_channels_are_refused(server):
    with pytest.raises(ValueError, match=r"gives 12 output channels .* gives 3"):
        vaestream.RemoteVAE(server.address, AutoencoderKLWan(base_dim=4, out_channels=12))


def test_the_wrong_vae_is_refused(served):
    other = SimpleNamespace(config=SimpleNamespace(z_dim=16 if served.is_ti2v else 48))
    with pytest.raises(ValueError, match=r"the local VAE has \d+ latent channels.*wan2\.[12]"):
        vaestream.RemoteVAE(served.address, other)
    with pytest.raises(ValueError, match="channels"):
        vaestream.RemoteVAE(served.address).decode(torch.zeros(1, other.config.z_dim, 1, 2, 2))
