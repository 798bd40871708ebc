"""Checks that the model's parts fit, and records the published weights that a LoRA needs."""

import shutil

import torch

from vlrepro.families.text_to_image.latent.denoiser import Denoiser
from vlrepro.families.text_to_image.latent.design import PIPELINE_KEY
from vlrepro.families.text_to_image.latent.fitting import fitting_design, warn_of_another_schedule
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.latent.stages import BASE
from vlrepro.io.files import write_manifest
from vlrepro.pretrained.pipelines import Published, weight_files


def record_base(params: Params) -> None:
    """A hub model is only named. A local one is copied, as its path may not last."""
    design, settings = fitting_design(params), params.denoiser
    warn_of_another_schedule(params, design)
    if settings.lora:
        with torch.device("meta"):
            Denoiser(design)  # which refuses a target that it lacks
    source = settings.model and Published.find(settings.model, PIPELINE_KEY).weights(design.part)
    is_copied = bool(source and settings.lora and not source.pinned)
    if source and is_copied:
        (BASE / design.part).mkdir(parents=True, exist_ok=True)
        for file in (*source.folder.glob("*.json"), *weight_files(source.folder)[1]):
            shutil.copyfile(file, BASE / design.part / file.name)
    write_manifest(BASE / "config.json", {"source": source and source.pinned, "copied": is_copied})
