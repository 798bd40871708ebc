"""Variance-preserving diffusion, z = αx + σε, in terms of the log signal-to-noise ratio ln(α²/σ²).

Images are (B, 3, H, W) in [-1, 1]. Times and log ratios are (B,).
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.families.text_to_image.cascade.settings import DiffusionSettings

_LOG_SNR_LIMIT = 15.0
_NORMAL_DEVIATION = 2.6
# Below this error Huber's loss is quadratic. The usual 1 would make it L2 for nearly every pixel.
_HUBER_DELTA = 0.2
_L2_TO_L1_AT = 1.0  # the log ratio at which each has half the weight
_SATURATED = 1 - 1 / 255  # anything further out rounds to 0 or 255
# The share of training times, at each end, that sampling leaves out as too rarely seen.
_TAIL = 0.005


def log_snr_at(time: Tensor, schedule: str, shift: float = 0.0) -> Tensor:
    """Return the schedule's log ratio at each time, from 0 (clean) to 1 (pure noise)."""
    precise = time.cpu().double()
    if schedule == "normal":  # Karras et al. 2022
        log_snr = -_NORMAL_DEVIATION * torch.special.ndtri(precise)
    elif schedule == "cosine":  # Nichol and Dhariwal 2021
        angle = math.pi / 2 / 1.008
        alpha = torch.cos(angle * (precise + 0.008)) / math.cos(angle * 0.008)
        log_snr = torch.logit(alpha.square().clamp(max=1))
    else:  # the limit of β rising evenly from 0.1/T to 20/T, so there is no T to get wrong
        log_snr = -torch.expm1(0.1 * precise + 9.95 * precise.square()).log()
    return (log_snr + shift).clamp(-_LOG_SNR_LIMIT, _LOG_SNR_LIMIT).float().to(time.device)


def sampling_levels(
    steps: int, settings: DiffusionSettings, last: float | None = None, strength: float = 1
) -> list[float]:
    """Return the log ratios to evaluate the network at, evenly spaced over its training range.

    A `strength` below 1 keeps that share of the range and of the steps, at the clean end.
    """
    ends = log_snr_at(torch.tensor([1 - _TAIL, _TAIL]), settings.schedule, settings.shift)
    first, final = ends[0], ends[1] if last is None else last
    first = first + (1 - strength) * (final - first)
    return torch.linspace(first, final, max(math.ceil(steps * strength), 1)).tolist()


def alpha_sigma(log_snr: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scales of the image and of the noise, each (B, 1, 1, 1)."""
    log_snr = log_snr.view(-1, 1, 1, 1)
    return log_snr.sigmoid().sqrt(), (-log_snr).sigmoid().sqrt()


def add_noise(images: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
    alpha, sigma = alpha_sigma(log_snr)
    return torch.addcmul(alpha * images, sigma, noise)


def target(
    images: Tensor, noise: Tensor, log_snr: Tensor, prediction: str, overshoot: float = 0.0
) -> Tensor:
    """Return what the network should predict: ε, v or x.

    With `overshoot`, saturated values aim further out, so that clipping removes small errors.
    """
    alpha, sigma = alpha_sigma(log_snr)
    if overshoot:
        beyond = overshoot * images.sign() * (images.abs() > _SATURATED)
        images, noise = images + beyond, noise - alpha / sigma * beyond  # z stays the same
    if prediction == "v":
        return alpha * noise - sigma * images
    return noise if prediction == "epsilon" else images


def estimate_images(output: Tensor, noisy: Tensor, log_snr: Tensor, prediction: str) -> Tensor:
    """Convert the network's output to an estimate of the clean images."""
    if prediction == "x":
        return output
    alpha, sigma = alpha_sigma(log_snr)
    return alpha * noisy - sigma * output if prediction == "v" else (noisy - sigma * output) / alpha


def losses(output: Tensor, wanted: Tensor, log_snr: Tensor, settings: DiffusionSettings) -> Tensor:
    """Return each image's mean loss, (B,).

    A weighting is defined once, on the error in the image, so it means the same for every kind of
    prediction.
    """
    error = output.float() - wanted
    if settings.weighting != "none":
        alpha, sigma = alpha_sigma(log_snr)
        if settings.weighting == "min_snr":  # Hang et al. 2023
            root_weight = (alpha / sigma).clamp(max=math.sqrt(5))
        else:  # the error in v, until σ falls below 0.2
            root_weight = 1 / sigma.clamp(min=0.2)
        if settings.prediction != "x":  # from the error in v or ε to the error in the image
            root_weight = root_weight * (sigma if settings.prediction == "v" else sigma / alpha)
        error = error * root_weight
    if settings.loss == "huber":
        each = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=_HUBER_DELTA)
    elif settings.loss == "l2_to_l1":
        # L1 learns medians, which lose rare shapes under much noise and keep edges under little.
        share = (2 * (log_snr - _L2_TO_L1_AT)).sigmoid()
        return torch.lerp(error.square().mean((1, 2, 3)), error.abs().mean((1, 2, 3)), share)
    else:
        each = error.square() if settings.loss == "l2" else error.abs()
    return each.mean((1, 2, 3))
