"""The VAE of diffusers' pipelines."""

import inspect
from typing import Any, NoReturn

import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import patchify
from diffusers.models.autoencoders.vae import DecoderOutput

from ..errors import FailedPreconditionError, UnimplementedError
from ..replicas import Server
from ._cache import Cache
from ._comparison import compare_statistics, compare_weights
from ._diffusers_model import PassesForLocal, cannot_save, latent_channels, offloaded_to, share_hook
from ._remote import Remote, RgbFormat, no_encoder
from .published import CONFIGS


class _Decoder(torch.nn.Module):
    """For code that drives a VAE's decoder itself, a few latents at a time.

    The server applies post_quant_conv too, so this takes raw latents.
    """

    def __init__(self, remote: Remote, patch_size: int) -> None:
        super().__init__()
        self._remote = remote
        self._patch_size = patch_size

    def forward(
        self,
        x: torch.Tensor,
        feat_cache: list[Cache | None] | None = None,
        feat_idx: object = None,
        first_chunk: bool = False,
    ) -> torch.Tensor:
        if not feat_cache:
            raise FailedPreconditionError(
                "a RemoteVAE's decoder is a server, which needs a feat_cache to know the clip; "
                "pass a list of None as feat_cache, or call vae.decode(z)"
            )
        frames, feat_cache[0] = (feat_cache[0] or Cache(self._remote)).extend(x)
        return patchify(frames.to(x.dtype), self._patch_size)


class _ForAnyFamily(PassesForLocal):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is RemoteVAE:
            return isinstance(type(instance), PassesForLocal)
        return super().__instancecheck__(instance)


class RemoteVAE(AutoencoderKLWan, metaclass=_ForAnyFamily):
    """An AutoencoderKLWan whose decoder is a server.

    With `local`, it shares that VAE's encoder and configuration, and keeps no hold on its decoder.
    Without, it has no weights, and the server's architecture and latent statistics.

    If the server's model is one of LTX-2's, the result is an AutoencoderKLLTX2Video instead.
    """

    passes_for = ("AutoencoderKLWan", "AutoencoderKLQwenImage")

    def __new__(
        cls,
        server: Server | None = None,  # A copy is made with no arguments.
        local: torch.nn.Module | None = None,
        *_: object,
        model: str = "",
        format: RgbFormat | None = None,
        **__: object,
    ) -> Any:  # noqa: ANN401
        if cls is RemoteVAE and server is not None:
            remote = Remote(server, model, format)
            if remote.is_ltx2:
                from ._ltx2 import RemoteLTX2VAE  # An older diffusers lacks LTX-2.

                return RemoteLTX2VAE(remote, local)
        return super().__new__(cls)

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
            _compare(remote, local)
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
        self.post_quant_conv = torch.nn.Identity()
        self.decoder = _Decoder(remote, self.config.patch_size or 1)
        if local is not None:
            self.encoder, self.quant_conv = local.encoder, local.quant_conv
        else:
            self.encoder = self.quant_conv = torch.nn.Identity()
            # Pipelines read a VAE's device and type from its layers, so it needs one.
            self.placement = torch.nn.LayerNorm(1)
        share_hook(self, local)
        self.eval()

    def encode(self, x: torch.Tensor, return_dict: bool = True) -> Any:  # noqa: ANN401
        if not self._encodes:
            raise no_encoder("RemoteVAE")
        return super().encode(x, return_dict)

    def decode(
        self, z: torch.Tensor, return_dict: bool = True
    ) -> DecoderOutput | tuple[torch.Tensor]:
        """Raw [B, C, T, H, W] to [B, 3, frames, height, width] in [-1, 1], in z's type."""
        sample = self._remote.decode_raw(z, dtype=z.dtype)
        return DecoderOutput(sample=sample) if return_dict else (sample,)

    _decode = tiled_decode = decode

    def save_pretrained(self, *_: object, **__: object) -> NoReturn:
        raise cannot_save()


def _compare(remote: Remote, local: AutoencoderKLWan) -> None:
    remote.check_channels(latent_channels(local))
    compare_statistics(remote, local.config.latents_mean, local.config.latents_std)
    # `decode` would have the hook of model offloading move the whole VAE.
    compare_weights(
        remote, local.decoder, lambda z: local._decode(z).sample, offloaded_to(local.decoder)
    )
