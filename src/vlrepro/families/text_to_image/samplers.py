"""The samplers, which lead from noise to an image in any process, and the call of a user's own.

Each visits rising noise levels, and returns its estimate of the image at the last.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from vlrepro.config.extensions import CustomSampler
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.processes import Process, flow_time

AtLevel = Callable[[Tensor, float], Tensor]  # a function of noisy images and their noise level


@dataclass(frozen=True)
class Trajectory:
    """What a sampler gets: where a batch starts, the levels ahead, and the guided network."""

    noisy: Tensor  # (B, C, H, W), at the first level
    levels: Sequence[float]  # log signal-to-noise ratios, one for each step
    denoise: AtLevel  # the estimate of the clean images
    predict: AtLevel  # the network's output, from which `denoise` computes that
    process: Process
    noise: Callable[[object], Tensor]  # standard normal, by name, from each image's own seed


def ddim(trajectory: Trajectory) -> Tensor:
    """Sample with DDIM (Song et al. 2021), which in a flow is Euler's method."""
    noisy, denoise = trajectory.noisy, trajectory.denoise
    for level, next_level in pairwise(trajectory.levels):
        noisy = trajectory.process.step(noisy, denoise(noisy, level), level, next_level)
    return denoise(noisy, trajectory.levels[-1])


def heun(trajectory: Trajectory) -> Tensor:
    """Sample with Heun's method in a flow's time. Each step runs the network twice."""
    noisy, denoise, step = trajectory.noisy, trajectory.denoise, trajectory.process.step
    for level, next_level in pairwise(trajectory.levels):
        estimate = denoise(noisy, level)
        next_estimate = denoise(step(noisy, estimate, level, next_level), next_level)
        # A step towards this blend of the estimates moves with the mean of their two velocities.
        time, next_time = flow_time(torch.tensor([level, next_level], dtype=torch.float64)).tolist()
        blend = estimate.lerp(next_estimate, time / (2 * next_time))
        noisy = step(noisy, blend, level, next_level)
    return denoise(noisy, trajectory.levels[-1])


def dpmpp(trajectory: Trajectory) -> Tensor:
    """Sample with DPM-Solver++(2M) (Lu et al. 2022).

    It is DDIM on an estimate that is extrapolated from the last two.
    """
    noisy, denoise = trajectory.noisy, trajectory.denoise
    previous: tuple[Tensor, float] | None = None
    for level, next_level in pairwise(trajectory.levels):
        estimate = extrapolated = denoise(noisy, level)
        if previous is not None:
            ratio = (level - previous[1]) / (next_level - level)
            extrapolated = estimate + (estimate - previous[0]) / (2 * ratio)
        noisy = trajectory.process.step(noisy, extrapolated, level, next_level)
        previous = estimate, level
    return denoise(noisy, trajectory.levels[-1])


def ancestral(trajectory: Trajectory) -> Tensor:
    """Sample from the posterior, with fresh noise for each step (DDPM, Ho et al. 2020)."""
    noisy, denoise, scales_at = trajectory.noisy, trajectory.denoise, trajectory.process.scales_at
    for step, (level, next_level) in enumerate(pairwise(trajectory.levels)):
        (alpha, _), (next_alpha, next_sigma) = scales_at(level), scales_at(next_level)
        kept = math.exp(level - next_level)
        mean = kept * next_alpha / alpha * noisy + (1 - kept) * next_alpha * denoise(noisy, level)
        noisy = mean + next_sigma * math.sqrt(1 - kept) * trajectory.noise(step)
    return denoise(noisy, trajectory.levels[-1])


def custom_samples(sampler: CustomSampler, trajectory: Trajectory) -> Tensor:
    """Run a user's sampler, and check the images that it returns."""
    result, shape = sampler(trajectory), tuple(trajectory.noisy.shape)
    if not isinstance(result, Tensor) or result.shape != shape:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise UserError(
            f"{sampler.function} returned {found}. Return the samples as a tensor of the shape "
            f"that `noisy` has, {shape}."
        )
    if not result.isfinite().all():
        raise UserError(
            f"{sampler.function} returned samples that are not finite. Look in it for a division "
            "by a time or a scale of 0."
        )
    return result.float()
