"""Samples latents with diffusers' scheduler. A seed means what it means to diffusers."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import DPMSolverMultistepScheduler
from torch import Tensor

from vlrepro.engine.precision import inference
from vlrepro.families.text_to_image.latent.design import Design
from vlrepro.families.text_to_image.latent.settings import SamplingSettings
from vlrepro.families.text_to_image.latent.task import without_caption

# DDIM and ancestral sampling are DPM-Solver++ of the first order, so all have the same times.
_SOLVERS: dict[str, dict[str, Any]] = {
    "dpmpp": {},
    "ddim": {"solver_order": 1},
    "ancestral": {"solver_order": 1, "algorithm_type": "sde-dpmsolver++"},
}


def scheduler_for(design: Design, sampler: str) -> Any:
    # Its spacing has no use for the offset, but Stable Diffusion's pipeline demands one.
    return DPMSolverMultistepScheduler(**design.schedule, **_SOLVERS[sampler], steps_offset=1)


@inference()
def sample(
    denoiser: Any,
    captions: tuple[Tensor, Tensor],
    empty: Tensor,
    seeds: Sequence[int],
    shape: Sequence[int],
    sampling: SamplingSettings,
) -> Tensor:
    """(B, C, *shape). `captions` are vectors and a mask, and `empty` is the empty prompt's."""
    device, design = next(denoiser.parameters()).device, denoiser.design
    text, mask = (part.to(device) for part in captions)
    if is_guided := sampling.guidance != 1:
        no_text, no_mask = without_caption(empty.to(text), mask.shape[1])
        text = torch.cat([no_text.expand_as(text), text])
        mask = torch.cat([no_mask.expand_as(mask), mask])
    # On the CPU, so that a seed means the same picture on every device.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    size = design.network["in_channels"], *shape
    latents = torch.stack([torch.randn(size, generator=each) for each in generators]).to(device)
    scheduler = scheduler_for(design, sampling.sampler)
    scheduler.set_timesteps(sampling.steps)
    for timestep in scheduler.timesteps:
        timesteps = torch.full((len(text),), int(timestep), device=device)
        output = denoiser(torch.cat([latents] * (1 + is_guided)), timesteps, text, mask)
        if is_guided:
            output = output[: len(latents)].lerp(output[len(latents) :], sampling.guidance)
        latents = scheduler.step(output, timestep, latents, generator=generators).prev_sample
    return latents
