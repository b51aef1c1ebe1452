"""The decoding that the plug-ins share. Latents are raw [B, C, T, H, W].

Hosts may compile the methods that call these, and a compiler must not follow them into gRPC.
"""

import functools
import logging
import os
import weakref
from collections.abc import Callable

import torch

from .._settings import SERVER, replicas_from_environment
from ..dropins._cache import Cache
from ..dropins._comparison import compare_weights
from ..dropins._remote import Remote

Decode = Callable[[torch.Tensor], torch.Tensor]

_log = logging.getLogger("vaestream")
_compared: "weakref.WeakSet[torch.nn.Module]" = weakref.WeakSet()


@functools.cache
def _connect() -> Remote:
    """At the first decode, since a host may fork its workers after it has loaded its plug-ins."""
    remote = Remote(replicas_from_environment(), os.getenv("VAESTREAM_MODEL", ""), None)
    _log.info(f"decoding with {remote.model.name} on {os.environ[SERVER]}")
    return remote


@torch.compiler.disable
def compare_once(vae: torch.nn.Module, decode_locally: Decode) -> None:
    """Warns if the server has other weights than `vae`."""
    if vae in _compared:
        return
    remote = _connect()
    remote.check_channels(vae.z_dim)
    # A decoder that is sharded would wait for the other ranks.
    alone = not torch.distributed.is_initialized() or torch.distributed.get_world_size() == 1
    if alone and hasattr(vae, "decoder"):
        compare_weights(remote, vae.decoder, decode_locally)
    _compared.add(vae)


@torch.compiler.disable
def decode(z: torch.Tensor) -> torch.Tensor:
    return _connect().decode_raw(z)


@torch.compiler.disable
def decode_in_parts(z: torch.Tensor, on_part: Callable[[torch.Tensor], object]) -> None:
    for part in _connect().decode_in_parts(z):
        on_part(part)


@torch.compiler.disable
def extend(cache: Cache | None, z: torch.Tensor) -> tuple[torch.Tensor, Cache]:
    frames, after = (cache or Cache(_connect())).extend(z)
    return frames, after
