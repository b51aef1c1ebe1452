"""The plug-ins, loaded by their entry points into stand-ins for their hosts."""

import importlib
import pkgutil
import sys
from types import SimpleNamespace

import pytest
import tomllib
import torch
from diffusers import AutoencoderKLWan

import plugin_hosts as hosts
import vaestream
import wan
from support import DEMO, ROOT, assert_close, has_room, serve, wait_for

OMNI, SGLANG = "vllm_omni.general_plugins", "sglang.multimodal_gen.plugins"


def load(group):
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    pkgutil.resolve_name(groups[group]["vaestream"])()


def loaded(*prefixes):
    return [name for name in sys.modules if name.startswith(prefixes)]


@pytest.fixture(autouse=True)
def fresh_hosts(server, tmp_path, monkeypatch):
    hosts.write(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("VAESTREAM_SERVER", server.address)
    monkeypatch.setattr(AutoencoderKLWan, "_decode", AutoencoderKLWan._decode)  # To restore it.
    yield
    for name in loaded("vllm_omni", "sglang", "vaestream.plugins"):
        del sys.modules[name]


@pytest.fixture
def raw(clips, reference):
    """Raw [2, C, T, H, W], and their [2, 3, frames, height, width]."""
    config = reference.vae.config
    mean, std = torch.tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1, 1)
    return clips[0] * std + mean, clips[1].movedim(-1, 1)


@pytest.fixture
def omni_vae(reference):
    vae = importlib.import_module(hosts.OMNI_VAE).OmniAutoencoderKLWan(base_dim=16)
    vae.load_state_dict(reference.vae.state_dict())
    return vae


def sglang_vae(local):
    load(SGLANG)
    assert not loaded(hosts.SGLANG_VAE)  # SGLang imports its models only after its plug-ins.
    importlib.import_module(hosts.SGLANG_PLUGINS).HookRegistry.apply_hooks()
    return importlib.import_module(hosts.SGLANG_VAE).AutoencoderKLWan(local)


def forbid(decoder, monkeypatch):
    monkeypatch.setattr(decoder, "forward", lambda *_, **__: pytest.fail("a local decode"))


@pytest.mark.parametrize("group", [OMNI, SGLANG])
def test_they_are_inert_until_a_server_is_named(group, monkeypatch):
    monkeypatch.delenv("VAESTREAM_SERVER")
    load(group)
    assert not loaded("vllm_omni", "sglang", "vaestream.plugins._served")


def test_vllm_omni_offline(omni_vae, reference, raw, monkeypatch, caplog):
    for _ in range(2):  # A process may load its plug-ins more than once.
        load(OMNI)
    for vae in (omni_vae, reference.vae):
        vae.decode(raw[0][:1, :, :1])  # The first compares the weights.
        forbid(vae.decoder, monkeypatch)
        assert_close(vae.decode(raw[0], return_dict=False)[0], raw[1])
    for batch, counts in ((1, [1, 4, 4, 4, 4, 4]), (2, [21])):
        parts = []
        omni_vae._decode_with_chunks(raw[0][:batch], on_chunk=parts.append)
        assert [part.shape[2] for part in parts] == counts
        assert_close(torch.cat(parts, dim=2), raw[1][:batch])
    assert not caplog.records


def test_vllm_omni_streams_a_session_for_each_state(omni_vae, raw, monkeypatch):
    with serve("--max-sessions", 2) as server:
        monkeypatch.setenv("VAESTREAM_SERVER", server.address)
        load(OMNI)
        decoder = importlib.import_module(hosts.OMNI_STREAMING).WanStreamingDecoder(omni_vae)
        assert decoder.declared_state_bytes(height=16, width=24, dtype=torch.float32) == 0
        states = [
            SimpleNamespace(feat_map=[None], frames_decoded=0, chunks_decoded=0) for _ in "ab"
        ]
        blocks = [
            torch.cat([decoder.decode_chunk(block[[i]], state) for i, state in enumerate(states)])
            for block in raw[0].split(3, dim=2)
        ]
        assert_close(torch.cat(blocks, dim=2), raw[1])
        assert (states[0].frames_decoded, states[0].chunks_decoded) == (6, 2)
        assert not has_room(server)
        states[0].feat_map = [None]  # What releasing a state does.
        wait_for(lambda: has_room(server))


def test_sglang_offline_and_streaming(reference, raw, monkeypatch, caplog):
    vae = sglang_vae(reference.vae)
    first = vae.causal_decode(raw[0][:1, :, :2])
    forbid(vae.decoder, monkeypatch)
    assert_close(torch.cat([first, vae.causal_decode(raw[0][:1, :, 2:])], dim=2), raw[1][:1])
    vae.reset_causal_decode_state()
    assert_close(vae.causal_decode(raw[0][1:]), raw[1][1:])
    assert_close(vae.decode(raw[0]), raw[1])
    parts = []
    assert_close(
        vae.decode(raw[0][:1], on_frames=lambda part: parts.append(part.neg_())), raw[1][:1]
    )
    assert len(parts) == 6
    assert_close(torch.cat(parts, dim=2), -raw[1][:1])
    assert not caplog.records


def test_other_weights_are_warned_of_once(raw, caplog):
    local = wan.Reference(DEMO / "model").vae
    local.decoder.conv_in.weight.data.neg_()
    vae = sglang_vae(local)
    for _ in range(2):
        assert_close(vae.decode(raw[0]), raw[1])
    assert caplog.text.count("has other weights than the local VAE") == 1


@pytest.mark.parametrize(
    ("group", "module", "error"),
    [(OMNI, hosts.OMNI_STREAMING, vaestream.Error), (SGLANG, hosts.SGLANG_VAE, SystemExit)],
)
@pytest.mark.parametrize(
    ("old", "new", "text"),
    [("class ", "class New", "lacks it"), ("(self, ", "(self, mode, ", r"has it with \(mode, ")],
)
def test_a_seam_that_has_moved_stops_the_host(group, module, error, old, new, text, tmp_path):
    original = AutoencoderKLWan._decode
    hosts.path_of(module, tmp_path).write_text(hosts.MODULES[module].replace(old, new))
    with pytest.raises(error, match=f"replaces {module}.* {text}.*unset VAESTREAM_SERVER"):
        load(group)
    assert AutoencoderKLWan._decode is original


@pytest.mark.parametrize(("group", "error"), [(OMNI, ValueError), (SGLANG, SystemExit)])
def test_a_wrong_address_stops_the_host(group, error, monkeypatch):
    monkeypatch.setenv("VAESTREAM_SERVER", "http://127.0.0.1:1")
    with pytest.raises(error, match="given as the URL"):
        load(group)
