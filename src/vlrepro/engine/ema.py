"""An exponential moving average (EMA) of the weights, which samples better than the last ones."""

import copy

import torch
from torch import Tensor, nn


class EMA:
    """The power-function EMA of Karras et al. 2024.

    Update n keeps (1 - 1/n)^(power + 1) of the old EMA, so its memory grows with the run. A
    constant decay would leave a short run near its initial weights.
    """

    def __init__(self, model: nn.Module, power: float | None) -> None:
        self._source, self._power = model, power
        self.model = model if power is None else copy.deepcopy(model).requires_grad_(False)
        self._pairs: tuple[list[Tensor], list[Tensor]]
        self._pairs = list(self.model.parameters()), list(model.parameters())

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self._power is None:
            return
        averaged, current = self._pairs
        # Batch statistics are averaged as well, so that they fit the EMA weights.
        for buffer, theirs in zip(self.model.buffers(), self._source.buffers(), strict=True):
            if buffer.is_floating_point():
                averaged, current = [*averaged, buffer], [*current, theirs]
            else:
                buffer.copy_(theirs)
        torch._foreach_lerp_(list(averaged), list(current), 1 - (1 - 1 / step) ** (self._power + 1))
