"""Pipelines as diffusers saves them: tiny ones with random weights, and real ones' configs."""

import json

import diffusers
import numpy as np
import torch
from PIL import Image
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoTokenizer,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
    T5EncoderModel,
)

SD_BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
COLOURS = {"red": (220, 40, 40), "green": (40, 180, 70), "blue": (50, 80, 220)}


def _vae(widths, **more):
    down, up = ["DownEncoderBlock2D"] * len(widths), ["UpDecoderBlock2D"] * len(widths)
    return diffusers.AutoencoderKL(3, 3, down, up, widths, **more)


def _pixart(t5, prediction, kind):
    transformer = diffusers.PixArtTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        cross_attention_dim=24,
        num_layers=2,
        sample_size=128 if "Alpha" in kind else 8,  # at which that one is also told the size
        caption_channels=16,
    )
    return getattr(diffusers, kind)(
        AutoTokenizer.from_pretrained(t5),
        T5EncoderModel.from_pretrained(t5),
        _vae([8, 8, 8], norm_num_groups=4, scaling_factor=0.5),
        transformer,
        diffusers.DPMSolverMultistepScheduler(prediction_type=prediction),
    )


def _stable_diffusion(prediction):
    """With v, as Stable Diffusion 2: it pads with "!", and projects linearly."""
    letters, is_second = sorted(ByteLevel.alphabet()), prediction == "v_prediction"
    tokens = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    vocabulary, padding = {t: n for n, t in enumerate(tokens)}, "!" if is_second else tokens[-1]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    text = CLIPTextConfig(
        vocab_size=514, bos_token_id=512, eos_token_id=513, num_hidden_layers=1, **sizes
    )
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=[8, 16],
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
        use_linear_projection=is_second,
    )
    return diffusers.StableDiffusionPipeline(
        _vae([8, 8, 8], norm_num_groups=4),
        CLIPTextModel(text),
        CLIPTokenizer(vocab=vocabulary, merges=[], pad_token=padding, model_max_length=77),
        unet,
        diffusers.PNDMScheduler(**SD_BETAS, prediction_type=prediction, steps_offset=1),
        None,
        None,
        requires_safety_checker=False,
    )


def tiny_pipeline(folder, kind, t5, prediction="epsilon", **saving):
    """For 32 px, but PixArtAlphaPipeline for 512."""
    torch.manual_seed(0)
    is_pixart = kind.startswith("PixArt")
    pipeline = _pixart(t5, prediction, kind) if is_pixart else _stable_diffusion(prediction)
    pipeline.save_pretrained(folder, **saving)
    return folder


def photographs(folder, count=48):
    """Generated: a coloured block on noise. A third are wide, and a sixth are tall."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        shape = [(48, 48), (40, 64), (48, 48), (40, 64), (48, 48), (64, 40)][number % 6]
        name, (top, left) = rng.choice([*COLOURS]), rng.integers(0, 20, 2)
        pixels = rng.integers(200, 256, (*shape, 3), dtype=np.uint8)
        pixels[top : top + 20, left : left + 20] = COLOURS[name]
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text(f"A {name} block at {top // 5} {left // 5}")
    return folder


_REAL_VAE = {
    "_class_name": "AutoencoderKL",
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
    "latent_channels": 4,
}
REAL = {
    "PixArtSigmaPipeline": {
        "transformer": {
            "sample_size": 128,
            "patch_size": 2,
            "num_layers": 28,
            "num_attention_heads": 16,
            "attention_head_dim": 72,
            "cross_attention_dim": 1152,
            "caption_channels": 4096,
            "in_channels": 4,
            "out_channels": 8,
            "interpolation_scale": 2,
            "use_additional_conditions": False,
        },
        "text_encoder": {
            "model_type": "t5",
            "d_model": 4096,
            "d_ff": 10240,
            "num_layers": 24,
            "num_heads": 64,
            "feed_forward_proj": "gated-gelu",
        },
        "scheduler": {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.02},
    },
    "StableDiffusionPipeline": {
        "unet": {
            "sample_size": 64,
            "in_channels": 4,
            "block_out_channels": [320, 640, 1280, 1280],
            "cross_attention_dim": 768,
            "attention_head_dim": 8,
        },
        "text_encoder": {
            "model_type": "clip_text_model",
            "hidden_size": 768,
            "intermediate_size": 3072,
            "num_hidden_layers": 12,
            "num_attention_heads": 12,
            "max_position_embeddings": 77,
        },
        "scheduler": SD_BETAS,
    },
}


def real_configs(folder, kind):
    """The sizes of PixArt-Σ at 1024 px, or of Stable Diffusion 1.5, without any weights."""
    parts = {**REAL[kind], "vae": _REAL_VAE}
    for part, config in parts.items():
        (folder / part).mkdir(parents=True)
        name = "scheduler_config.json" if part == "scheduler" else "config.json"
        (folder / part / name).write_text(json.dumps(config))
    index = {part: ["diffusers", "Any"] for part in (*parts, "tokenizer")}
    (folder / "model_index.json").write_text(json.dumps({"_class_name": kind, **index}))
    return folder
