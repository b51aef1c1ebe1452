"""Writes this folder's files: one tiny decoder of each variant, in the forms that are published."""

import re
from pathlib import Path

import torch
from diffusers import AutoencoderKLQwenImage, AutoencoderKLWan
from diffusers.loaders.single_file_utils import convert_wan_vae_to_diffusers
from safetensors.torch import save_file

HERE = Path(__file__).parent
Weights = dict[str, torch.Tensor]

RENAMES = [
    (r"^quant_conv", "conv1"),
    (r"(resnets\.\d)\.norm1", r"\1.residual.0"),
    (r"(resnets\.\d)\.conv1", r"\1.residual.2"),
    (r"(resnets\.\d)\.norm2", r"\1.residual.3"),
    (r"(resnets\.\d)\.conv2", r"\1.residual.6"),
    ("conv_shortcut", "shortcut"),
    ("^post_quant_conv", "conv2"),
    ("conv_in", "conv1"),
    ("mid_block.resnets.0", "middle.0"),
    ("mid_block.attentions.0", "middle.1"),
    ("mid_block.resnets.1", "middle.2"),
    ("norm_out", "head.0"),
    ("conv_out", "head.2"),
    (r"upsamplers\.0|upsampler", "resnets.3"),
]


def seeded(model: torch.nn.Module) -> torch.nn.Module:
    """With a token encoder, and values that fp16 and bf16 both hold exactly."""
    model.encoder = torch.nn.ModuleDict({"conv_in": torch.nn.Conv3d(1, 1, 1)})
    model.quant_conv = torch.nn.Conv3d(1, 1, 1)
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randint(-64, 64, parameter.shape) / 64
    return model


def original(weights: Weights, *, nested: bool) -> Weights:
    """Under Wan's own names. Wan 2.2 nests a list for each stage; Wan 2.1 has one for all."""

    def place(match: re.Match[str]) -> str:
        stage, index = map(int, match.groups())
        return (
            f"upsamples.{stage}.upsamples.{index}" if nested else f"upsamples.{4 * stage + index}"
        )

    def rename(name: str) -> str:
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        return re.sub(r"up_blocks\.(\d)\.resnets\.(\d)", place, name)

    return {rename(name): tensor for name, tensor in weights.items()}


wan21 = seeded(AutoencoderKLWan(base_dim=1))
renamed = original(wan21.state_dict(), nested=False)
restored = convert_wan_vae_to_diffusers(dict(renamed))
assert all(torch.equal(restored[name], tensor) for name, tensor in wan21.state_dict().items())
torch.save(renamed, HERE / "Wan2.1_VAE.pth")

qwen = seeded(AutoencoderKLQwenImage(base_dim=1))
qwen.load_state_dict(wan21.state_dict())
latent = torch.randn(1, 16, 2, 2, 3)
for model in (wan21, qwen):
    # They count the encoder's convolutions, which are gone, to size the cache.
    model._cached_conv_counts["encoder"] = 0
assert torch.allclose(qwen.decode(latent).sample, wan21.decode(latent).sample, atol=1e-4)
qwen.half().save_pretrained(HERE / "qwen_sharded", variant="fp16", max_shard_size="16KB")
wan21.bfloat16().save_pretrained(HERE / "wan21_bin", safe_serialization=False)

wan22 = seeded(
    AutoencoderKLWan(
        base_dim=1, z_dim=48, is_residual=True, in_channels=12, out_channels=12, patch_size=2
    )
).half()
save_file(wan22.state_dict(), HERE / "wan22_diffusers.safetensors")
save_file(original(wan22.state_dict(), nested=True), HERE / "wan22_original.safetensors")
