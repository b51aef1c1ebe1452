"""The VAE of Wan's own repositories: WanVAE, Wan2_1_VAE and Wan2_2_VAE."""

from collections.abc import Iterable
from typing import Protocol

import torch

from ..errors import InvalidArgumentError
from ..replicas import Server
from ._remote import Remote, RgbFormat, no_encoder
from ._wan_model import RemoteModel, adopt


class Encoder(Protocol):
    def encode(self, videos: list[torch.Tensor]) -> list[torch.Tensor]: ...


class RemoteWanVAE:
    """Decodes on a server, and encodes with `local` if there is one."""

    def __init__(
        self,
        server: Server,
        local: Encoder | None = None,
        *,
        model: str = "",
        format: RgbFormat | None = None,
    ) -> None:
        self._remote = Remote(server, model, format)
        self._local: Encoder | None = adopt(self._remote, local)
        # What Wan's pipelines read.
        self.model = RemoteModel(self._remote, self._local, "RemoteWanVAE")
        self.dtype = getattr(local, "dtype", torch.float32)
        self.device = getattr(local, "device", "cpu")

    def encode(self, videos: list[torch.Tensor]) -> list[torch.Tensor]:
        if self._local is None:
            raise no_encoder("RemoteWanVAE")
        return self._local.encode(videos)

    def decode(self, zs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """Normalized [C, T, H, W] each, to float32 [3, frames, height, width] in [-1, 1]."""
        zs = list(zs)
        if any(z.ndim != 4 for z in zs):
            raise InvalidArgumentError(
                f"latents have the shapes {[list(z.shape) for z in zs]}; give a list of [C,T,H,W]"
            )
        clips = (self._remote.decode(z[None], "normalized", "cthw", z.device)[0] for z in zs)
        return [clip.movedim(-1, 0).contiguous() for clip in clips]
