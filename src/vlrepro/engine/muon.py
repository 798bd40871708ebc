"""Muon (Jordan et al. 2024): momentum, orthogonalised, for weight matrices.

`torch.optim.Muon` refuses convolution kernels and iterates in bfloat16, which many CPUs emulate.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from vlrepro.engine.linear import product

_MOMENTUM = 0.9


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton–Schulz steps, which bring the singular values near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = (wide / (wide.norm() + 1e-7)).contiguous()
    for _ in range(5):
        gram = product(wide, wide)
        polynomial = torch.add(-4.775 * gram, product(gram, gram), alpha=2.0315)
        polynomial.diagonal().add_(3.4445)
        wide = product(polynomial, wide.T)
    return wide.T if tall else wide


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"])

    def _update(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        # Channels last, as kernels lie in memory, so that flattening copies nothing.
        direction = rearrange(gradient.lerp(momentum, _MOMENTUM), "o i ... -> o ... i")
        matrix = direction.reshape(len(weight), -1)
        update = rearrange(orthogonalise(matrix).reshape(direction.shape), "o ... i -> o i ...")
        # This scale gives updates the size of AdamW's, so one learning rate serves both.
        weight.mul_(1 - rate * decay).add_(update, alpha=-rate * 0.2 * math.sqrt(max(matrix.shape)))
