"""Trains one U-Net of the cascade."""

import math
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from vlrepro.config.lazy import resolve
from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.engine.extending import customised
from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.task import Task
from vlrepro.errors import say
from vlrepro.families.text_to_image.preview import draw_preview
from vlrepro.families.text_to_image.settings import Denoising, Params
from vlrepro.families.text_to_image.stages import TEXT_ENCODER
from vlrepro.families.text_to_image.task import DenoisingTask, real_images
from vlrepro.families.text_to_image.teacher import Teacher
from vlrepro.families.text_to_image.unet import UNet
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.io.redaction import redact
from vlrepro.pipeline.monitor import Preview
from vlrepro.pipeline.training import Training
from vlrepro.pretrained.image_encoders import load_timm_weights

_CAPTIONS_TO_CALIBRATE = 8192
_IMAGES_TO_CALIBRATE = 256


@torch.no_grad()
def new_unet(design: Denoising, encodings: Encodings, training: Pairs, seed: int) -> UNet:
    """Random weights, and the statistics of the training captions."""
    torch.manual_seed(derive_seed("weights", seed))
    model = UNet(design.network, design.image_size, len(encodings.mean), bool(design.lowres))
    model.condition.text_mean.copy_(encodings.mean)
    model.condition.text_deviation.copy_(encodings.deviation)
    if model.sketch:
        captions = permutation(training.prepared.caption_total, "sketch")[:_CAPTIONS_TO_CALIBRATE]
        parts = np.array_split(captions, math.ceil(len(captions) / 128))
        means = [model.condition.read(*training.encoded.take(part))[-1] for part in parts]
        model.sketch.calibrate(torch.cat(means))
    heads = [name for name in ("early_head", "projector") if getattr(model, name)]
    return customised(model, design.network.custom, *heads)


def load_teacher(reference: str, key: str) -> Teacher:
    teacher = Teacher()
    load_timm_weights(teacher.resnet, "resnet18", reference, key)
    return teacher.fused()


def new_task(design: Denoising, training: Pairs, device: torch.device, key: str) -> DenoisingTask:
    aids = design.network.aids
    if not (aids.teacher and aids.alignment):
        return DenoisingTask(design)
    teacher = load_teacher(aids.teacher, f"params.yaml: {key}.network.aids.teacher")
    pixels = training.pixels(permutation(len(training), "teacher")[:_IMAGES_TO_CALIBRATE])
    parts = (real_images(part, design)[0] for part in pixels.split(16))
    teacher.calibrate(parts, design.image_size // design.network.stride)
    return DenoisingTask(design, teacher.to(device))


def explain_window(design: Denoising, key: str) -> None:
    asked, side = design.lowres and design.lowres.crop_size, design.crop_side or design.image_size
    if asked and side != min(asked, design.image_size):
        say(
            f"Warning: params.yaml: {key}.lowres.crop_size is {asked}, but it trains on {side} px. "
            f"A window must be a multiple of {design.network.stride}, and a network with "
            "positions or a sketch needs whole images."
        )


def stored_design(unet: Denoising) -> dict[str, Any]:
    """Write the design for a model's config, without the path of a local teacher."""
    design = {field.name: asdict(unet)[field.name] for field in fields(Denoising)}
    design["network"]["aids"]["teacher"] = redact(unet.network.aids.teacher)
    return design


def training(params: Params, device: torch.device, name: str) -> Training:
    unet, encodings = params.unets[name], Encodings(ENCODED, TEXT_ENCODER, device)
    train, valid = (Pairs(PREPARED, encodings, split) for split in ("train", "valid"))
    model = new_unet(unet, encodings, train, params.seed)
    preview = None
    if unet.preview.every_steps:
        shown = valid if len(valid) else train
        preview = Preview(unet.preview.every_steps, partial(draw_preview, unet, shown))
    design = stored_design(unet)
    task: Task = new_task(unet, train, device, key := f"unets.{name}")
    explain_window(unet, key)
    for wrapper in map(resolve, unet.optional_code()):
        task = wrapper(task, unet, key, train.prepared, valid.prepared, device)
    job = Job(model, task, train, valid, unet.train, params.seed)
    result = Training(job, {"design": design, "text_width": len(encodings.mean)}, preview)
    for replayed in map(resolve, unet.replay.optional_code() if unet.train.steps else []):
        result = replace(result, examples_from=partial(replayed, train, unet, device))
    return result
