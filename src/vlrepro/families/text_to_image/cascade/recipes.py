"""The params that `init` derives from a user's data, and from a cascade to fine-tune.

Each function returns changes to a preset, nested as in its file. None of them needs torch.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vlrepro.config.params import validate
from vlrepro.data.rows import Row
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade.settings import (
    LowresSettings,
    Params,
    SamplingSettings,
    UNetConfig,
    UNetTraining,
    for_unet,
)
from vlrepro.families.text_to_image.recipes import prompts_for, warn_of_few
from vlrepro.pipeline.model_store import CONFIG, read_complete_config, read_network

# The recipe was chosen on so many images, of which each U-Net saw so many examples.
_RECIPE_IMAGES = 300
_RECIPE_EXAMPLES = 44_800


def suit_data(params: Params, rows: Sequence[Row], image_count: int | None) -> dict[str, Any]:
    """Take prompts from a source's first `rows`. Its images are counted if those rows are all."""
    if not any(unet.train.init_from for unet in params.unets.values()):
        warn_of_few(image_count)
    return prompts_for(rows, params.text_encoder.max_pieces)


def fine_tune(preset: Params, folder: Path, reference: str, image_count: int) -> dict[str, Any]:
    """Take over the networks of the model in `folder`, with a recipe for so many images.

    `reference` is that folder as the new project's params name it.
    """
    stored = read_complete_config(folder)
    sampling = validate(SamplingSettings, stored["sampling"], str(folder / CONFIG))
    scale = math.sqrt(image_count / _RECIPE_IMAGES)
    trainings = [unet.train for unet in preset.cascade.values()]
    unets: dict[str, Any] = {}
    for index, name in enumerate(stored["unets"]):
        config = _read_unet_config(folder, name)
        train = trainings[min(index, len(trainings) - 1)]
        if config.lowres:
            recipe = _super_resolution_recipe(config.lowres, train, scale, sampling.lowres_noise)
        else:
            recipe = _base_recipe(config, train, scale, for_unet(sampling.steps, index))
        recipe["train"]["init_from"] = reference
        unets[name] = asdict(config) | recipe
    changes = {
        "data": {"image_size": config.image_size},
        "text_encoder": _text_encoder(folder, reference),
        "unets": unets | {name: None for name in preset.unets if name not in unets},
        "sampling": asdict(sampling),
    }
    return json.loads(json.dumps(changes))  # with lists for tuples


def _read_unet_config(folder: Path, name: str) -> UNetConfig:
    place = folder / "unets" / name / CONFIG
    config = validate(UNetConfig, read_network(f"unets/{name}", folder).get("design"), str(place))
    own = {"is built by": config.network.custom, "was trained with": config.diffusion.custom}
    for relation, extension in own.items():
        if extension:
            raise UserError(
                f"{place}: this network {relation} {extension.function}, which a new project "
                "lacks. Fine-tune it in a copy of its own project, with train.init_from."
            )
    return config


def _text_encoder(folder: Path, reference: str) -> dict[str, Any]:
    stored = read_network("text_encoder", folder)
    return {
        "model": f"{reference}/text_encoder/t5" if stored["copied"] else stored["source"],
        "max_pieces": stored["max_pieces"],
        "precision": stored.get("precision", "float32"),
    }


def _base_recipe(
    config: UNetConfig, preset: UNetTraining, scale: float, sampling_steps: int
) -> dict[str, Any]:
    """Change the first U-Net gently and with replay, since it holds what the model knows."""
    batch_size = min(preset.batch_size, 64)
    train = _train(preset, scale * _RECIPE_EXAMPLES, batch_size, 0.3 * preset.learning_rate)
    shift = config.diffusion.shift
    if config.network.sketch_width:  # its samples settle early
        sampling_steps = min(sampling_steps, 4)
    return {
        # Under much noise it would learn the new images from their captions alone.
        "diffusion": asdict(config.diffusion) | {"shift": max(shift, min(shift + 2, 0))},
        "train": train,
        "replay": {
            "share": 0.5,
            "prompts": min(math.ceil(train["steps"] * batch_size / 7), 6000),
            "steps": sampling_steps,
        },
    }


def _super_resolution_recipe(
    lowres: LowresSettings, preset: UNetTraining, scale: float, sampling_noise: float
) -> dict[str, Any]:
    """Train a super-resolution U-Net in full, since a short or a gentle run leaves it blurred."""
    examples = max(scale, 1) * _RECIPE_EXAMPLES
    return {
        "lowres": asdict(lowres) | {"max_noise": min(lowres.max_noise, max(sampling_noise, 0.3))},
        "train": _train(preset, examples, preset.batch_size, preset.learning_rate),
        "replay": {"share": 0.0},
    }


def _train(preset: UNetTraining, examples: float, batch_size: int, rate: float) -> dict[str, Any]:
    """Return a `train` section that sees so many `examples`, but is no longer than the preset's."""
    steps = min(math.ceil(examples / batch_size), preset.steps)
    return {
        "steps": steps,
        "epochs": None,
        "batch_size": batch_size,
        "accumulation": min(preset.accumulation, batch_size),
        "learning_rate": round(rate, 8),
        "weight_decay": 0.0,
        "warmup_steps": min(preset.warmup_steps, steps // 10),
    }
