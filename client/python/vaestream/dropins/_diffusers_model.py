"""What a stand-in for any of diffusers' models needs, so that pipelines take it for their own."""

import torch
from diffusers import ModelMixin
from diffusers.utils import is_accelerate_available

from ..errors import FailedPreconditionError


class PassesForLocal(type):
    """Pipeline.from_pipe keeps only a component whose type equals that in the signature."""

    passes_for: tuple[str, ...]  # Names of classes.

    def __eq__(cls, other: object) -> bool:
        return other is cls or (isinstance(other, type) and other.__name__ in cls.passes_for)

    __hash__ = type.__hash__


def latent_channels(vae: ModelMixin) -> int:
    return int(getattr(vae.config, "z_dim", None) or vae.config.latent_channels)


def share_hook(stand_in: torch.nn.Module, local: torch.nn.Module | None) -> None:
    """An offloaded pipeline finds its device only if every part has a hook."""
    if is_accelerate_available():
        from accelerate.hooks import ModelHook

        stand_in._hf_hook = getattr(local, "_hf_hook", None) or ModelHook()


def offloaded_to(decoder: torch.nn.Module) -> torch.device | None:
    """Under sequential offloading the weights are on `meta`, and hooks load each to this device."""
    hooks = (getattr(module, "_hf_hook", None) for module in decoder.modules())
    offloaded = next((hook for hook in hooks if getattr(hook, "offload", False)), None)
    return torch.device(offloaded.execution_device) if offloaded else None


def cannot_save() -> Exception:
    return FailedPreconditionError("a RemoteVAE has no decoder to save; save the local VAE")
