"""Noising processes: how an image is noised, what a network predicts, and how a step is taken.

A process mixes a clean image x with noise ε, as z = αx + σε. A noise *level* is the log
signal-to-noise ratio ln(α²/σ²), which means the same in every process. Images and latents are
(B, C, H, W), and a batch's levels are (B,).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import assert_never

import torch
from torch import Tensor

from vlrepro.families.text_to_image.settings import Prediction

_LOG_SNR_LIMIT = 15.0


@dataclass
class Process(ABC):
    """A process, and what the network predicts in it: the noise, the velocity or the image."""

    prediction: Prediction

    @abstractmethod
    def scales(self, log_snr: Tensor) -> tuple[Tensor, Tensor]:
        """Return α and σ, each (B, 1, 1, 1)."""

    @abstractmethod
    def velocity(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        """Return the derivative of the noisy image along the process's path."""

    @abstractmethod
    def clean_from_velocity(self, velocity: Tensor, noisy: Tensor, log_snr: Tensor) -> Tensor:
        """Return the image x whose noisy version has this velocity."""

    def add_noise(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        alpha, sigma = self.scales(log_snr)
        return torch.addcmul(alpha * clean, sigma, noise)

    def target(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        """Return what the network should predict."""
        match self.prediction:
            case "epsilon":
                return noise
            case "v":
                return self.velocity(clean, noise, log_snr)
            case "x":
                return clean
        assert_never(self.prediction)

    def estimate(self, output: Tensor, noisy: Tensor, log_snr: Tensor) -> Tensor:
        """Convert the network's output to an estimate of the clean image."""
        match self.prediction:
            case "epsilon":
                alpha, sigma = self.scales(log_snr)
                return (noisy - sigma * output) / alpha
            case "v":
                return self.clean_from_velocity(output, noisy, log_snr)
            case "x":
                return output
        assert_never(self.prediction)

    def error_scale(self, log_snr: Tensor) -> Tensor | float:
        """Return the factor from an error in the network's output to the error in the estimate."""
        alpha, sigma = self.scales(log_snr)
        factors: dict[Prediction, Tensor | float] = {"epsilon": sigma / alpha, "v": sigma, "x": 1.0}
        return factors[self.prediction]

    def scales_at(self, level: float) -> tuple[float, float]:
        """Return α and σ at one level."""
        alpha, sigma = self.scales(torch.tensor([level], dtype=torch.float64))
        return alpha.item(), sigma.item()

    def deviation_at(self, level: float) -> float:
        """Return the standard deviation of noisy images, if that of the clean ones is 1."""
        return math.hypot(*self.scales_at(level))

    def step(self, noisy: Tensor, estimate: Tensor, level: float, next_level: float) -> Tensor:
        """Move to another level, keeping the estimate of the image and the noise that it implies.

        This is a step of DDIM, and in a flow it is also a step of Euler's method.
        """
        (alpha, sigma), (next_alpha, next_sigma) = self.scales_at(level), self.scales_at(next_level)
        return next_alpha * estimate + next_sigma / sigma * (noisy - alpha * estimate)


class VariancePreserving(Process):
    """Diffusion as in DDPM (Ho et al. 2020), with α² + σ² = 1."""

    def scales(self, log_snr: Tensor) -> tuple[Tensor, Tensor]:
        log_snr = log_snr.view(-1, 1, 1, 1)
        return log_snr.sigmoid().sqrt(), (-log_snr).sigmoid().sqrt()

    def velocity(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        alpha, sigma = self.scales(log_snr)
        return alpha * noise - sigma * clean

    def clean_from_velocity(self, velocity: Tensor, noisy: Tensor, log_snr: Tensor) -> Tensor:
        alpha, sigma = self.scales(log_snr)
        return alpha * noisy - sigma * velocity


class RectifiedFlow(Process):
    """Flow matching on straight paths (Liu et al. 2023), with α = 1 − t and σ = t at the time t."""

    def scales(self, log_snr: Tensor) -> tuple[Tensor, Tensor]:
        log_snr = log_snr.view(-1, 1, 1, 1)
        return flow_time(-log_snr), flow_time(log_snr)

    def velocity(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        return noise - clean

    def clean_from_velocity(self, velocity: Tensor, noisy: Tensor, log_snr: Tensor) -> Tensor:
        _, time = self.scales(log_snr)
        return noisy - time * velocity


PROCESSES: dict[str, Callable[[Prediction], Process]] = {
    "vp": VariancePreserving,
    "flow": RectifiedFlow,
}


def flow_time(log_snr: Tensor) -> Tensor:
    """Return the time, from 0 (clean) to 1 (pure noise), at which a flow has this level."""
    return (-log_snr / 2).sigmoid()


def flow_log_snr(time: Tensor) -> Tensor:
    """Return the level that a flow has at this time."""
    return -2 * time.logit()


# Noise schedules. Each maps a uniform number, from 0 (clean) to 1 (pure noise), to a level.


def _cosine(quantile: Tensor) -> Tensor:
    """Follow the schedule of Nichol and Dhariwal (2021)."""
    angle = math.pi / 2 / 1.008
    alpha = torch.cos(angle * (quantile + 0.008)) / math.cos(angle * 0.008)
    return torch.logit(alpha.square().clamp(max=1))


def _linear(quantile: Tensor) -> Tensor:
    """Follow the limit of β rising evenly from 0.1/T to 20/T, so there is no T to get wrong."""
    return -torch.expm1(0.1 * quantile + 9.95 * quantile.square()).log()


def _normal(quantile: Tensor) -> Tensor:
    """Give levels a normal distribution, as Karras et al. (2022) do."""
    return -2.6 * torch.special.ndtri(quantile)


def _logit_normal(quantile: Tensor) -> Tensor:
    """Give the logit of a flow's time a standard normal distribution (Esser et al. 2024)."""
    return -2 * torch.special.ndtri(quantile)


SCHEDULES: dict[str, Callable[[Tensor], Tensor]] = {
    "cosine": _cosine,
    "linear": _linear,
    "normal": _normal,
    "logit_normal": _logit_normal,
    "uniform": flow_log_snr,
}


def log_snr_at(quantile: Tensor, schedule: str, shift: float = 0.0) -> Tensor:
    """Return a schedule's level for each number from 0 (clean) to 1 (pure noise)."""
    log_snr = SCHEDULES[schedule](quantile.cpu().double()) + shift
    return log_snr.clamp(-_LOG_SNR_LIMIT, _LOG_SNR_LIMIT).float().to(quantile.device)
