"""diffusers' Wan pipelines with tiny seeded parts."""

import torch
from diffusers import UniPCMultistepScheduler, WanTransformer3DModel
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

WORDS = ["<pad>", "<unk>", "cat", "dog", "walks", "grass"]


def settings():
    return {
        "height": 32,
        "width": 64,
        "num_frames": 9,
        "num_inference_steps": 2,
        "max_sequence_length": 8,
        "generator": torch.Generator().manual_seed(0),
    }


def tiny_pipeline(kind, vae, extra_channels=0, **options):
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    text = UMT5Config(vocab_size=len(WORDS), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    transformer = WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=vae.config.z_dim + extra_channels,
        out_channels=vae.config.z_dim,
        text_dim=16,
        ffn_dim=32,
        num_layers=1,
    )
    return kind(
        tokenizer=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>"),
        text_encoder=UMT5EncoderModel(text).eval(),
        vae=vae,
        scheduler=UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True),
        transformer=transformer.eval(),
        **options,
    )
