"""A ComfyUI node in place of VAE Decode."""

import os

import torch

from ..replicas import Replicas
from ._remote import Remote


def _replicas(server: str) -> Replicas:
    # Workflows are shared, inside every saved video too. So they hold no credentials, and a server
    # that one names is shown none.
    if server.strip():
        return Replicas(server)
    return Replicas(
        os.getenv("VAESTREAM_SERVER") or "127.0.0.1:50051",
        tls=os.getenv("VAESTREAM_TLS", "") not in ("", "0"),
        ca_file=os.getenv("VAESTREAM_TLS_CA"),
        cert_file=os.getenv("VAESTREAM_TLS_CERT"),
        key_file=os.getenv("VAESTREAM_TLS_KEY"),
        token_file=os.getenv("VAESTREAM_TOKEN_FILE"),
    )


class VaestreamDecode:
    CATEGORY = "latent"
    DESCRIPTION = "Decodes Wan latents on a vaestream server."
    FUNCTION = "decode"
    RETURN_TYPES = ("IMAGE",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, tuple[object, ...]]]:
        server = "HOST:PORT, or several with commas. Empty for VAESTREAM_SERVER, or this machine."
        model = "The model's name, if the server has several."
        return {
            "required": {
                "samples": ("LATENT",),
                "server": ("STRING", {"default": "", "tooltip": server}),
                "model": ("STRING", {"default": "", "tooltip": model}),
            }
        }

    def decode(
        self, samples: dict[str, torch.Tensor], server: str, model: str
    ) -> tuple[torch.Tensor]:
        """Raw [B, C, T, H, W], or images [B, C, H, W], to [B * frames, H, W, 3] in [0, 1]."""
        latents = samples["samples"]
        if latents.ndim == 4:
            latents = latents[:, :, None]
        remote = Remote(_replicas(server), model.strip(), None)
        frames = remote.decode(latents, "raw", "cthw", torch.device("cpu"))
        return (frames.flatten(0, 1).add_(1).div_(2),)


NODE_CLASS_MAPPINGS = {"VaestreamDecode": VaestreamDecode}
NODE_DISPLAY_NAME_MAPPINGS = {"VaestreamDecode": "VAE Decode (vaestream)"}
