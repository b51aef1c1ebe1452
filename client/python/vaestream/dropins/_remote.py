"""What the drop-ins share: a served model that takes and gives torch tensors."""

from typing import Any, Literal

import torch
from numpy.typing import NDArray

from ..clips import decode
from ..errors import FailedPreconditionError, InvalidArgumentError
from ..replicas import Server, as_replicas
from ..stream import Layout, Space

RgbFormat = Literal["rgb8", "float16", "float32"]


class Remote:
    """Asks the server about its model at once, so that a wrong address shows before denoising."""

    def __init__(self, server: Server, model: str, format: RgbFormat | None) -> None:
        if format not in (None, "rgb8", "float16", "float32"):
            raise InvalidArgumentError(f"format is {format!r}; use 'rgb8', 'float16' or 'float32'")
        self.replicas = as_replicas(server)
        self.name = model  # Left empty, it suits replicas that name their one model differently.
        self.model = self.replicas.model(model)
        # Twice the bytes would add nothing to what a 16-bit decoder computes.
        self.format = format or ("float32" if self.model.precision == "fp32" else "float16")

    def check_channels(self, channels: int) -> None:
        if channels != self.model.latent_channels:
            raise InvalidArgumentError(
                f"the local VAE has {channels} latent channels, and the server's "
                f"{self.model.name} ({self.model.architecture}) has {self.model.latent_channels}; "
                "serve the VAE of this pipeline"
            )

    def decode(
        self, latents: torch.Tensor, space: Space, layout: Layout, device: torch.device
    ) -> torch.Tensor:
        """A batch of clips to float32 [B, T, H, W, 3] in [-1, 1]."""
        if latents.ndim != 5:
            raise InvalidArgumentError(
                f"latents have the shape {list(latents.shape)}; give [B,{','.join(layout.upper())}]"
            )
        frames = decode(
            self.replicas, latents, space=space, layout=layout, format=self.format, model=self.name
        )
        return to_floats(frames, device)


def to_floats(frames: NDArray[Any], device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(frames).to(device)  # While it is small.
    return tensor.float().div_(127.5).sub_(1) if tensor.dtype == torch.uint8 else tensor.float()


def no_encoder(name: str) -> Exception:
    return FailedPreconditionError(
        f"the server only decodes; to encode, pass the local VAE too: {name}(server, vae)"
    )
