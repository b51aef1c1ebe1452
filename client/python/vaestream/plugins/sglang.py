"""Sends SGLang's Wan decoding to the servers in VAESTREAM_SERVER."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._settings import SERVER, replicas_from_environment
from ..errors import Error
from ._seam import Seam, check

if TYPE_CHECKING:
    from torch import Tensor

Vae = Any  # SGLang's AutoencoderKLWan.
Method = Callable[..., Any]

_KNOWN_HOST = "sglang 1.0.1"
_seam = functools.partial(
    Seam, "sglang.multimodal_gen.runtime.models.vaes.wanvae", "AutoencoderKLWan"
)


def register() -> None:
    """The entry point. With no server named, it imports and changes nothing."""
    if not os.getenv(SERVER):
        return
    try:
        replicas_from_environment()  # Refuses wrong settings now.
        for seam in _HOOKS:
            check(seam, _KNOWN_HOST)
    except (Error, OSError) as error:
        # SGLang would log an Exception, and go on to decode locally.
        raise SystemExit(f"vaestream: {error}") from error
    from sglang.multimodal_gen.runtime.platforms.plugins import HookRegistry, HookType

    for seam, hook in _HOOKS.items():
        HookRegistry.register(seam.path, hook, HookType.AROUND)


def _decode(original: Method, vae: Vae, z: "Tensor", on_frames: Method | None = None) -> "Tensor":
    import torch

    from . import _served

    _served.compare_once(vae, functools.partial(original, vae))
    if on_frames is None:
        return _served.decode(z)
    parts = []

    def publish(part: "Tensor") -> None:
        parts.append(part)
        on_frames(part.clone())  # It may write to what it gets.

    _served.decode_in_parts(z, publish)
    return torch.cat(parts, dim=2)


def _causal_decode(original: Method, vae: Vae, z: "Tensor") -> "Tensor":
    from . import _served

    def decode_locally(clip: "Tensor") -> "Tensor":
        try:
            return original(vae, clip)
        finally:
            vae.reset_causal_decode_state()

    if not vae.use_feature_cache:  # Then each block is a clip of its own.
        return vae.decode(z)
    _served.compare_once(vae, decode_locally)
    frames, vae._vaestream_cache = _served.extend(getattr(vae, "_vaestream_cache", None), z)
    return frames


def _reset_causal_decode_state(original: Method, vae: Vae) -> None:
    vae._vaestream_cache = None  # The last reference, so its session ends.
    original(vae)


_HOOKS: dict[Seam, Method] = {
    _seam("decode", ("z", "on_frames")): _decode,
    _seam("causal_decode", ("z",)): _causal_decode,
    _seam("reset_causal_decode_state", ()): _reset_causal_decode_state,
}
