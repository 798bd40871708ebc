"""Reads a trained denoiser from a model folder, with the published weights under a LoRA."""

from pathlib import Path

import torch

from vlrepro.config.params import validate
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.design import Design
from vlrepro.pretrained.frozen import stored_frozen
from vlrepro.pretrained.pipelines import Published


def load_denoiser(models: Path, device: torch.device) -> Denoiser:
    place, base = models / "denoiser", None
    design = validate(Design, read_config(place).get("design"), str(place / "config.json"))
    if design.lora:
        base, _ = stored_frozen(
            models / "base", design.part, lambda *named: Published.find(*named).weights(design.part)
        )
    with torch.random.fork_rng(devices=[]):  # a caller's own random numbers stay as they were
        denoiser = Denoiser(design, base)
    load_weights(denoiser, place)
    return denoiser.to(device).eval().requires_grad_(False)
