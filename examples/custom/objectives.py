"""Each function gets a text-to-image microbatch before it is noised, and returns the loss."""

from typing import Any

from torch import Tensor


def flow_matching(step: Any, mean: float = 0.0, deviation: float = 1.0) -> Tensor:
    """Rectified flow from scratch, for `process: flow` and `prediction: v`, with its own times."""
    logit = mean + deviation * step.rng.normal("logit", (), step.clean.device)
    time = logit.sigmoid().view(-1, 1, 1, 1)
    noisy = (1 - time) * step.clean + time * step.noise
    velocity = step.predict(noisy, -2 * logit)  # the log signal-to-noise ratio of that time
    return (velocity - (step.noise - step.clean)).square().mean()
