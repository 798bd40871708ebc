"""Runs the frozen text encoder over the captions, or the frozen VAE over the pictures, once."""

from typing import Any

import numpy as np

from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.sharing import everywhere
from vlrepro.errors import listed, say
from vlrepro.families.text_to_image.caption_encoding import encode_captions
from vlrepro.families.text_to_image.latent.buckets import bucket_shapes
from vlrepro.families.text_to_image.latent.latents import bucketed, write_latents
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.latent.stages import CAPTIONS, EMPTY_PROMPT, LATENTS, VAE
from vlrepro.families.text_to_image.stages.early_checks import check_scoring
from vlrepro.io.files import read_manifest
from vlrepro.io.layout import PREPARED, RAW
from vlrepro.pretrained.pipelines import find_vae, vae_factor
from vlrepro.pretrained.text_encoders import PipelineTextEncoder, TextEncoder
from vlrepro.pretrained.vae import Vae


def _captions(params: Params) -> dict[str, Any]:
    def first(encoder: TextEncoder, cut: list[int]) -> None:
        check_scoring(params, encoder, cut)
        CAPTIONS.mkdir(parents=True, exist_ok=True)
        np.save(EMPTY_PROMPT, encoder.encode([""])[0][0].cpu().numpy())

    return {"captions": encode_captions(PipelineTextEncoder, params.text_encoder, CAPTIONS, first)}


def _pictures(params: Params) -> dict[str, Any]:
    settings, source = params.vae, find_vae(params.vae.model, "params.yaml: vae.model")
    total = sum(read_manifest(PREPARED / "manifest.json", "Run `dvc repro`.")["images"].values())
    shapes = bucket_shapes(params.data.image_size, settings.buckets)
    with memory_advice(f"Lower vae.batch_size (now {settings.batch_size})."):
        vae = everywhere(Vae, source, claim_device())
        pictures = bucketed(RAW, PREPARED, shapes, params.data.fit)
        counts = write_latents(pictures, total, LATENTS, vae, settings).most_common()
    vae.save(VAE, settings.copy_weights)
    factor = vae_factor(vae.network.config)
    buckets = {f"{width * factor}x{height * factor}": count for (height, width), count in counts}
    say(f"Training pictures: {listed([f'{n} at {size}' for size, n in buckets.items()], 12)}.")
    return {"buckets": buckets}


def encode(params: Params, part: str) -> dict[str, Any]:
    return _pictures(params) if part == "vae" else _captions(params)
