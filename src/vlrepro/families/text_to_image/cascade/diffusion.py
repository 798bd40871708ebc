"""The cascade's built-in objective: the denoising error, its weighting and its norm."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.families.text_to_image.cascade.settings import DiffusionSettings
from vlrepro.families.text_to_image.objectives import DenoisingStep
from vlrepro.families.text_to_image.processes import PROCESSES, Process

# Below this error Huber's loss is quadratic. The usual 1 would make it L2 for nearly every pixel.
_HUBER_DELTA = 0.2
_L2_TO_L1_AT = 1.0  # the level at which each has half the weight
_SATURATED = 1 - 1 / 255  # anything further out rounds to 0 or 255


def process_of(settings: DiffusionSettings) -> Process:
    return PROCESSES[settings.process](settings.prediction)


def denoising_losses(step: DenoisingStep, settings: DiffusionSettings) -> Tensor:
    """Noise the images, and return the loss (B,) of the network's prediction."""
    noisy = step.process.add_noise(step.clean, step.noise, step.log_snr)
    wanted = target(step.clean, step.noise, step.log_snr, settings)
    return losses(step.predict(noisy, step.log_snr), wanted, step.log_snr, settings)


def target(images: Tensor, noise: Tensor, log_snr: Tensor, settings: DiffusionSettings) -> Tensor:
    """Return what the network should predict.

    With `overshoot`, saturated values aim further out, so that clipping removes small errors.
    """
    process = process_of(settings)
    if settings.overshoot:
        alpha, sigma = process.scales(log_snr)
        beyond = settings.overshoot * images.sign() * (images.abs() > _SATURATED)
        images, noise = images + beyond, noise - alpha / sigma * beyond  # z stays the same
    return process.target(images, noise, log_snr)


def losses(output: Tensor, wanted: Tensor, log_snr: Tensor, settings: DiffusionSettings) -> Tensor:
    """Return each image's mean loss, (B,).

    A weighting is defined once, on the error in the image, so it means the same for every kind of
    prediction.
    """
    error = output - wanted
    if settings.weighting != "none":
        process = process_of(settings)
        root_weight = WEIGHTINGS[settings.weighting](*process.scales(log_snr))
        error = error * (root_weight * process.error_scale(log_snr))
    return LOSSES[settings.loss](error, log_snr)


# Weightings: the factor on the error in the image, given α and σ


def _min_snr(alpha: Tensor, sigma: Tensor) -> Tensor:
    """Weigh as Hang et al. (2023) do."""
    return (alpha / sigma).clamp(max=math.sqrt(5))


def _capped_v(alpha: Tensor, sigma: Tensor) -> Tensor:
    """Give the error in v, until σ falls below 0.2."""
    return 1 / sigma.clamp(min=0.2)


WEIGHTINGS = {"min_snr": _min_snr, "capped_v": _capped_v}


# Losses: each image's mean (B,), given the weighted error and the level


def _l2(error: Tensor, log_snr: Tensor) -> Tensor:
    return error.square().mean((1, 2, 3))


def _l1(error: Tensor, log_snr: Tensor) -> Tensor:
    return error.abs().mean((1, 2, 3))


def _huber(error: Tensor, log_snr: Tensor) -> Tensor:
    each = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=_HUBER_DELTA)
    return each.mean((1, 2, 3))


def _l2_to_l1(error: Tensor, log_snr: Tensor) -> Tensor:
    """Blend the two, since L1's medians lose rare shapes under much noise but keep edges."""
    share = (2 * (log_snr - _L2_TO_L1_AT)).sigmoid()
    return torch.lerp(_l2(error, log_snr), _l1(error, log_snr), share)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": _l2,
    "l1": _l1,
    "huber": _huber,
    "l2_to_l1": _l2_to_l1,
}
