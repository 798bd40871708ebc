"""Each function gets the model, and returns its optimiser. The engine sets the learning rate."""

from collections.abc import Iterable

import torch
from torch import nn


class Lion(torch.optim.Optimizer):
    """Steps by the sign of a mix of momentum and gradient (Chen et al. 2023, algorithm 2)."""

    def __init__(self, weights: Iterable[nn.Parameter], beta1: float, beta2: float) -> None:
        super().__init__(weights, {"lr": 1.0, "betas": (beta1, beta2)})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]  # what is in here goes into every checkpoint
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                direction = state["momentum"].lerp(weight.grad, 1 - beta1).sign()
                weight.add_(direction, alpha=-group["lr"])
                state["momentum"].lerp_(weight.grad, 1 - beta2)


def lion(model: nn.Module, beta1: float = 0.9, beta2: float = 0.99) -> torch.optim.Optimizer:
    """For any family. The engine applies `train.weight_decay`, so Lion needs none of its own."""
    return Lion(model.parameters(), beta1, beta2)
