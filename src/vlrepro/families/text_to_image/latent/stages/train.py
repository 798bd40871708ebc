"""Trains the denoiser."""

from dataclasses import asdict
from functools import partial

import torch

from vlrepro.engine.fit import Job
from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.design import PIPELINE_KEY, design_of
from vlrepro.families.text_to_image.latent.preview import draw_preview
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.latent.stages import VAE
from vlrepro.families.text_to_image.latent.stages.inputs import read_empty_prompt, read_splits
from vlrepro.families.text_to_image.latent.task import LatentTask
from vlrepro.pipeline.monitor import Preview
from vlrepro.pipeline.training import Training
from vlrepro.pretrained.pipelines import Published
from vlrepro.pretrained.vae import Vae


def training(params: Params, device: torch.device) -> Training:
    (train, valid), empty = read_splits(device, "train", "valid"), read_empty_prompt().to(device)
    vae, published, preview = Vae.load(VAE, device), None, None
    design = design_of(params, vae.network.config, empty.shape[1])
    if params.denoiser.model:
        published = Published.find(params.denoiser.model, PIPELINE_KEY).weights(design.part)
    if every := params.preview.every_steps:
        shown = valid if len(valid) else train
        preview = Preview(every, partial(draw_preview, params.preview, shown, vae, empty))
    task = LatentTask(design, params.diffusion, empty)
    job = Job(Denoiser(design, published), task, train, valid, params.train, params.seed)
    stored = asdict(design)
    meaning = {  # of the weights, beyond their shapes
        "schedule": design.schedule,
        "lora": stored["lora"],
        "base": published.pinned if published and design.lora else None,
    }
    return Training(job, {"design": stored, **meaning}, preview, must_match=(*meaning,))
