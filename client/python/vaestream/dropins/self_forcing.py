"""The VAE wrappers of Self-Forcing, and of Krea Realtime and LongLive, which grew from it."""

from typing import Any

import torch

from ..errors import InvalidArgumentError
from ..replicas import Server
from ._cache import Cache, check_frames_do_not_lag
from ._remote import Remote, RgbFormat, no_encoder
from ._wan_model import RemoteModel, adopt


class RemoteSelfForcingVAE(torch.nn.Module):
    """Stands for both WanVAEWrapper and VAEDecoderWrapper, and encodes with `local` if it has one.

    Latents are normalized [B, T, C, H, W], and frames float32 [B, frames, 3, height, width] in
    [-1, 1].
    """

    def __init__(
        self,
        server: Server,
        local: torch.nn.Module | None = None,
        *,
        model: str = "",
        format: RgbFormat | None = None,
    ) -> None:
        super().__init__()
        self._remote = Remote(server, model, format)
        self.local = adopt(self._remote, local)
        self.model = RemoteModel(self._remote, self.local, type(self).__name__)
        self.z_dim = self.model.z_dim
        self.mean = torch.tensor(list(self._remote.model.latents_mean))
        self.std = torch.tensor(list(self._remote.model.latents_std))

    def encode_to_latent(self, pixel: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:  # noqa: ANN401
        if self.local is None:
            raise no_encoder(type(self).__name__)
        return self.local.encode_to_latent(pixel, *args, **kwargs)

    def decode_to_pixel(self, latent: torch.Tensor, use_cache: bool = False) -> torch.Tensor:
        """With `use_cache` the latents continue the clip of the call before.

        Without, they are whole clips, and the cache is cleared, as `model.clear_cache()` does.
        """
        if not use_cache:
            self.model.clear_cache()
            frames = self._remote.decode(latent, "normalized", "tchw", latent.device)
            return frames.movedim(-1, 2).contiguous()
        return self.model.continue_clip(self._raw_block(latent)).transpose(1, 2).contiguous()

    @torch.compiler.disable  # Callers compile their decoder.
    def forward(
        self, z: torch.Tensor, *feat_cache: Cache | torch.Tensor | None
    ) -> tuple[torch.Tensor, list[Cache]]:
        """`pixels, cache = vae(z, *cache)`. Each cache is a clip of its own.

        A clip begins with a cache that is empty, all None, or all zeros. From zeros, the local
        decoder gives four frames for the first latent, and callers drop three. So here the first
        frame comes four times.
        """
        raw = self._raw_block(z)
        if feat_cache and isinstance(feat_cache[0], Cache):
            frames, cache = feat_cache[0].extend(raw)
        else:
            tensors = [entry for entry in feat_cache if entry is not None]
            if not all(isinstance(entry, torch.Tensor) and not entry.any() for entry in tensors):
                raise InvalidArgumentError(
                    "the cache holds a local decoder's state, which a server cannot continue; "
                    "begin the clip with a cache of None or of zeros"
                )
            frames, cache = Cache(self._remote).extend(raw)
            if tensors:
                copies = [frames[:, :, :1]] * (self._remote.model.temporal_stride - 1)
                frames = torch.cat([*copies, frames], dim=2)
        return frames.transpose(1, 2).contiguous(), [cache]

    def _raw_block(self, latent: torch.Tensor) -> torch.Tensor:
        check_frames_do_not_lag(self._remote)
        if latent.ndim != 5 or len(latent) != 1:
            raise InvalidArgumentError(
                f"latents have the shape {list(latent.shape)}; use_cache needs [1,T,C,H,W]"
            )
        return self.model.denormalize(latent.transpose(1, 2))
