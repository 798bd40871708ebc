"""Gradient checkpointing: a block keeps only its input, and runs again in the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


@contextmanager
def _on_spare_buffers(block: nn.Module) -> Iterator[None]:
    """Or batch statistics would count each batch twice."""
    kept = [(m, *each) for m in block.modules() for each in m.named_buffers(recurse=False)]
    for module, name, buffer in kept:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in kept:
            setattr(module, name, buffer)


class Recomputable(nn.Module):
    """The base of the blocks that `train.gradient_checkpointing` and `train.sharded` go by."""

    recomputes = False

    def called_from_outside(self) -> list[nn.Module]:
        """Its layers that run while the block itself does not."""
        return []

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if not (self.recomputes and torch.is_grad_enabled()):
            return super().__call__(*inputs, **named)
        options: dict[str, Any] = {}
        if next(self.buffers(), None) is not None and not torch.compiler.is_compiling():
            options["context_fn"] = lambda: (nullcontext(), _on_spare_buffers(self))
        return checkpoint(super().__call__, *inputs, use_reentrant=False, **options, **named)


def set_recomputing(model: nn.Module, enabled: bool) -> None:
    for module in model.modules():
        if isinstance(module, Recomputable):
            module.recomputes = enabled
