"""Samples latents with diffusers' scheduler. A seed means what it means to diffusers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import DPMSolverMultistepScheduler
from torch import Tensor
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.families.text_to_image.latent.denoiser_config import DenoiserConfig
from vlrepro.families.text_to_image.latent.settings import SamplingSettings
from vlrepro.families.text_to_image.latent.task import as_padded_caption

# DDIM and ancestral sampling are DPM-Solver++ of the first order, so all have the same times.
_SOLVERS: dict[str, dict[str, Any]] = {
    "dpmpp": {},
    "ddim": {"solver_order": 1},
    "ancestral": {"solver_order": 1, "algorithm_type": "sde-dpmsolver++"},
}


def scheduler_for(config: DenoiserConfig, sampler: str) -> Any:
    """Make diffusers' scheduler for one of our samplers."""
    # Its spacing has no use for the offset, but Stable Diffusion's pipeline demands one.
    return DPMSolverMultistepScheduler(**config.schedule, **_SOLVERS[sampler], steps_offset=1)


def latent_shape(config: DenoiserConfig, sampling: SamplingSettings) -> tuple[int, int]:
    """Return the height and the width of the latents to sample."""
    height, width = (side or config.image_size for side in (sampling.height, sampling.width))
    return height // config.vae_factor, width // config.vae_factor


@dataclass(frozen=True)
class InitLatents:
    """An image to start from, as diffusers' image-to-image and inpainting pipelines do."""

    moments: Tensor  # (B, 2C, h, w)
    strength: float
    mask: Tensor | None  # (B, 1, H, W) bool, true where the image is replaced


@inference()
def sample(
    denoiser: Any,
    captions: tuple[Tensor, Tensor],
    negative: Tensor,
    seeds: Sequence[int],
    shape: Sequence[int],
    sampling: SamplingSettings,
    init: InitLatents | None = None,
) -> Tensor:
    """Sample latents (B, C, *shape) for `captions`, which are text (B, L, D) and its mask.

    Guidance steers away from the embedding `negative` (E, D), which may be the empty prompt's.
    """
    device, config = next(denoiser.parameters()).device, denoiser.config
    text, mask = (part.to(device) for part in captions)
    is_guided = sampling.guidance != 1
    if is_guided:  # one batch then holds the unconditional half and the conditional half
        longer = max(len(negative) - mask.shape[1], 0)
        text, mask = F.pad(text, (0, 0, 0, longer)), F.pad(mask, (0, longer))
        no_text, no_mask = as_padded_caption(negative.to(text), mask.shape[1])
        text = torch.cat([no_text.expand_as(text), text])
        mask = torch.cat([no_mask.expand_as(mask), mask])
    # On the CPU, so that a seed means the same image on every device.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def randn() -> Tensor:
        size = config.network["in_channels"], *shape
        return torch.stack([torch.randn(size, generator=each) for each in generators]).to(device)

    def noised(step: int) -> Tensor:
        """Noise the initial latents to the level of a step. After the last, they are clean."""
        times = scheduler.timesteps[step : step + 1]
        return scheduler.add_noise(clean, noise, times) if len(times) else clean

    scheduler = scheduler_for(config, sampling.sampler)
    scheduler.set_timesteps(sampling.steps)
    if init:
        mean, deviation = init.moments.to(device).chunk(2, dim=1)
        clean = mean + deviation * randn()
    latents = noise = randn()
    first = 0
    if init and init.strength < 1:
        first = sampling.steps - max(int(sampling.steps * init.strength), 1)
        scheduler.set_begin_index(first)
        latents = noised(first)
    for step, timestep in enumerate(scheduler.timesteps[first:], start=first):
        timesteps = torch.full((len(text),), int(timestep), device=device)
        if is_guided:
            both = denoiser(torch.cat([latents, latents]), timesteps, text, mask)
            unconditional, conditional = both.chunk(2)
            output = unconditional.lerp(conditional, sampling.guidance)
        else:
            output = denoiser(latents, timesteps, text, mask)
        latents = scheduler.step(output, timestep, latents, generator=generators).prev_sample
        if init and init.mask is not None:
            is_free = F.max_pool2d(init.mask.float(), config.vae_factor).bool().to(device)
            latents = latents.where(is_free, noised(step + 1))
    return latents
