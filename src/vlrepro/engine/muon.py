"""Muon (Jordan et al. 2024): momentum, orthogonalised, for weight matrices.

`torch.optim.Muon` refuses convolution kernels, iterates in bfloat16, which many CPUs emulate, and
takes one matrix at a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from vlrepro.engine.distributed import all_gather_in_place, process_count, process_rank
from vlrepro.engine.sharding import full_tensor, is_shard, local, sharded_like
from vlrepro.nn.layers import product

_MOMENTUM = 0.9
# Each ax + bx³ + cx⁵ is the nearest to 1 over what the one before leaves (Amsel et al. 2025), with
# a margin for rounding. Together they take all of [0.02, 1] to within 0.11 of 1.
_POLYNOMIALS = ((7.5738, -20.8914, 14.7576), (3.2065, -2.3608, 0.4805), (2.223, -1.5776, 0.3975))


def _whitening(grams: Tensor) -> Tensor:
    """Approximate the inverse square roots of the Gram matrices `grams`, (N, R, R)."""
    # The first norm keeps the square from overflowing or vanishing. The second bounds the largest
    # singular value closely, and the closer the bound, the fewer steps it takes.
    scale = grams.norm(dim=(1, 2), keepdim=True).clamp(min=1e-18)
    grams = grams / scale
    squares = grams @ grams
    bound = squares.norm(dim=(1, 2), keepdim=True).clamp(min=1e-3)
    grams, squares = grams.div_(bound.sqrt()), squares.div_(bound)
    factors: list[Tensor] = []
    for a, b, c in _POLYNOMIALS:
        if factors:
            grams = factors[-1] @ grams @ factors[-1]
            squares = grams @ grams
        factor = squares.mul_(c).add_(grams, alpha=b)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        factors.append(factor)
    return (factors[2] @ factors[1] @ factors[0]).mul_((scale * bound.sqrt()).rsqrt())


def orthogonalise(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring singular values near 1 by Newton–Schulz steps. The shorter sides must be equal.

    The steps run on the Gram matrices, which are smaller and all of one shape.
    """
    wide = [matrix if len(matrix) <= matrix.shape[1] else matrix.T for matrix in matrices]
    whitenings = _whitening(torch.stack([product(matrix, matrix) for matrix in wide]))
    return [
        product(whitening, matrix.T)
        if len(matrix) <= matrix.shape[1]
        else product(matrix, whitening)
        for matrix, whitening in zip(matrices, whitenings, strict=True)
    ]


def _as_matrix(weight: Tensor) -> Tensor:
    """Flatten a kernel with its channels last, as it lies in memory, so that nothing is copied."""
    return weight.movedim(1, -1).flatten(1)


def _orthogonalise_in_turn(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Orthogonalise matrices that every process has, with each process taking its share."""
    updates = [matrix.new_empty(matrix.shape) for matrix in matrices]
    mine = slice(process_rank(), None, process_count())
    if matrices[mine]:
        updates[mine] = orthogonalise(matrices[mine])
    all_gather_in_place(updates)
    return updates


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates, and decoupled weight decay."""

    found_inf: Tensor | None = None  # as for torch's fused optimisers, 1 skips the step

    def __init__(self, weights: Iterable[Any], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    alike[min(len(weight), weight.numel() // len(weight))].append(weight)
            for weights in alike.values():
                # Shards are gathered, so only as many as there are processes to take them.
                at_once = process_count() if is_shard(weights[0]) else len(weights)
                for start in range(0, len(weights), at_once):
                    part = weights[start : start + at_once]
                    self._update(part, group["lr"], group["weight_decay"])

    def _update(self, weights: list[Any], rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [local(weight.grad) for weight in weights]
        momenta = [local(self.state[weight]["momentum"]) for weight in weights]
        taken: Any = 1
        if self.found_inf is not None:
            taken, is_skipped = 1 - self.found_inf, self.found_inf.bool()
            for gradient, momentum in zip(gradients, momenta, strict=True):
                torch.where(is_skipped, momentum, gradient, out=gradient)
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # now Nesterov's directions
        if decay:
            torch._foreach_mul_(list(map(local, weights)), 1 - rate * decay * taken)
        updates = _orthogonalise_in_turn(
            [_as_matrix(full_tensor(weight.grad)) for weight in weights]
        )
        if self.found_inf is not None:
            torch._foreach_mul_(updates, taken)
        for weight, update in zip(weights, updates, strict=True):
            change = update.view(len(weight), *weight.shape[2:], -1).movedim(-1, 1)
            # This scale gives updates the size of AdamW's, so one learning rate serves both.
            size = rate * 0.2 * math.sqrt(max(update.shape))
            local(weight).add_(local(sharded_like(change, weight)), alpha=-size)
