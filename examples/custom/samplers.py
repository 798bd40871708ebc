"""Each function gets the start of a text-to-image trajectory, and returns the samples."""

import math
from itertools import pairwise
from typing import Any

from torch import Tensor


def ddim_with_eta(trajectory: Any, eta: float = 0.5) -> Tensor:
    """For any process: DDIM, which at each step swaps some of the noise for fresh noise."""
    noisy, process = trajectory.noisy, trajectory.process
    for step, (level, next_level) in enumerate(pairwise(trajectory.levels)):
        estimate = trajectory.denoise(noisy, level)
        alpha, sigma = process.scales_at(level)
        fresh = eta * math.sqrt(1 - math.exp(level - next_level))
        noise = (noisy - alpha * estimate) / sigma
        noise = math.sqrt(1 - fresh**2) * noise + fresh * trajectory.noise(step)
        alpha, sigma = process.scales_at(next_level)
        noisy = alpha * estimate + sigma * noise
    return trajectory.denoise(noisy, trajectory.levels[-1])
