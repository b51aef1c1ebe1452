"""diffusers' Wan decoder in plain fp32, and models with seeded weights."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

WEIGHTS = "diffusion_pytorch_model.safetensors"


def _decoder_weights(vae: nn.Module) -> dict[str, Tensor]:
    prefixes = ("decoder.", "post_quant_conv.")
    return {name: value for name, value in vae.state_dict().items() if name.startswith(prefixes)}


def _make_loud(weights: dict[str, Tensor]) -> None:
    """As in trained models, some channels of each block's norms are loud, and are read softly."""
    for name, values in weights.items():
        if re.search(r"resnets\.\d+\.norm[12]\.gamma$", name):
            values[::32] *= 8
        elif re.search(r"resnets\.\d+\.conv[12]\.weight$", name):
            values[:, ::32] /= 8


def write_seeded(folder: Path, config: dict[str, Any], loud: bool = False) -> None:
    """A decoder with weights under which every tensor matters and few pixels are clamped."""
    generator = torch.Generator().manual_seed(0)
    mean, spread = torch.rand(2, config.get("z_dim", 16), generator=generator)
    statistics = {"latents_mean": (mean - 0.5).tolist(), "latents_std": (1 + spread).tolist()}
    with torch.device("meta"):
        vae = AutoencoderKLWan(**config | statistics)
    weights = {}
    for name, like in _decoder_weights(vae).items():
        noise = torch.randn(like.shape, generator=generator)
        if name.endswith("gamma"):
            weights[name] = 1 + 0.3 * noise
        elif name.endswith("bias"):
            weights[name] = 0.1 * noise
        else:
            weights[name] = noise * like[0].numel() ** -0.5
    weights["decoder.conv_out.weight"] *= 0.5
    if loud:
        _make_loud(weights)
    vae.save_config(folder)
    save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})


class Reference:
    """The decoder of a diffusers folder, which need not hold an encoder."""

    def __init__(self, folder: Path) -> None:
        # TF32 keeps ten bits, and would be no better a reference than fp16.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        vae = AutoencoderKLWan.from_config(AutoencoderKLWan.load_config(folder))
        stored = load_file(folder / WEIGHTS)
        vae.load_state_dict({name: stored[name] for name in _decoder_weights(vae)}, strict=False)
        self.vae = vae.eval().to(self.device)
        self.channels: int = vae.config.z_dim
        self.stride: int = 8 * (vae.config.patch_size or 1)

    def decode(self, latents: NDArray[np.float32]) -> NDArray[np.float32]:
        """Normalized [1, C, T, H, W] to frames [T, H, W, 3]."""
        config = self.vae.config
        mean, std = torch.tensor([config.latents_mean, config.latents_std]).view(2, -1, 1, 1, 1)
        raw = (torch.from_numpy(latents) * std + mean).to(self.device)
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            frames = self.vae.decode(raw).sample[0].movedim(0, -1).contiguous().cpu()
        torch.cuda.empty_cache()  # The servers share the card.
        return np.asarray(frames.numpy(), np.float32)
