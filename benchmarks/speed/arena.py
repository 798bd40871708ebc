"""What all contenders share: the data, the engine, the loss, the sampler and the judge."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

import peers
from judge import Judge, Score
from project import Project
from vlrepro.engine.fit import Job
from vlrepro.families.text_to_image.baselines import most_similar_captions, regress
from vlrepro.families.text_to_image.cascade.sampling import Conditioning, sample
from vlrepro.families.text_to_image.cascade.settings import (
    AuxiliaryLosses,
    SamplingSettings,
    UNetSettings,
)
from vlrepro.families.text_to_image.cascade.train import new_unet
from vlrepro.nn.resize import to_pixels

OURS = "vlrepro"
_ENDLESS = 10**9
_BATCH = 50  # of samples
_SAMPLING_STEPS = 16
_REGRESSION_PICTURES = 5000
_GUIDED = -15.0, 4.0  # from the first step on, or a young network strays from the asked class


def _levels(patch_size: int, *widths: int) -> dict[str, Any]:
    upper = len(widths) - 1
    return {
        "patch_size": patch_size,
        "widths": widths,
        "residual_blocks": (1,) * upper + (0,),
        "attention_blocks": (0,) * upper + (1,),
        "attention": ("both",) * len(widths),
    }


SIZES = {
    OURS: {
        "patch 2; 32, 64, 128": _levels(2, 32, 64, 128),
        "patch 4; 64, 128": _levels(4, 64, 128),
        "patch 4; 48, 96": _levels(4, 48, 96),
    },
    **peers.SIZES,
}


@dataclass(frozen=True)
class Recipe:
    network: str
    size: str
    optimizer: str
    learning_rate: float
    batch_size: int = 32
    prediction: str = "x"
    guidance: float = 3.0


@dataclass(frozen=True)
class Contender:
    name: str
    job: Job
    unet: UNetSettings
    sampling: SamplingSettings


class Arena:
    def __init__(self, project: Project, split: str) -> None:
        self.project, self.judge = project, Judge(project, split)

    def contender(self, recipe: Recipe, seed: int = 0) -> Contender:
        """With a flat learning rate, since nobody knows when it will arrive, and no teacher."""
        project, is_ours = self.project, recipe.network == OURS
        base, sampling = project.params.unets["base"], project.params.sampling
        size = SIZES[recipe.network][recipe.size]
        aids = AuxiliaryLosses(base.network.aids.early_head if is_ours else 0, 0, None)
        unet = replace(
            base,
            network=replace(base.network, aids=aids, **size if is_ours else {}),
            diffusion=replace(base.diffusion, prediction=recipe.prediction),
            train=replace(
                base.train,
                steps=_ENDLESS,
                batch_size=recipe.batch_size,
                optimizer=recipe.optimizer,
                learning_rate=recipe.learning_rate,
                warmup_steps=30,
                validate_every_steps=_ENDLESS,
                checkpoint_every_steps=_ENDLESS,
            ),
        )
        model: nn.Module
        if is_ours:
            model = new_unet(unet, project.encodings, project.splits["train"], seed)
        else:
            torch.manual_seed(seed)
            encodings = project.encodings
            model = peers.build(recipe.network, size, encodings.mean, encodings.deviation)
        name = recipe.network + " with our Muon" * (recipe.optimizer == "muon" and not is_ours)
        internal = sampling.internal_guidance if is_ours else 1.0
        sampling = replace(
            sampling,
            steps=_SAMPLING_STEPS,
            guidance=recipe.guidance,
            internal_guidance=internal,
            guidance_interval=_GUIDED,
        )
        return Contender(name, project.job(model, unet, seed), unet, sampling)

    def sample(self, model: nn.Module, contender: Contender, places: slice) -> np.ndarray:
        """For these of the judge's captions, each with a seed of its own."""
        captions, encoded = self.judge.captions[places], self.judge.split.encoded
        parts = np.split(captions, range(_BATCH, len(captions), _BATCH))
        batches = (Conditioning(*encoded.take(part), part.tolist()) for part in parts)
        drawn = (sample(model, contender.unet, batch, contender.sampling) for batch in batches)
        return np.concatenate([*map(to_pixels, drawn)])

    def baselines(self) -> dict[str, Score]:
        train, held_out = self.project.splits["train"], self.judge.split.prepared
        prompts, known = [*map(held_out.caption, self.judge.captions)], train.prepared.captions()
        pixels = train.pixels(train.prepared.image_of_caption()).numpy()
        fitted = slice(_REGRESSION_PICTURES)
        return {
            "regression": self.judge.score(regress(prompts, known[fitted], pixels[fitted])),
            "copying": self.judge.score(pixels[most_similar_captions(prompts, known)]),
        }
