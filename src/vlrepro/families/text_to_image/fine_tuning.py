"""The params of `init --from`: a model's own networks, and a recipe for so many pictures."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vlrepro.config.params import validate
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.settings import (
    Denoising,
    LowresSettings,
    Params,
    SamplingSettings,
    UNetTraining,
    for_unet,
)
from vlrepro.pipeline.model_store import CONFIG, read_network, whole_config

_PICTURES, _EXAMPLES = 300, 44_800  # the recipe was chosen on so many, and each U-Net saw so many


def _text_encoder(folder: Path, named: str) -> dict[str, Any]:
    config = read_network("text_encoder", folder)
    return {
        "model": f"{named}/text_encoder/t5" if config["copied"] else config["source"],
        "max_pieces": config["max_pieces"],
        "precision": config.get("precision", "float32"),
    }


def _design(folder: Path, name: str) -> Denoising:
    place = folder / "unets" / name / CONFIG
    design = validate(Denoising, read_network(f"unets/{name}", folder).get("design"), str(place))
    if design.network.custom:
        raise UserError(
            f"{place}: this network is built by {design.network.custom.function}, which a new "
            "project lacks. Fine-tune it in a copy of its own project, with train.init_from."
        )
    return design


def _train(preset: UNetTraining, examples: float, batch_size: int, rate: float) -> dict[str, Any]:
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


def _drawing(design: Denoising, preset: UNetTraining, scale: float, steps: int) -> dict[str, Any]:
    """The first U-Net holds what the model knows, so it is changed gently."""
    batch_size, shift = min(preset.batch_size, 64), design.diffusion.shift
    train = _train(preset, scale * _EXAMPLES, batch_size, 0.3 * preset.learning_rate)
    return {
        # Under much noise it would learn the new pictures from their captions alone.
        "diffusion": asdict(design.diffusion) | {"shift": max(shift, min(shift + 2, 0))},
        "train": train,
        "replay": {
            "share": 0.5,
            "prompts": min(math.ceil(train["steps"] * batch_size / 7), 6000),
            "steps": min(steps, 4) if design.network.sketch_width else steps,  # that settles early
        },
    }


def _enlarging(
    lowres: LowresSettings, preset: UNetTraining, scale: float, noise: float
) -> dict[str, Any]:
    """It must learn the new style in full: a short or a gentle run leaves it blurred."""
    return {
        "lowres": asdict(lowres) | {"max_noise": min(lowres.max_noise, max(noise, 0.3))},
        "train": _train(preset, max(scale, 1) * _EXAMPLES, preset.batch_size, preset.learning_rate),
        "replay": {"share": 0.0},
    }


def fine_tune(preset: Params, folder: Path, named: str, pictures: int) -> dict[str, Any]:
    """As changes to the `preset`, in the form of its file. There, the `folder` is `named`."""
    config, unets = whole_config(folder), dict[str, Any]()
    sampling = validate(SamplingSettings, config["sampling"], str(folder / CONFIG))
    scale = math.sqrt(pictures / _PICTURES)
    trainings = [unet.train for unet in preset.cascade.values()]
    for index, name in enumerate(config["unets"]):
        design, train = _design(folder, name), trainings[min(index, len(trainings) - 1)]
        unets[name] = asdict(design) | (
            _enlarging(design.lowres, train, scale, sampling.lowres_noise)
            if design.lowres
            else _drawing(design, train, scale, for_unet(sampling.steps, index))
        )
        unets[name]["train"]["init_from"] = named
    changes = {
        "data": {"image_size": design.image_size},
        "text_encoder": _text_encoder(folder, named),
        "unets": unets | {name: None for name in preset.unets if name not in unets},
        "sampling": asdict(sampling),
    }
    return json.loads(json.dumps(changes))  # with lists for tuples
