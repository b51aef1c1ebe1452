"""AutoencoderKLWan's shape for each published VAE, by a model's architecture."""

from typing import Any

_WAN22 = {
    "base_dim": 160,
    "decoder_base_dim": 256,
    "z_dim": 48,
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
    "scale_factor_spatial": 16,
    # The class's defaults have 16 channels. A server gives the real ones.
    "latents_mean": [0.0] * 48,
    "latents_std": [1.0] * 48,
}

# Wan 2.1's is the class's default.
CONFIGS: dict[str, dict[str, Any]] = {"wan2.1": {}, "wan2.2": _WAN22}
