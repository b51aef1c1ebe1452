"""Hands the weights of a loaded VAE to a private server."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

_ENCODER = ("encoder.", "quant_conv.")


def save_decoder(
    weights: Mapping[str, torch.Tensor], file: Path, metadata: dict[str, str] | None = None
) -> Path:
    """Writes all but the encoder's, under their own names and in their own types."""
    copies = {
        # Copies, since safetensors refuses views and tensors that are channels-last.
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in weights.items()
        if not name.startswith(_ENCODER)
    }
    save_file(copies, file, metadata)
    return file
