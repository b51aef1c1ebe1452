"""What the drop-ins share: a served model that takes and gives torch tensors."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ..clips import Progress, decode
from ..errors import FailedPreconditionError, InvalidArgumentError
from ..private.server import PrivateServer
from ..replicas import Server, as_replicas
from ..stream import Layout, Space, Stream

RgbFormat = Literal["rgb8", "float16", "float32"]

# More than a server needs for a clip of 1280x720. Emptying torch's cache takes time.
_ROOMY_BYTES = 16 << 30


class _DeviceArray:
    """Takes each frame to the device as it arrives, while the server decodes the next."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], device: torch.device) -> None:
        self.tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device=device)

    def __setitem__(self, place: tuple[int, int], frame: NDArray[Any]) -> None:
        # A plain copy: a kernel would make the GPU switch away from a server that shares it.
        self.tensor[place].copy_(torch.from_numpy(frame))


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

    @property
    def is_ltx2(self) -> bool:
        return self.model.architecture.startswith("ltx2")

    def check_channels(self, channels: int, owner: str = "the local VAE has") -> None:
        if channels != self.model.latent_channels:
            raise InvalidArgumentError(
                f"{owner} {channels} latent channels, and the server's "
                f"{self.model.name} ({self.model.architecture}) has {self.model.latent_channels}; "
                "serve the VAE of this pipeline"
            )

    @torch.compiler.disable
    def decode(
        self,
        latents: torch.Tensor,
        space: Space,
        layout: Layout,
        device: torch.device,
        progress: Progress = lambda done, total: None,
        seed: int = 0,
        widen: bool = True,
    ) -> torch.Tensor:
        """A batch of clips to float32 [B, T, H, W, 3] in [-1, 1].

        Without `widen`, frames that travel as float16 stay so.
        """
        check_is_batch(latents, layout)
        self._make_room()
        frames = decode(
            self.replicas,
            latents,
            space=space,
            layout=layout,
            format=self.format,
            model=self.name,
            progress=progress,
            allocate=lambda shape, dtype: _DeviceArray(shape, dtype, device),
            seed=seed,
        )
        tensor = cast(_DeviceArray, frames).tensor
        return _as_floats(tensor) if widen or self.format == "rgb8" else tensor

    def _make_room(self) -> None:
        """Gives up what torch has cached of a GPU, if a private server there may run short."""
        if isinstance(self.replicas, PrivateServer) and torch.cuda.is_initialized():
            for gpu in range(torch.cuda.device_count()):
                cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
                if cached > 1 << 30 and torch.cuda.mem_get_info(gpu)[0] < _ROOMY_BYTES:
                    torch.cuda.empty_cache()

    def decode_raw(
        self, z: torch.Tensor, seed: int = 0, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """Raw [B, C, T, H, W] to [B, 3, frames, height, width], on z's device."""
        frames = self.decode(z, "raw", "cthw", z.device, seed=seed, widen=False)
        # In one pass, since a clip is hundreds of megabytes.
        return frames.movedim(-1, 1).to(dtype, copy=True, memory_format=torch.contiguous_format)

    def decode_in_parts(self, z: torch.Tensor) -> Iterator[torch.Tensor]:
        """The frames of `decode_raw`, a latent's at a time. Those of a batch come all at once."""
        check_is_batch(z, "cthw")
        if len(z) != 1:
            yield self.decode_raw(z)
            return
        with self.open((z.shape[1], *z.shape[3:])) as stream:
            stream.send(z)
            stream.end()
            part = []
            for frame in stream:
                part.append(frame.data)
                if frame.index % self.model.temporal_stride == 0:  # A latent's last.
                    yield to_clip(part, z.device)
                    part = []

    def open(self, shape: Sequence[int]) -> Stream:
        """Begins to open a stream of raw latents."""
        return Stream(self.replicas, shape, space="raw", format=self.format, model=self.name)


def check_is_batch(latents: torch.Tensor, layout: Layout) -> None:
    if latents.ndim != 5:
        raise InvalidArgumentError(
            f"latents have the shape {list(latents.shape)}; give [B,{','.join(layout.upper())}]"
        )


def to_floats(frames: NDArray[Any], device: torch.device) -> torch.Tensor:
    return _as_floats(torch.from_numpy(frames).to(device))  # While it is small.


def _as_floats(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float().div_(127.5).sub_(1) if tensor.dtype == torch.uint8 else tensor.float()


def to_clip(frames: list[NDArray[Any]], device: torch.device) -> torch.Tensor:
    """To float32 [1, 3, frames, height, width]."""
    return to_floats(np.stack(frames)[None], device).movedim(-1, 1).contiguous()


def no_encoder(name: str) -> Exception:
    return FailedPreconditionError(
        f"the server only decodes; to encode, pass the local VAE too: {name}(server, vae)"
    )
