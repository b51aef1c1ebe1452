"""The ComfyUI node, with stand-ins for the two modules of ComfyUI's that it uses."""

import importlib.util
import json
import signal
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from support import ROOT, assert_close, has_room, serve, wait_for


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
    state = SimpleNamespace(progress=[], cancelled=lambda: False)

    class ProgressBar:
        def __init__(self, total):
            self.current = 0

        def update_absolute(self, value, total):
            self.current = value
            state.progress.append((value, total))

    def check():
        if state.cancelled():
            raise Interrupted

    management = SimpleNamespace(throw_exception_if_processing_interrupted=check)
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


def test_the_example_workflow_gives_the_node_its_inputs(node_class):
    name, kind = node_class
    workflow = json.loads((ROOT / "examples/vaestream_decode.json").read_text())
    (saved,) = (each for each in workflow["nodes"] if each["type"] == name)
    inputs = kind.INPUT_TYPES()
    latent, *widgets = (inputs["required"] | inputs["optional"]).items()
    assert [(each["name"], each["type"]) for each in saved["inputs"]] == [(latent[0], *latent[1])]
    assert saved["widgets_values"] == [spec[1]["default"] for _, spec in widgets]
