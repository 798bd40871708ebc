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
from vlrepro.families.text_to_image.latent.timesteps import process_of
from vlrepro.families.text_to_image.samplers import Trajectory, custom_samples

_Network = Callable[[Tensor, Tensor], Tensor]  # the guided output for latents and one timestep


def _is_unstable_at_first(config: DenoiserConfig) -> bool:
    """Tell whether the last timesteps have too little signal to estimate an image from ε."""
    is_cosine = config.schedule.get("beta_schedule") == "squaredcos_cap_v2"
    return is_cosine and config.prediction == "epsilon"


def _dpm_solver(config: DenoiserConfig, **options: Any) -> Any:
    if _is_unstable_at_first(config):
        options["lambda_min_clipped"] = -5.1  # as the solver's authors advise
    # Its spacing has no use for the offset, but Stable Diffusion's pipeline demands one.
    return diffusers.DPMSolverMultistepScheduler(**config.schedule, **options, steps_offset=1)


def _ode_solver(for_diffusion: Any, for_flow: Any, config: DenoiserConfig) -> Any:
    if config.is_flow:
        return for_flow(config.schedule["num_train_timesteps"], config.schedule["flow_shift"])
    spacing = "leading" if _is_unstable_at_first(config) else "linspace"
    return for_diffusion.from_config(config.schedule, timestep_spacing=spacing, steps_offset=1)


def _euler(config: DenoiserConfig) -> Any:
    return _ode_solver(
        diffusers.EulerDiscreteScheduler, diffusers.FlowMatchEulerDiscreteScheduler, config
    )


def _heun(config: DenoiserConfig) -> Any:
    return _ode_solver(
        diffusers.HeunDiscreteScheduler, diffusers.FlowMatchHeunDiscreteScheduler, config
    )


# DDIM and ancestral sampling are DPM-Solver++ of the first order, so all three have the same times.
SCHEDULERS: dict[str, Callable[[DenoiserConfig], Any]] = {
    "dpmpp": _dpm_solver,
    "ddim": partial(_dpm_solver, solver_order=1),
    "ancestral": partial(_dpm_solver, solver_order=1, algorithm_type="sde-dpmsolver++"),
    "euler": _euler,
    "heun": _heun,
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
    if isinstance(sampling.sampler, CustomSampler):
        trajectory = _trajectory(config, network, randn(), sampling.steps, seeds, edit)
        latents = custom_samples(sampling.sampler, trajectory)
        return edit.restored(latents, edit.clean) if edit else latents
    scheduler = scheduler_for(config, sampling.sampler)
    scheduler.set_timesteps(sampling.steps)
    options = {"generator": generators} if sampling.sampler == "ancestral" else {}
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
    """Run the loop of diffusers' pipelines. Those for a flow do not scale their latents."""

    def noised(clean: Tensor, index: int) -> Tensor:
        """Noise latents to the level of a timestep. After the last, they are clean."""
        if config.is_flow:
            return clean.lerp(noise, scheduler.sigmas[index].item())
        timestep = scheduler.timesteps[index : index + 1]
        return scheduler.add_noise(clean, noise, timestep) if len(timestep) else clean

    first, latents = 0, noise if config.is_flow else noise * scheduler.init_noise_sigma
    if edit and edit.skipped is not None:
        first = edit.skipped * scheduler.order
        scheduler.set_begin_index(first)
        latents = noised(edit.clean, first)
    for index, timestep in enumerate(scheduler.timesteps[first:], start=first):
        scaled = latents if config.is_flow else scheduler.scale_model_input(latents, timestep)
        output = network(scaled, timestep)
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
    """Set up a user's sampler, with the levels and the initial noise that DPM-Solver++ gets."""
    process, scheduler = process_of(config), _dpm_solver(config)
    scheduler.set_timesteps(steps)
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
