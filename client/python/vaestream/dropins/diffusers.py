"""The VAE of diffusers' Wan pipelines."""

import inspect
from typing import Any, NoReturn

import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.vae import DecoderOutput

from ..errors import FailedPreconditionError, UnimplementedError
from ..replicas import Server
from ._remote import Remote, RgbFormat, no_encoder
from .published import CONFIGS


class RemoteVAE(AutoencoderKLWan):
    """An AutoencoderKLWan whose decoder is a server.

    With `local`, it shares that VAE's encoder and configuration, and keeps no hold on its decoder.
    Without, it has no weights, and the server's architecture and latent statistics.
    """

    def __init__(
        self,
        server: Server,
        local: AutoencoderKLWan | None = None,
        *,
        model: str = "",
        format: RgbFormat | None = None,
    ) -> None:
        remote = Remote(server, model, format)
        if local is not None:
            remote.check_channels(local.config.z_dim)
            # Qwen-Image's VAE has settings that Wan's lacks.
            known = inspect.signature(AutoencoderKLWan.__init__).parameters
            config = {key: value for key, value in local.config.items() if key in known}
        elif remote.model.architecture in CONFIGS:
            config = CONFIGS[remote.model.architecture] | {
                "latents_mean": list(remote.model.latents_mean),
                "latents_std": list(remote.model.latents_std),
            }
        else:
            raise UnimplementedError(
                f"the server's model is a {remote.model.architecture}, and this package knows "
                f"{' and '.join(CONFIGS)}; pass the local VAE, which has its configuration"
            )
        with torch.device("meta"):
            super().__init__(**config)
        self._remote = remote
        self._encodes = local is not None
        self.decoder = self.post_quant_conv = torch.nn.Identity()
        if local is not None:
            self.encoder, self.quant_conv = local.encoder, local.quant_conv
        else:
            self.encoder = self.quant_conv = torch.nn.Identity()
            # Pipelines read a VAE's device and type from its layers, so it needs one.
            self.placement = torch.nn.LayerNorm(1)
        self.eval()

    def encode(self, x: torch.Tensor, return_dict: bool = True) -> Any:  # noqa: ANN401
        if not self._encodes:
            raise no_encoder("RemoteVAE")
        return super().encode(x, return_dict)

    def decode(
        self, z: torch.Tensor, return_dict: bool = True
    ) -> DecoderOutput | tuple[torch.Tensor]:
        """Raw [B, C, T, H, W] to [B, 3, frames, height, width] in [-1, 1], in z's type."""
        frames = self._remote.decode(z, "raw", "cthw", z.device)
        sample = frames.movedim(-1, 1).to(z.dtype).contiguous()
        return DecoderOutput(sample=sample) if return_dict else (sample,)

    def save_pretrained(self, *_: object, **__: object) -> NoReturn:
        raise FailedPreconditionError("a RemoteVAE has no decoder to save; save the local VAE")
