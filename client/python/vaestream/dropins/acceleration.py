"""`accelerate`: a diffusers VAE's own weights, on a private server."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from diffusers import ModelMixin

from ..errors import InvalidArgumentError
from ..private.server import PrivateServer
from ._remote import RgbFormat
from ._weights import save_decoder
from .diffusers import RemoteVAE


def accelerate(
    vae: ModelMixin,
    *,
    device: torch.device | str | None = None,
    precision: str | None = None,
    format: RgbFormat | None = None,
    flags: Sequence[object] = (),
) -> RemoteVAE:
    """A VAE that encodes as `vae` does, and decodes on a private server with `vae`'s weights.

    `vae` is unchanged, and its decoder is freed with the last reference to it. The server ends
    with the last reference to the result. The options are those of `serve` and `RemoteVAE`.
    """
    if isinstance(vae, RemoteVAE):
        raise InvalidArgumentError("this VAE already decodes on a server; pass the local one")
    if not isinstance(vae, ModelMixin) or not hasattr(vae, "decoder"):
        raise InvalidArgumentError(
            f"accelerate takes a VAE of diffusers, and this is a {type(vae).__name__}; write "
            "pipe.vae = vaestream.accelerate(pipe.vae)"
        )

    def save(folder: Path) -> Path:
        vae.save_config(folder / "vae")
        save_decoder(_weights(vae), folder / "vae/diffusion_pytorch_model.safetensors")
        return folder / "vae"

    torch.cuda.empty_cache()  # The server takes its limit from the memory that is free.
    server = PrivateServer(save, device or _device(vae), precision, flags)
    try:
        return RemoteVAE(server, vae, format=format)
    except BaseException:
        server.close()
        raise


def _weights(vae: ModelMixin) -> Mapping[str, torch.Tensor]:
    weights: Mapping[str, torch.Tensor] = vae.state_dict()
    if any(hasattr(module, "_hf_hook") for module in vae.decoder.modules()):
        from accelerate.utils.modeling import get_state_dict_offloaded_model

        weights = get_state_dict_offloaded_model(vae)
    return weights


def _device(vae: ModelMixin) -> torch.device:
    """The VAE's GPU. One that is on the CPU is offloaded or yet to be moved, if there is a GPU."""
    hooks = (getattr(module, "_hf_hook", None) for module in vae.modules())
    places = [getattr(hook, "execution_device", None) for hook in hooks]
    places += [weight.device for weight in vae.decoder.parameters()]
    devices = (torch.device(place) for place in places if place is not None)
    gpu = next((device for device in devices if device.type == "cuda"), None)
    if gpu is not None and gpu.index is not None:
        return gpu
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")
