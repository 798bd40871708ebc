"""Trains one U-Net of the cascade, named on the command line."""

import math
import sys
from dataclasses import asdict, fields
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn

from vlrepro.data.encoded import Encodings
from vlrepro.data.pairs import Pairs
from vlrepro.data.resize import to_pixels
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.errors import UserError
from vlrepro.figures import Card, contact_sheet
from vlrepro.files import hash_file
from vlrepro.params import read_params
from vlrepro.stages import ENCODED, MODELS, PREPARED, REPORTS
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.drawing import Request, draw
from vlrepro.text_to_image.settings import (
    FAMILY,
    Denoising,
    Params,
    SamplingSettings,
    UNetSettings,
)
from vlrepro.text_to_image.stages import TEXT_ENCODER
from vlrepro.text_to_image.task import DenoisingTask, real_images
from vlrepro.text_to_image.unet import UNet
from vlrepro.training import Preview, TrainingStage, train

_CAPTIONS_TO_CALIBRATE = 8192


def _preview(unet: UNetSettings, pairs: Pairs, model: nn.Module) -> Image.Image:
    """The same captions and noise each time, so that only the model changes between sheets."""
    preview = unet.preview
    images = np.unique(np.linspace(0, len(pairs) - 1, preview.count).astype(np.int64))
    captions = pairs.prepared.first_caption[images]
    real, small = real_images(pairs.pixels(images), unet)
    lowres_noise = unet.lowres.max_noise / 2 if unet.lowres else 0
    sampling = SamplingSettings("dpmpp", preview.steps, preview.guidance, None, lowres_noise)
    request = Request(*pairs.encoded.take(captions), images.tolist())
    columns = {
        "input": small,
        "sample": draw(model, unet, request, sampling, small=small),
        "real": real,
    }
    pixels = {name: to_pixels(batch) for name, batch in columns.items() if batch is not None}
    cards = [
        Card(
            pairs.prepared.caption(caption), [(name, batch[row]) for name, batch in pixels.items()]
        )
        for row, caption in enumerate(captions)
    ]
    return contact_sheet(cards, f"Averaged weights, {preview.steps} steps.")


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
    return model


def main() -> None:
    params, arguments = read_params(Params), sys.argv[1:]
    if len(arguments) != 1 or (name := arguments[0]) not in params.unets:
        raise UserError(f"Name one U-Net of params.yaml to train: {', '.join(params.unets)}.")
    in_each_process(partial(train_unet, params, name))


def train_unet(params: Params, name: str) -> None:
    unet = params.unets[name]
    device = claim_device(unet.train.deterministic, tf32=unet.train.mixed_precision)
    encodings = Encodings(ENCODED, TEXT_ENCODER, device)
    training, validation = (Pairs(PREPARED, encodings, split) for split in ("train", "valid"))
    model = new_unet(unet, encodings, training, params.seed)
    preview = None
    if unet.preview.every_steps:
        shown = validation if len(validation) else training
        preview = Preview(unet.preview.every_steps, partial(_preview, unet, shown))
    design = {field.name: asdict(unet)[field.name] for field in fields(Denoising)}
    stage = TrainingStage(
        family=FAMILY,
        name=f"train@{name}",
        params=params,
        sections=(f"unets.{name}",),
        train_key=f"unets.{name}.train",
        data={folder.name: hash_file(folder / "manifest.json") for folder in (PREPARED, ENCODED)},
        config={"design": design, "text_width": len(encodings.mean)},
        model_folder=MODELS / "unets" / name,
        curve_folder=REPORTS / "plots" / name,
        preview=preview,
    )
    job = Job(model, DenoisingTask(unet), training, validation, unet.train, params.seed)
    train(stage, job, device)


if __name__ == "__main__":
    run_stage(main)
