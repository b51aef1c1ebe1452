"""diffusers' LTX-2 decoders in plain fp32, and models with seeded weights."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKLLTX2Video, LTX2VideoDiffusionDecoderModel
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor

WEIGHTS = "diffusion_pytorch_model.safetensors"

# The published decoders, as far as they differ from the defaults of their classes.
CONFIGS: dict[str, dict[str, Any]] = {
    "ltx2.0": {"decoder_causal": False},
    "ltx2.5": {
        "decoder_causal": False,
        "decoder_block_out_channels": (256, 512, 512, 1024),
        "decoder_layers_per_block": (4, 6, 4, 2, 2),
        "decoder_spatio_temporal_scaling": (True,) * 4,
        "decoder_inject_noise": (False,) * 5,
        "decoder_spatial_padding_mode": "zeros",
        "upsample_type": ("spatiotemporal", "spatiotemporal", "temporal", "spatial"),
        "upsample_residual": (False,) * 4,
        "upsample_factor": (2, 2, 1, 2),
    },
    "ltx2.5-diffusion": {"decoder_head_dim": 64},
}


def build(config: dict[str, Any]) -> Any:  # noqa: ANN401
    is_diffusion = "decoder_head_dim" in config
    kind = LTX2VideoDiffusionDecoderModel if is_diffusion else AutoencoderKLLTX2Video
    return kind.from_config(config)


def write_seeded(folder: Path, config: dict[str, Any]) -> None:
    """A decoder with weights under which every tensor matters and few pixels are clamped."""
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        vae = build(config)
    mean, spread = torch.rand(2, 128, generator=generator)
    weights = {"latents_mean": mean - 0.5, "latents_std": 1 + spread}
    for name, like in vae.decoder.state_dict(prefix="decoder.").items():
        values = torch.randn(like.shape, generator=generator)
        if name.endswith(("bias", "table")):
            weights[name] = 0.1 * values
        elif like.ndim == 1:
            weights[name] = 1 + 0.3 * values
        else:
            gain = 0.5 if "conv_out" in name else 1
            weights[name] = gain * values * like[0].numel() ** -0.5
    vae.save_config(folder)
    save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})


def noise(seed: int, frames: int, height: int, width: int) -> Tensor:
    """[1, 3, frames, height, width], by the recipe in docs/ltx2.md."""
    bits = np.arange(1, frames * height * width * 3 + 1, dtype=np.uint64)
    bits = np.uint64(seed) + bits * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(40)) + 1.0) / 2**24))
    values = radius * np.cos(2 * np.pi * (bits & np.uint64(0xFFFFFF)) / 2**24)
    return torch.from_numpy(values).float().view(1, frames, height, width, 3).movedim(-1, 1)


def _boxes(size: int, taps: int, step: int) -> list[tuple[slice, slice, Tensor]]:
    """Along one axis: runs of queries, the keys that they see, and which sees which."""
    boxes = []
    for first in range(0, size, step):
        starts = (torch.arange(first, min(first + step, size)) - taps // 2).clamp(0, size - taps)
        low, high = int(starts[0]), int(starts[-1]) + taps
        into = torch.arange(low, high) - starts[:, None]
        boxes.append((slice(first, first + step), slice(low, high), (into >= 0) & (into < taps)))
    return boxes


def _attend(attn: Any, x: Tensor, block_mask: None = None) -> Tensor:  # noqa: ANN401
    """In place of diffusers' processor, whose mask grows with the square of the clip."""
    q, k, v = (part[0] for part in attn.project_qkv(x))  # [T, H, W, heads, channels]
    steps = (4, 16, 16) if x.is_cuda else (4, 6, 6)
    out = torch.empty_like(q)
    for box in itertools.product(*map(_boxes, x.shape[1:4], attn.kernel_size, steps)):
        queries, keys, sees = zip(*box, strict=True)
        time, rows, columns = (axis.to(x.device, torch.uint8) for axis in sees)
        hidden = torch.kron(torch.kron(time, rows), columns) == 0
        scores = torch.einsum("qhc,khc->hqk", q[queries].flatten(0, 2), k[keys].flatten(0, 2))
        shares = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
        mixed = torch.einsum("hqk,khc->qhc", shares, v[keys].flatten(0, 2))
        out[queries] = mixed.reshape(q[queries].shape)
    result: Tensor = attn.to_out[0](out.reshape(x.shape))
    return result


class Reference:
    """The decoder of a diffusers folder, which need not hold an encoder."""

    channels = 128
    stride = 32

    def __init__(self, folder: Path) -> None:
        # TF32 keeps ten bits, and would be no better a reference than fp16.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        with torch.device("meta"):
            vae = build(AutoencoderKLLTX2Video.load_config(folder))
        stored = load_file(folder / WEIGHTS, device=self.device)
        vae.load_state_dict({k: v.float() for k, v in stored.items()}, strict=False, assign=True)
        if isinstance(vae, LTX2VideoDiffusionDecoderModel):
            vae.set_attn_processor(_attend)
        self.vae = vae.eval()

    @torch.no_grad()
    def decode(self, latents: NDArray[np.float32], seed: int = 0) -> NDArray[np.float32]:
        """Normalized [1, C, T, H, W] to frames [T, H, W, 3]."""
        mean, std = (x.view(-1, 1, 1, 1) for x in (self.vae.latents_mean, self.vae.latents_std))
        raw = torch.from_numpy(latents).to(self.device) * std + mean
        net = self.vae.decoder
        if isinstance(self.vae, LTX2VideoDiffusionDecoderModel):
            context = net.forward_stage_4(net.forward_stages_1_to_3(raw))
            start = noise(seed, context.shape[1], *(self.stride * side for side in raw.shape[3:]))
            frames = net.denoise(context, start.to(self.device), num_inference_steps=1)
        else:
            frames = net(raw)
        frames = frames[0].clamp(-1, 1).movedim(0, -1).contiguous().cpu()
        torch.cuda.empty_cache()  # The servers share the card.
        return np.asarray(frames.numpy(), np.float32)
