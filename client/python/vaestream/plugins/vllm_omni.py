"""Sends vLLM-Omni's Wan decoding to the servers in VAESTREAM_SERVER."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._settings import SERVER, replicas_from_environment
from ._seam import Seam, check

if TYPE_CHECKING:
    from torch import Tensor

Theirs = Any  # An object of vLLM-Omni's or of diffusers'.
Method = Callable[..., Theirs]

_KNOWN_HOST = "vllm-omni 0.30.0"
_VAE = "vllm_omni.diffusion.distributed.autoencoders.autoencoder_kl_wan"
_PLAIN_VAE = "diffusers.models.autoencoders.autoencoder_kl_wan"  # Some of its pipelines use this.
_STREAMING = "vllm_omni.experimental.ar_diffusion.streaming_decode"


def register() -> None:
    """The entry point. With no server named, it imports and changes nothing."""
    if not os.getenv(SERVER):
        return
    replicas_from_environment()  # Refuses wrong settings now.
    for seam in _HOOKS:
        check(seam, _KNOWN_HOST)
    for seam, hook in _HOOKS.items():
        owner = getattr(importlib.import_module(seam.module), seam.owner)
        if seam not in _originals:
            _originals[seam] = getattr(owner, seam.method)
            setattr(owner, seam.method, hook)


def _compare(vae: Theirs) -> None:
    from . import _served

    decode_locally = functools.partial(_originals[_PLAIN_DECODE], vae)
    _served.compare_once(vae, lambda z: decode_locally(z).sample)


def _decode(vae: Theirs, z: "Tensor", return_dict: bool = True) -> Theirs:
    from diffusers.models.autoencoders.vae import DecoderOutput

    from . import _served

    _compare(vae)
    sample = _served.decode(z).to(z.dtype)
    return DecoderOutput(sample=sample) if return_dict else (sample,)


def _decode_with_chunks(vae: Theirs, z: "Tensor", *, on_chunk: Callable[["Tensor"], None]) -> None:
    import torch.distributed

    from . import _served

    distributed = hasattr(vae, "is_distributed_enabled") and vae.is_distributed_enabled()
    if distributed and torch.distributed.get_rank(vae.distributed_executor.group) != 0:
        return  # Only the first rank publishes frames.
    _compare(vae)
    _served.decode_in_parts(z, lambda part: on_chunk(part.to(z.dtype)))


def _decode_chunk(decoder: Theirs, latent: "Tensor", state: Theirs) -> "Tensor":
    """The session lives in the state's first slot, so releasing the state frees it."""
    from . import _served

    _compare(decoder._vae)
    frames, state.feat_map[0] = _served.extend(state.feat_map[0], latent)
    state.frames_decoded += latent.shape[2]  # It counts latents.
    state.chunks_decoded += 1
    return frames.to(latent.dtype)


def _declared_state_bytes(decoder: Theirs, *, height: int, width: int, dtype: object) -> int:
    """Admission need reserve nothing on the host's device."""
    return 0


_PLAIN_DECODE = Seam(_PLAIN_VAE, "AutoencoderKLWan", "_decode", ("z", "return_dict"))
_vae = functools.partial(Seam, _VAE, "OmniAutoencoderKLWan")
_streaming = functools.partial(Seam, _STREAMING, "WanStreamingDecoder")
_HOOKS: dict[Seam, Method] = {
    _PLAIN_DECODE: _decode,
    _vae("_decode", ("z", "return_dict")): _decode,
    _vae("_decode_with_chunks", ("z", "on_chunk")): _decode_with_chunks,
    _streaming("decode_chunk", ("latent", "state")): _decode_chunk,
    _streaming("declared_state_bytes", ("height", "width", "dtype")): _declared_state_bytes,
}
_originals: dict[Seam, Method] = {}
