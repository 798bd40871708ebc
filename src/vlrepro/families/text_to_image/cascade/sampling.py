"""Samples images from one U-Net: guidance, the samplers, image-to-image and inpainting.

Images are (B, 3, H, W) in [-1, 1]. A noise level is a log signal-to-noise ratio.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade.diffusion import (
    add_noise,
    estimate_images,
    sampling_levels,
)
from vlrepro.families.text_to_image.cascade.network import Outputs, as_outputs
from vlrepro.families.text_to_image.cascade.settings import SamplingSettings, UNetConfig, for_unet
from vlrepro.families.text_to_image.cascade.task import lowres_condition
from vlrepro.nn.resize import resize, to_unit

Denoiser = Callable[[Tensor, float], Tensor]  # from noisy images and their level, to an estimate


@dataclass(frozen=True)
class Conditioning:
    """The captions and the seeds of a batch to sample."""

    text: Tensor  # (B, L, D)
    mask: Tensor  # (B, L)
    seeds: Sequence[int]  # (B,): all of an image's noise comes from its own seed
    negative: tuple[Tensor, Tensor] | None = None  # text and mask, for CFG in place of no caption


@inference()
def sample(
    unet: nn.Module,
    config: UNetConfig,
    conditioning: Conditioning,
    sampling: SamplingSettings,
    *,
    index: int = 0,
    small: Tensor | None = None,
    init: "InitImage | None" = None,
) -> Tensor:
    """Sample a batch of images from the U-Net that has the place `index` in its cascade.

    `small` is the input of super-resolution, and `init` an image to edit.
    """
    require_guided(config, sampling, index, "params.yaml")
    device = next(unet.parameters()).device
    rng = Randomness.of(conditioning.seeds, "sample", config.image_size)

    def noise(name: object) -> Tensor:
        # It is made on the CPU, so that a seed means the same image on every device.
        return rng.normal(str(name), (3, config.image_size, config.image_size)).to(device)

    lowres: tuple[Tensor, ...] = ()
    if small is not None:
        small = small.to(device)
        lowres_level = torch.full((len(conditioning.text),), sampling.lowres_noise)
        lowres = lowres_condition(small, lowres_level, noise("lowres"))
    denoise = _guided_denoiser(unet, config, conditioning, sampling, index, lowres)

    steps = for_unet(sampling.steps, index)
    strength = init.strength if init else 1
    levels = sampling_levels(steps, config.diffusion, sampling.last_log_snr, strength)
    noisy = noise("start")
    if init:
        init = init.to(device)
        if strength < 1:
            noisy = add_noise(init.images, noisy, torch.tensor(levels[:1], device=device))
        if init.is_kept.any():
            denoise = _inpainting_denoiser(denoise, init, small, levels[-1])

    if sampling.sampler == "ancestral":
        return ancestral(denoise, noisy, levels, noise)
    solve = ddim if sampling.sampler == "ddim" else dpmpp
    return solve(denoise, noisy, levels)


def sampling_in_training(config: UNetConfig, steps: int, guidance: float) -> SamplingSettings:
    """Return settings for sampling during training, which must not depend on `sampling`."""
    return SamplingSettings(
        sampler="dpmpp",
        steps=steps,
        guidance=guidance,
        threshold_percentile=None,
        lowres_noise=config.lowres.max_noise / 2 if config.lowres else 0,
        internal_guidance=1.0,
        last_log_snr=None,
        guidance_interval=None,
    )


# Guidance


def _guided_denoiser(
    unet: nn.Module,
    config: UNetConfig,
    conditioning: Conditioning,
    sampling: SamplingSettings,
    index: int,
    lowres: Sequence[Tensor],
) -> Denoiser:
    """Wrap a U-Net in classifier-free guidance (CFG), internal guidance and thresholding."""
    device = next(unet.parameters()).device
    guidance = for_unet(sampling.guidance, index)
    internal_guidance = for_unet(sampling.internal_guidance, index)
    text, mask = conditioning.text.to(device), conditioning.mask.to(device)
    conditional = _bind_caption(unet, text, mask, lowres)
    unconditional = None
    if guidance != 1 and conditioning.negative:
        negative_text, negative_mask = (part.to(device) for part in conditioning.negative)
        unconditional = _bind_caption(unet, negative_text, negative_mask, lowres)
    elif guidance != 1:
        unconditional = _bind_caption(unet, text, mask, lowres, is_dropped=True)

    def denoise(noisy: Tensor, level: float) -> Tensor:
        log_snr = torch.full((len(noisy),), level, device=device)
        plain, early, _ = conditional(noisy, log_snr)
        output = plain
        if sampling.guides_at(level):
            # Guiding any of ε, v and x is the same, since each is linear in the others.
            if unconditional is not None:
                output = torch.lerp(unconditional(noisy, log_snr).prediction, plain, guidance)
            if early is not None and internal_guidance != 1:
                output = output + (internal_guidance - 1) * (plain - early)
        estimate = estimate_images(output, noisy, log_snr, config.diffusion.prediction)
        return threshold(estimate, sampling.threshold_percentile)

    return denoise


def _bind_caption(
    unet: Any, text: Tensor, mask: Tensor, lowres: Sequence[Tensor], *, is_dropped: bool = False
) -> Callable[[Tensor, Tensor], Outputs]:
    """Return the network as a function of noisy images and their levels alone.

    The built-in U-Net reads the caption once for all steps. A user's own `forward` is called as is.
    """
    defines_forward = next(kind for kind in type(unet).__mro__ if "forward" in vars(kind))
    if "denoise" in vars(defines_forward):
        caption = unet.read(text[:, :0], mask[:, :0]) if is_dropped else unet.read(text, mask)
        return lambda noisy, log_snr: as_outputs(unet.denoise(noisy, log_snr, caption, *lowres))
    mask = torch.zeros_like(mask) if is_dropped else mask
    return lambda noisy, log_snr: as_outputs(unet(noisy, log_snr, text, mask, *lowres))


def threshold(images: Tensor, percentile: float | None) -> Tensor:
    """Bring an estimate into [-1, 1]: dynamically (Saharia et al. 2022), or by clipping if None."""
    if percentile is None:
        return images.clamp(-1, 1)
    # One at a time, because `quantile` refuses inputs of more than 16M values.
    limits = torch.stack([image.abs().quantile(percentile / 100) for image in images])
    limits = limits.clamp(min=1).view(-1, 1, 1, 1)
    return images.clamp(-limits, limits) / limits


def has_guided_step(
    config: UNetConfig, sampling: SamplingSettings, index: int, strength: float = 1
) -> bool:
    """Tell whether any step lies in the interval in which guidance applies."""
    if sampling.guidance_interval is None:
        return True
    steps = for_unet(sampling.steps, index)
    levels = sampling_levels(steps, config.diffusion, sampling.last_log_snr, strength)
    return any(map(sampling.guides_at, levels))


def require_guided(config: UNetConfig, sampling: SamplingSettings, index: int, place: str) -> None:
    """Refuse steps so few that they all miss the interval in which guidance applies."""
    weights = for_unet(sampling.guidance, index), for_unet(sampling.internal_guidance, index)
    if weights != (1, 1) and not has_guided_step(config, sampling, index):
        raise UserError(
            f"{place}: none of the {for_unet(sampling.steps, index)} steps at {config.image_size} "
            "px lies in the guidance_interval, so nothing would be guided. Take more steps, or "
            "widen the interval in params.yaml and run `dvc repro`."
        )


# Samplers


def ddim(denoise: Denoiser, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    """Sample with DDIM (Song et al. 2021). `levels` rise, and the network runs once at each."""
    for level, next_level in pairwise(levels):
        noisy = _ddim_step(noisy, denoise(noisy, level), level, next_level)
    return denoise(noisy, levels[-1])


def dpmpp(denoise: Denoiser, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    """Sample with DPM-Solver++(2M) (Lu et al. 2022).

    It is DDIM on an estimate that is extrapolated from the last two.
    """
    previous: tuple[Tensor, float] | None = None
    for level, next_level in pairwise(levels):
        estimate = extrapolated = denoise(noisy, level)
        if previous is not None:
            ratio = (level - previous[1]) / (next_level - level)
            extrapolated = estimate + (estimate - previous[0]) / (2 * ratio)
        noisy, previous = _ddim_step(noisy, extrapolated, level, next_level), (estimate, level)
    return denoise(noisy, levels[-1])


def ancestral(
    denoise: Denoiser, noisy: Tensor, levels: Sequence[float], noise_for: Callable[[int], Tensor]
) -> Tensor:
    """Sample from the posterior, with fresh noise for each step (DDPM, Ho et al. 2020)."""
    for step, (level, next_level) in enumerate(pairwise(levels)):
        (alpha, _), (next_alpha, next_sigma) = _alpha_sigma(level), _alpha_sigma(next_level)
        kept = math.exp(level - next_level)
        mean = kept * next_alpha / alpha * noisy + (1 - kept) * next_alpha * denoise(noisy, level)
        noisy = mean + next_sigma * math.sqrt(1 - kept) * noise_for(step)
    return denoise(noisy, levels[-1])


def _alpha_sigma(log_snr: float) -> tuple[float, float]:
    return (1 + math.exp(-log_snr)) ** -0.5, (1 + math.exp(log_snr)) ** -0.5


def _ddim_step(noisy: Tensor, estimate: Tensor, level: float, next_level: float) -> Tensor:
    (alpha, sigma), (next_alpha, next_sigma) = _alpha_sigma(level), _alpha_sigma(next_level)
    return next_alpha * estimate + next_sigma / sigma * (noisy - alpha * estimate)


# Image-to-image and inpainting


@dataclass(frozen=True)
class InitImage:
    """The image that sampling starts from (SDEdit, Meng et al. 2022), and what of it must stay."""

    images: Tensor  # (B, 3, H, W) in [-1, 1]
    strength: float
    is_kept: Tensor  # (B, 1, H, W)

    @classmethod
    def of(cls, pixels: np.ndarray, strength: float, mask: np.ndarray | None) -> Self:
        """Convert `pixels` (H, W, 3) uint8, and a `mask` (H, W) that is true where they change."""
        is_kept = np.zeros(pixels.shape[:2], bool) if mask is None else ~mask
        return cls(to_unit(torch.tensor(pixels))[None], strength, torch.tensor(is_kept)[None, None])

    def resized(self, side: int) -> Self:
        """Shrink it. A small pixel is kept if all of it is, and holds nothing of what is masked."""
        is_kept = F.adaptive_max_pool2d((~self.is_kept).float(), side) == 0
        weights = self.is_kept / 2  # halved, since resizing overshoots and then clamps at 1
        outside = (resize(weights * self.images, side) / resize(weights, side)).clamp(-1, 1)
        images = outside.where(is_kept, resize(self.images, side))
        return replace(self, images=images, is_kept=is_kept)

    def to(self, device: torch.device) -> Self:
        return replace(self, images=self.images.to(device), is_kept=self.is_kept.to(device))


def _inpainting_denoiser(
    denoise: Denoiser, init: InitImage, small: Tensor | None, last_level: float
) -> Denoiser:
    """Wrap a denoiser, so that its estimates have the kept pixels and the rest agrees with them."""

    def inpaint(noisy: Tensor, level: float) -> Tensor:
        if small is None:
            estimate = _reconstruction_guided(denoise, noisy, level, init)
        else:
            estimate = denoise(noisy, level)
            if level < last_level:  # the last step is free to clean up the small image's mottling
                estimate = _consistent_with(small, estimate)
        return init.images.where(init.is_kept, estimate)

    return inpaint


def _reconstruction_guided(
    denoise: Denoiser, noisy: Tensor, level: float, init: InitImage
) -> Tensor:
    """Apply reconstruction guidance (Ho et al. 2022), without which a patch ignores its border."""
    with torch.enable_grad():
        noisy = noisy.detach().requires_grad_()
        estimate = denoise(noisy, level)
        error = ((init.images - estimate) * init.is_kept).square().sum()
        (gradient,) = torch.autograd.grad(error, noisy)
    return (estimate.detach() - gradient).clamp(-1, 1)


def _consistent_with(small: Tensor, estimate: Tensor) -> Tensor:
    """Move an estimate so that it shrinks to `small`, as in DDNM (Wang et al. 2023)."""
    half_missing = (small - resize(estimate, small.shape[-1])) / 2
    return (estimate + 2 * resize(half_missing, estimate.shape[-1])).clamp(-1, 1)
