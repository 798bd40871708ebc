"""Sets up the training of one U-Net, and assembles a cascade from checkpoints."""

import math
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vlrepro.config.lazy import resolve
from vlrepro.config.marks import does_not_affect_results
from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.engine.randomness import derive_seed, permutation
from vlrepro.engine.task import Task
from vlrepro.errors import UserError, say
from vlrepro.families.text_to_image.cascade.data import t5_width, with_t5
from vlrepro.families.text_to_image.cascade.network import UNet, build_unet
from vlrepro.families.text_to_image.cascade.sampling import (
    Conditioning,
    sample,
    sampling_in_training,
)
from vlrepro.families.text_to_image.cascade.settings import Params, UNetConfig, UNetSettings
from vlrepro.families.text_to_image.cascade.task import DenoisingTask, Teacher, real_images
from vlrepro.families.text_to_image.data import SHORT_CAPTIONS, TEXT_ENCODER, random_captions
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.io.redaction import redact
from vlrepro.nn.resize import to_pixels
from vlrepro.pipeline.drafts import Assembly
from vlrepro.pipeline.estimate import BenchmarkCase
from vlrepro.pipeline.model_store import read_network
from vlrepro.pipeline.monitor import Preview
from vlrepro.pipeline.training import Training
from vlrepro.plotting.figures import Tile, contact_sheet
from vlrepro.pretrained.image_encoders import load_timm_weights

_CAPTIONS_TO_CALIBRATE = 8192  # the sketch
_IMAGES_TO_CALIBRATE = 256  # the teacher


def training(params: Params, device: torch.device, name: str) -> Training:
    """Set up the training of the U-Net `name`."""
    unet, key = params.unets[name], f"unets.{name}"
    encodings = Encodings(ENCODED, TEXT_ENCODER, device)
    train, valid = (Pairs(PREPARED, encodings, split) for split in ("train", "valid"))
    model = new_unet(unet, encodings, train, params.seed)
    task: Task = _new_task(unet, train, device, key)
    warn_of_another_crop(unet, key)
    say_what_is_replaced(unet, key)

    # Selection and replay are found by name, so that an edit to sampling retrains only their runs.
    for sampled_task in map(resolve, unet.optional_code()):
        task = sampled_task(task, unet, key, train.prepared, valid.prepared, device)
    examples_from = None
    if unet.train.steps:
        for replayed in map(resolve, unet.replay.optional_code()):
            examples_from = partial(replayed, train, unet, device)

    preview = None
    if unet.preview.every_steps:
        shown = valid if len(valid) else train
        preview = Preview(unet.preview.every_steps, partial(_preview_sheet, unet, shown))
    objective = unet.diffusion.custom.function if unet.diffusion.custom else ""
    job = Job(model, task, train, valid, unet.train, params.seed, objective=objective)
    config = {"design": stored_config(unet), "text_width": len(encodings.mean)}
    return Training(job, config, preview, examples_from=examples_from)


@torch.no_grad()
def new_unet(config: UNetConfig, encodings: Encodings, train: Pairs, seed: int) -> UNet:
    """Build a U-Net with seeded random weights, and the statistics of the training captions."""

    def calibrate(unet: UNet) -> None:
        unet.condition.text_mean.copy_(encodings.mean)
        unet.condition.text_deviation.copy_(encodings.deviation)
        if unet.sketch:
            captions = permutation(train.prepared.caption_total, "sketch")[:_CAPTIONS_TO_CALIBRATE]
            batches = np.array_split(captions, math.ceil(len(captions) / 128))
            means = [unet.condition.read(*train.encoded.take(batch))[-1] for batch in batches]
            unet.sketch.calibrate(torch.cat(means))

    torch.manual_seed(derive_seed("weights", seed))
    return build_unet(config, len(encodings.mean), calibrate)


def _new_task(config: UNetConfig, train: Pairs, device: torch.device, key: str) -> DenoisingTask:
    auxiliary = config.network.aids
    if not (auxiliary.teacher and auxiliary.alignment):
        return DenoisingTask(config)
    teacher = load_teacher(auxiliary.teacher, f"params.yaml: {key}.network.aids.teacher")
    pixels = train.pixels(permutation(len(train), "teacher")[:_IMAGES_TO_CALIBRATE])
    batches = (real_images(batch, config)[0] for batch in pixels.split(16))
    teacher.calibrate(batches, config.image_size // config.network.stride)
    return DenoisingTask(config, teacher.to(device))


def load_teacher(reference: str, key: str) -> Teacher:
    """Load the pretrained ResNet-18 of the alignment loss. `key` is for messages."""
    teacher = Teacher()
    load_timm_weights(teacher.resnet, "resnet18", reference, key)
    return teacher.fused()


def stored_config(unet: UNetConfig) -> dict[str, Any]:
    """Return the `UNetConfig` as a model stores it, without the path of a local teacher."""
    values = asdict(unet)
    stored = {field.name: values[field.name] for field in fields(UNetConfig)}
    stored["network"]["aids"]["teacher"] = redact(unet.network.aids.teacher)
    return stored


@does_not_affect_results
def warn_of_another_crop(config: UNetConfig, key: str) -> None:
    """Warn if the U-Net cannot train on crops of the size that params ask for."""
    asked = config.lowres.crop_size if config.lowres else None
    side = config.crop_side or config.image_size
    if asked and side != min(asked, config.image_size):
        say(
            f"Warning: params.yaml: {key}.lowres.crop_size is {asked}, but it trains on {side} px. "
            f"A window must be a multiple of {config.network.stride}, and a network with "
            "positions or a sketch needs whole images."
        )


@does_not_affect_results
def say_what_is_replaced(config: UNetConfig, key: str) -> None:
    """Say which keys a user's objective leaves unused."""
    if objective := config.diffusion.custom:
        say(f"{objective.function} replaces the loss, weighting and overshoot of {key}.diffusion.")


@does_not_affect_results
def _preview_sheet(unet: UNetSettings, pairs: Pairs, model: nn.Module) -> Image.Image:
    """Sample the same captions from the same noise each time, so that only the model changes."""
    settings = unet.preview
    images = np.unique(np.linspace(0, len(pairs) - 1, settings.count).astype(np.int64))
    captions = pairs.prepared.first_caption[images]
    real, small = real_images(pairs.pixels(images), unet)
    sampling = sampling_in_training(unet, settings.steps, settings.guidance)
    conditioning = Conditioning(*pairs.encoded.take(captions), images.tolist())
    samples = sample(model, unet, conditioning, sampling, small=small)
    columns = {"input": small, "sample": samples, "real": real}
    pixels = {name: to_pixels(batch) for name, batch in columns.items() if batch is not None}
    tiles = []
    for row, caption in enumerate(captions):
        shown = [(name, batch[row]) for name, batch in pixels.items()]
        tiles.append(Tile(pairs.prepared.caption(caption), shown))
    return contact_sheet(tiles, f"EMA weights, {settings.steps} steps.")


def assemble(assembly: Assembly) -> dict[str, Any]:
    """Return the config of a cascade of checkpoints, as far up as its U-Nets have weights."""
    unets = assembly.params["unets"]
    names: list[str] = []
    side = None  # of the images so far
    for name in sorted(unets, key=lambda name: unets[name]["image_size"]):
        config = None
        if assembly.borrow(f"unets/{name}"):
            config = read_network(f"unets/{name}", assembly.folder)["design"]
        if not config or (config["lowres"] or {}).get("image_size") != side:
            if set(assembly.chosen) - {f"unets/{earlier}" for earlier in names}:
                raise UserError(
                    f"{name} has no weights that fit, and the checkpoint enlarges its pictures. "
                    f"Train it, or name one of its checkpoints too: --checkpoint {name}=last."
                )
            say(f"{name} has no weights that fit yet, so the pictures stop at {side} px.")
            break
        names.append(name)
        side = config["image_size"]
    sampling = {
        key: value[: len(names)] if isinstance(value, list) else value
        for key, value in assembly.params["sampling"].items()
    }
    framing = {key: assembly.params["data"][key] for key in ("fit", "background")}
    return {"unets": names, "sampling": sampling, "framing": framing}


def workload(params: Params, processes: int, name: str) -> Workload:
    """Describe the training of the U-Net `name` for the memory estimate."""
    work = _unet_workload(params, name)
    if params.text_encoder.precompute:
        return work
    return with_t5(work, params, micro_batch_size(params.unets[name].train, processes))


def benchmark_cases(params: Params) -> dict[str, BenchmarkCase]:
    """Describe each U-Net's training for `doctor --benchmark`, without the text encoder."""
    return {
        name: BenchmarkCase(
            settings=unet.train,
            workload=partial(_unet_workload, params, name),
            noise_shape=(3, unet.image_size, unet.image_size),
            noise_count=2 if unet.lowres else 1,
        )
        for name, unet in params.cascade.items()
    }


def _unet_workload(params: Params, name: str) -> Workload:
    config, text_width = params.unets[name], t5_width(params)

    def batch(count: int) -> dict[str, Tensor]:
        side = params.data.image_size
        pixels = torch.randint(256, (count, side, side, 3), dtype=torch.uint8)
        return {"pixels": pixels, **random_captions(params.text_encoder, text_width, count)}

    teacher = Teacher() if config.network.aids.alignment else None
    return Workload(
        frozen=[teacher] if teacher else [],
        model=build_unet(config, text_width),
        task=DenoisingTask(config, teacher),
        batch=batch,
        limits=SHORT_CAPTIONS,
    )
