"""Samples latents with diffusers' scheduler. A seed means what it means to diffusers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import DPMSolverMultistepScheduler
from torch import Tensor
from torch.nn import functional as F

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


@dataclass(frozen=True)
class Start:
    """A picture to start from, as diffusers' image-to-image and inpainting pipelines do."""

    moments: Tensor  # (B, 2C, h, w)
    strength: float
    mask: Tensor | None  # (B, 1, H, W): True is redrawn


@inference()
def sample(
    denoiser: Any,
    captions: tuple[Tensor, Tensor],
    negative: Tensor,
    seeds: Sequence[int],
    shape: Sequence[int],
    sampling: SamplingSettings,
    start: Start | None = None,
) -> Tensor:
    """(B, C, *shape). `captions` are vectors and a mask. `negative` (L, D) may be that of ""."""
    device, design = next(denoiser.parameters()).device, denoiser.design
    text, mask = (part.to(device) for part in captions)
    if is_guided := sampling.guidance != 1:
        longer = max(len(negative) - mask.shape[1], 0)
        text, mask = F.pad(text, (0, 0, 0, longer)), F.pad(mask, (0, longer))
        no_text, no_mask = without_caption(negative.to(text), mask.shape[1])
        text = torch.cat([no_text.expand_as(text), text])
        mask = torch.cat([no_mask.expand_as(mask), mask])
    # On the CPU, so that a seed means the same picture on every device.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def randn() -> Tensor:
        size = design.network["in_channels"], *shape
        return torch.stack([torch.randn(size, generator=each) for each in generators]).to(device)

    def noised(step: int) -> Tensor:
        times = scheduler.timesteps[step : step + 1]
        return scheduler.add_noise(picture, noise, times) if len(times) else picture

    scheduler, first = scheduler_for(design, sampling.sampler), 0
    scheduler.set_timesteps(sampling.steps)
    if start:
        mean, deviation = start.moments.to(device).chunk(2, dim=1)
        picture = mean + deviation * randn()
    latents = noise = randn()
    if start and start.strength < 1:
        first = sampling.steps - max(int(sampling.steps * start.strength), 1)
        scheduler.set_begin_index(first)
        latents = noised(first)
    for step, timestep in enumerate(scheduler.timesteps[first:], start=first):
        timesteps = torch.full((len(text),), int(timestep), device=device)
        output = denoiser(torch.cat([latents] * (1 + is_guided)), timesteps, text, mask)
        if is_guided:
            output = output[: len(latents)].lerp(output[len(latents) :], sampling.guidance)
        latents = scheduler.step(output, timestep, latents, generator=generators).prev_sample
        if start and start.mask is not None:
            is_free = F.max_pool2d(start.mask.float(), design.vae_factor).bool().to(device)
            latents = latents.where(is_free, noised(step + 1))
    return latents
