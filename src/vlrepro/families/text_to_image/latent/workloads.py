"""The heavy stages without their data or weights, for estimates of memory."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig

from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.memory import Workload, halvings
from vlrepro.families.text_to_image.latent.buckets import Shape, bucket_shapes
from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.design import Design
from vlrepro.families.text_to_image.latent.fitting import find_encoder, fitting_design
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.latent.task import LatentTask
from vlrepro.pretrained import weightless

AFFECTS_RESULTS = False


def _limits(design: Design) -> dict[str, int]:
    return {} if design.is_unet else {"text_encoder.max_pieces": 8}


def _vae(params: Params) -> Any:
    return weightless.vae(params.vae.model, "params.yaml: vae.model")


def _largest_bucket(params: Params) -> Shape:
    return max(bucket_shapes(params.data.image_size, params.vae.buckets), key=math.prod)


def _latents(design: Design, shape: Shape, count: int, moments: int = 1) -> Tensor:
    sides = (side // design.vae_factor for side in shape)
    return torch.randn(count, moments * design.network["in_channels"], *sides)


def _captions(params: Params, design: Design, count: int) -> dict[str, Tensor]:
    shape = count, params.text_encoder.max_pieces
    text = torch.randn(*shape, design.text_width, dtype=torch.float16)
    return {"text": text, "mask": torch.ones(shape, dtype=torch.bool)}


def _with_encoder(params: Params, work: Workload, count: int) -> Workload:
    settings = params.text_encoder
    config = AutoConfig.for_model(**find_encoder(params).config("text_encoder"))
    encoder = weightless.text_encoder(config, settings.precision)
    tokens = torch.zeros(count, settings.max_pieces, dtype=torch.long)
    halved = {"text_encoder.precision": ["bfloat16"] * (settings.precision == "float32")}
    return replace(work.beside(encoder, encoder, tokens), savings={**halved, **work.savings})


def encode(params: Params, processes: int, part: str) -> Workload:
    count, shape = getattr(params, part).batch_size, _largest_bucket(params)
    work = Workload(savings={f"{part}.batch_size": halvings(count)})
    if part == "vae":
        return work.beside(vae := _vae(params), vae.encode, torch.empty(count, 3, *shape))
    return _with_encoder(params, replace(work, limits=_limits(fitting_design(params))), count)


def train(params: Params, processes: int) -> Workload:
    design, count = fitting_design(params), micro_batch_size(params.train, processes)
    shape = _largest_bucket(params)

    def batch(count: int) -> dict[str, Tensor]:
        return {"moments": _latents(design, shape, count, 2), **_captions(params, design, count)}

    task = LatentTask(design, params.diffusion, _captions(params, design, 1)["text"][0])
    work = Workload(model=Denoiser(design), task=task, batch=batch, limits=_limits(design))
    if params.preview.every_steps:
        work = work.beside(vae := _vae(params), vae.decode, _latents(design, shape, 1))
    return work if params.text_encoder.precompute else _with_encoder(params, work, count)


def _sampling(params: Params, shape: Shape, count: int, denoisers: int) -> Workload:
    design, passes = fitting_design(params), count * (1 + (params.sampling.guidance != 1))
    networks, captions = (
        [Denoiser(design) for _ in range(denoisers)],
        _captions(params, design, passes),
    )
    denoise = partial(networks[0], _latents(design, shape, passes), torch.zeros(passes), **captions)
    work = Workload(frozen=networks, passes=[denoise], limits=_limits(design))
    return work.beside(vae := _vae(params), vae.decode, _latents(design, shape, count))


def evaluate(params: Params, processes: int) -> Workload:
    settings, count = params.evaluate, params.evaluate.batch_size
    denoisers = 1 + bool(params.denoiser.model and not params.denoiser.lora)
    work = _sampling(params, _largest_bucket(params), count, denoisers)
    work = replace(work, savings={"evaluate.batch_size": halvings(count)})
    for reference, side in ((settings.dinov2, settings.dinov2_image_size), (settings.clip, 0)):
        if reference:
            work = work.beside(*weightless.image_encoder(reference, side), 32)
    return work if params.text_encoder.precompute else _with_encoder(params, work, count)


def generate(params: Params, processes: int) -> Workload:
    sampling, side = params.sampling, params.data.image_size
    shape = sampling.height or side, sampling.width or side
    return _with_encoder(params, _sampling(params, shape, 1, 1), 1)
