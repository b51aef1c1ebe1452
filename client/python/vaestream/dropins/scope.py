"""The WanVAEWrapper of Daydream's Scope."""

import torch

from ..replicas import Server
from ._remote import RgbFormat
from .self_forcing import RemoteSelfForcingVAE


class RemoteScopeVAE(RemoteSelfForcingVAE):
    """Self-Forcing's wrapper, but it streams by default, and so does the local encoder."""

    def __init__(
        self,
        server: Server,
        local: torch.nn.Module | None = None,
        *,
        model: str = "",
        format: RgbFormat | None = None,
    ) -> None:
        super().__init__(server, local, model=model, format=format)
        if local is None:  # Scope reads a VAE's device and type from its first parameter.
            self.placement = torch.nn.Parameter(torch.empty(0), requires_grad=False)

    def decode_to_pixel(self, latent: torch.Tensor, use_cache: bool = True) -> torch.Tensor:
        frames = super().decode_to_pixel(latent, use_cache)
        # Scope's encoder starts a clip afresh until its decoder has cleared this flag.
        if use_cache and hasattr(self.model.local, "first_batch"):
            self.model.local.first_batch = False
        return frames

    def clear_cache(self) -> None:
        """Begins another clip, for the decoder and the encoder."""
        self.model.clear_cache()
        if self.local is not None:
            self.local.clear_cache()

    def create_encoder_cache(self) -> object:
        return None if self.local is None else self.local.create_encoder_cache()
