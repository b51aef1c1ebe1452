"""What RemoteVAE gives for diffusers' LTX-2 pipelines."""

import logging
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from diffusers import AutoencoderKLLTX2Video
from diffusers.models.autoencoders.vae import DecoderOutput

from ..errors import InvalidArgumentError
from ._comparison import compare_statistics, compare_weights
from ._diffusers_model import PassesForLocal, cannot_save, latent_channels, offloaded_to, share_hook
from ._remote import Remote, check_is_batch, no_encoder

_log = logging.getLogger("vaestream")

Generators: TypeAlias = torch.Generator | Sequence[torch.Generator] | None


class RemoteLTX2VAE(AutoencoderKLLTX2Video, metaclass=PassesForLocal):
    """Stands for a pipeline's `vae`, or for its `diffusion_decoder`; `local` is either, or None."""

    passes_for = ("AutoencoderKLLTX2Video", "LTX2VideoDiffusionDecoderModel")

    def __init__(self, remote: Remote, local: Any) -> None:  # noqa: ANN401
        draws = remote.model.architecture.endswith("diffusion")
        encodes = isinstance(local, AutoencoderKLLTX2Video)
        if local is not None:
            _compare(remote, local, alike=encodes != draws)
        config = local.config.items() if encodes else ()
        with torch.device("meta"):
            super().__init__(**{key: value for key, value in config if not key.startswith("_")})
        self._remote = remote
        self._draws = draws
        self._encodes = encodes
        self.decoder = torch.nn.Identity()
        self.encoder = local.encoder if encodes else torch.nn.Identity()
        if local is None:
            self.latents_mean = torch.tensor(list(remote.model.latents_mean))
            self.latents_std = torch.tensor(list(remote.model.latents_std))
        else:
            self.latents_mean, self.latents_std = local.latents_mean, local.latents_std
        if not encodes:
            # Pipelines read a VAE's device and type from its layers, so it needs one.
            self.placement = torch.nn.LayerNorm(1, device=self.latents_mean.device)
        share_hook(self, local)
        self.eval()

    def encode(self, x: torch.Tensor, *options: object, **named: object) -> Any:  # noqa: ANN401
        if not self._encodes:
            raise no_encoder("RemoteVAE")
        return super().encode(x, *options, **named)

    def decode(
        self,
        z: torch.Tensor,
        temb: torch.Tensor | Generators = None,
        causal: bool | None = None,
        return_dict: bool = True,
        *,
        generator: Generators = None,
        num_inference_steps: int | None = None,
    ) -> DecoderOutput | tuple[torch.Tensor]:
        """Raw [B, C, T, H, W] to [B, 3, frames, height, width] in [-1, 1], in z's type.

        A diffusion decoder draws each clip's seed from `generator`, which may also come second.
        """
        check_is_batch(z, "cthw")
        model = self._remote.model
        if causal and model.lookahead_latents:
            raise InvalidArgumentError(f"the server's {model.name} is not causal; leave causal out")
        if num_inference_steps not in (None, 1):
            raise InvalidArgumentError(
                f"num_inference_steps is {num_inference_steps}, and the server takes one step"
            )
        if self._draws:
            seeds = _seeds(generator or (None if torch.is_tensor(temb) else temb), len(z))
            clips = zip(z.split(1), seeds, strict=True)
            sample = torch.cat([self._remote.decode_raw(*clip, z.dtype) for clip in clips])
        else:
            sample = self._remote.decode_raw(z, dtype=z.dtype)
        return DecoderOutput(sample=sample) if return_dict else (sample,)

    _decode = tiled_decode = decode

    def save_pretrained(self, *_: object, **__: object) -> NoReturn:
        raise cannot_save()


def _seeds(generators: Generators, clips: int) -> list[int]:
    each = list(generators) if isinstance(generators, Sequence) else [generators]
    if len(each) not in (1, clips):
        raise InvalidArgumentError(f"there are {len(each)} generators for a batch of {clips}")
    return [
        int(torch.randint(2**63 - 1, (), generator=one, device=one.device if one else "cpu"))
        for one in each * (clips // len(each))
    ]


def _compare(remote: Remote, local: Any, *, alike: bool) -> None:  # noqa: ANN401
    remote.check_channels(latent_channels(local))
    compare_statistics(remote, local.latents_mean, local.latents_std)
    if not alike:
        _log.warning(
            f"the server's {remote.model.name} is a {remote.model.architecture}, which is another "
            f"kind of decoder than the local {type(local).__name__}; the frames are the server's"
        )
    elif isinstance(local, AutoencoderKLLTX2Video):  # The other's frames depend on its own noise.
        compare_weights(remote, local.decoder, local.decoder, offloaded_to(local.decoder))
