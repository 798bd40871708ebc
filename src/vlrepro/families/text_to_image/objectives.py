"""What a training objective gets, in either variant, and the call of a user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.processes import Process
from vlrepro.families.text_to_image.settings import CustomObjective


@dataclass(frozen=True)
class DenoisingStep:
    """One microbatch, before it is noised."""

    clean: Tensor  # (B, C, H, W): images in [-1, 1], or latents
    noise: Tensor  # standard normal, of that shape
    log_snr: Tensor  # (B,), sampled from the schedule
    predict: Callable[[Tensor, Tensor], Tensor]  # the network, given noisy images and their levels
    process: Process
    rng: Randomness
    model: nn.Module


def custom_losses(objective: CustomObjective, step: DenoisingStep) -> Tensor:
    """Run a user's objective, and return the mean of its result once for each example, (B,)."""
    calls = []

    def predict(noisy: Tensor, log_snr: Tensor) -> Tensor:
        calls.append(log_snr)
        return step.predict(noisy, log_snr)

    result = objective(replace(step, predict=predict))
    if not isinstance(result, Tensor):
        raise UserError(
            f"{objective.function} returned {type(result).__name__}. Return the loss as a tensor."
        )
    if torch.is_grad_enabled() and not result.requires_grad:
        raise UserError(
            f"{objective.function} returned a tensor without a gradient, which would train "
            "nothing. Compute it from step.predict(noisy, log_snr)."
        )
    if not calls:
        raise UserError(
            f"{objective.function} never called step.predict, which gives the network its "
            "captions. Call that in place of step.model."
        )
    return result.float().mean().expand(len(step.clean))
