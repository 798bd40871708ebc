"""Samples latents with diffusers' scheduler. A seed means what it means to diffusers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import diffusers
import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.config.extensions import CustomSampler
from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.families.text_to_image.latent.denoiser_config import DenoiserConfig
from vlrepro.families.text_to_image.latent.settings import SamplingSettings
from vlrepro.families.text_to_image.latent.task import as_padded_caption
from vlrepro.families.text_to_image.latent.timesteps import TimestepFlow, process_of
from vlrepro.families.text_to_image.processes import flow_log_snr
from vlrepro.families.text_to_image.samplers import Trajectory, custom_samples, heun

_Network = Callable[[Tensor, Tensor], Tensor]  # the guided output for latents and one timestep


def _dpm_solver(config: DenoiserConfig, **options: Any) -> Any:
    if config.is_unstable_at_first:
        options["lambda_min_clipped"] = -5.1  # as the solver's authors advise
    # Its spacing has no use for the offset, but Stable Diffusion's pipeline demands one.
    return diffusers.DPMSolverMultistepScheduler(**config.schedule, **options, steps_offset=1)


def _euler(config: DenoiserConfig) -> Any:
    if config.is_flow:
        return diffusers.FlowMatchEulerDiscreteScheduler(shift=config.schedule["flow_shift"])
    return _dpm_solver(config, solver_order=1)  # for diffusion, Euler's method is DDIM


def _flow_heun(config: DenoiserConfig) -> Any:
    return diffusers.FlowMatchHeunDiscreteScheduler(shift=config.schedule["flow_shift"])


# DDIM and ancestral sampling are DPM-Solver++ of the first order, so all three have the same times.
SCHEDULERS: dict[str, Callable[[DenoiserConfig], Any]] = {
    "dpmpp": _dpm_solver,
    "ddim": partial(_dpm_solver, solver_order=1),
    "ancestral": partial(_dpm_solver, solver_order=1, algorithm_type="sde-dpmsolver++"),
    "euler": _euler,
    "heun": _flow_heun,
}


def scheduler_for(config: DenoiserConfig, sampler: str) -> Any:
    """Make diffusers' scheduler for one of our samplers."""
    return SCHEDULERS[sampler](config)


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
    network = _guided_network(denoiser, captions, negative, sampling.guidance)
    # On the CPU, so that a seed means the same image on every device.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def randn() -> Tensor:
        size = config.network["in_channels"], *shape
        return torch.stack([torch.randn(size, generator=each) for each in generators]).to(device)

    edit = _Edit.of(init, randn(), sampling.steps, config.vae_factor) if init else None
    sampler = sampling.sampler
    # diffusers' Heun for diffusion steps in σ/α, which starts in the thousands, and so overshoots.
    if isinstance(sampler, CustomSampler) or (sampler == "heun" and not config.is_flow):
        solve = partial(custom_samples, sampler) if isinstance(sampler, CustomSampler) else heun
        latents = solve(_trajectory(config, network, randn(), sampling.steps, seeds, edit))
        return edit.restored(latents, edit.clean) if edit else latents
    scheduler = scheduler_for(config, sampler)
    if config.is_flow and sampler in ("euler", "heun"):
        # Steps of equal length down to 0, as in FLUX. Otherwise the last one would be wasted.
        scheduler.sigma_min = 1 / sampling.steps
    scheduler.set_timesteps(sampling.steps)
    options = {"generator": generators} if sampler == "ancestral" else {}
    return _run_scheduler(scheduler, config, network, randn(), edit, options)


def _guided_network(
    denoiser: Any, captions: tuple[Tensor, Tensor], negative: Tensor, guidance: float
) -> _Network:
    """Wrap the denoiser in classifier-free guidance. One batch holds both of its halves."""
    device = next(denoiser.parameters()).device
    text, mask = (part.to(device) for part in captions)
    if guidance != 1:
        longer = max(len(negative) - mask.shape[1], 0)
        text, mask = F.pad(text, (0, 0, 0, longer)), F.pad(mask, (0, longer))
        no_text, no_mask = as_padded_caption(negative.to(text), mask.shape[1])
        text = torch.cat([no_text.expand_as(text), text])
        mask = torch.cat([no_mask.expand_as(mask), mask])

    def network(latents: Tensor, timestep: Tensor) -> Tensor:
        timesteps = torch.full((len(text),), timestep.item(), device=device)
        if guidance == 1:
            return denoiser(latents, timesteps, text, mask)
        both = denoiser(torch.cat([latents, latents]), timesteps, text, mask)
        unconditional, conditional = both.chunk(2)
        return unconditional.lerp(conditional, guidance)

    return network


@dataclass(frozen=True)
class _Edit:
    """The latents of an image to edit, the steps that are left out, and where it may change."""

    clean: Tensor
    skipped: int | None  # None starts from pure noise
    is_free: Tensor | None

    @classmethod
    def of(cls, init: InitLatents, noise: Tensor, steps: int, vae_factor: int) -> Self:
        mean, deviation = init.moments.to(noise.device).chunk(2, dim=1)
        skipped = steps - max(int(steps * init.strength), 1) if init.strength < 1 else None
        is_free = None
        if init.mask is not None:
            is_free = F.max_pool2d(init.mask.float(), vae_factor).bool().to(noise.device)
        return cls(mean + deviation * noise, skipped, is_free)

    def restored(self, latents: Tensor, kept: Tensor) -> Tensor:
        return latents if self.is_free is None else latents.where(self.is_free, kept)


def _run_scheduler(
    scheduler: Any,
    config: DenoiserConfig,
    network: _Network,
    noise: Tensor,
    edit: _Edit | None,
    options: dict[str, Any],
) -> Tensor:
    """Run the loop of diffusers' pipelines."""

    def noised(clean: Tensor, index: int) -> Tensor:
        """Noise latents to the level of a timestep. After the last, they are clean."""
        if config.is_flow:
            return clean.lerp(noise, scheduler.sigmas[index].item())
        timestep = scheduler.timesteps[index : index + 1]
        return scheduler.add_noise(clean, noise, timestep) if len(timestep) else clean

    first = edit.skipped * scheduler.order if edit and edit.skipped else 0
    scheduler.set_begin_index(first)  # or it would search for the timestep, which may repeat
    latents = noised(edit.clean, first) if edit and edit.skipped is not None else noise
    for index, timestep in enumerate(scheduler.timesteps[first:], start=first):
        output = network(latents, timestep)
        latents = scheduler.step(output, timestep, latents, **options).prev_sample
        if edit:
            latents = edit.restored(latents, noised(edit.clean, index + 1))
    return latents


def _trajectory(
    config: DenoiserConfig,
    network: _Network,
    noise: Tensor,
    steps: int,
    seeds: Sequence[int],
    edit: _Edit | None,
) -> Trajectory:
    """Set up a sampler that is not diffusers', with the levels and the noise of DPM-Solver++."""
    process, scheduler = process_of(config), _dpm_solver(config)
    scheduler.set_timesteps(steps)
    if isinstance(process, TimestepFlow):  # whose timesteps are rounded, and so may repeat
        levels = flow_log_snr(scheduler.sigmas[:-1])
    else:
        levels = process.levels(scheduler.timesteps)
    noisy, rng = noise, Randomness.of(seeds, "sample")
    if edit and edit.skipped is not None:
        levels = levels[edit.skipped :]
        noisy = process.add_noise(edit.clean, noise, levels[:1].to(noise.device))

    def predict(noisy: Tensor, level: float) -> Tensor:
        return network(noisy, process.timesteps(torch.tensor([float(level)])))

    def denoise(noisy: Tensor, level: float) -> Tensor:
        log_snr = torch.tensor([float(level)], device=noisy.device)
        estimate = process.estimate(predict(noisy, level), noisy, log_snr)
        return edit.restored(estimate, edit.clean) if edit else estimate

    def fresh_noise(name: object) -> Tensor:
        return rng.normal(str(name), noise.shape[1:]).to(noise.device)

    return Trajectory(noisy, levels.tolist(), denoise, predict, process, fresh_noise)
