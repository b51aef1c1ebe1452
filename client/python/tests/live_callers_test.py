"""The calls that live pipelines make, against diffusers' decode."""

import copy
import gc
import signal
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vaestream
import wan
from support import DEMO, assert_close, has_room, seeded, serve, wait_for
from wan_wrappers import Wrapper


@pytest.fixture
def vae(server):
    return vaestream.RemoteSelfForcingVAE(server.address)


@pytest.fixture(scope="module")
def live(clips):
    """Two clips as [2, T, C, H, W], and their [2, frames, 3, height, width]."""
    return clips[0].transpose(1, 2), clips[1].permute(0, 1, 4, 2, 3)


@pytest.fixture
def local():
    return Wrapper(wan.Reference(DEMO / "model").vae)


def test_krea_threads_a_cache_for_each_viewer(vae, live):
    vae = copy.deepcopy(vae.eval().to(dtype=torch.float16).requires_grad_(False))
    vae = torch.compile(vae, backend="eager")
    caches, videos = [[None] * 55, [None] * 55], [[], []]
    for block in live[0].half().split(3, dim=1):
        for viewer in (0, 1):
            pixels, cache = vae(block[[viewer]], *caches[viewer])
            caches[viewer] = [entry.to("cpu", non_blocking=True) for entry in cache]
            videos[viewer].append(pixels)
    assert_close(torch.cat([torch.cat(video, dim=1) for video in videos]), live[1])


def test_self_forcings_demo_begins_with_zeros_and_drops_three_frames(vae, live):
    vae.compile(backend="eager")
    zeros = [torch.zeros(1, 4, 2, 2, 3)] * 32
    first, cache = vae(live[0][:1, :3], *zeros)
    second, _ = vae(live[0][:1, 3:], *cache)
    assert first.shape == second.shape
    assert_close(torch.cat([first[:, 3:], second], dim=1), live[1][:1])
    with pytest.raises(ValueError, match="a local decoder's state"):
        vae(live[0][:1], *zeros, torch.ones(1))


def test_an_old_cache_can_be_continued_again(vae, live, reference):
    _, cache = vae(live[0][:1, :3])
    for clip in (1, 0, 1):
        joined = torch.cat([live[0][:1, :3], live[0][[clip], 3:]], dim=1)
        expected = torch.from_numpy(reference.decode(joined.transpose(1, 2).numpy()))
        assert_close(vae(joined[:, 3:], *cache)[0][0].movedim(1, -1), expected[9:])


def test_dropping_or_clearing_a_cache_frees_its_session(live):
    with serve("--max-sessions", 1) as server:
        vae = vaestream.RemoteSelfForcingVAE(server.address)
        _, cache = vae(live[0][:1])
        assert not has_room(server)
        del cache
        wait_for(lambda: has_room(server))
        vae.decode_to_pixel(live[0][:1], use_cache=True)
        assert not has_room(server)
        vae.model.clear_cache()
        wait_for(lambda: has_room(server))


def test_longlive_calls_the_inner_model_with_a_scale(vae, live, reference):
    np.testing.assert_allclose(vae.std, reference.vae.config.latents_std)
    latents, expected = (tensor[:1].transpose(1, 2) for tensor in live)
    scale = [vae.mean, 1.0 / vae.std]
    for _ in range(2):
        blocks = [vae.model.cached_decode(block, scale) for block in latents.split(2, dim=2)]
        assert_close(torch.cat(blocks, dim=2), expected)
        vae.model.clear_cache()
    raw = latents * vae.std.view(-1, 1, 1, 1) + vae.mean.view(-1, 1, 1, 1)
    assert_close(vae.model.decode(raw, [0, 1]), expected)


def test_scope_streams_by_default_and_keeps_its_encoder_in_step(server, local, live):
    vae = vaestream.RemoteScopeVAE(server.address, local).to(torch.bfloat16)
    assert next(vae.parameters()).dtype == torch.bfloat16
    cache = vae.create_encoder_cache()
    for _ in range(2):
        encoded = vae.encode_to_latent("x", use_cache=False, encoder_cache=cache)
        assert encoded == ("x", False, "an encoder cache", True)
        blocks = [vae.decode_to_pixel(block) for block in live[0][:1].bfloat16().split(3, dim=1)]
        assert_close(torch.cat(blocks, dim=1), live[1][:1])
        assert vae.encode_to_latent("x") == ("x", True, None, False)
        vae.clear_cache()


def test_scope_with_no_local_vae(server):
    vae = vaestream.RemoteScopeVAE(server.address).to(torch.bfloat16)
    vae.clear_cache()
    assert (next(vae.parameters()).dtype, vae.create_encoder_cache()) == (torch.bfloat16, None)
    with pytest.raises(vaestream.FailedPreconditionError, match=r"RemoteScopeVAE\(server, vae\)"):
        vae.encode_to_latent(torch.zeros(1))


def test_a_cache_outlives_a_bad_block_and_a_long_pause(live):
    with serve("--idle-seconds", 1) as server:
        vae = vaestream.RemoteSelfForcingVAE(server.address)
        blocks = []
        for block, pause in zip(live[0][:1].split(2, dim=1), (0, 2, 0), strict=True):
            with pytest.raises(vaestream.InvalidArgumentError, match="holds nan"):
                vae.decode_to_pixel(block * torch.nan, use_cache=True)
            time.sleep(pause)
            blocks.append(vae.decode_to_pixel(block, use_cache=True))
    assert_close(torch.cat(blocks, dim=1), live[1][:1])


def test_a_block_that_was_interrupted_can_be_sent_again(vae, live):
    def interrupt(*_):
        raise KeyboardInterrupt

    first = vae.decode_to_pixel(live[0][:1, :3], use_cache=True)
    long = torch.from_numpy(seeded(2000)).transpose(0, 1)[None]
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        vae.decode_to_pixel(long, use_cache=True)
    signal.signal(signal.SIGALRM, before)
    second = vae.decode_to_pixel(live[0][:1, 3:], use_cache=True)
    assert_close(torch.cat([first, second], dim=1), live[1][:1])


@pytest.mark.parametrize("name", ["RemoteWanVAE", "RemoteSelfForcingVAE", "RemoteScopeVAE"])
def test_the_local_decoder_is_let_go_and_left_whole(server, name, caplog):
    local = Wrapper(wan.Reference(DEMO / "model").vae)
    weights = [weakref.ref(part) for part in (local.model.decoder, local.model.conv2)]
    vae = getattr(vaestream, name)(server.address, local)
    assert (local.model.decoder, vae.model.encoder) == (weights[0](), local.model.encoder)
    del local
    gc.collect()
    assert [weight() for weight in weights] == [None, None]
    assert not caplog.records


@pytest.mark.parametrize("name", ["RemoteWanVAE", "RemoteSelfForcingVAE"])
def test_another_vae_on_the_server_is_warned_of(server, local, name, caplog):
    kind = getattr(vaestream, name)
    kind(server.address, copy.deepcopy(local).bfloat16())
    assert not caplog.records
    local.std[5] = 2
    local.model.decoder.conv_out.bias.data += 0.05
    kind(server.address, local)
    statistics, weights = caplog.messages
    assert "its std of channel 5 is 1.15, and the local one 2;" in statistics
    assert "has other weights than the local VAE: their frames of a test clip agree to 3" in weights


def test_wan22s_statistics_are_read_from_its_scale(server, local, caplog):
    vaestream.RemoteWanVAE(server.address, SimpleNamespace(scale=[local.mean, 1 / local.std]))
    assert not caplog.records
    vaestream.RemoteWanVAE(server.address, SimpleNamespace(scale=[local.mean, local.std]))
    assert "its std of channel 0 is 2.044, and the local one 0.4893;" in caplog.text
