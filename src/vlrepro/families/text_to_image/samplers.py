"""Samplers, as functions of a denoiser that estimates the clean image."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

Denoiser = Callable[[Tensor, float], Tensor]  # noisy images and their log ratio, to an estimate


def threshold(images: Tensor, percentile: float | None) -> Tensor:
    """Bring an estimate into [-1, 1]: dynamically (Saharia et al. 2022), or by clipping if None."""
    if percentile is None:
        return images.clamp(-1, 1)
    # One at a time, because `quantile` refuses inputs of more than 16M values.
    limits = torch.stack([image.abs().quantile(percentile / 100) for image in images])
    limits = limits.clamp(min=1).view(-1, 1, 1, 1)
    return images.clamp(-limits, limits) / limits


def _alpha_sigma(log_snr: float) -> tuple[float, float]:
    return (1 + math.exp(-log_snr)) ** -0.5, (1 + math.exp(log_snr)) ** -0.5


def _ddim_step(noisy: Tensor, estimate: Tensor, level: float, next_level: float) -> Tensor:
    (alpha, sigma), (next_alpha, next_sigma) = _alpha_sigma(level), _alpha_sigma(next_level)
    return next_alpha * estimate + next_sigma / sigma * (noisy - alpha * estimate)


def ddim(denoise: Denoiser, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    """Song et al. 2021. `levels` rise, and the network is evaluated once at each."""
    for level, next_level in pairwise(levels):
        noisy = _ddim_step(noisy, denoise(noisy, level), level, next_level)
    return denoise(noisy, levels[-1])


def dpmpp(denoise: Denoiser, noisy: Tensor, levels: Sequence[float]) -> Tensor:
    """DPM-Solver++(2M), Lu et al. 2022: DDIM on an estimate extrapolated from the last two."""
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
    """Ho et al. 2020: samples from the posterior, with fresh noise for each step."""
    for step, (level, next_level) in enumerate(pairwise(levels)):
        (alpha, _), (next_alpha, next_sigma) = _alpha_sigma(level), _alpha_sigma(next_level)
        kept = math.exp(level - next_level)
        mean = kept * next_alpha / alpha * noisy + (1 - kept) * next_alpha * denoise(noisy, level)
        noisy = mean + next_sigma * math.sqrt(1 - kept) * noise_for(step)
    return denoise(noisy, levels[-1])
