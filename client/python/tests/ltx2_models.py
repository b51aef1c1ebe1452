"""Narrow, shallow LTX-2 decoders, and diffusers' pipeline round one with tiny seeded parts."""

import diffusers
import torch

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
