"""The inner model of Wan's own code, which every pipeline that grew from it calls `vae.model`."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from ._cache import Cache
from ._comparison import compare_statistics, compare_weights
from ._remote import Remote, check_is_batch, no_encoder

Scale = Sequence[torch.Tensor | float]  # The mean, and 1 / std: tensors by channel, or numbers.
Local = Any  # A caller's own wrapper. They share habits, and no base class.

_DECODER = ("decoder", "conv2")


def adopt(remote: Remote, local: Local) -> Local:
    """Compares `local` with the server's model. Returns a copy that lacks the decoder's weights."""
    if local is None:
        return None
    model = getattr(local, "model", None)
    remote.check_channels(getattr(model, "z_dim", remote.model.latent_channels))
    if hasattr(local, "mean") and hasattr(local, "std"):
        compare_statistics(remote, local.mean, local.std)
    elif hasattr(local, "scale"):  # All that Wan 2.2's wrapper keeps.
        compare_statistics(remote, local.scale[0], 1 / local.scale[1])
    if model is not None and _has_decoder(model):
        # A decode empties the caches, which a caller may be in the middle of.
        compare_weights(remote, model.decoder, lambda z: _twin(model).decode(z, [0.0, 1.0]))
    return _without_decoder(local)


def _has_decoder(model: object) -> bool:
    return all(isinstance(getattr(model, name, None), torch.nn.Module) for name in _DECODER)


def _twin(original: Local) -> Local:
    """A copy that shares the weights, and whose attributes can be replaced."""
    twin = copy.copy(original)
    if isinstance(twin, torch.nn.Module):
        for table in ("_modules", "_parameters", "_buffers"):
            vars(twin)[table] = vars(twin)[table].copy()
    return twin


def _without_decoder(local: Local) -> Local:
    if _has_decoder(local):
        twin = _twin(local)
        for name in _DECODER:
            setattr(twin, name, torch.nn.Module())  # Encoding counts its layers. A call raises.
        return twin
    if _has_decoder(getattr(local, "model", None)):
        twin = _twin(local)
        twin.model = _without_decoder(local.model)
        return twin
    return local


class RemoteModel(torch.nn.Module):
    """Latents are [B, C, T, H, W], and frames float32 [B, 3, frames, height, width]."""

    def __init__(self, remote: Remote, local: Local, owner: str) -> None:
        super().__init__()
        self.z_dim = remote.model.latent_channels
        self.local: Local = getattr(local, "model", None)
        self._remote = remote
        self._owner = owner
        self._cache = Cache(remote)

    def __getattr__(self, name: str) -> object:
        """What else a pipeline reads, such as `encoder`, is the local model's."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "local" or name.startswith("_") or not hasattr(self.local, name):
                raise
            return getattr(self.local, name)

    def encode(self, x: torch.Tensor, scale: Scale) -> torch.Tensor:
        if self.local is None:
            raise no_encoder(self._owner)
        return self.local.encode(x, scale)

    def decode(self, z: torch.Tensor, scale: Scale) -> torch.Tensor:
        """Whole clips. It clears the cache."""
        self.clear_cache()
        return self._remote.decode_raw(self.unscale(z, scale))

    def cached_decode(self, z: torch.Tensor, scale: Scale) -> torch.Tensor:
        """Continues the clip of the call before. After an error, the cache is as it was."""
        return self.continue_clip(self.unscale(z, scale))

    def clear_cache(self) -> None:
        cache, self._cache = self._cache, Cache(self._remote)
        cache.close()

    def continue_clip(self, raw: torch.Tensor) -> torch.Tensor:
        frames, self._cache = self._cache.extend(raw)
        return frames

    def unscale(self, z: torch.Tensor, scale: Scale) -> torch.Tensor:
        mean, inverse_std = self._by_channel(z, scale)
        return z.float() / inverse_std + mean

    def denormalize(self, z: torch.Tensor) -> torch.Tensor:
        """Rounds as the server does with a normalized latent."""
        model = self._remote.model
        mean, std = self._by_channel(z, (list(model.latents_mean), list(model.latents_std)))
        return z.float() * std + mean

    def _by_channel(self, z: torch.Tensor, values: Sequence[object]) -> list[torch.Tensor]:
        check_is_batch(z, "cthw")
        self._remote.check_channels(z.shape[1], "the latents have")
        options = {"dtype": torch.float32, "device": z.device}
        return [torch.as_tensor(value, **options).view(-1, 1, 1, 1) for value in values]
