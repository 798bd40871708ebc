"""The params that `init` derives from a user's data, and from a published pipeline to fine-tune.

Each recipe is a set of changes to a preset, nested as in its file. None of them needs torch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from vlrepro.data.rows import Row
from vlrepro.errors import say
from vlrepro.families.text_to_image.latent.denoiser_config import (
    DenoiserConfig,
    published_config,
    side_multiple,
)
from vlrepro.families.text_to_image.latent.settings import LoraSettings, Params
from vlrepro.families.text_to_image.recipes import prompts_for, warn_of_few
from vlrepro.pretrained.pipelines import (
    Published,
    has_only_pickles,
    weight_files,
    without_safetensors,
)

_BATCH_SIZE = 4
_EPOCHS = 20
_MIN_STEPS = 500
_MAX_STEPS = 15_000
_SHARES = {"valid_share": 0.05, "test_share": 0.1}  # the preset's are for millions of images
_LARGE_T5 = 2048  # the width from which it has billions of weights


def suit_data(params: Params, rows: Sequence[Row], image_count: int | None) -> dict[str, Any]:
    """Take prompts from a source's first `rows`. If it is small enough to count, hold out more."""
    if not (params.denoiser.model or params.train.init_from):
        warn_of_few(image_count)
    shares = _SHARES if image_count else {}
    return prompts_for(rows, params.text_encoder.max_pieces) | {"data": shares}


def open_pipeline(given: str) -> Published:
    """Find the pipeline that `--from` names, and refuse one that cannot be fine-tuned."""
    pipeline = Published.find(given, "--from")
    for part in ("text_encoder", "vae", published_config(pipeline).part):
        if has_only_pickles(folder := pipeline.folder_of(part)):
            raise without_safetensors(folder, "--from")
        if not (pipeline.root.pinned or weight_files(folder)[1]):
            say(f"Warning: {folder} has no weights, so only `vlrepro estimate` will work.")
    return pipeline


def fine_tune_pipeline(
    preset: Params,
    pipeline: Published,
    reference: str,
    image_count: int,
    changes: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the recipe for a LoRA of `pipeline`, which the new params name as `reference`.

    `changes` are the user's own, by dotted key. They are applied afterwards.
    """
    config, lora = published_config(pipeline), asdict(LoraSettings())
    side = changes.get("data.image_size")
    if not isinstance(side, int):  # a value of another type is refused later
        side = config.image_size
    train = _train(preset, image_count, is_lora=changes.get("denoiser.lora", lora) is not None)
    at_once = min(max(512**2 // max(side, 1) ** 2, 1), 32)  # a VAE's memory grows with the area
    guidance = 7.5 if config.is_unet else 4.5
    return {
        "data": {
            "source": "openmoji",
            "min_side": 1,
            "shrink_to": None,
            "image_size": side,
            "storage": "png",
            **_SHARES,
        },
        "text_encoder": {"model": reference, **_text_encoder(config, pipeline)},
        "vae": {
            "model": reference,
            "batch_size": at_once,
            "buckets": {"step": _bucket_step(config, side)},
        },
        "denoiser": {
            "model": reference,
            "lora": lora | {"targets": [*lora["targets"]]},
            "network": None,
        },
        "diffusion": {"prediction": None, "schedule": None},
        "train": train,
        "preview": {"every_steps": train["steps"] // 4, "count": 4, "guidance": guidance},
        "sampling": {"guidance": guidance},
        "evaluate": {"images": 500, "batch_size": at_once},
    }


def _bucket_step(config: DenoiserConfig, side: int) -> int:
    """Choose the largest usual step that divides `side` into at least eight."""
    steps = [step for step in (8, 16, 32, 64) if side % step == 0 and 8 * step <= side]
    return max([side_multiple(config), *steps])


def _text_encoder(config: DenoiserConfig, pipeline: Published) -> dict[str, Any]:
    """Return a `text_encoder` section that reads as many tokens as diffusers' pipeline does."""
    is_large = config.text_width >= _LARGE_T5
    t5_length = 120 if config.pipeline == "PixArtAlphaPipeline" else 300
    return {
        "max_pieces": pipeline.padded_length() if config.is_unet else t5_length,
        "batch_size": 16,
        "precompute": True,
        "precision": "bfloat16" if is_large else "float32",
        "mixed_precision": False,
    }


def _train(preset: Params, image_count: int, is_lora: bool) -> dict[str, Any]:
    """Return a `train` section with the rates and the optimiser of diffusers' own examples."""
    wanted = min(max(_EPOCHS * image_count // _BATCH_SIZE, _MIN_STEPS), _MAX_STEPS)
    steps = min(wanted, preset.train.steps)
    return {
        "steps": steps,
        "batch_size": _BATCH_SIZE,
        "accumulation": 1,
        "optimizer": "adamw",
        "learning_rate": 1e-4 if is_lora else 1e-5,
        "weight_decay": 0.01,
        "adam_beta2": 0.999,
        "warmup_steps": 0,
        "clip_norm": 1.0,
        "averaging_power": None,
        "gradient_checkpointing": True,
        "log_every_steps": 10,
        "validate_every_steps": min(steps // 10, preset.train.validate_every_steps),
        "checkpoint_every_steps": min(250, preset.train.checkpoint_every_steps),
    }
