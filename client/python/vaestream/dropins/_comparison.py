"""Tells whether a server has the VAE that a drop-in replaces.

The server's weights digest cannot tell, since it changes when the weights are rounded to another
float type. So both sides decode one small seeded clip.
"""

import logging
import math
from collections.abc import Callable, Sequence

import torch

from ..errors import InvalidArgumentError, ResourceExhaustedError
from ._remote import Remote

_log = logging.getLogger("vaestream")

# A decoder agrees with itself in float32 to about 50 dB in bfloat16, and 42 dB in int8.
_LEAST_DECIBELS = 40
_LEAST_INT8_DECIBELS = 32
_BFLOAT16_ROUNDING = 2**-7


def compare_statistics(remote: Remote, mean: Sequence[float], std: Sequence[float]) -> None:
    """Warns if they are not the server's."""
    model = remote.model
    remote.check_channels(len(mean))
    for name, local, served in (
        ("mean", mean, model.latents_mean),
        ("std", std, model.latents_std),
    ):
        for channel, (ours, theirs) in enumerate(zip(map(float, local), served, strict=True)):
            if not math.isclose(ours, theirs, rel_tol=_BFLOAT16_ROUNDING, abs_tol=1e-6):
                _log.warning(
                    f"the server's {model.name} has other latent statistics than the local VAE: "
                    f"its {name} of channel {channel} is {theirs:.4g}, and the local one "
                    f"{ours:.4g}; serve the VAE of this pipeline, with its config.json"
                )
                return


@torch.no_grad()
def compare_weights(
    remote: Remote,
    decoder: torch.nn.Module,
    decode: Callable[[torch.Tensor], torch.Tensor],
    device: torch.device | None = None,
) -> None:
    """Warns if `decode`, which runs `decoder` on raw latents, gives other frames than the server.

    `device` is where it computes, if that is not where its weights are.
    """
    weight = next(decoder.parameters(), None)
    if weight is None or (device := device or weight.device).type == "meta":
        return
    model = remote.model
    mean, std = _per_channel(model.latents_mean), _per_channel(model.latents_std)
    generator = torch.Generator("cpu").manual_seed(0)  # The pipeline's own must not advance.
    noise = torch.randn((1, len(mean), 2, 2, 2), generator=generator, device="cpu")
    z = (noise * std + mean).to(device, weight.dtype)
    local = decode(z).float().clamp(-1, 1).cpu()
    shape = [1, 3, 1 + model.temporal_stride, 2 * model.spatial_stride, 2 * model.spatial_stride]
    if list(local.shape) != shape:
        raise InvalidArgumentError(
            f"from {list(z.shape)} the local VAE gives {local.shape[1]} output channels in "
            f"{list(local.shape)}, and the server's {model.name} gives 3 in {shape}; serve the VAE "
            "of this pipeline, or decode it locally"
        )
    try:
        served = remote.decode_raw(z).cpu()
    except ResourceExhaustedError as error:
        _log.warning(f"could not check that the server has the local VAE's weights: {error}")
        return
    decibels = float(10 * torch.log10(4 / (served - local).square().mean()))
    least = _LEAST_INT8_DECIBELS if model.precision == "int8" else _LEAST_DECIBELS
    if not decibels >= least:
        _log.warning(
            f"the server's {model.name} ({model.weights_digest}) has other weights than the local "
            f"VAE: their frames of a test clip agree to {decibels:.0f} dB, and the same weights "
            f"give at least {least}; serve the checkpoint of this pipeline"
        )


def _per_channel(values: Sequence[float]) -> torch.Tensor:
    return torch.tensor(list(values), device="cpu").view(-1, 1, 1, 1)
