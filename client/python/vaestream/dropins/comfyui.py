"""A ComfyUI node in place of VAE Decode."""

import sys

import torch

from .._settings import replicas_from_environment
from ..clips import Progress
from ..replicas import Replicas
from ..stream import Space
from ._remote import Remote


def _replicas(server: str) -> Replicas:
    # Workflows are shared, inside every saved video too. So they hold no credentials, and a server
    # that one names is shown none.
    return Replicas(server) if server.strip() else replicas_from_environment()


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
    DESCRIPTION = "Decodes Wan latents on a vaestream server."
    FUNCTION = "decode"
    RETURN_TYPES = ("IMAGE",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, tuple[object, ...]]]:
        server = "HOST:PORT, or several with commas. Empty for VAESTREAM_SERVER, or this machine."
        model = "The model's name, if the server has several."
        space = "raw from ComfyUI's own samplers, and normalized from WanVideoWrapper's."
        return {
            "required": {
                "samples": ("LATENT",),
                "server": ("STRING", {"default": "", "tooltip": server}),
                "model": ("STRING", {"default": "", "tooltip": model}),
            },
            "optional": {"space": (["raw", "normalized"], {"default": "raw", "tooltip": space})},
        }

    def decode(
        self, samples: dict[str, torch.Tensor], server: str, model: str, space: Space = "raw"
    ) -> tuple[torch.Tensor]:
        """[B, C, T, H, W], or images [B, C, H, W], to [B * frames, H, W, 3] in [0, 1]."""
        latents = samples["samples"]
        if latents.ndim == 4:
            latents = latents[:, :, None]
        remote = Remote(_replicas(server), model.strip(), None)
        frames = remote.decode(latents, space, "cthw", torch.device("cpu"), _progress())
        return (frames.flatten(0, 1).add_(1).div_(2),)


NODE_CLASS_MAPPINGS = {"VaestreamDecode": VaestreamDecode}
NODE_DISPLAY_NAME_MAPPINGS = {"VaestreamDecode": "VAE Decode (vaestream)"}
