"""Narrow, shallow LTX-2 decoders, and diffusers' pipeline round one with tiny seeded parts."""

import re

import diffusers
import torch
from safetensors.torch import load_file

import ltx2

_ENCODER = {"block_out_channels": (8, 8, 8, 8), "layers_per_block": (0, 0, 0, 0, 1)}

CONFIGS = {
    "ltx2.0": ltx2.CONFIGS["ltx2.0"]
    | _ENCODER
    | {"decoder_block_out_channels": (16, 32, 64), "decoder_layers_per_block": (1, 1, 1, 1)},
    "ltx2.5": ltx2.CONFIGS["ltx2.5"]
    | _ENCODER
    | {"decoder_block_out_channels": (16, 32, 32, 64), "decoder_layers_per_block": (1, 2, 1, 1, 1)},
    "ltx2.5-diffusion": {
        "decoder_head_dim": 16,
        "decoder_stage_channels": (64, 32, 16, 16, 16),
        "decoder_upsample_channel_reductions": (2, 2, 1, 1),
        "decoder_stage_depths": (1, 1, 1, 1, 2),
        "decoder_stage_kernels": ((3, 3, 3),) * 4,
        "decoder_stage5_kernel": (5, 5, 5),
        "decoder_t_emb_dim": 16,
    },
}

# Two of those decoders in the terms of Lightricks' and ComfyUI's single file.
SINGLE_FILE_CONFIGS = {
    "ltx2.5": {
        "timestep_conditioning": False,
        "spatial_padding_mode": "zeros",
        "decoder_blocks": [
            ["res_x", {"num_layers": 1}],
            ["compress_space", {"multiplier": 2}],
            ["res_x", {"num_layers": 2}],
            ["compress_time", {"multiplier": 2}],
            ["res_x", {"num_layers": 1}],
            ["compress_all", {"multiplier": 1}],
            ["res_x", {"num_layers": 1}],
            ["compress_all", {"multiplier": 2}],
            ["res_x", {"num_layers": 1}],
        ],
    },
    "ltx2.5-diffusion": {
        "model_output_type": "x0",
        "decoder": {
            "stage_depths": [1, 1, 1, 1, 2],
            "stage_kernels": [[3, 3, 3]] * 4,
            "stage5_kernel": [5, 5, 5],
            "timestep_scale_multiplier": 1000.0,
            "default_num_inference_steps": 1,
        },
    },
}
_SINGLE_FILE_NAMES = {
    r"up_blocks\.(\d)\.upsamplers\.0": lambda found: f"up_blocks.{2 * int(found[1]) + 1}",
    r"up_blocks\.(\d)\.resnets": lambda found: f"up_blocks.{2 * int(found[1]) + 2}.res_blocks",
    r"mid_block\.resnets": "up_blocks.0.res_blocks",
    r"latents_(mean|std)": r"per_channel_statistics.\1-of-means",
    r"to_out\.0": "proj",
    r"norm_([qk])": r"\1_norm",
    r"timestep_embedder\.linear_(\d)": lambda found: f"mlp.{2 * int(found[1]) - 2}",
}


def single_file_weights(folder):
    weights = {}
    for name, tensor in load_file(folder / ltx2.WEIGHTS).items():
        spelling = name
        for pattern, replacement in _SINGLE_FILE_NAMES.items():
            spelling = re.sub(pattern, replacement, spelling)
        weights[spelling] = tensor
    for name in [name for name in weights if ".to_q." in name]:
        parts = [weights.pop(name.replace(".to_q.", f".to_{part}.")) for part in "qkv"]
        weights[name.replace(".to_q.", ".qkv.")] = torch.cat(parts)
    return weights


def settings():
    generator = torch.Generator().manual_seed(0)
    prompts = torch.randn(2, 1, 8, 32, generator=generator)
    return {
        "prompt_embeds": prompts[0],
        "negative_prompt_embeds": prompts[1],
        "prompt_attention_mask": torch.ones(1, 8),
        "negative_prompt_attention_mask": torch.ones(1, 8),
        "height": 96,
        "width": 128,
        "num_frames": 17,
        "num_inference_steps": 2,
        "spatio_temporal_guidance_blocks": [0],
        "generator": generator,
    }


def tiny_pipeline(vae):
    torch.manual_seed(0)
    heads = {"num_attention_heads": 2, "attention_head_dim": 8}
    connector = heads | {"num_layers": 1, "num_learnable_registers": None}
    connectors = diffusers.LTX2TextConnectors(
        caption_channels=16,
        text_proj_in_factor=2,
        **{f"{of}_connector_{k}": v for k, v in connector.items() for of in ("video", "audio")},
    )
    transformer = diffusers.LTX2VideoTransformer3DModel(
        **heads,
        **{f"audio_{key}": value for key, value in heads.items()},
        cross_attention_dim=16,
        audio_cross_attention_dim=16,
        audio_in_channels=4,
        audio_out_channels=4,
        caption_channels=16,
        num_layers=1,
    )
    audio_vae = diffusers.AutoencoderKLLTX2Audio(
        base_channels=4, ch_mult=(1,), num_res_blocks=1, latent_channels=2, mel_bins=8
    )
    vocoder = diffusers.pipelines.ltx2.LTX2Vocoder(
        in_channels=16, hidden_channels=8, upsample_kernel_sizes=[4], upsample_factors=[2]
    )
    return diffusers.LTX2Pipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=vae,
        audio_vae=audio_vae.eval(),
        text_encoder=None,
        tokenizer=None,
        connectors=connectors.eval(),
        transformer=transformer.eval(),
        vocoder=vocoder.eval(),
    )
