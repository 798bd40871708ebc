"""Each function gets a training step, and returns a tensor whose mean is added to the loss."""

from typing import Any

from torch import Tensor


def edge_error(step: Any, power: float = 1.0) -> Tensor:
    """For text-to-image: how far the estimate's differences between neighbouring pixels are off."""
    error = step.outputs["estimate"].float() - step.outputs["images"]
    return sum(error.diff(dim=axis).abs().pow(power).mean() for axis in (2, 3))


def small_weights(step: Any, power: int = 2) -> Tensor:
    """For any family."""
    return sum(weight.abs().pow(power).mean() for weight in step.model.parameters())
