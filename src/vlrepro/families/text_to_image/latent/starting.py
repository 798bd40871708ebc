"""The params that `init` works out from a user's data, and from a published pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from vlrepro.data.rows import Row
from vlrepro.errors import say
from vlrepro.families.text_to_image.latent.design import Design, published_design
from vlrepro.families.text_to_image.latent.settings import LoraSettings, Params
from vlrepro.families.text_to_image.starting import prompts_for, warn_of_few
from vlrepro.pretrained.pipelines import (
    Published,
    has_only_pickles,
    weight_files,
    without_safetensors,
)

_BATCH, _EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 4, 20, 500, 15_000
_SHARES = {"valid_share": 0.05, "test_share": 0.1}  # the preset's are for millions of pictures
_LARGE_T5 = 2048  # the width from which it has billions of weights


def suit_data(params: Params, rows: Sequence[Row], pictures: int | None) -> dict[str, Any]:
    if not (params.denoiser.model or params.train.init_from):
        warn_of_few(pictures)
    return prompts_for(rows, params.text_encoder.max_pieces) | {"data": _SHARES if pictures else {}}


def open_pipeline(given: str) -> Published:
    pipeline = Published.find(given, "--from")
    for part in ("text_encoder", "vae", published_design(pipeline).part):
        if has_only_pickles(folder := pipeline.folder_of(part)):
            raise without_safetensors(folder, "--from")
        if not (pipeline.root.pinned or weight_files(folder)[1]):
            say(f"Warning: {folder} has no weights, so only `vlrepro estimate` will work.")
    return pipeline


def _text_encoder(design: Design, pipeline: Published) -> dict[str, Any]:
    """The lengths are those that each of diffusers' pipelines reads."""
    is_large = design.text_width >= _LARGE_T5
    most = {"PixArtAlphaPipeline": 120}.get(design.pipeline, 300)
    return {
        "max_pieces": pipeline.padded_length() if design.is_unet else most,
        "batch_size": 16,
        "precompute": True,
        "precision": "bfloat16" if is_large else "float32",
        "mixed_precision": False,
    }


def _train(preset: Params, pictures: int, is_lora: bool) -> dict[str, Any]:
    """The rates and the optimiser of diffusers' own examples."""
    wanted = min(max(_EPOCHS * pictures // _BATCH, _FEWEST_STEPS), _MOST_STEPS)
    steps = min(wanted, preset.train.steps)
    return {
        "steps": steps,
        "batch_size": _BATCH,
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


def from_pipeline(
    preset: Params, pipeline: Published, named: str, pictures: int, changes: Mapping[str, Any]
) -> dict[str, Any]:
    """As changes to the `preset`, in the form of its file. The user's own come after them."""
    design, lora = published_design(pipeline), asdict(LoraSettings())
    side = changes.get("data.image_size", design.image_size)
    side = side if isinstance(side, int) else design.image_size  # which is refused later
    steps = (64, 32, 16, 8)
    step = next((s for s in steps if side % s == 0 and 8 * s <= side), design.stride)
    train = _train(preset, pictures, changes.get("denoiser.lora", lora) is not None)
    at_once = min(max(512**2 // max(side, 1) ** 2, 1), 32)  # a VAE's memory grows with the area
    guidance = 7.5 if design.is_unet else 4.5
    return {
        "data": {
            "source": "openmoji",
            "min_side": 1,
            "shrink_to": None,
            "image_size": side,
            "storage": "png",
            **_SHARES,
        },
        "text_encoder": {"model": named, **_text_encoder(design, pipeline)},
        "vae": {
            "model": named,
            "batch_size": at_once,
            "buckets": {"step": max(step, design.stride)},
        },
        "denoiser": {
            "model": named,
            "lora": lora | {"targets": [*lora["targets"]]},
            "network": None,
        },
        "diffusion": {"prediction": None, "schedule": None},
        "train": train,
        "preview": {"every_steps": train["steps"] // 4, "count": 4, "guidance": guidance},
        "sampling": {"guidance": guidance},
        "evaluate": {"images": 500, "batch_size": at_once},
    }
