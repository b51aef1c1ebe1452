"""Self-Forcing's WanVAEWrapper."""

import numpy as np
import torch

from ..errors import FailedPreconditionError, InvalidArgumentError
from ..replicas import Server
from ..stream import Stream
from ._remote import Remote, RgbFormat, no_encoder, to_floats


class _Cache:
    """The session that stands for the decoder's cache."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._stream: Stream | None = None

    def extend(self, latent: torch.Tensor) -> torch.Tensor:
        if latent.ndim != 5 or len(latent) != 1:
            raise InvalidArgumentError(
                f"latents have the shape {list(latent.shape)}; use_cache needs [1,T,C,H,W]"
            )
        remote = self._remote
        if remote.model.lookahead_latents:
            raise FailedPreconditionError(
                "use_cache returns each block's frames at once, and those of the server's "
                f"{remote.model.name} lag by {remote.model.lookahead_latents} latents; decode the "
                "whole clip without use_cache, or send the blocks to a vaestream.Stream"
            )
        if self._stream is None:
            self._stream = Stream(
                remote.replicas,
                latent.shape[2:],
                space="normalized",
                layout="tchw",
                format=remote.format,
                model=remote.name,
            ).__enter__()
        self._stream.send(latent)
        frames = np.stack([frame.data for frame in self._stream.frames()])
        return to_floats(frames[None], latent.device)

    def clear_cache(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()


class RemoteSelfForcingVAE(torch.nn.Module):
    """Decodes on a server, and encodes with `local` if there is one."""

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
        self.local = local
        self.model = _Cache(self._remote)

    def encode_to_latent(self, pixel: torch.Tensor) -> torch.Tensor:
        if self.local is None:
            raise no_encoder("RemoteSelfForcingVAE")
        return self.local.encode_to_latent(pixel)

    def decode_to_pixel(self, latent: torch.Tensor, use_cache: bool = False) -> torch.Tensor:
        """Normalized [B, T, C, H, W] to float32 [B, frames, 3, height, width] in [-1, 1].

        With `use_cache` the latents continue the clip of the call before. Without, they are a whole
        clip, and the cache is cleared, as `model.clear_cache()` does.
        """
        if use_cache:
            frames = self.model.extend(latent)
        else:
            self.model.clear_cache()
            frames = self._remote.decode(latent, "normalized", "tchw", latent.device)
        return frames.movedim(-1, 2).contiguous()
