"""Sets up the training of the denoiser, and assembles a model around a checkpoint."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vlrepro.config.marks import does_not_affect_results
from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.fit import Job
from vlrepro.engine.memory import Workload
from vlrepro.families.text_to_image.data import random_captions
from vlrepro.families.text_to_image.latent.data import (
    VAE,
    LatentPairs,
    caption_limits,
    largest_bucket,
    random_latents,
    read_empty_prompt,
    read_splits,
    with_encoder,
    with_vae_decoder,
)
from vlrepro.families.text_to_image.latent.denoiser_config import checked_config, config_from_params
from vlrepro.families.text_to_image.latent.network import Denoiser, published_weights
from vlrepro.families.text_to_image.latent.sampling import sample
from vlrepro.families.text_to_image.latent.settings import Params, PreviewSettings, SamplingSettings
from vlrepro.families.text_to_image.latent.task import LatentTask
from vlrepro.pipeline.drafts import Assembly
from vlrepro.pipeline.monitor import Preview
from vlrepro.pipeline.training import Training
from vlrepro.plotting.figures import Tile, contact_sheet
from vlrepro.pretrained.vae import Vae


def training(params: Params, device: torch.device) -> Training:
    """Set up the training of a new denoiser, or of a published one or its LoRA."""
    train, valid = read_splits(device, "train", "valid")
    empty = read_empty_prompt().to(device)
    vae = Vae.load(VAE, device)
    config = config_from_params(params, vae.network.config, empty.shape[1])
    published = None
    if params.denoiser.model:
        published = published_weights(params.denoiser.model, config)
    task = LatentTask(config, params.diffusion, empty)
    objective = params.diffusion.custom.function if params.diffusion.custom else ""
    model = Denoiser(config, published)
    job = Job(model, task, train, valid, params.train, params.seed, objective=objective)

    preview = None
    if every := params.preview.every_steps:
        shown = valid if len(valid) else train
        preview = Preview(every, partial(_preview_sheet, params.preview, shown, vae, empty))
    stored = asdict(config)
    # Weights of the right shapes are of no use to `init_from` unless these are the same too.
    must_match = {
        "schedule": config.schedule,
        "lora": stored["lora"],
        "base": published.pinned if published and config.lora else None,
    }
    return Training(job, {"design": stored, **must_match}, preview, must_match=tuple(must_match))


@does_not_affect_results
def _preview_sheet(
    settings: PreviewSettings, pairs: LatentPairs, vae: Vae, empty: Tensor, model: nn.Module
) -> Image.Image:
    """Sample captions of the fullest bucket from the same noise each time, one by one."""
    rows = np.flatnonzero(pairs.buckets == np.bincount(pairs.buckets).argmax())
    shown = rows[np.unique(np.linspace(0, len(rows) - 1, settings.count).astype(np.int64))]
    sampling = SamplingSettings("dpmpp", settings.steps, settings.guidance)
    tiles = []
    for row in shown:
        caption, shape = pairs.prepared.first_caption[[row]], pairs.shapes[row].tolist()
        columns = {
            "sample": sample(
                model, pairs.encoded.take(caption), empty, [int(row)], shape, sampling
            ),
            "reconstruction": pairs.moments([row]).chunk(2, dim=1)[0],
        }
        images = [(name, vae.decode(latents)[0]) for name, latents in columns.items()]
        tiles.append(Tile(pairs.prepared.caption(caption[0]), images))
    return contact_sheet(tiles, f"{settings.steps} steps, guidance {settings.guidance:g}.")


def assemble(assembly: Assembly) -> dict[str, Any]:
    """Return the config of a model around a checkpoint."""
    params = assembly.params
    framing = {key: params["data"][key] for key in ("fit", "background")}
    return {"sampling": params["sampling"], "framing": framing, "buckets": params["vae"]["buckets"]}


def workload(params: Params, processes: int) -> Workload:
    """Describe training in the largest bucket, for the memory estimate."""
    config, shape = checked_config(params), largest_bucket(params)
    captions = partial(random_captions, params.text_encoder, config.text_width)

    def batch(count: int) -> dict[str, Tensor]:
        return {
            "moments": random_latents(config, shape, count).repeat(1, 2, 1, 1),
            **captions(count),
        }

    task = LatentTask(config, params.diffusion, empty=captions(1)["text"][0])
    work = Workload(model=Denoiser(config), task=task, batch=batch, limits=caption_limits(config))
    if params.preview.every_steps:
        work = with_vae_decoder(work, params, random_latents(config, shape, 1))
    if params.text_encoder.precompute:
        return work
    return with_encoder(work, params, micro_batch_size(params.train, processes))
