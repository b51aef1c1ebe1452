"""A ComfyUI node in place of VAE Decode."""

import json
import os
import sys
import weakref
from pathlib import Path
from typing import Literal, Protocol

import torch

from .._settings import SERVER, replicas_from_environment
from ..clips import Progress
from ..errors import FailedPreconditionError
from ..private.server import PrivateServer
from ..replicas import Replicas
from ..stream import Space
from ._remote import Remote


class _Vae(Protocol):
    """What the node uses of comfy.sd.VAE."""

    device: torch.device
    first_stage_model: torch.nn.Module
    vae_dtype: torch.dtype

    def get_sd(self) -> dict[str, torch.Tensor]: ...

    def memory_used_decode(self, shape: torch.Size, dtype: torch.dtype) -> float: ...


# ComfyUI keeps a loader's VAE from one run to the next, and its server ends when it lets it go.
_servers: "weakref.WeakKeyDictionary[_Vae, PrivateServer]" = weakref.WeakKeyDictionary()


def _ltx2_metadata(vae: _Vae) -> dict[str, str]:
    """That of the VAE's file, which alone tells the decoder's padding and windows."""
    config = getattr(vae.first_stage_model, "config", None)
    if config is None:
        raise FailedPreconditionError(
            "this version of ComfyUI does not keep the configuration that an LTX-2 decoder needs; "
            "update it, or start `vaestream serve --model FILE` with the VAE's file and name that "
            "server in the node"
        )
    return {"config": json.dumps({"vae": config})}


def _private_server(vae: _Vae, latents: torch.Tensor) -> PrivateServer:
    from ._weights import save_decoder  # ComfyUI has safetensors, which a script may lack.

    def save(folder: Path) -> Path:
        weights = vae.get_sd()
        is_ltx2 = "per_channel_statistics.mean-of-means" in weights
        metadata = _ltx2_metadata(vae) if is_ltx2 else None
        return save_decoder(weights, folder / "vae.safetensors", metadata)

    if "comfy" in sys.modules:
        from comfy.model_management import free_memory, soft_empty_cache

        # ComfyUI cannot see the server, so it makes the room that its own decode would take.
        free_memory(vae.memory_used_decode(latents.shape, vae.vae_dtype), vae.device)
        soft_empty_cache()
    if vae not in _servers:
        _servers[vae] = PrivateServer(save, vae.device)
    return _servers[vae]


def _replicas(server: str, vae: _Vae | None, latents: torch.Tensor) -> Replicas:
    # Workflows are shared, inside every saved video too. So they hold no credentials, and a server
    # that one names is shown none.
    if server.strip():
        return Replicas(server)
    if vae is None or os.getenv(SERVER):
        return replicas_from_environment()
    return _private_server(vae, latents)


def _progress() -> Progress:
    """Moves the node's progress bar, and raises ComfyUI's own exception after Cancel."""
    if "comfy" not in sys.modules:  # A script has called the node.
        return lambda done, total: None
    from comfy.model_management import throw_exception_if_processing_interrupted
    from comfy.utils import ProgressBar

    bar = ProgressBar(1)

    def report(done: int, total: int) -> None:
        throw_exception_if_processing_interrupted()
        if done != bar.current:
            bar.update_absolute(done, total)

    return report


class VaestreamDecode:
    CATEGORY = "latent"
    DESCRIPTION = "Decodes Wan or LTX-2 latents with vaestream, on a server or with the VAE given."
    FUNCTION = "decode"
    RETURN_TYPES = ("IMAGE",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, tuple[object, ...]]]:
        server = "HOST:PORT, or several with commas. Empty for VAESTREAM_SERVER, or else the VAE."
        vae = "Where no server is named, the node starts one of its own with these weights."
        model = "The model's name, if the server has several."
        space = "auto for ComfyUI's own samplers, and normalized for WanVideoWrapper's."
        return {
            "required": {
                "samples": ("LATENT",),
                "server": ("STRING", {"default": "", "tooltip": server}),
                "model": ("STRING", {"default": "", "tooltip": model}),
            },
            "optional": {
                "space": (["auto", "raw", "normalized"], {"default": "auto", "tooltip": space}),
                "vae": ("VAE", {"tooltip": vae}),
            },
        }

    def decode(
        self,
        samples: dict[str, torch.Tensor],
        server: str,
        model: str,
        space: Space | Literal["auto"] = "auto",
        vae: _Vae | None = None,
    ) -> tuple[torch.Tensor]:
        """[B, C, T, H, W], or images [B, C, H, W], to [B * frames, H, W, 3] in [0, 1]."""
        latents = samples["samples"]
        if latents.is_nested:  # LTX-2 samples video and audio together.
            latents = latents.unbind()[0]
        if latents.ndim == 4:
            latents = latents[:, :, None]
        remote = Remote(_replicas(server, vae, latents), model.strip(), None)
        if space == "auto":
            space = "normalized" if remote.is_ltx2 else "raw"
        frames = remote.decode(latents, space, "cthw", torch.device("cpu"), _progress())
        return (frames.flatten(0, 1).add_(1).div_(2),)


NODE_CLASS_MAPPINGS = {"VaestreamDecode": VaestreamDecode}
NODE_DISPLAY_NAME_MAPPINGS = {"VaestreamDecode": "VAE Decode (vaestream)"}
