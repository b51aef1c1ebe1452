"""Tensors, and the drop-ins for Wan and Self-Forcing, against diffusers' decode."""

import sys
from types import SimpleNamespace

import pytest
import torch

import compare
import vaestream
from listening import listening
from support import BINARY, DEMO, assert_close

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_of_any_type_and_strides(server, clips, dtype, device):
    latents = clips[0].to(device, dtype, copy=True).requires_grad_().transpose(1, 2)
    options = {"space": "normalized", "layout": "tchw", "format": "float32"}
    assert_close(torch.from_numpy(vaestream.decode(server.address, latents, **options)), clips[1])


@pytest.mark.parametrize(("format", "error"), [(None, 1e-4), ("float16", 1e-3), ("rgb8", 4.1e-3)])
def test_wan_decodes_a_list(server, clips, format, error):
    vae = vaestream.RemoteWanVAE(server.address, format=format)
    assert vae.model.z_dim == 16
    first, second = vae.decode([clips[0][0], clips[0][1, :, :2]])
    assert_close(first, clips[1][0].permute(3, 0, 1, 2), error)
    assert_close(second, clips[1][1, :5].permute(3, 0, 1, 2), error)
    with pytest.raises(ValueError, match=r"a list of \[C,T,H,W\]"):
        vae.decode(clips[0][0])


def test_a_list_of_tensors_that_numpy_cannot_read_is_a_batch(server, clips):
    batch = [clip.bfloat16().requires_grad_() for clip in clips[0]]
    frames = vaestream.decode(server.address, batch, space="normalized", format="float32")
    assert_close(torch.from_numpy(frames), clips[1])


def test_self_forcing_decodes_a_batch(server, clips):
    vae = vaestream.RemoteSelfForcingVAE(server.address).to(torch.bfloat16).requires_grad_(False)
    frames = vae.decode_to_pixel(clips[0].transpose(1, 2).bfloat16())
    assert_close(frames, clips[1].permute(0, 1, 4, 2, 3))


def test_self_forcing_keeps_its_cache_until_it_is_cleared(server, clips):
    vae = vaestream.RemoteSelfForcingVAE(server.address)
    latents, expected = clips[0].transpose(1, 2).bfloat16(), clips[1].permute(0, 1, 4, 2, 3)
    with pytest.raises(ValueError, match=r"use_cache needs \[1,T,C,H,W\]"):
        vae.decode_to_pixel(latents, use_cache=True)
    with pytest.raises(ValueError, match="channels"):
        vae.decode_to_pixel(clips[0][:1], use_cache=True)
    for clear in (vae.model.clear_cache, lambda: vae.decode_to_pixel(latents[:, :1])):
        for i in (0, 1):
            blocks = [vae.decode_to_pixel(z, use_cache=True) for z in latents[[i]].split(3, dim=1)]
            assert [block.shape[1] for block in blocks] == [9, 12]
            assert_close(torch.cat(blocks, dim=1), expected[[i]])
            clear()


def test_self_forcing_has_no_cache_if_frames_lag():
    with listening(None, [vaestream.Model(name="late", lookahead_latents=2)]) as address:
        vae = vaestream.RemoteSelfForcingVAE(address)
        with pytest.raises(vaestream.FailedPreconditionError, match="late lag by 2 latents"):
            vae.decode_to_pixel(torch.zeros(1, 3, 16, 2, 3), use_cache=True)


@pytest.mark.parametrize(
    ("name", "method"), [("RemoteWanVAE", "encode"), ("RemoteSelfForcingVAE", "encode_to_latent")]
)
def test_encoding_is_the_local_vaes(server, name, method):
    kind, local = getattr(vaestream, name), SimpleNamespace(**{method: torch.neg})
    assert getattr(kind(server.address, local), method)(torch.tensor(2)) == -2
    with pytest.raises(vaestream.FailedPreconditionError, match=name):
        getattr(kind(server.address), method)(torch.tensor(2))


def test_the_comparison_with_diffusers_passes_and_can_fail(monkeypatch, capsys):
    options = ["--binary", str(BINARY), "--model", str(DEMO / "model"), "--size", "24x16"]
    monkeypatch.setattr(sys, "argv", ["compare.py", *options, "cpu:fp32"])
    assert compare.main() == 0
    monkeypatch.setattr(compare, "LARGEST_FP32_ERROR", 0)
    assert compare.main() == 1
    assert "FAIL 24x16 cpu:fp32" in capsys.readouterr().out
