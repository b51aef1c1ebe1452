"""The client of vaestream, a service that decodes Wan video-VAE latents. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING

from ._arrays import Frame
from ._messages import Model, Opened
from .clips import decode
from .errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from .private.server import PrivateServer, serve
from .replicas import Replicas
from .stream import AsyncStream, Stream

__all__ = [
    "AsyncStream",
    "CancelledError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Frame",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "Opened",
    "OutOfRangeError",
    "PrivateServer",
    "Replicas",
    "ResourceExhaustedError",
    "Stream",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "decode",
    "serve",
]

# The drop-ins need torch, so each is imported when it is first asked for.
if TYPE_CHECKING:
    from .dropins.acceleration import accelerate as accelerate
    from .dropins.diffusers import RemoteVAE as RemoteVAE
    from .dropins.scope import RemoteScopeVAE as RemoteScopeVAE
    from .dropins.self_forcing import RemoteSelfForcingVAE as RemoteSelfForcingVAE
    from .dropins.wan import RemoteWanVAE as RemoteWanVAE
else:

    def __getattr__(name: str) -> object:
        modules = {
            "RemoteScopeVAE": "scope",
            "RemoteSelfForcingVAE": "self_forcing",
            "RemoteVAE": "diffusers",
            "RemoteWanVAE": "wan",
            "accelerate": "acceleration",
        }
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".dropins.{modules[name]}", __name__), name)
