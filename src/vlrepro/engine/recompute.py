"""Gradient checkpointing: a block keeps only its input, and runs again in the backward pass."""

from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Recomputable(nn.Module):
    """The base of the blocks that `train.gradient_checkpointing` applies to."""

    recomputes = False

    def __call__(self, *inputs: Any) -> Any:
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(super().__call__, *inputs, use_reentrant=False)
        return super().__call__(*inputs)


def set_recomputing(model: nn.Module, enabled: bool) -> None:
    for module in model.modules():
        if isinstance(module, Recomputable):
            module.recomputes = enabled
