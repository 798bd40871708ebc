"""What the families' networks are built from: a linear layer, attention, and checkpointed blocks.

The linear layer multiplies through oneDNN on x86 CPUs. PyTorch sends float32 products to MKL, which
leaves the wide vector units of AMD processors idle, while oneDNN uses them on every make.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

# Below this many multiplications, oneDNN's set-up costs more than its kernel saves.
_SMALLEST_PRODUCT = 2**23
_AVAILABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `left @ right.T + bias` for (M, K) and (N, K), outside autograd."""
    if _suits_onednn(left, right):
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return nn.functional.linear(left, right, bias)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        _AVAILABLE
        and left.device.type == "cpu"
        and left.dtype == right.dtype == torch.float32
        and left.numel() * len(right) >= _SMALLEST_PRODUCT
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad = grads[0].contiguous()
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        if not for_weight:
            weight_grad = None
        # A transposed left factor gets copied, and so does a transposed result.
        elif grad.numel() <= rows.numel() + weight.numel():
            weight_grad = product(grad.T, rows.T)
        else:
            weight_grad = product(rows.T, grad.T).T
        return (
            product(grad, weight.T) if for_rows else None,
            weight_grad,
            grad.sum(0) if for_bias else None,
        )


class Linear(nn.Linear):
    """`nn.Linear`, with the same parameters and, up to rounding, the same results."""

    def forward(self, input: Tensor) -> Tensor:
        if not _suits_onednn(input, self.weight):
            return super().forward(input)
        rows = input.reshape(-1, self.in_features)
        return _Product.apply(rows, self.weight, self.bias).view(*input.shape[:-1], -1)


class WideLinear(Linear):
    """A layer with many weights for few rows. AdamW trains it, as Muon would cost too much."""


def speed_up(model: nn.Module) -> None:
    """Turn the `nn.Linear` layers of another library's model into `Linear`, in place."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float = 0.0
) -> Tensor:
    """Compute scaled dot-product attention on (B, heads, L, D), by the device's faster kernel."""
    if queries.device.type != "cpu":
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
    # On a CPU, the bfloat16 kernel is the slower one for sequences this short.
    queries, keys, values = queries.float(), keys.float(), values.float()
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout)


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which arithmetic on `tensor`'s device stays in float32."""
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


@contextmanager
def _on_spare_buffers(block: nn.Module) -> Iterator[None]:
    """Lend `block` copies of its buffers, so that batch statistics count no batch twice."""
    kept = [(m, *each) for m in block.modules() for each in m.named_buffers(recurse=False)]
    for module, name, buffer in kept:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in kept:
            setattr(module, name, buffer)


class Recomputable(nn.Module):
    """A block that `train.gradient_checkpointing` and `train.sharded` treat as a unit.

    With checkpointing, it keeps only its input, and runs again in the backward pass.
    """

    recomputes = False

    def called_from_outside(self) -> list[nn.Module]:
        """List its layers that run while the block itself does not."""
        return []

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if not (self.recomputes and torch.is_grad_enabled()):
            return super().__call__(*inputs, **named)
        options: dict[str, Any] = {}
        if next(self.buffers(), None) is not None and not torch.compiler.is_compiling():
            options["context_fn"] = lambda: (nullcontext(), _on_spare_buffers(self))
        return checkpoint(super().__call__, *inputs, use_reentrant=False, **options, **named)


def set_recomputing(model: nn.Module, enabled: bool) -> None:
    """Turn gradient checkpointing on or off for every block of `model`."""
    for module in model.modules():
        if isinstance(module, Recomputable):
            module.recomputes = enabled
