"""The heavy stages without their data, for estimates of memory and for the benchmark."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.extending import customised
from vlrepro.engine.memory import Workload, halvings
from vlrepro.families.text_to_image.settings import Denoising, Params
from vlrepro.families.text_to_image.task import DenoisingTask
from vlrepro.families.text_to_image.teacher import Teacher
from vlrepro.families.text_to_image.unet import UNet
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False
_LIMITS = {"text_encoder.max_pieces": 8}


def _unet(design: Denoising, text_width: int) -> UNet:
    unet = UNet(design.network, design.image_size, text_width, bool(design.lowres))
    return customised(unet, design.network.custom)


def _captions(params: Params, text_width: int, count: int) -> dict[str, Tensor]:
    text = torch.randn(count, params.text_encoder.max_pieces, text_width, dtype=torch.float16)
    return {"text": text, "mask": torch.ones(text.shape[:2], dtype=torch.bool)}


def _with_encoder(params: Params, work: Workload, count: int) -> Workload:
    settings = params.text_encoder
    encoder = weightless.text_encoder(weightless.config_of(settings.model), settings.precision)
    tokens = torch.zeros(count, settings.max_pieces, dtype=torch.long)
    halved = {"text_encoder.precision": ["bfloat16"] * (settings.precision == "float32")}
    return replace(work.beside(encoder, encoder, tokens), savings={**halved, **work.savings})


def _text_width(params: Params) -> int:
    return weightless.config_of(params.text_encoder.model).d_model


def encode(params: Params, processes: int) -> Workload:
    count = params.text_encoder.batch_size
    return _with_encoder(
        params,
        Workload(savings={"text_encoder.batch_size": halvings(count)}, limits=_LIMITS),
        count,
    )


def denoising(params: Params, name: str) -> Workload:
    design, text_width = params.unets[name], _text_width(params)

    def batch(count: int) -> dict[str, Tensor]:
        side = params.data.image_size
        pixels = torch.randint(256, (count, side, side, 3), dtype=torch.uint8)
        return {"pixels": pixels, **_captions(params, text_width, count)}

    teacher = Teacher() if design.network.aids.alignment else None
    return Workload(
        frozen=[teacher] if teacher else [],
        model=_unet(design, text_width),
        task=DenoisingTask(design, teacher),
        batch=batch,
        limits=_LIMITS,
    )


def train(params: Params, processes: int, name: str) -> Workload:
    work = denoising(params, name)
    count = micro_batch_size(params.unets[name].train, processes)
    return work if params.text_encoder.precompute else _with_encoder(params, work, count)


def _sampling(params: Params, count: int) -> Workload:
    width, unets, passes = _text_width(params), [], []
    for design in params.cascade.values():
        noisy = torch.empty(count, 3, design.image_size, design.image_size), torch.empty(count)
        inputs = *noisy, *_captions(params, width, count).values(), *noisy * bool(design.lowres)
        unets.append(_unet(design, width))
        passes.append(partial(unets[-1], *inputs))
    return Workload(frozen=unets, passes=passes, limits=_LIMITS)


def evaluate(params: Params, processes: int) -> Workload:
    settings, count = params.evaluate, params.evaluate.batch_size
    work = replace(_sampling(params, count), savings={"evaluate.batch_size": halvings(count)})
    for reference, side in ((settings.dinov2, settings.dinov2_image_size), (settings.clip, 0)):
        if reference:
            work = work.beside(*weightless.image_encoder(reference, side), 32)
    return work if params.text_encoder.precompute else _with_encoder(params, work, count)


def generate(params: Params, processes: int) -> Workload:
    return _with_encoder(params, _sampling(params, 1), 1)
