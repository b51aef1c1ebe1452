"""The ComfyUI node, with stand-ins for the two modules of ComfyUI's that it uses."""

import gc
import importlib.util
import json
import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from support import DEMO, ROOT, assert_close, has_room, serve, wait_for


@pytest.fixture(scope="module")
def node_class():
    """Loaded from the repository's top by path, as ComfyUI loads a folder of custom_nodes."""
    spec = importlib.util.spec_from_file_location("custom_nodes/vaestream", ROOT / "__init__.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    ((name, kind),) = module.NODE_CLASS_MAPPINGS.items()
    assert name in module.NODE_DISPLAY_NAME_MAPPINGS
    assert kind.RETURN_TYPES == ("IMAGE",)
    return name, kind


@pytest.fixture(scope="module")
def node(node_class):
    _, kind = node_class
    inputs = kind.INPUT_TYPES()["required"]
    defaults = {name: spec[1]["default"] for name, spec in inputs.items() if spec[0] != "LATENT"}

    def execute(latents, **widgets):
        (images,) = getattr(kind(), kind.FUNCTION)(
            samples={"samples": latents}, **defaults | widgets
        )
        return images

    return execute


def test_comfyui_takes_raw_latents_and_gives_images(server, node, clips, reference):
    config = reference.vae.config
    mean, std = torch.tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1, 1)
    raw, expected = clips[0] * std + mean, (clips[1] + 1) / 2
    with torch.inference_mode():
        assert_close(node(raw, server=server.address), expected.flatten(0, 1))
        assert_close(node(raw[:, :, 0], server=server.address), expected[:, 0])


def test_comfyui_shows_credentials_only_to_its_own_server(node, secrets, monkeypatch):
    with serve("--token-file", secrets / "token") as server:
        monkeypatch.setenv("VAESTREAM_SERVER", server.address)
        monkeypatch.setenv("VAESTREAM_TOKEN_FILE", str(secrets / "token"))
        assert node(torch.zeros(1, 16, 1, 2, 3)).shape == (1, 16, 24, 3)
        with pytest.raises(Exception, match="token") as raised:
            node(torch.zeros(1, 16, 1, 2, 3), server=server.address)
        assert raised.value.code == "UNAUTHENTICATED"


class Interrupted(Exception):
    pass


@pytest.fixture
def comfy(monkeypatch):
    """`progress` gets the bar's moves, and Cancel is pressed once `cancelled()` holds."""
    state = SimpleNamespace(progress=[], freed=[], cancelled=lambda: False)

    class ProgressBar:
        def __init__(self, total):
            self.current = 0

        def update_absolute(self, value, total):
            self.current = value
            state.progress.append((value, total))

    def check():
        if state.cancelled():
            raise Interrupted

    management = SimpleNamespace(
        throw_exception_if_processing_interrupted=check,
        free_memory=lambda memory_required, device: state.freed.append((memory_required, device)),
        soft_empty_cache=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "comfy", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "comfy.utils", SimpleNamespace(ProgressBar=ProgressBar))
    monkeypatch.setitem(sys.modules, "comfy.model_management", management)
    return state


def test_it_takes_normalized_latents_too_and_shows_progress(server, node, clips, comfy):
    images = node(clips[0], server=server.address, space="normalized")
    assert_close(images, (clips[1].flatten(0, 1) + 1) / 2)
    assert comfy.progress == [(done, 42) for done in range(1, 43)]


def test_cancel_stops_at_the_next_frame_and_frees_the_session(node, comfy):
    comfy.cancelled = lambda: len(comfy.progress) == 6
    with serve("--max-sessions", 1) as server:
        with pytest.raises(Interrupted):
            node(torch.zeros(1, 16, 20_000, 2, 2), server=server.address)
        assert comfy.progress[-1] == (6, 79_997)
        wait_for(lambda: has_room(server))


def test_cancel_does_not_wait_for_a_server_that_is_gone(node, comfy):
    lost_at = []

    def cancelled():
        if comfy.progress and not lost_at:
            server.process.send_signal(signal.SIGKILL)
            lost_at.append(time.monotonic())
        return lost_at and time.monotonic() > lost_at[0] + 0.5

    comfy.cancelled = cancelled
    with serve() as server, pytest.raises(Interrupted):
        node(torch.zeros(1, 16, 2000, 2, 2), server=server.address)
    assert time.monotonic() - lost_at[0] < 3  # Resuming would go on for 60 s.


class Vae:
    """What the node uses of comfy.sd.VAE."""

    device, vae_dtype, reads = torch.device("cpu"), torch.float32, 0

    def get_sd(self):
        self.reads += 1
        return load_file(DEMO / "model/diffusion_pytorch_model.safetensors")

    def memory_used_decode(self, shape, dtype):
        return shape.numel() * dtype.itemsize


def test_with_a_vae_it_needs_no_server(node_class, node, clips, reference, comfy):
    config = reference.vae.config
    mean, std = torch.tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1, 1)
    raw, vae = clips[0] * std + mean, Vae()
    for _ in range(2):
        with torch.inference_mode():
            assert_close(node(raw, vae=vae), (clips[1].flatten(0, 1) + 1) / 2)
    assert vae.reads == 1
    assert comfy.freed == [(raw.numel() * 4, vae.device)] * 2
    pid = sys.modules[node_class[1].__module__]._servers[vae].pid
    del vae
    wait_for(lambda: gc.collect() >= 0 and not os.path.exists(f"/proc/{pid}"))


def test_a_named_server_goes_before_the_vae(server, node, monkeypatch):
    vae = Vae()
    assert len(node(torch.zeros(1, 16, 2, 2, 3), vae=vae, server=server.address)) == 5
    monkeypatch.setenv("VAESTREAM_SERVER", server.address)
    assert len(node(torch.zeros(1, 16, 2, 2, 3), vae=vae)) == 5
    assert vae.reads == 0


@pytest.mark.parametrize(
    ("file", "linked"),
    [("vaestream_decode", ["samples"]), ("vaestream_decode_with_vae", ["samples", "vae"])],
)
def test_the_example_workflows_give_the_node_its_inputs(node_class, file, linked):
    name, kind = node_class
    workflow = json.loads((ROOT / f"examples/{file}.json").read_text())
    (saved,) = (each for each in workflow["nodes"] if each["type"] == name)
    inputs = kind.INPUT_TYPES()["required"] | kind.INPUT_TYPES()["optional"]
    sockets = [(each["name"], each["type"]) for each in saved["inputs"]]
    assert sockets == [(socket, inputs[socket][0]) for socket in linked]
    arriving = [(slot, type) for *_, to, slot, type in workflow["links"] if to == saved["id"]]
    assert arriving == [(slot, type) for slot, (_, type) in enumerate(sockets)]
    widgets = [spec for spec in inputs.values() if spec[0] not in ("LATENT", "VAE")]
    assert saved["widgets_values"] == [spec[1]["default"] for spec in widgets]
